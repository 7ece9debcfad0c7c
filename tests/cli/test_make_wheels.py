"""The licences in a wheel, from a made-up Homebrew. `make test-dist` builds and runs the real Linux wheel."""

import os
import runpy

import pytest
from harness import ROOT

SCRIPT = runpy.run_path(str(ROOT / "scripts/make_wheels.py"))


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    """A wheel that bundles libpng."""
    for file in ("Cellar/libpng/1.6.50/lib/libpng16.16.dylib", "wheel/pirun/.dylibs/libpng16.16.dylib"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    (tmp_path / "wheel/pirun-1.dist-info").mkdir()
    (tmp_path / "opt").mkdir()
    (tmp_path / "opt/libpng").symlink_to("../Cellar/libpng/1.6.50")
    (tmp_path / "brew").write_text('#!/bin/sh\ndirname "$0"\n')
    (tmp_path / "brew").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path / "wheel"


def add_licences(unpacked):
    SCRIPT["add_licences"](unpacked, SCRIPT["MacOS"]())
    return unpacked / "pirun-1.dist-info/licenses/bundled"


def test_a_library_comes_with_its_licence_and_version(unpacked, tmp_path):
    (tmp_path / "opt/libpng/LICENSE").write_text("The terms")
    bundled = add_licences(unpacked)
    assert (bundled / "libpng/LICENSE").read_text() == "The terms"
    assert "libpng16.16.dylib: libpng 1.6.50" in (bundled / "README.txt").read_text()


def test_a_library_without_a_licence_stops_the_build(unpacked):
    with pytest.raises(SystemExit, match="has no licence file"):
        add_licences(unpacked)


def test_a_library_from_elsewhere_stops_the_build(unpacked):
    (unpacked / "pirun/.dylibs/libother.dylib").touch()
    with pytest.raises(SystemExit, match=r"libother\.dylib is not from Homebrew"):
        add_licences(unpacked)
