"""SmolVLA's backbone: where its config and tokenizer are found, and whether they fit the weights."""

import json
import shutil
from pathlib import Path

import pytest
from harness import Checkpoint, find_case
from harness.hub import files_of, under

CASE = find_case("smolvla-so101/native")
BACKBONE = CASE.checkpoint / "backbone"
FILES = files_of(BACKBONE) | {"model.safetensors": b"never needed"}
NEEDED = ["config.json", "tokenizer.json", "tokenizer_config.json"]
NAME = "someone/vlm"
USUAL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"


@pytest.fixture
def copy(tmp_path):
    return Checkpoint.copy(CASE.checkpoint, tmp_path / "copy")


def naming(checkpoint, name):
    """The checkpoint only names its backbone, as a published one does."""
    shutil.rmtree(checkpoint / "backbone")
    with checkpoint.edit_json("config.json") as config:
        config["vlm_model_name"] = str(name)
    with checkpoint.edit_step("tokenizer_processor") as step:
        step["config"]["tokenizer_name"] = str(name)
    return checkpoint


# ---- On disk ----


@pytest.mark.parametrize(
    "flag",
    [f"--backbone={BACKBONE}", f"--backbone={BACKBONE}/config.json", f"--tokenizer={BACKBONE}/tokenizer.json"],
    ids=["folder", "config", "beside the tokenizer"],
)
def test_one_that_is_given(pirun, copy, flag):
    assert "backbone" not in CASE.check(pirun, flag, model=naming(copy, NAME)).stderr


def test_the_flag_comes_before_the_checkpoints_own(pirun, copy):
    (copy / "backbone/config.json").write_text("{}")
    pirun.refuses("infer", copy, *CASE.flags(), saying=["vision_config", "--backbone"])
    CASE.check(pirun, f"--backbone={BACKBONE}", model=copy)


@pytest.mark.parametrize(("name", "folder"), [(NAME, "backbone"), ("vlm", "vlm")])
def test_one_in_the_checkpoint(pirun, copy, name, folder):
    shutil.copytree(BACKBONE, naming(copy, name) / folder)
    assert "backbone" not in CASE.check(pirun, model=copy).stderr


def test_one_at_the_training_machines_path(pirun, copy):
    assert "backbone" not in CASE.check(pirun, model=naming(copy, BACKBONE)).stderr


@pytest.mark.parametrize(
    ("given", "saying"),
    [
        (CASE.checkpoint, "no config.json of a SmolVLM"),
        (BACKBONE / "preprocessor_config.json", "give a folder"),
        ("/no/such/folder", "no config.json of a SmolVLM"),
        ("copy/backbone/typo", "no config.json of a SmolVLM"),
    ],
    ids=["a policy", "another file", "nothing", "like a Hub name"],
)
def test_a_flag_that_names_none_is_refused(pirun, copy, hub, given, saying):
    pirun.refuses("infer", copy, *CASE.flags(), f"--backbone={given}", saying=["--backbone", saying])
    assert hub.requests == []


# ---- On the Hub ----


def test_it_is_downloaded_once_and_without_its_weights(pirun, copy, hub):
    hub.publish(NAME, FILES)
    CASE.check(pirun, model=naming(copy, NAME))
    assert sorted({request.path.split("/")[-1] for request in hub.requests if "/resolve/" in request.path}) == NEEDED
    hub.requests.clear()
    CASE.check(pirun, model=copy)
    assert hub.requests == []


def test_the_revision_that_the_checkpoint_names(pirun, copy, hub):
    hub.publish(NAME, FILES | {"config.json": b"{}"})
    hub.publish(NAME, FILES, branch="v1")
    CASE.check(pirun, model=naming(copy, f"{NAME}@v1"))


def test_the_flag_takes_a_hub_name(pirun, copy, hub):
    hub.publish("other/vlm", under("small", FILES))
    CASE.check(pirun, "--backbone=other/vlm/small", model=naming(copy, NAME))


def test_a_checkpoint_on_the_hub_brings_its_own(pirun, hub):
    hub.publish("someone/smol", files_of(CASE.checkpoint))
    assert "backbone," not in CASE.check(pirun, model="someone/smol").stderr


@pytest.mark.parametrize("path", ["/home/someone/vlm", "models/smol/vlm"])
def test_a_lost_path_gets_the_usual_one_and_a_warning(pirun, copy, hub, path):
    hub.publish(USUAL, FILES)
    assert f"backbone, {path}, is not here" in CASE.check(pirun, model=naming(copy, path)).stderr


def test_the_offline_error_has_a_command_that_cures_it(pirun, copy, hub):
    hub.publish(NAME, FILES)
    offline = {"HF_HUB_OFFLINE": 1}
    pirun.refuses("infer", naming(copy, NAME), *CASE.flags(), saying=[NAME, "--backbone", *offline], env=offline)
    assert hub.requests == []
    folder = Path(pirun.json("download", NAME, "--backbone-only")["folder"])
    assert sorted(path.name for path in folder.iterdir()) == NEEDED
    CASE.check(pirun, model=copy, env=offline)


@pytest.mark.parametrize("absent", ["config.json", "tokenizer.json"])
def test_a_cached_half_is_completed(pirun, copy, hub, absent):
    hub.publish(NAME, FILES)
    folder = Path(pirun.json("download", NAME, "--backbone-only")["folder"])
    (folder / absent).unlink()
    CASE.check(pirun, model=naming(copy, NAME))


@pytest.mark.parametrize("absent", ["config.json", "tokenizer.json"])
def test_a_repository_that_is_no_backbone(pirun, hub, absent):
    hub.publish(NAME, {name: content for name, content in FILES.items() if name != absent})
    pirun.refuses("download", NAME, "--backbone-only", saying=f"no {absent}")


# ---- Without one ----


def test_inspect_needs_none(pirun, copy, hub):
    described = pirun.json("inspect", naming(copy, NAME))
    assert described["family"] == "SmolVLA"
    assert f"pirun download {NAME}@main --backbone-only" in " ".join(described["assumptions"])
    assert hub.requests == []


def test_the_heads_that_inspect_guessed_do_not_run(pirun, copy):
    pirun.succeeds("inspect", naming(copy, NAME), "--write-recipe=guessed.json")
    flag = f"--backbone={BACKBONE}"
    pirun.refuses("infer", copy, *CASE.flags(), flag, "--recipe=guessed.json", saying=["guessed.json", "heads"])
    pirun.succeeds("inspect", copy, flag, "--write-recipe=known.json")
    CASE.check(pirun, flag, "--recipe=known.json", model=copy)


@pytest.mark.parametrize("name", ["smolvla-so101/odd-size-messy-prompt", "smolvla-variants/three-cameras"])
def test_an_export_needs_none(pirun, tmp_path, name):
    case = find_case(name)
    copy = Checkpoint.copy(case.checkpoint, tmp_path / "copy")
    pirun.succeeds("export", copy, "--output=policy.onnx")
    shutil.rmtree(copy)
    case.check(pirun, model="policy.onnx")


# ---- Its contents ----


@pytest.mark.parametrize(
    ("part", "change", "saying"),
    [
        ("vision_config", {"hidden_size": 48}, ["vision_config", "hidden_size is 48", "--backbone"]),
        ("vision_config", {"hidden_size": None}, ["vision_config", "hidden_size is 1152"]),
        ("vision_config", {"num_attention_heads": 5}, ["heads"]),
        ("vision_config", {"hidden_act": "gelu"}, ["vision_config", "hidden_act is gelu"]),
        ("vision_config", {"layer_norm_eps": -1}, ["vision_epsilon"]),
        ("text_config", {"hidden_size": 60}, ["text_config", "hidden_size is 60", "--backbone"]),
        ("text_config", {"hidden_size": None}, ["text_config", "hidden_size is 4096"]),
        ("text_config", {"head_dim": None}, ["head_dim is 48", "--backbone"]),
        ("text_config", {"hidden_act": "relu"}, ["text_config", "hidden_act is relu"]),
        ("text_config", {"model_type": "gemma"}, ["model_type is gemma", "llama"]),
        (None, {"scale_factor": 2}, ["scale_factor", "--backbone"]),
        (None, {"text_config": None}, ["text_config", "--backbone"]),
    ],
    ids=str,
)
def test_one_that_does_not_fit_is_refused(pirun, copy, part, change, saying):
    with copy.edit_json("backbone/config.json") as config:
        config.get(part, config).update(change)
    pirun.refuses("infer", copy, *CASE.flags(), saying=saying)


@pytest.mark.parametrize(
    "change", [{"add_bos_token": True}, {"add_eos_token": True}, {"add_prefix_space": True}], ids=str
)
def test_tokenizer_settings_that_change_the_ids_are_refused(pirun, copy, change):
    with copy.edit_json("backbone/tokenizer_config.json") as config:
        config |= change
    pirun.refuses("infer", copy, *CASE.flags(), saying=["tokenizer_config.json", *change])


def test_the_tokenizers_config_says_which_end_is_kept(pirun, tmp_path, copy):
    case = find_case("smolvla-so101/truncated")
    (tmp_path / "long.json").write_text(json.dumps({"prompt": {"max_tokens": 200}}))
    whole = pirun.json("infer", copy, *case.flags(), "--recipe=long.json")["token_ids"]
    assert whole[-48:] == case.data["token_ids"] != whole[:48]
    with copy.edit_json("backbone/tokenizer_config.json") as config:
        del config["truncation_side"]  # transformers then keeps the start
    assert pirun.json("infer", copy, *case.flags())["token_ids"] == whole[:48]
    (copy / "backbone/tokenizer_config.json").unlink()
    case.check(pirun, model=copy)
