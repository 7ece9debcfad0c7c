"""The Python package, from its source, on the library beside the program. A test module that imports this is skipped
where Python cannot load that library."""

import os
import subprocess
import sys

import pytest

from .program import PROGRAM, ROOT, SANITIZED

if SANITIZED:
    pytest.skip("a build with sanitizers has no shared library", allow_module_level=True)
os.environ["PIRUN_NATIVE_DIR"] = str(PROGRAM.parent)

import pirun

# For another Python that is to import it too.
VARIABLES = {"PIRUN_NATIVE_DIR": str(PROGRAM.parent), "PYTHONPATH": str(ROOT / "python")}


def open_case(case, model=None, **settings):
    flags = dict(flag.removeprefix("--").split("=", 1) for flag in case.model_flags())
    return pirun.Policy(model or case.checkpoint, **flags | settings)


def python(code, **options):
    """Runs the code in a Python of its own, which must succeed."""
    return subprocess.run([sys.executable, "-c", code], env=os.environ | VARIABLES, timeout=600, check=True, **options)
