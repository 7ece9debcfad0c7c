"""OpenCL drivers other than Debian's PoCL, which the other tests use."""

import json
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import FULL, PROGRAM, ROOT, SANITIZED, cases, find_case

pytestmark = pytest.mark.skipif(SANITIZED, reason="these drivers are not built for sanitizers, and leak")

VENDORS = Path("/etc/OpenCL/vendors")
NATIVE = find_case("lerobot-pi05/native")
SAMPLE = cases("smolvla-variants/one-camera-steps3")  # the fewest launches, each of which is slow on Rusticl 22
if FULL:
    SAMPLE += [NATIVE, *cases("lerobot-pi0/truncated", "*/prefix_delay", "*-mem/missing-camera-steps5")]
ON_DEVICE = ["--device=opencl:0", "--strict"]


def run_kernel_tests():
    done = subprocess.run([PROGRAM.parent / "tests/test_opencl_kernels"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "OK ] every_variant_matches_at_ragged_sizes" in done.stdout
    return done.stdout


@pytest.fixture
def mesa(tmp_path, monkeypatch):
    """Mesa's drivers alone, as on a machine with an AMD GPU: Rusticl, and the older Clover if it is there."""
    if not (VENDORS / "rusticl.icd").is_file():
        pytest.skip("Mesa's Rusticl is not installed")
    folder = tmp_path / "vendors"
    folder.mkdir()
    for name in ("rusticl.icd", "mesa.icd"):
        if (VENDORS / name).is_file():
            shutil.copy(VENDORS / name, folder)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(folder))
    monkeypatch.delenv("RUSTICL_ENABLE", raising=False)


@pytest.fixture
def rusticl(pirun, mesa, kernel_cache, monkeypatch):
    monkeypatch.setenv("RUSTICL_ENABLE", "llvmpipe")
    monkeypatch.setenv("MESA_SHADER_CACHE_DIR", str(kernel_cache / "mesa"))
    (first,) = [device for device in pirun.json("devices")["devices"] if device["name"] == "opencl:0"]
    assert "llvmpipe" in first["description"]
    assert first["kind"] != "gpu"


def test_rusticl_without_a_device_names_its_variable(pirun, mesa):
    if any(device["name"] == "opencl:0" for device in pirun.json("devices")["devices"]):
        pytest.skip("Mesa has a device here by default")
    pirun.refuses("infer", NATIVE.checkpoint, *NATIVE.flags(), "--device=opencl", saying="RUSTICL_ENABLE=radeonsi")


@pytest.mark.parametrize("case", SAMPLE, ids=str)
def test_rusticl_conforms_without_fallback(pirun, rusticl, case):
    for mode in ["none", "max-autotune"] if FULL else ["default"]:
        case.check(pirun, *ON_DEVICE, f"--compile-mode={mode}")


def test_rusticl_gets_every_kernel_right(rusticl, monkeypatch):
    monkeypatch.delenv("PIRUN_TEST_FULL", raising=False)
    run_kernel_tests()


@pytest.mark.skipif(not FULL, reason="it downloads two drivers, so it is for PIRUN_TEST_FULL=1")
@pytest.mark.skipif(platform.system() != "Linux" or platform.machine() != "x86_64", reason="it needs x86-64 Linux")
@pytest.mark.skipif(not shutil.which("micromamba"), reason="it needs micromamba")
@pytest.mark.parametrize("package", ["pocl-cpu=7.1", "intel-opencl-rt=2026.2"])
def test_drivers_with_subgroups_run_their_tile(pirun, monkeypatch, package):
    prefix = ROOT / "build/opencl-drivers" / package.partition("=")[0]
    if not (prefix / "etc/OpenCL/vendors").is_dir():
        create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge"]
        subprocess.run([*create, "--prefix", prefix, package], check=True)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(prefix / "etc/OpenCL/vendors"))
    monkeypatch.delenv("PIRUN_TEST_FULL")
    # Intel's denies having fma, and rounds mad differently in each tiling. The kernel tests allow no such loss.
    monkeypatch.setenv("PIRUN_TEST_OPENCL_FLAGS", "-DHAS_FMA=1")
    assert "OK ] subgroups_are_used" in run_kernel_tests()
    plain, tuned = (NATIVE.check(pirun, *ON_DEVICE, f"--compile-mode={mode}") for mode in ("default", "max-autotune"))
    assert json.loads(tuned.stdout)["actions"] == json.loads(plain.stdout)["actions"]
