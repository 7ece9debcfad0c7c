"""Subfolders, revisions and addresses."""

import shutil
from urllib.parse import quote

import pytest
from harness import FIXTURES, TOKENIZER_MODEL, Checkpoint
from harness.hub import CASE, DECOY, FILES, NAME, files_of, refuses, under

SITE = f"https://huggingface.co/{NAME}"
STEP = "checkpoints/020000/pretrained_model"
RUN = DECOY | under(STEP, FILES) | under("checkpoints/030000/pretrained_model", DECOY)
OFFLINE = {"HF_HUB_OFFLINE": 1}


@pytest.mark.parametrize(
    ("branch", "name"),
    [
        ("main", f"{NAME}/{STEP}"),
        ("main", f"{NAME}/checkpoints/020000/"),
        ("main", f"{NAME}/{STEP}/config.json"),
        ("v2", f"{NAME}/{STEP}@v2"),
        ("v2", f"{NAME}@v2/{STEP}"),
        ("v2", f"{NAME}/{STEP}@COMMIT"),
        ("try/new", f"{NAME}/{STEP}@try/new"),
        ("main", f"{SITE}/tree/main/{STEP}"),
        ("main", f"https://hf.co/{NAME}/tree/main/{STEP}/#files"),
        ("main", f"ENDPOINT/{NAME}/tree/main/{STEP}"),
        ("main", f"{SITE}/blob/main/{STEP}/policy_preprocessor.json"),
        ("main", f"{SITE}/resolve/main/{STEP}/model.safetensors?download=true"),
        ("v2", f"{SITE}/blob/v2/{STEP}/config.json"),
        ("v2", f"{SITE}/tree/COMMIT/{STEP}"),
        ("refs/pr/1", f"{SITE}/tree/refs/pr/1/{STEP}"),
        ("refs/pr/1", f"{SITE}/tree/refs%2Fpr%2F1/{STEP}"),
        ("try/new", f"{SITE}/tree/try%2fnew/{STEP}"),
        ("try/new", f"{SITE}/tree/try/new/{STEP}"),
    ],
)
def test_a_subfolder_alone_is_downloaded(pirun, hub, cached, branch, name):
    commit = hub.publish(NAME, RUN, branch)
    name = name.replace("COMMIT", commit).replace("ENDPOINT", hub.url)
    CASE.check(pirun, model=name)
    assert files_of(cached / "snapshots") == under(f"{commit}/{STEP}", FILES)
    assert files_of(cached / "refs") == ({} if commit in name else {branch: commit.encode()})
    folder = pirun.json("download", name, env=OFFLINE)["folder"]
    assert folder.removesuffix("/pretrained_model") == str(cached / "snapshots" / commit / "checkpoints/020000")


def test_a_subfolder_with_odd_characters(pirun, hub):
    folder = "v2/run #1 @ 50% [é]?"
    hub.publish(NAME, under(folder, FILES), "try")
    CASE.check(pirun, model=f"{SITE}/tree/try/{quote(folder)}?not-for-all-audiences=true")
    assert pirun.json("download", f"{NAME}/{folder}", "--revision", "try")["folder"].endswith(folder)


def test_a_subfolder_is_never_taken_for_part_of_the_revision(pirun, hub):
    hub.publish(NAME, under("left", FILES), "v2")
    hub.publish(NAME, DECOY, "v2/left")
    CASE.check(pirun, model=f"{NAME}/left@v2")


def test_a_subfolder_that_is_not_there(pirun, hub):
    refuses(pirun, ["absent/", "leave the subfolder out"], f"{NAME}/absent")
    hub.publish(NAME, under(STEP, FILES))
    refuses(pirun, ["checkpoints/02/", STEP], f"{NAME}/checkpoints/02")
    refuses(pirun, "no branch, tag or commit 'v3/a'", f"{NAME}@v3/a")


@pytest.mark.parametrize(
    "revision", ["größe/試験", "a#1", "50%", "a%2Fb", "%2e%2e", "lr=1e-4,bs=8", "a@b", "-x&y;$z'+"]
)
def test_any_revision_that_git_allows(pirun, hub, cached, revision):
    hub.publish(NAME, DECOY)
    commit = hub.publish(NAME, FILES, revision)
    CASE.check(pirun, model=f"{NAME}@{revision}")
    assert files_of(cached / "refs") == {revision: commit.encode()}
    assert commit in pirun.json("download", f"{SITE}/tree/{quote(revision, safe='')}", env=OFFLINE)["folder"]


@pytest.mark.parametrize(
    ("name", "saying"),
    [
        *[(f"{NAME}@{bad}", "no revision") for bad in ["", "..", "v/../../x", "/x", "a b", "a\nb", "a:b", "a~1", ".a"]],
        *[(f"{NAME}@{bad}", "no revision") for bad in ["a.lock", "a.", "a@{1}", "@", "a//b", "a\\b"]],
        (f"{NAME}/../x@v2", "no subfolder"),
        (f"{NAME}@main/../x", "no subfolder"),
        (f"{SITE}/tree/main/%2e%2e/x", "no subfolder"),
        (f"{SITE}/tree/%2e%2e%2fx", "no revision"),
        (f"{SITE}/blob/main/ema.safetensors", "the checkpoint's folder"),
        (f"{SITE}/discussions/1", "not the address of a model's files"),
        (f"https://huggingface.co/datasets/{NAME}", "not the address of a model's files"),
        (f"https://huggingface.co.invalid/{NAME}", "not on the Hugging Face Hub"),
        ("some--one/arm@v2", "no Hub name"),
    ],
)
def test_a_malformed_name_is_refused_without_a_request(pirun, hub, home, name, saying):
    refuses(pirun, saying, name)
    pirun.refuses("download", name, saying=saying, status=2)
    assert not hub.requests and not files_of(home)


def test_a_name_that_is_too_long_is_refused(pirun, hub):
    pirun.refuses("download", f"{NAME}@{'x' * 1001}", saying="no revision", status=2)
    assert not hub.requests


def test_a_mistyped_path_is_not_looked_for_on_the_hub(pirun, hub, tmp_path):
    hub.publish(NAME, under("left", FILES))
    (tmp_path / NAME).mkdir(parents=True)
    refuses(pirun, "does not exist", f"{NAME}/left")
    assert not hub.requests


def test_an_adapters_base_on_another_machine_is_no_hub_name(pirun, hub, tmp_path):
    hub.publish(NAME, under("base", FILES))
    adapter = Checkpoint.copy(CASE.checkpoint, tmp_path / "adapter")
    (adapter / "model.safetensors").unlink()
    shutil.copytree(FIXTURES / "variants/peft-default", adapter, dirs_exist_ok=True)
    with adapter.edit_json("adapter_config.json") as config:
        config["base_model_name_or_path"] = f"{NAME}/base"
    refuses(pirun, ["does not exist", "--base"], adapter)
    assert not hub.requests


def naming_tokenizer(folder, name):
    copy = Checkpoint.copy(CASE.checkpoint, folder)
    with copy.edit_json("policy_preprocessor.json") as pipeline:
        (step,) = [step for step in pipeline["steps"] if "tokenizer_name" in step["config"]]
        step["config"]["tokenizer_name"] = name
    return copy


def test_a_tokenizer_at_a_revision(pirun, hub, home, tmp_path):
    hub.publish("someone/paligemma", {"tokenizer.model": b"decoy"})
    hub.publish("someone/paligemma", {"tokenizer.model": TOKENIZER_MODEL.read_bytes()}, "words/v=2")
    pirun.succeeds("download", "someone/paligemma", "--tokenizer-only")
    openpi = home / ".cache/openpi/big_vision"
    openpi.mkdir(parents=True)
    (openpi / "paligemma_tokenizer.model").write_bytes(b"decoy")
    copy = naming_tokenizer(tmp_path / "copy", "someone/paligemma@words/v=2")
    CASE.check(pirun, model=copy, tokenizer=None)
    hub.requests.clear()
    CASE.check(pirun, model=copy, tokenizer=None)
    assert not hub.requests


def test_a_tokenizers_path_on_another_machine_is_no_hub_name(pirun, hub, tmp_path):
    hub.publish("google/paligemma-3b-pt-224", {"tokenizer.model": TOKENIZER_MODEL.read_bytes()})
    copy = naming_tokenizer(tmp_path / "copy", "models/google/paligemma")
    assert "PaliGemma's is used" in CASE.check(pirun, model=copy, tokenizer=None).stderr
