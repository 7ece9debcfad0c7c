"""Runs pirun."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
FIXTURES = ROOT / "tests/fixtures"
PROGRAM = Path(os.environ.get("PIRUN", ROOT / "build/pirun")).resolve()
FULL = os.environ.get("PIRUN_TEST_FULL") == "1"  # whole sweeps, not samples
SANITIZED = PROGRAM.is_file() and b"__asan_init" in PROGRAM.read_bytes()


def build_mock(name, folder):
    """A shared library from tests/support/mocks."""
    library, source = folder / f"{name}.so", ROOT / f"tests/support/mocks/{name}.c"
    subprocess.run([os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return library


class Pirun:
    """Arguments may be paths or numbers. `env` adds variables, or with None removes them."""

    def __init__(self, folder):
        self.folder = folder

    def execute(self, command, timeout=900, **options):
        return subprocess.run(command, timeout=timeout, check=False, **options)

    def run(self, *args, env=None, **options):
        """Any ordinary ending is returned; a crash or a sanitizer's report fails the test."""
        variables = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        done = self.execute(
            [PROGRAM, *(arg if isinstance(arg, bytes) else str(arg) for arg in args)],
            env=variables,
            encoding="utf-8",
            **{"cwd": self.folder, **defaults, **options},
        )
        errors = done.stderr or ""
        assert done.returncode in (0, 1, 2), f"exit status {done.returncode}:\n{errors}"
        assert "Sanitizer" not in errors and "runtime error:" not in errors, errors
        return done

    def succeeds(self, *args, **options):
        done = self.run(*args, **options)
        assert done.returncode == 0, f"exit status {done.returncode}:\n{done.stderr}"
        return done

    def json(self, *args, **options):
        return json.loads(self.succeeds(*args, "--json", **options).stdout)

    def refuses(self, *args, saying, status=1, **options):
        """`saying` is a phrase, or several, that the error itself must have. Returns all of standard error."""
        done = self.run(*args, **options)
        assert done.returncode == status, f"exit status {done.returncode}, not {status}:\n{done.stderr}"
        assert not done.stdout, f"a refusal printed results:\n{done.stdout}"
        error = done.stderr.partition("pirun: error: ")[2]
        for phrase in [saying] if isinstance(saying, str) else saying:
            assert str(phrase) in error, f"{phrase!r} is not in the error:\n{done.stderr}"
        return done.stderr
