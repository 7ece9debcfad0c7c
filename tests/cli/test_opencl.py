"""Whole policies on the first OpenCL device, which in CI is PoCL."""

import json
import re
import sys

import numpy as np
import pytest
from harness import FULL, SANITIZED, Checkpoint, Sizes, Tower, action_error, cases, find_case

MODES = ["none", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
OPERATIONS = ["gather", "concat", "linear", "layer_norm", "rms_norm", "rope", "attention", "add", "mul", "gelu", "silu"]
NATIVE = find_case("lerobot-pi05/native")
PI0 = find_case("lerobot-pi0/native")
DELAYED = find_case("opentau-pi05/prefix_delay")
SAMPLE = cases("lerobot-pi05/missing-camera", "lerobot-pi05/rtc-exp", "lerobot-pi0/truncated", "*/prefix_delay")
SAMPLE += cases("smolvla-variants/one-camera-steps3", "*-mem/missing-camera-steps5")
CASES = cases("lerobot-*", "*/prefix_delay", "smolvla-*", "*-mem/*") if FULL else SAMPLE


@pytest.fixture
def opencl(pirun, monkeypatch):
    """The flag that chooses the device."""
    listed = pirun.json("devices")
    for item in listed["unavailable"]:
        if item["backend"] == "opencl":
            pytest.skip(item["reason"])
    if not FULL:  # PoCL would build each kernel again at its first launch
        monkeypatch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
    return "--device=opencl:0"


def placement(pirun, case, *flags):
    lines = pirun.json("inspect", case.checkpoint, *case.model_flags(), *flags)["placement"]
    return {line["operation"]: line["device"] for line in lines}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_mode_conforms_without_fallback(pirun, opencl, case):
    runs = {mode: case.check(pirun, opencl, "--strict", f"--compile-mode={mode}") for mode in MODES}
    fused = [json.loads(runs[mode].stdout)["actions"] for mode in MODES[1:]]
    for actions in fused[1:]:  # neither replay nor tuning changes a bit
        np.testing.assert_array_equal(actions, fused[0])


@pytest.mark.skipif(SANITIZED, reason="test_opencl_tilings runs the same C code")
def test_an_expert_with_a_split_depth_agrees_with_the_cpu_and_keeps_its_bits(pirun, opencl, tmp_path):
    sizes = Sizes(Tower(1, 32, 32), Tower(2, 16, 16), Tower(2, 16, 540), 4)
    checkpoint = Checkpoint.random(tmp_path / "policy", sizes, dtype="F32", horizon=20, steps=2)
    flags = [checkpoint, *checkpoint.observe().save(tmp_path), "--strict"]
    plain, tuned = (
        pirun.json("infer", *flags, opencl, f"--compile-mode={mode}") for mode in ("default", "max-autotune")
    )
    assert tuned["actions"] == plain["actions"]
    expected = pirun.json("infer", *flags, "--device=cpu")
    assert action_error(np.array(plain["actions"]), np.array(expected["actions"])) < 1e-5


def test_the_demos_episodes_succeed(pirun, opencl):
    episodes = 100 if FULL else 3
    common = [f"--episodes={episodes}", "--no-animation", "--compile-mode=default", "--strict"]
    on_device, on_cpu = (pirun.json("demo", device, *common) for device in (opencl, "--device=cpu"))
    assert on_device["successes"] == episodes
    for joins, jumps in on_cpu["jump_degrees"].items():
        assert on_device["jump_degrees"][joins] == pytest.approx(jumps, abs=0.01)


def test_all_but_the_token_lookup_runs_on_the_device(pirun, opencl):
    places = placement(pirun, NATIVE, opencl)
    assert {operation for operation, device in places.items() if device != "opencl:0"} == {"embed"}
    assert "linear+gated_gelu" in places


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_operation_can_move_to_the_cpu(pirun, opencl, operation):
    case = {"gather": DELAYED, "concat": PI0, "silu": PI0}.get(operation, NATIVE)  # one that has it
    done = case.check(pirun, opencl, "--compile-mode=reduce-overhead", f"--option=disable_ops={operation}")
    assert done.stderr.count(f"{operation} cannot run on opencl:0") == 1


def test_a_kernel_that_fails_to_build_falls_back_alone(pirun, opencl):
    broken = "--option=opencl.build_options=-Dpirun_layer_norm=3"
    slow_to_build = "--option=disable_ops=linear,attention"
    warnings = NATIVE.check(pirun, opencl, "--compile-mode=default", broken, slow_to_build).stderr
    assert sorted(re.findall(r"(\S+) cannot run on opencl:0", warnings)) == ["attention", "layer_norm", "linear"]
    assert "layer_norm cannot run on opencl:0: clBuildProgram failed with CL_BUILD_PROGRAM_FAILURE" in warnings


def test_a_device_that_is_no_gpu_is_never_chosen_unasked(pirun, opencl):
    if any(device["kind"].lower() == "gpu" for device in pirun.json("devices")["devices"]):
        pytest.skip("this machine has a GPU")
    assert set(placement(pirun, NATIVE).values()) == {"cpu"}
    for alias, vendor in {"mps": "apple", "xpu": "intel", "hip": "amd", "rocm": "amd"}.items():
        pirun.refuses("infer", NATIVE.checkpoint, *NATIVE.flags(), f"--device={alias}", saying=[vendor, "opencl:0"])
    pirun.refuses("infer", NATIVE.checkpoint, *NATIVE.flags(), "--device=hip", saying="RUSTICL_ENABLE=radeonsi")


@pytest.mark.skipif(sys.platform != "linux", reason="OpenCL is part of macOS")
@pytest.mark.parametrize("missing", ["driver", "loader"])
def test_without_opencl_the_cpu_runs_and_the_cure_is_named(pirun, opencl, tmp_path, missing):
    if missing == "loader":
        (tmp_path / "libOpenCL.so.1").touch()  # found first, and no library
    env = {"OCL_ICD_VENDORS": tmp_path, "OCL_ICD_FILENAMES": None, "LD_LIBRARY_PATH": tmp_path}
    saying = [f"there is no OpenCL {missing}", "install"]
    (reason,) = [
        item["reason"] for item in pirun.json("devices", env=env)["unavailable"] if item["backend"] == "opencl"
    ]
    assert all(phrase in reason for phrase in saying)
    pirun.refuses("infer", NATIVE.checkpoint, *NATIVE.flags(), opencl, saying=saying, env=env)
    NATIVE.check(pirun, "--strict", env=env)
