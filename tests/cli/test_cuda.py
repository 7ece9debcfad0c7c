"""The CUDA back end through the command line, on the double."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from itertools import cycle, product
from pathlib import Path

import pytest
import random_smolvla
from harness import CASES, FIXTURES, FULL, PROGRAM, ROOT, SANITIZED, Case, cases, find_case
from harness.checkpoints import Checkpoint
from harness.cuda import DOUBLE, counts, emulated, needs_double
from random_checkpoint import Sizes, Tower

pytestmark = needs_double

MODES = ["none", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
SAMPLE = [
    "openpi-pi05-libero/native",
    "lerobot-pi05/rtc-exp",
    "openpi-pi0-aloha/missing-left-wrist",
    "openpi-pi05-droid/truncated",
    "opentau-pi05/prefix_delay",
    "smolvla-so101/rtc-exp",
    "lerobot07-pi05-mem/missing-camera-steps5",
    "smolvla-variants/one-camera-steps3",
]
BF16_SAMPLE = cases("openpi-pi05-libero/resize", "lerobot-pi0/missing-camera", "smolvla-variants/one-camera-steps3")
SWEEP = list(product(CASES, MODES) if FULL else zip(map(find_case, SAMPLE), cycle(MODES)))
BF16_TOLERANCE = 2e-2
ORIN = "capability=87 multiprocessors=16 integrated=1 memory_mb=8192 driver=12060"
DEMO, DEMO_CASE = ROOT / "demo/checkpoint", Case(FIXTURES / "demo/plain.json")


def run_demo(pirun, *flags, on="", mode="default", device="cuda", tolerance=1e-5, **variables):
    flags = [f"--device={device}", f"--compile-mode={mode}", *flags]
    return DEMO_CASE.check(
        pirun, *flags, model=DEMO, tokenizer=None, tolerance=tolerance, env=emulated(on, **variables)
    )


def refuse_demo(pirun, on, saying, *flags, **variables):
    flags = [*DEMO_CASE.flags(None), "--device=cuda", "--compile-mode=default", *flags]
    return pirun.refuses("infer", DEMO, *flags, saying=saying, env=emulated(on, **variables))


def is_installed(library):
    try:
        return bool(ctypes.CDLL(library))
    except OSError:
        return False


def libraries(folder, *names):
    """A folder with the double under only these names."""
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).symlink_to(DOUBLE / "libcuda.so.1")
    return folder


@pytest.fixture
def cuda_12(tmp_path):
    return libraries(tmp_path / "cuda12", "libcuda.so.1", "libcublasLt.so.12", "libnvrtc.so.12")


@pytest.mark.parametrize(("case", "mode"), list(SWEEP), ids=str)
def test_conformance(pirun, case, mode):
    done = case.check(pirun, "--device=cuda", "--strict", f"--compile-mode={mode}", env=emulated())
    seen = counts(done)
    assert (seen["replays"] > 0) == (seen["captures"] > 0) == (mode in ("reduce-overhead", "max-autotune"))
    assert seen["contexts"] == 0
    assert "CUDA graph" not in done.stderr


@pytest.mark.parametrize("case", CASES if FULL else BF16_SAMPLE, ids=str)
def test_bf16_stays_close(pirun, case):
    flags = ["--device=cuda", "--strict", "--compile-mode=reduce-overhead", "--precision=bf16"]
    done = case.check(pirun, *flags, tolerance=BF16_TOLERANCE, env=emulated())
    assert case.error(json.loads(done.stdout)["actions"]) > 1e-5, "this is too exact for bfloat16"


def test_the_default_precision_is_bf16(pirun, default_precision):
    assert pirun.json("inspect", "demo", "--device=cuda", env=emulated())["precision"] == "bf16"
    assert "warning" not in run_demo(pirun, "--strict", tolerance=BF16_TOLERANCE).stderr


def test_an_expert_layer_takes_few_launches(pirun):
    def launches(steps):
        flags = ["--device=cuda", "--compile-mode=default", "--precision=bf16", f"--steps={steps}", "--strict"]
        seen = counts(pirun.succeeds("infer", DEMO, *DEMO_CASE.flags(None), *flags, env=emulated()))
        return seen["kernels"] + seen["products"]

    layers = pirun.json("inspect", DEMO, "--device=cpu")["network"]["towers"][-1]["layers"]
    assert launches(3) - launches(2) <= 5 * layers + 14  # the rest is the step's own work


@pytest.mark.skipif(SANITIZED, reason="it adds no C code to what the other tests run")
def test_a_full_size_call_takes_at_most_1500_launches():
    command = [sys.executable, ROOT / "bench/launches.py", f"--pirun={PROGRAM}", "--policy=pi05", "--setting=bf16"]
    env = os.environ | {"PIRUN_CUDA_LIBRARIES": str(DOUBLE)}
    table = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    launches, gigabytes = map(float, table.splitlines()[-1].split("|")[3:5])
    assert 5 * 18 * 10 < launches <= 1500
    assert gigabytes > 10 * 0.6 + 4  # the expert's weights at each step, and the others' once


def test_tuning_tries_the_candidates_once(pirun, tmp_path):
    plain = counts(run_demo(pirun, mode="default", PIRUN_CACHE_DIR=tmp_path / "cache"))
    first, second = (
        counts(run_demo(pirun, mode="max-autotune-no-cudagraphs", PIRUN_CACHE_DIR=tmp_path / "cache")) for _ in range(2)
    )
    assert first["products"] > second["products"] <= plain["products"]
    assert (plain["builds"], first["builds"]) == (1, 0)


def test_options_depend_on_the_device(pirun, cuda_12):
    def options(on, *flags, **variables):
        return pirun.json("inspect", DEMO, "--device=cuda", *flags, env=emulated(on, **variables))["options"]

    large, small = options(""), options(ORIN, PIRUN_CUDA_LIBRARIES=cuda_12)
    assert large["cuda.workspace_mb"] == "32"
    assert small["cuda.workspace_mb"] == "4"
    assert (large["cuda.fuse_launches"], large["epilogue_fusion"]) == ("true", "true")
    assert options("", "--compile-mode=none")["cuda.fuse_launches"] == "false"
    assert "ignored on cpu" in run_demo(pirun, "--option=cuda.row_bucket=16", device="cpu").stderr


def test_the_workspace_and_bucket_options(pirun):
    usual = counts(run_demo(pirun, mode="reduce-overhead"))
    flags = ["--option=cuda.workspace_mb=0", "--option=cuda.row_bucket=16"]
    chosen = counts(run_demo(pirun, *flags, mode="reduce-overhead"))
    assert (usual["largest_workspace"], chosen["largest_workspace"]) == (32 << 20, 0)
    assert chosen["captures"] > usual["captures"]


def test_an_orin_can_keep_16_bit_weights_as_they_are(pirun, cuda_12):
    case, env = find_case("openpi-pi05-droid/native"), emulated(ORIN, PIRUN_CUDA_LIBRARIES=cuda_12)
    flags = ["--device=cuda", "--strict", "--compile-mode=reduce-overhead", "--option=cuda.widen_at_load=false"]
    assert counts(case.check(pirun, *flags, env=env))["widenings"] > 0


@pytest.mark.parametrize("integrated", [0, 1])
def test_weights_are_widened_at_load_whenever_that_fits(pirun, tmp_path, integrated):
    sizes = Sizes(Tower(1, 32, 32), Tower(2, 64, 1 << 15), Tower(2, 16, 16), 4)
    model = Checkpoint.random(tmp_path / "policy", sizes, dtype="BF16", steps=1)

    def inspect(megabytes, *flags):
        env = emulated(f"integrated={integrated} memory_mb={megabytes}")
        return pirun.json("inspect", model, "--device=cuda", "--compile-mode=default", *flags, env=env)

    ample = inspect(4096)
    needed = 256 + sum(ample["memory"].values()) // 2**20 + 1  # with what is kept back for the driver
    just, tight = inspect(needed), inspect(needed - 1)
    assert [d["options"]["cuda.widen_at_load"] for d in (ample, just, tight)] == ["true", "true", "false"]
    assert tight["memory"]["weights_bytes"] < just["memory"]["weights_bytes"]
    assert tight["typical_call"]["launches"] > just["typical_call"]["launches"]
    assert inspect(4096, "--option=cuda.widen_at_load=false")["memory"] == tight["memory"]


def test_an_integrated_gpu_must_beat_the_cpu(pirun, tmp_path, default_precision):
    """The double's products are much slower than the CPU's own."""
    done = run_demo(pirun, on="integrated=1", device="auto", tolerance=BF16_TOLERANCE, PIRUN_CACHE_DIR=tmp_path)
    assert "cuda:0 (Emulated GPU 0) is passed over for cpu: it is slower" in done.stderr
    assert "ms there in bf16" in done.stderr
    scalar = pirun.succeeds("inspect", DEMO, "--option=cpu.kernels=scalar", env=emulated("integrated=1"))
    assert "ms on the CPU in f32" in scalar.stderr  # the CPU is timed as it would run


@pytest.mark.parametrize("operation", ["rope", "attention", "linear", "layer_norm", "rms_norm"][: 5 if FULL else 2])
def test_an_operation_can_fall_back_between_graphs(pirun, operation):
    flags = [f"--option=disable_ops={operation}", "--precision=bf16"]
    done = run_demo(pirun, *flags, mode="reduce-overhead", tolerance=BF16_TOLERANCE)
    assert f"{operation} cannot run on cuda:0" in done.stderr
    assert counts(done)["replays"] > 1


def test_a_miscompiled_kernel_is_caught_at_start_up(pirun, tmp_path):
    fault, cache = "break=pirun_attention_f32", tmp_path / "cache"
    done = run_demo(pirun, on=fault, PIRUN_CACHE_DIR=cache)
    assert "attention cannot run on cuda:0: its kernel gives wrong results" in done.stderr
    refuse_demo(pirun, fault, "wrong results", "--strict", PIRUN_CACHE_DIR=cache)


@pytest.mark.skipif(not FULL, reason="each builds the kernels again; make test-full runs it")
@pytest.mark.parametrize(
    "mistake",
    [
        "first = GROUP_Z * split.keys_per_part => first = GROUP_Z * ATTENTION_KEYS",  # needs parts of several tiles
        "atomicInc(arrivals, parts - 1) => atomicInc(arrivals, 1000)",  # shows only in a second launch
    ],
)
def test_a_subtle_fault_in_attention_is_caught_at_start_up(pirun, tmp_path, mistake):
    random_smolvla.write_checkpoint(tmp_path / "policy", random_smolvla.SIZES["full"], hollow=True)
    env = emulated(CUDA_DOUBLE_EDIT=mistake, PIRUN_CACHE_DIR=tmp_path / "cache")
    flags = ["--device=cuda", "--strict", "--precision=bf16"]
    pirun.refuses("inspect", tmp_path / "policy", *flags, env=env, saying=["attention", "wrong results"])


@pytest.mark.parametrize("function", ["cuStreamEndCapture", "cuGraphInstantiateWithFlags"])
def test_a_failed_capture_falls_back_to_plain_launches(pirun, function):
    done = run_demo(pirun, on=f"fail={function} code=901", mode="reduce-overhead")
    assert done.stderr.count("warning: capturing a CUDA graph failed") == 1
    assert counts(done)["replays"] == 0


def test_a_failed_replay_is_an_error(pirun):
    refuse_demo(pirun, "fail=cuGraphLaunch code=719", "unspecified launch failure", "--compile-mode=reduce-overhead")


def test_too_little_memory_is_found_before_loading(pirun):
    errors = refuse_demo(pirun, "memory_mb=280", ["too little memory", "on cuda:0"])  # only the scratch is too much
    assert "Loading" not in errors


def test_a_batch_that_kernels_cannot_address_is_found_before_loading(pirun, tmp_path):
    sizes = Sizes(Tower(1, 32, 32), Tower(2, 16, 1 << 14), Tower(2, 16, 16), 4)
    flags = [Checkpoint.random(tmp_path / "policy", sizes, steps=1), "--device=cuda", "--max-batch=128"]
    assert "lower --max-batch" in pirun.succeeds("inspect", *flags, env=emulated()).stderr
    pirun.refuses("bench", *flags, env=emulated(), saying="GPU kernels address")


def test_auto_takes_cuda_only_if_it_works(pirun):
    assert counts(run_demo(pirun, "--strict", device="auto"))["products"] > 0
    assert "cuda:0 (Emulated GPU 0) is passed over" in run_demo(pirun, on="capability=75", device="auto").stderr


def test_bench_finds_a_batch_consistent_up_to_rounding(pirun):
    flags = ["--device=cuda", "--precision=bf16", "--compile-mode=default", "--runs=1", "--warmup=0", "--steps=2"]
    found = pirun.json("bench", "demo", *flags, "--batch=5", "--check", env=emulated("multiprocessors=1"))
    assert found["repeat_difference"] == 0 < found["alone_difference"] < BF16_TOLERANCE


def test_a_second_gpu(pirun):
    run_demo(pirun, "--strict", on="devices=2", device="cuda:1")
    timed = pirun.json("bench", "demo", "--device=cuda:1", "--runs=1", "--warmup=0", env=emulated("devices=2"))
    assert timed["device"]["name"] == "cuda:1"
    assert timed["typical_call"]["launches"] > 0


@pytest.mark.parametrize(
    ("hardware", "words"),
    [
        ("devices=0", "finds no GPU"),
        ("driver=11080", "is for CUDA 11.8; update it"),
        ("capability=75", "compute capability is 7.5"),
    ],
)
def test_what_is_missing_is_explained(pirun, hardware, words):
    assert words in " ".join(pirun.succeeds("devices", env=emulated(hardware)).stdout.split())
    refuse_demo(pirun, hardware, words)


def test_a_gpu_that_is_a_little_newer_than_nvrtc(pirun):
    assert counts(run_demo(pirun, "--strict", on="capability=123"))["kernels"] > 0


def test_a_failed_build_is_explained(pirun, tmp_path):
    refuse_demo(pirun, "capability=150", "does not know compute capability 15.0; install a newer")
    refuse_demo(pirun, "fail=nvrtcCompileProgram", "an injected error", PIRUN_CACHE_DIR=tmp_path / "cache")


@pytest.mark.skipif(is_installed("libcuda.so.1"), reason="this machine has an NVIDIA driver")
def test_a_machine_without_a_driver(pirun):
    refuse_demo(pirun, "", "no NVIDIA driver is installed", PIRUN_CUDA_LIBRARIES=None)


@pytest.mark.skipif(
    is_installed("libcublasLt.so.12") or any(Path("/usr/local").glob("cuda-12*")),
    reason="this machine has CUDA 12",
)
def test_libraries_are_found_where_installers_put_them(pirun, tmp_path):
    driver = libraries(tmp_path / "driver", "libcuda.so.1", "libnvrtc.so.12", "libcublasLt.so.13")
    alone = {
        "PIRUN_CUDA_LIBRARIES": f"/nowhere::{driver}",
        "CUDA_HOME": None,
        "VIRTUAL_ENV": None,
        "CONDA_PREFIX": None,
    }
    refuse_demo(pirun, "driver=12040", ["libcublasLt.so.12 is missing", "pip install nvidia-cublas-cu12"], **alone)
    for variable, folder in [("CUDA_HOME", "lib64"), ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cublas/lib")]:
        libraries(tmp_path / "root" / folder, "libcublasLt.so.12")
        listing = pirun.succeeds("devices", env=emulated("driver=12040", **{**alone, variable: tmp_path / "root"}))
        assert "tensor cores" in " ".join(listing.stdout.split())
        shutil.rmtree(tmp_path / "root")
