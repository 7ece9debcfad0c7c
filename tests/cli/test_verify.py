"""pirun verify."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from harness import FIXTURES, TINY, Checkpoint, find_case
from random_checkpoint import LANGUAGE

INT8 = ["--device=cpu", "--precision=int8"]


@pytest.fixture(autouse=True)
def needs_int8(pirun):
    if "int8" not in pirun.json("devices")["devices"][-1]["capabilities"]:
        pytest.skip("this processor has no int8 kernels")


def test_float32_on_the_cpu_is_the_reference(pirun):
    result = pirun.json("verify", "demo", "--device=cpu")
    assert result["passed"]
    assert 0 < result["worst_share"] < 1e-5  # the passes round differently
    assert result["layers"] == []


def test_errors_are_in_robot_units_and_shares_of_the_range(pirun):
    result = pirun.json("verify", "demo", *INT8, "--observations=5")
    statistics = pirun.json("inspect", "demo")["recipe"]["actions"]["normalization"]
    assert (result["precision"], result["observations"], result["recorded"]) == ("int8", 5, False)
    assert [joint["name"] for joint in result["joints"]] == ["shoulder", "elbow"]
    for joint, low, high in zip(result["joints"], statistics["low"], statistics["high"], strict=True):
        assert 0 < joint["share"] == pytest.approx(joint["error"] / (high - low))
    assert result["worst_share"] == max(joint["share"] for joint in result["joints"])


def test_its_advice_widens_the_tower_at_fault(pirun):
    command = ["verify", "demo", "--device=cpu", "--precision=f32,expert=int8", "--tolerance=1e-5"]
    assert "adding --precision expert=f32" in pirun.run(*command).stderr
    assert pirun.json(*command, "--precision=expert=f32")["passed"]


def test_it_fails_past_the_tolerance_and_still_reports(pirun):
    done = pirun.run("verify", "demo", *INT8, "--tolerance=1e-6", "--json")
    assert done.returncode == 1
    assert "past the tolerance" in done.stderr
    assert not json.loads(done.stdout)["passed"]
    assert "Passed" in pirun.succeeds("verify", "demo", *INT8).stdout


@pytest.mark.parametrize("tower", ["vision", "expert"])
def test_it_names_the_tower_that_was_narrowed(pirun, tower):
    result = pirun.json("verify", "demo", "--device=cpu", f"--precision={tower}=int8", "--tolerance=100%")
    assert result["layers"][0]["name"].startswith(f"{tower}.")


@pytest.mark.parametrize("mode", ["none", "default"])
def test_it_names_a_layer_that_rounding_ruins(pirun, tmp_path, mode):
    """Two large channels that cancel exactly, which rounded weights no longer do."""
    checkpoint = Checkpoint.random(tmp_path / "policy")
    with checkpoint.edit_tensors() as tensors:
        gate, up, down = (tensors[f"{LANGUAGE}.layers.0.mlp.{name}_proj.weight"] for name in ("gate", "up", "down"))
        gate[1], up[:2], down[:, 1] = gate[0], up[0] * np.float32(300), -down[:, 0]
    result = pirun.json("verify", checkpoint, *INT8, f"--compile-mode={mode}", "--tolerance=1000 %")
    assert result["layers"][0]["name"] == "language.0.mlp"


def test_it_replays_a_recording(pirun):
    recording = FIXTURES / "recordings/version-1.pirec"
    result = pirun.json("verify", "demo", *INT8, f"--recording={recording}")
    assert result["recorded"]
    assert result["observations"] > 1
    assert 0 < result["worst_share"] < 0.02


def test_a_missing_recording_is_refused(pirun):
    pirun.refuses("verify", "demo", "--recording=nowhere", saying="nowhere")


@pytest.mark.parametrize("typed", ["2", "0", "-1%", "nan", "lots"])
def test_a_tolerance_that_would_pass_anything_is_refused(pirun, typed):
    pirun.refuses("verify", "demo", f"--tolerance={typed}", saying="0.02 or 2%", status=2)


def test_fewer_steps_are_compared_with_the_checkpoints_own(pirun):
    done = pirun.run("verify", "demo", "--device=cpu", "--steps=1", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["passed"], result["steps"], result["reference_steps"]) == (1, False, 1, 10)
    assert all(joint["seed_spread"] > 0 for joint in result["joints"])
    assert "own number of steps" in done.stderr


def test_a_recipes_steps_are_not_the_reference_either(pirun, tmp_path):
    (tmp_path / "recipe.json").write_text('{"sampling": {"steps": 1}}')
    assert pirun.run("verify", "demo", "--device=cpu", "--recipe=recipe.json").returncode == 1


def test_nothing_is_compared_with_itself(pirun, exports):
    case = find_case("lerobot-pi05/native")
    export = exports(case)
    pirun.refuses("verify", "demo", "--device=cpu", "--compile-mode=none", saying="always pass", status=2)
    pirun.refuses("verify", export, saying="--against CHECKPOINT", status=2)
    pirun.refuses("verify", export, f"--against={export}", saying="not the export itself", status=2)
    pirun.refuses("verify", "demo", "--against=demo", saying="leave it out", status=2)


def test_an_export_is_compared_with_its_checkpoint(pirun, tmp_path):
    pirun.succeeds("export", "demo", "--external-data", "--output=policy.onnx")
    assert pirun.json("verify", "policy.onnx", "--against=demo")["worst_share"] < 1e-4
    (data,) = tmp_path.glob("*.data")
    data.write_bytes(bytes(data.stat().st_size))
    done = pirun.run("verify", "policy.onnx", "--against=demo")
    assert done.returncode == 1
    assert "Passed" not in done.stdout


def test_what_is_allowed_holds_for_the_export_too(pirun, tmp_path):
    checkpoint = Checkpoint.random(tmp_path / "model", replace(TINY, vocabulary=701), steps=1)
    shutil.copy(FIXTURES / "tokenizer/tokenizer.json", checkpoint / "tokenizer")  # too small for that table
    pirun.succeeds("export", checkpoint, "--allow=tokenizer", "--output=policy.onnx")
    command = "verify", "policy.onnx", "--against", checkpoint
    pirun.refuses(*command, saying="--allow tokenizer")
    assert pirun.json(*command, "--allow=tokenizer")["passed"]


def test_an_export_with_fewer_steps_fails(pirun):
    pirun.succeeds("export", "demo", "--steps=1", "--output=policy.onnx")
    assert "own number of steps" in pirun.run("verify", "policy.onnx", "--against=demo").stderr
