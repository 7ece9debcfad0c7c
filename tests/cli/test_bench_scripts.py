"""The benchmarks' scripts still run, on a tiny checkpoint. Their times mean nothing here."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
from harness import PROGRAM, ROOT, SANITIZED
from harness.checkpoints import TINY, Checkpoint

pytestmark = pytest.mark.skipif(SANITIZED, reason="they load the plain build's library into Python")


@pytest.mark.parametrize(
    ("script", "arguments", "rows"),
    [
        ("batches.py", ["--sizes", "1", "3", "--rounds=1", "--device=cpu"], ["| 1 |", "| 3 |"]),
        ("alternate.py", ["model device=cpu", "model device=cpu cameras=1", "--rounds=1"], ["cameras=1 |"]),
        ("compare.py", [f"--pirun={PROGRAM}", "--config=--device cpu", "--rounds=1", "--runs=1"], ["--device cpu"]),
    ],
)
def test_a_script_prints_its_table(tmp_path, script, arguments, rows):
    Checkpoint.random(tmp_path / "model", replace(TINY, vocabulary=5000))  # past the test tokenizer, as at full size
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python"), "PIRUN_NATIVE_DIR": str(PROGRAM.parent)}
    command = [sys.executable, ROOT / "bench" / script, "model", *arguments]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for row in rows:
        assert row in done.stdout
