"""Hub names from the Python package, which also stands in for a C program with a fetcher of its own."""

import shutil

import pytest
from harness import TOKENIZER_MODEL, Checkpoint, find_case
from harness.hub import FILES, NAME, RETRAINED, files_of, huggingface_hub, unavailable, under
from harness.package import pirun


def test_python_gets_the_same_fallback(hub, caplog):
    earlier = hub.publish(NAME, under("a@b", FILES), branch="é/#1")
    address = f"https://huggingface.co/{NAME}/tree/%C3%A9%2F%231/a@b"
    pirun.Policy(address, tokenizer=TOKENIZER_MODEL, device="cpu").close()
    assert "using the cached" not in caplog.text
    hub.publish(NAME, under("a@b", RETRAINED), branch="é/#1")
    hub.meddle = lambda request, _: request.server == "store" and unavailable()
    pirun.Policy(address, tokenizer=TOKENIZER_MODEL, device="cpu").close()
    assert f"using the cached {NAME}/a@b (commit {earlier})" in caplog.text


def test_a_program_with_its_own_fetcher_is_warned_of_a_partial_snapshot(hub, caplog, monkeypatch):
    hub.publish(NAME, FILES | {"train_config.json": b"{}"})
    asked = []

    def fetch(repository, revision, _kind):
        asked.append((repository, revision))
        huggingface_hub(f"snapshot_download({repository!r}, revision={revision!r}, ignore_patterns='train_*')")

    monkeypatch.setattr("pirun._loading.download", fetch)
    pirun.Policy(NAME, tokenizer=TOKENIZER_MODEL, device="cpu").close()
    assert asked == [(NAME, "main")]
    assert "may act differently" in caplog.text and "without train_config.json" in caplog.text


def test_python_downloads_a_backbone(hub, tmp_path):
    copy = Checkpoint.copy(find_case("smolvla-so101/native").checkpoint, tmp_path / "copy")
    backbone = files_of(copy / "backbone")
    shutil.rmtree(copy / "backbone")
    with copy.edit_json("config.json") as config:
        config["vlm_model_name"] = "someone/vlm"
    with copy.edit_step("tokenizer_processor") as step:
        step["config"]["tokenizer_name"] = "someone/vlm"
    with pytest.raises(pirun.NotFoundError, match="backbone, someone/vlm"):
        pirun.Policy(copy, device="cpu")
    hub.publish("someone/vlm", backbone | {"model.safetensors": b"never needed"})
    pirun.Policy(copy, device="cpu").close()
    assert hub.downloads() == []
