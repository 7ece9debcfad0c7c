"""Float32 products through a BLAS. OpenBLAS stands in for Accelerate, whose interface is the same."""

import ctypes.util
import re
import sys

import numpy as np
import pytest
from harness import FULL, Checkpoint, Sizes, Tower, action_error, build_mock, cases, find_case

LIBRARY = "auto" if sys.platform == "darwin" else ctypes.util.find_library("openblas")
FLAGS = ["--device=cpu", "--precision=f32", "--strict", f"--option=cpu.blas={LIBRARY}"]
needs_library = pytest.mark.skipif(not LIBRARY, reason="OpenBLAS is not installed")


@needs_library
@pytest.mark.parametrize("case", cases("*") if FULL else cases("lerobot-pi05/native", "*smolvla*/native"), ids=str)
def test_it_gives_upstreams_actions(pirun, case):
    case.check(pirun, *FLAGS)


@needs_library
@pytest.mark.parametrize("dtype", ["BF16", "F32"] if FULL else ["BF16"])
def test_several_ragged_blocks_give_the_same_bits_on_any_threads(pirun, tmp_path, dtype):
    sizes = Sizes(Tower(1, 48, 138), Tower(2, 140, 1100), Tower(2, 64, 130), 16, image=182)
    checkpoint = Checkpoint.random(tmp_path / "policy", sizes, dtype=dtype, horizon=20, steps=2)
    assert ", BLAS" in pirun.json("inspect", checkpoint, *FLAGS)["device"]["description"]

    def actions(*flags):
        return pirun.json("infer", checkpoint, *checkpoint.observe().save(tmp_path), *FLAGS, *flags)["actions"]

    first = actions("--threads=1", "--compile-mode=default")
    assert actions("--threads=5", "--compile-mode=default") == first
    own = actions("--option=cpu.blas=none", "--compile-mode=default")
    assert 0 < action_error(np.array(first), np.array(own)) < 1e-5  # other last bits, so the library did the work
    assert actions("--compile-mode=none") == actions("--compile-mode=none", "--option=cpu.blas=none")


@pytest.mark.parametrize(
    ("file", "cause"), [("absent.so", "cannot be loaded ("), (ctypes.util.find_library("m"), "has no cblas_sgemm")]
)
def test_a_named_library_must_be_one(pirun, file, cause):
    pirun.refuses("inspect", "demo", "--device=cpu", f"--option=cpu.blas={file}", saying=[file, cause])


def test_a_library_that_is_not_thread_safe_is_refused(pirun, tmp_path):
    library = build_mock("unsafe_blas", tmp_path)
    command = ["inspect", "demo", "--device=cpu", f"--option=cpu.blas={library}"]
    assert "BLAS" in pirun.json(*command, "--threads=1")["device"]["description"]
    pirun.refuses(*command, "--threads=2", saying="thread-safe")


def test_accelerate_is_single_threaded_only_while_pirun_calls_it(pirun, tmp_path):
    library = build_mock("accelerate", tmp_path)
    done = find_case("lerobot-pi05/native").check(pirun, *FLAGS, "--threads=2", f"--option=cpu.blas={library}")
    assert re.search(r"^[1-9]\d* single-threaded calls; 0 threads left changed$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("word", ["none", "None", "off"])
def test_it_can_be_turned_off(pirun, word):
    shown = pirun.json("inspect", "demo", "--device=cpu", f"--option=cpu.blas={word}")
    assert "BLAS" not in shown["device"]["description"]
