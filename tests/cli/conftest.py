"""Fixtures for the tests of the command line. $PIRUN names the program; the default is build/pirun."""

import os

import pytest
from harness import PROGRAM, Pirun, build_mock
from harness.browser import chromium
from harness.exports import RUNTIME, Exports
from harness.hub import FILES, NAME, Hub

PRIVATE = ("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "OPENPI_", "TRANSFORMERS_", "XDG_")


def pytest_collection_modifyitems(config, items):
    """With $PIRUN_TEST_EVERY=N, only each Nth test runs."""
    every = int(os.environ.get("PIRUN_TEST_EVERY", "1"))
    config.hook.pytest_deselected(items=[item for index, item in enumerate(items) if index % every])
    items[:] = items[::every]


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    """Shared by the tests, so that each device tunes and builds its kernels once."""
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, kernel_cache, monkeypatch):
    """An empty home, no Hub and no proxy, for every test and all that it starts."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(PRIVATE) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("HF_HOME", str(folder / "huggingface"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("PIRUN_CACHE_DIR", str(kernel_cache / "pirun"))
    monkeypatch.setenv("PIRUN_PRECISION", "f32")  # for exact answers; see the `default_precision` fixture
    monkeypatch.setenv("PIRUN_ONNXRUNTIME", str(RUNTIME))
    monkeypatch.setenv("POCL_CACHE_DIR", os.environ.get("POCL_CACHE_DIR", str(kernel_cache / "pocl")))
    return folder


@pytest.fixture
def default_precision(home, monkeypatch):
    """pirun chooses the precision, as it does for a user."""
    monkeypatch.delenv("PIRUN_PRECISION")


@pytest.fixture
def pirun(tmp_path):
    """The program, run in the test's tmp_path."""
    assert PROGRAM.is_file(), f"{PROGRAM} is missing; run `make build`"
    return Pirun(tmp_path)


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    return Exports(tmp_path_factory.mktemp("exports"))


@pytest.fixture(scope="session")
def with_providers(tmp_path_factory):
    """Variables for an ONNX Runtime that has more providers, and prints what they are told."""
    library = build_mock("onnxruntime", tmp_path_factory.mktemp("runtime"))
    (real,) = RUNTIME.glob("capi/libonnxruntime.*")
    return {"PIRUN_ONNXRUNTIME": library, "MOCK_REAL": real, "ORT_DISABLE_TELEMETRY": None}


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def hub(monkeypatch):
    hub = Hub()
    hub.commit = hub.publish(NAME, FILES)
    monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    yield hub
    hub.close()


@pytest.fixture
def cached(home):
    """The folder that the cache has for the `hub` fixture's repository."""
    return home / "huggingface/hub/models--someone--arm"
