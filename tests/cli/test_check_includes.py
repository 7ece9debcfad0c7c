"""scripts/check_includes.py, on a small project of its own."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT

PAGE = """\
# Architecture

| Another | table |
|---|---|
| `src/other/` | `base` |

| Folder | Its job | May include |
|---|---|---|
| `include/` | The API | |
| `src/base/` | Knows nothing of `onnx` | nothing |
| `src/onnx/` | Shared | `base` |
| `src/onnx/export/` | One side | `base`, `onnx` |
| `src/onnx/runtime/` | The other | `onnx` |
| `apps/` | Programs | `base` |
"""

PROJECT = {
    "docs/architecture.md": PAGE,
    "include/pirun.h": "",
    "src/base/text.h": '#include "pirun.h"\n#include <stdio.h>\n',
    "src/base/deep/text.c": '#include "base/text.h"\n',
    "src/onnx/schema.h": '#include "base/text.h"\n',
    "src/onnx/export/export.h": '#include "onnx/schema.h"\n',
    "src/onnx/runtime/api.h": '#include "../schema.h"\n',
    "apps/cli/console.h": '#include "base/text.h"\n',
    "apps/main.c": '#include "cli/console.h"\n',
}


def check(root: Path, changes: dict[str, str]) -> list[str]:
    for name, content in (PROJECT | changes).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    done = subprocess.run([sys.executable, ROOT / "scripts/check_includes.py", root], capture_output=True, text=True)
    assert done.returncode == (1 if done.stderr else 0)
    return done.stderr.splitlines()


def test_a_project_that_keeps_to_its_table_passes(tmp_path: Path) -> None:
    assert check(tmp_path, {}) == []


@pytest.mark.parametrize(
    ("file", "line", "problem"),
    [
        ("src/base/a.c", '#include "onnx/schema.h"', "src/base/ may not include src/onnx/schema.h"),
        ("src/base/a.cl", "  # include <onnx/schema.h>", "src/base/ may not include src/onnx/schema.h"),
        ("src/base/deep/a.h", '#include "../../onnx/schema.h"', "src/base/ may not include src/onnx/schema.h"),
        ("src/base/a.c", '#include "cli/console.h"', "src/base/ may not include apps/cli/console.h"),
        ("src/onnx/a.c", '#include "export/export.h"', "src/onnx/ may not include src/onnx/export/export.h"),
        ("src/onnx/export/a.c", '#include "onnx/runtime/api.h"', "may not include src/onnx/runtime/api.h"),
        ("src/onnx/runtime/a.c", '#include "base/text.h"', "may not include src/base/text.h"),
        ("apps/cli/a.c", '#include "onnx/schema.h"', "apps/ may not include src/onnx/schema.h"),
        ("apps/cli/a.c", '#include "absent.h"', "absent.h is not in the project"),
    ],
)
def test_an_include_that_the_table_does_not_allow_fails(tmp_path: Path, file: str, line: str, problem: str) -> None:
    found, _advice = check(tmp_path, {file: f"/* A comment */\n{line}\n"})
    assert found.startswith(f"{file}:2: ")
    assert found.endswith(problem)


def test_a_folder_that_the_table_lacks_fails(tmp_path: Path) -> None:
    found, _advice = check(tmp_path, {"src/other/a.c": ""})
    assert found == "src/other/a.c: src/other/ has no row in the table"


@pytest.mark.parametrize(
    ("page", "problem"),
    [
        (PAGE.replace("| nothing |", "| `onnx/runtime` |"), "the table allows a cycle"),
        (PAGE.replace("| nothing |", "| `absent` |"), "src/base/ may include src/absent/, which has no row"),
        (PAGE + "| `src/gone/` | Removed | |\n", "src/gone/ has a row, but does not exist"),
        (PAGE.replace("May include", "Includes"), "has no table"),
    ],
    ids=["cycle", "unknown name", "stale row", "no column"],
)
def test_a_faulty_table_fails(tmp_path: Path, page: str, problem: str) -> None:
    assert problem in check(tmp_path, {"docs/architecture.md": page})[0]
