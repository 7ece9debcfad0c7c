"""The `pirun` command: this process becomes the program that the package holds."""

import os
import signal
import sys
from pathlib import Path

from ._library import PROGRAM


def _name_this_python() -> None:
    """The program comes back to Python to read a dataset, and does not look in the working directory then."""
    os.environ["PIRUN_PYTHON"] = sys.executable
    found_in = Path(__file__).parent.parent
    if str(found_in) == sys.path[0]:  # as with `python -m pirun` beside the package's source
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(found_in), os.environ.get("PYTHONPATH")]))


def main() -> None:
    _name_this_python()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])


if __name__ == "__main__":
    main()
