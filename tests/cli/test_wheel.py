"""Installs the package outside the checkout, and runs the demo from there."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile

import pytest
from harness import FULL, PROGRAM, ROOT, SANITIZED

pytestmark = pytest.mark.skipif(SANITIZED, reason="builds with sanitizers are not installed")
only_in_full = pytest.mark.skipif(not FULL, reason="it compiles pirun once more; set PIRUN_TEST_FULL=1")

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-build-isolation", "--no-deps", "--no-index"]
UNOPTIMISED = ["-Ccmake.build-type=None"]  # several times quicker to build


def call(*command, folder, **env):
    variables = {name: value for name, value in os.environ.items() if name not in ("PIRUN_NATIVE_DIR", "PYTHONPATH")}
    done = subprocess.run(command, cwd=folder, env=variables | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_demo(program, folder):
    assert json.loads(call(program, "demo", "--episodes=1", "--json", folder=folder))["success_rate"] == 1


def install_and_check(source, folder):
    call(sys.executable, "-m", "venv", "--without-pip", "env", folder=folder)
    python = folder / "env/bin/python"
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "tools.pth").write_text(sysconfig.get_path("purelib"))  # for NumPy and the build back end
    call(*PIP, "--python", python, "install", *OFFLINE, source, folder=folder)
    check_demo(folder / "env/bin/pirun", folder)
    evaluation = "eval", "demo", "demo", "--frames=2", "--json", "--report=report.html"
    assert json.loads(call(folder / "env/bin/pirun", *evaluation, folder=folder))["frames"] == 2
    assert (folder / "env/lib/systemd/system/pirun@.service").is_file()
    code = "import pirun; print(pirun.Policy('demo').description['model'])"
    assert call(python, "-c", code, folder=folder).startswith(str(packages))


def test_a_wheel_holds_the_library_the_command_and_the_demo(tmp_path):
    call(*PIP, "wheel", *OFFLINE, *([] if FULL else UNOPTIMISED), ROOT, folder=tmp_path)
    (wheel,) = tmp_path.glob("pirun-*-py3-none-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "pirun/py.typed" in names
    assert not [name for name in names if not name.startswith("pirun") or name.endswith((".a", ".h", ".pyc"))]
    install_and_check(wheel, tmp_path)


@only_in_full
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_pip_installs_from_git(tmp_path):
    install_and_check(f"git+{ROOT.as_uri()}", tmp_path)


def source_archive(source, folder):
    code = f"import scikit_build_core.build as backend; backend.build_sdist({str(folder)!r})"
    call(sys.executable, "-c", code, folder=source)
    return next(folder.glob("pirun-*.tar.gz"))


@only_in_full
def test_pip_installs_from_the_source_archive(tmp_path):
    install_and_check(source_archive(ROOT, tmp_path), tmp_path)


def test_the_source_archive_leaves_out_a_users_own_files(tmp_path):
    source = tmp_path / "source"
    own = {"CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml", "include/pirun.h", "python/pirun/py.typed"}
    for name in own | {"my-checkpoint/config.json", "report.html", "limits.json"}:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes((ROOT / name).read_bytes() if name in own else b"private")
    with tarfile.open(source_archive(source, tmp_path)) as archive:
        assert {name.partition("/")[2] for name in archive.getnames()} == own | {"PKG-INFO"}


def test_the_plugin_has_and_needs_the_programs_version(tmp_path):
    version = call(PROGRAM, "--version", folder=tmp_path).split()[1]
    call(*PIP, "wheel", *OFFLINE, "--ignore-requires-python", ROOT / "python/lerobot-plugin", folder=tmp_path)
    wheel = zipfile.ZipFile(tmp_path / f"lerobot_policy_pirun-{version}-py3-none-any.whl")
    metadata = wheel.read(f"lerobot_policy_pirun-{version}.dist-info/METADATA").decode()
    assert f"Requires-Dist: pirun[remote]=={version}\n" in metadata
    assert "lerobot_policy_pirun/pipelines/policy_preprocessor.json" in wheel.namelist()


def test_cmake_installs_the_demo(tmp_path):
    call("cmake", "--install", PROGRAM.parent, "--prefix", tmp_path / "prefix", folder=tmp_path)
    check_demo(tmp_path / "prefix/bin/pirun", tmp_path)
    assert not (tmp_path / "prefix/pirun").exists()


def test_a_missing_system_package_is_named(tmp_path):
    wrapper = tmp_path / "pkg-config"
    wrapper.write_text(f'#!/bin/sh\n[ "$1" != libzstd ] && exec {shutil.which("pkg-config")} "$@"\n')
    wrapper.chmod(0o755)
    with pytest.raises(AssertionError, match=r"apt-get\s+install\s+libzstd-dev"):
        call(*PIP, "wheel", *OFFLINE, ROOT, folder=tmp_path, PATH=f"{tmp_path}:{os.environ['PATH']}")
