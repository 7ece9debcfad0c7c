"""Datasets by Hub name, from a Hub on loopback."""

import importlib
import json
import shutil
import sys
import threading
from dataclasses import replace
from urllib.parse import unquote

import pytest
from harness.datasets import CAMERA, DATASETS, V3_EPISODES, read_everything
from harness.hub import Hub, Reply, files_of, under
from harness.package import pirun
from pirun.dataset import open_dataset

NAME = "someone/reaching"
V3 = files_of(DATASETS / "v3.0-video")
V2 = files_of(DATASETS / "v2.1-images")
METADATA = {"meta/info.json", "meta/tasks.parquet", V3_EPISODES}


class DatasetHub(Hub):
    """Its repositories are datasets, not models."""

    def answer(self, request):
        if request.server == "store":
            return super().answer(request)
        if request.path.startswith("/datasets/"):
            return super().answer(replace(request, path=request.path.removeprefix("/datasets")))
        if request.path.startswith("/api/datasets/"):
            return super().answer(replace(request, path=request.path.replace("datasets", "models", 1)))
        return Reply(404)

    def downloaded(self):
        paths = [request.path for request in self.requests if request.method == "GET"]
        return {unquote(path).split("/", 6)[-1] for path in paths if "/resolve/" in path}


def forget_huggingface_hub():
    """It reads the environment only as it is imported."""
    for name in list(sys.modules):
        if name.startswith("huggingface_hub") or name == "pirun.dataset._hub":
            del sys.modules[name]


@pytest.fixture(autouse=True)
def fresh_library(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forget_huggingface_hub()
    yield
    forget_huggingface_hub()


@pytest.fixture
def hub(monkeypatch):
    hub = DatasetHub()
    hub.commit = hub.publish(NAME, V3)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    yield hub
    hub.close()


def content(name):
    with open_dataset(name) as dataset:
        return read_everything(dataset)


def go_offline(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    forget_huggingface_hub()
    hub.requests.clear()


def test_files_are_downloaded_as_they_are_needed(hub):
    with open_dataset(NAME) as dataset:
        assert dataset.name == NAME
        assert hub.downloaded() == METADATA
        data = dataset.read_episode(dataset.episodes[4], ["action"])
        assert hub.downloaded() - METADATA == {"data/chunk-000/file-001.parquet"}
        hub.requests.clear()
        data.picture(CAMERA, 0)
        assert hub.downloaded() == {f"videos/{CAMERA}/chunk-000/file-002.mp4"}
        assert read_everything(dataset) == content(DATASETS / "v3.0-video")
    assert importlib.import_module("huggingface_hub.constants").HF_HUB_DISABLE_TELEMETRY

    hub.requests.clear()
    assert content(NAME) == content(DATASETS / "v3.0-video")
    assert hub.downloaded() == set()


def test_a_branch_that_moves_does_not_mix_two_commits(hub):
    with open_dataset(NAME) as dataset:
        hub.publish(NAME, dict.fromkeys(V3, b"changed"))
        assert read_everything(dataset) == content(DATASETS / "v3.0-video")


def test_the_newest_formats_tag_comes_before_main(hub):
    hub.publish(NAME, {"meta/info.json": b"[]"})
    hub.publish(NAME, V2, "v2.1")
    assert open_dataset(NAME).version == "v2.1"
    hub.publish(NAME, V3, "v3.0")
    assert open_dataset(NAME).version == "v3.0"
    assert open_dataset(f"{NAME}@v2.1").version == "v2.1"


def test_the_forms_of_a_name(hub):
    commit = hub.publish(NAME, V2, "old/run")
    hub.publish(NAME, under("a b/c", files_of(DATASETS / "v3.0-images")), "many")
    episodes = {
        f"{NAME}@old/run": ("v2.1", 2),
        f"{NAME}@{commit}": ("v2.1", 2),
        f"{NAME}/a b/c@many": ("v3.0", 2),
        f"https://huggingface.co/datasets/{NAME}": ("v3.0", 5),
        f"https://hf.co/datasets/{NAME}/viewer/default/train?row=3": ("v3.0", 5),
        f"https://huggingface.co/datasets/{NAME}/tree/old%2Frun": ("v2.1", 2),
        f"{hub.url}/datasets/{NAME}/tree/many/a%20b/c": ("v3.0", 2),
    }
    for name, wanted in episodes.items():
        with open_dataset(name) as dataset:
            assert (dataset.version, len(read_everything(dataset))) == wanted, name


def test_offline_only_the_cache_is_read(hub, monkeypatch):
    hub.publish(NAME, V3, "v3.0")
    with open_dataset(NAME) as dataset:
        online = dataset.read_episode(dataset.episodes[0], ["action"]).values["action"]
    go_offline(hub, monkeypatch)
    with open_dataset(NAME) as dataset:
        assert dataset.read_episode(dataset.episodes[0], ["action"]).values["action"].tolist() == online.tolist()
        with pytest.raises(pirun.NotFoundError, match=r"file-001\.parquet .* unset HF_HUB_OFFLINE"):
            dataset.read_episode(dataset.episodes[4], ["action"])
    with pytest.raises(pirun.NotFoundError, match=r"no folder .*/someone/other, and .* unset HF_HUB_OFFLINE"):
        open_dataset("someone/other")
    assert hub.requests == []


def test_a_hub_that_is_down_leaves_the_cache(hub, caplog):
    online = content(NAME)
    hub.meddle = lambda request, reply: Reply(None)
    assert content(NAME) == online
    assert f"using the cached {NAME}@main" in caplog.text
    with pytest.raises(pirun.InputOutputError, match=r"no folder .*/someone/other, and cannot get"):
        open_dataset("someone/other")


def test_a_hub_that_never_answers_is_given_up(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
    given_up = threading.Event()
    hub.meddle = lambda request, reply: reply if given_up.wait(30) else Reply(418)
    with pytest.raises(pirun.InputOutputError, match="timed out"):
        open_dataset(NAME)
    given_up.set()


def test_a_snapshot_in_the_cache_is_a_folder_too(hub, home):
    online = content(NAME)
    snapshot = home / "huggingface/hub/datasets--someone--reaching/snapshots" / hub.commit
    assert (snapshot / "meta/info.json").is_symlink()
    assert content(snapshot) == online


def test_what_lerobot_downloaded_is_not_downloaded_again(hub, home, monkeypatch):
    online = content(NAME)
    (home / "huggingface/lerobot").mkdir()
    (home / "huggingface/hub").rename(home / "huggingface/lerobot/hub")
    hub.requests.clear()
    assert content(NAME) == online
    assert hub.downloaded() == {"meta/info.json"}
    shutil.rmtree(home / "huggingface/hub")
    go_offline(hub, monkeypatch)
    assert content(NAME) == online


def test_a_dataset_recorded_on_this_machine_comes_first(hub, home, monkeypatch):
    shutil.copytree(DATASETS / "v2.1-images", home / "huggingface/lerobot" / NAME)
    assert open_dataset(NAME).version == "v2.1"
    (home / "huggingface/lerobot").rename(home / "robots")
    monkeypatch.setenv("HF_LEROBOT_HOME", "~/robots")
    assert open_dataset(NAME).version == "v2.1"
    assert hub.requests == []
    assert open_dataset(f"{NAME}@main").version == "v3.0"


def test_what_the_hub_lacks(hub, tmp_path):
    hub.publish(NAME, {name: content for name, content in V3.items() if name in METADATA})
    with pytest.raises(pirun.NotFoundError, match=f"no folder {tmp_path}/data/typo, and the Hub has no dataset"):
        open_dataset("data/typo")
    with pytest.raises(pirun.NotFoundError, match="lacks the revision"):
        open_dataset(f"{NAME}@v9")
    with pytest.raises(pirun.NotFoundError, match=r"file-000\.parquet .* is missing from the Hub"):
        content(NAME)
    assert open_dataset(NAME).statistics("action") is None


def test_private_and_gated_datasets_need_a_token(hub, monkeypatch):
    hub.private[NAME] = "hf_secret"
    with pytest.raises(pirun.NotFoundError, match="if it is private, set HF_TOKEN"):
        open_dataset(NAME)
    hub.gated[NAME] = hub.private.pop(NAME)
    with pytest.raises(pirun.InputOutputError, match="is gated; accept its terms"):
        open_dataset(NAME)
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert len(open_dataset(NAME).episodes) == 5


def test_a_template_cannot_reach_another_repository(hub):
    info = json.loads(V2["meta/info.json"]) | {"data_path": "../../../other/resolve/main/a.parquet"}
    hub.publish(NAME, V2 | {"meta/info.json": json.dumps(info).encode()})
    with pytest.raises(pirun.BadFileError, match="outside the dataset"):
        content(NAME)
    assert hub.downloaded() == {"meta/info.json"}


def test_what_cannot_be_a_hub_name_is_not_asked_for(hub, tmp_path):
    (tmp_path / "runs/today").mkdir(parents=True)
    names = ["", "typo", "./a/b", "/a/b", "~/a", "a/b/../c", "a/b@../c", "runs/today/typo", "a\0b"]
    for name in [*names, f"{hub.url}/{NAME}", f"{hub.store_url}/datasets/{NAME}"]:
        with pytest.raises(pirun.NotFoundError, match="neither a folder nor"):
            open_dataset(name)
    assert hub.requests == []
