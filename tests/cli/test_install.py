"""What `cmake --install` gives: the program, two libraries with only the API in view, and their package files."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import PROGRAM, ROOT, SANITIZED, TOKENIZER_MODEL, find_case
from harness.manual import code_blocks, section
from workload import png

pytestmark = pytest.mark.skipif(SANITIZED, reason="builds with sanitizers are not installed")

CASE = find_case("lerobot-pi05/native")


def call(*command, folder=None, **env):
    variables = {name: value for name, value in os.environ.items() if not name.endswith("LD_LIBRARY_PATH")} | env
    return subprocess.run(command, cwd=folder, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, so that nothing can depend on where it was put."""
    folder = tmp_path_factory.mktemp("install")
    call("cmake", "--install", PROGRAM.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libpirun.a")).parent


@pytest.fixture
def check_example(pirun, tmp_path):
    (tmp_path / "black.png").write_bytes(png(np.zeros((480, 640, 3), np.uint8)))
    images = dict.fromkeys(CASE.data["images"], tmp_path / "black.png")
    flags = CASE.flags(prompt="pick up the red cube", state=[0, 28, -6, 52, -52, 18], images=images, noise=None)
    expected = pirun.json("infer", CASE.checkpoint, *flags, "--seed=0")["actions"]

    def check(program):
        printed = call(program, CASE.checkpoint, TOKENIZER_MODEL)
        assert np.abs(np.loadtxt(printed.splitlines()) - expected).max() < 1e-4

    return check


def test_the_installed_program_runs(prefix):
    assert call(prefix / "bin/pirun", "--version").startswith("pirun ")


@pytest.mark.parametrize("kind", ["static", "shared"])
def test_the_libraries_export_the_header_and_nothing_else(libraries, kind):
    mac = sys.platform == "darwin"
    name = "libpirun.a" if kind == "static" else "libpirun.dylib" if mac else "libpirun.so"
    lines = call("nm", "-D" if name.endswith(".so") else "-g", "--defined-only", libraries / name).splitlines()
    exported = {line.split()[2][mac:] for line in lines if len(line.split()) == 3}
    assert exported == set(re.findall(r"^PIRUN_API .*?(\w+)\(", (ROOT / "include/pirun.h").read_text(), re.MULTILINE))


@pytest.fixture(scope="module")
def needed(libraries: Path) -> set[str]:
    """The symbols that the library imports."""
    return {line.split()[-1].lstrip("_") for line in call("nm", "-u", libraries / "libpirun.a").splitlines() if line}


def test_the_library_leaves_the_environment_alone(needed: set[str]) -> None:
    assert "getenv" in needed
    assert not needed & {"setenv", "putenv", "unsetenv", "clearenv", "environ"}


def test_the_library_neither_prints_nor_exits_nor_connects(needed):
    assert "pthread_create" in needed
    assert not needed & {"printf", "printf_chk", "puts", "stdout", "stderr", "exit", "abort", "assert_fail", "socket"}


def test_the_example_builds_with_cmake(prefix, tmp_path, check_example):
    call("cmake", "-S", ROOT / "examples", "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", tmp_path / "build")
    check_example(tmp_path / "build/infer")
    check_example(tmp_path / "build/infer_static")
    path = np.loadtxt(call(tmp_path / "build/control_loop", prefix / "share/pirun/demo").splitlines())
    assert path.shape == (30, 2)
    assert len(np.unique(path, axis=0)) == 30


def test_the_manual_quotes_the_control_loop():
    _, quoted = code_blocks(section("docs/c-api.md", "The action queue"))[0]
    assert "".join(quoted.split()) in "".join((ROOT / "examples/control_loop.c").read_text().split())


@pytest.mark.parametrize("static", [False, True])
def test_the_example_builds_with_pkg_config(libraries, tmp_path, check_example, static):
    alone = {"PKG_CONFIG_LIBDIR": str(libraries / "pkgconfig"), "PKG_CONFIG_PATH": ""}  # no other package's files
    flags = shlex.split(call("pkg-config", "--cflags", "--libs", *["--static"] * static, "pirun", **alone))
    flags = [libraries / "libpirun.a" if static and flag == "-lpirun" else flag for flag in flags]
    call("cc", "-std=c11", "-Wall", "-Wpedantic", "-Werror", ROOT / "examples/infer.c", "-o", tmp_path / "a", *flags)
    check_example(tmp_path / "a")


def test_the_manuals_steps_give_programs_that_start(prefix, tmp_path, check_example):
    _, with_cc, project, with_cmake = (code for _, code in code_blocks(section("docs/install.md", "C library")))
    (tmp_path / ".local").symlink_to(prefix)
    source = tmp_path / "source"
    source.mkdir()
    shutil.copy(ROOT / "examples/infer.c", source / "robot.c")
    (source / "CMakeLists.txt").write_text(project + "install(TARGETS robot)\n")
    call("sh", "-ec", with_cc + with_cmake + "cmake --install build --prefix .", folder=source, HOME=str(tmp_path))
    for program in ("robot", "build/robot", "bin/robot"):
        check_example(source / program)


def test_systemd_finds_the_unit(prefix):
    assert (prefix / "lib/systemd/system/pirun@.service").is_file()


def test_the_header_is_valid_cpp(prefix):
    assert call("c++", "-fsyntax-only", "-Wall", "-Wpedantic", "-Werror", "-xc++", prefix / "include/pirun.h") == ""
