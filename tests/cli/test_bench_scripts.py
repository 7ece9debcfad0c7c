"""The benchmarks' scripts still run, on a tiny checkpoint. Their times mean nothing here."""

import math
import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import random_smolvla
import tensor_file
from harness import FIXTURES, PROGRAM, ROOT, SANITIZED, action_error
from harness.checkpoints import TINY, Checkpoint

pytestmark = pytest.mark.skipif(SANITIZED, reason="they load the plain build's library into Python")


@pytest.mark.parametrize(
    ("script", "arguments", "rows"),
    [
        ("batches.py", ["--sizes", "1", "3", "--rounds=1", "--device=cpu"], ["| 1 |", "| 3 |"]),
        ("alternate.py", ["model device=cpu", "model device=cpu cameras=1", "--rounds=1"], ["cameras=1 |"]),
        ("compare.py", [f"--pirun={PROGRAM}", "--config=--device cpu", "--rounds=1", "--no-stages"], ["network"]),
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


def test_every_input_moves_the_actions_of_a_random_smolvla(pirun, tmp_path):
    """Otherwise a device that lost one would still agree with the CPU."""
    random_smolvla.write_checkpoint(tmp_path / "model", random_smolvla.SIZES["tiny"])
    model = Checkpoint(tmp_path / "model")
    first, other = model.observe(0), model.observe(1)

    def actions(**changes):
        flags = replace(first, **changes).save(tmp_path)
        return np.array(pirun.json("infer", model, *flags, "--device=cpu", "--compile-mode=none")["actions"])

    expected = actions()
    for changes in ({"prompt": "open the drawer"}, {"state": other.state}, {"frames": other.frames}):
        assert action_error(actions(**changes), expected) > 1e-2, changes


def test_a_random_smolvla_has_the_tensors_that_lerobot_saves():
    def without_numbers(names):
        return {re.sub(r"\d+", "N", name) for name in names}

    saved = tensor_file.index(FIXTURES / "lerobot07-smolvla/checkpoint/model.safetensors")
    weights = [weight for weight, _ in random_smolvla.all_weights(random_smolvla.SIZES["full"])]
    assert without_numbers(weight.name for weight in weights) == without_numbers(saved)
    assert sum(math.prod(weight.shape) for weight in weights) == 450_046_176  # as in smolvla_base
