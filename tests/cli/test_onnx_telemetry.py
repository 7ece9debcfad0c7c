"""ONNX Runtime uploads nothing unless the user asks for that. The mock only pretends to be a version that would."""

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import pytest
from harness import Pirun, find_case
from harness.exports import Exports
from harness.package import VARIABLES

PI05 = find_case("lerobot-pi05/native")
VARIABLE = "ORT_DISABLE_TELEMETRY"
Inspect = Callable[..., subprocess.CompletedProcess[str]]


@pytest.fixture
def inspect_in_python(exports: Exports, with_providers: dict[str, Any]) -> Inspect:
    """`change` is code that runs after the import, and so can leave the variable as a C program would have it."""

    def inspect(version: str, change: str = "") -> subprocess.CompletedProcess[str]:
        code = f"import os, pirun\n{change}\npirun.inspect({str(exports(PI05))!r})"
        variables = os.environ | VARIABLES | with_providers | {"MOCK_VERSION": version}
        env = {name: str(value) for name, value in variables.items() if value is not None}
        return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=False)

    return inspect


@pytest.mark.parametrize(("choice", "state"), [(None, "off"), ("0", "on")])
def test_the_program_turns_it_off_unless_the_user_has_chosen(
    pirun: Pirun, exports: Exports, with_providers: dict[str, Any], choice: str | None, state: str
) -> None:
    done = pirun.succeeds("inspect", exports(PI05), env=with_providers | {"MOCK_VERSION": "1.29.0", VARIABLE: choice})
    assert f"mock: telemetry {state}" in done.stderr


def test_the_python_package_turns_it_off(inspect_in_python: Inspect) -> None:
    done = inspect_in_python("1.29.0")
    assert done.returncode == 0 and "mock: telemetry off" in done.stderr, done.stderr


@pytest.mark.parametrize(("version", "choice"), [("1.29.0", None), ("2.0.0", None), ("1.32.0", ""), ("1.32.0", "2")])
def test_the_library_refuses_before_the_uploader_starts(
    inspect_in_python: Inspect, version: str, choice: str | None
) -> None:
    change = f"del os.environ[{VARIABLE!r}]" if choice is None else f"os.environ[{VARIABLE!r}] = {choice!r}"
    done = inspect_in_python(version, change)
    assert f"UnsupportedError: ONNX Runtime {version} may upload usage data" in done.stderr
    assert "mock: telemetry" not in done.stderr


def test_a_version_without_an_uploader_needs_no_variable(inspect_in_python: Inspect) -> None:
    done = inspect_in_python("1.28.0", f"del os.environ[{VARIABLE!r}]")
    assert done.returncode == 0, done.stderr
