"""SmolVLA as LeRobot's versions have saved it. Each layout is derived from a fixture, and must give its actions."""

import json
import shutil

import numpy as np
import pytest
from harness import FIXTURES, TOLERANCE, Checkpoint, action_error, cases, find_case, read_tensors, write_tensors
from harness.checkpoints import write_recipe
from harness.exports import actions_of

VARIANTS = FIXTURES / "variants"
CASE = find_case("smolvla-so101/native")
JOINED = find_case("smolvla-so101/odd-size-messy-prompt")  # by LeRobot 0.6, which ignores the rule for digits
SPLIT = find_case("lerobot07-smolvla/odd-size-messy-prompt")
PI05 = find_case("lerobot-pi05/native")
STATISTICS = "*_normalizer*"

# The fields that each version added to config.json, the newest first.
ADDED_BY = {
    "0.7.1": ["dtype", "optimizer_fused"],
    "0.6.1": ["pretrained_revision"],
    "0.4.4": ["compile_model", "compile_mode", "rtc_config", "use_peft"],
    "0.4.0": ["pretrained_path"],
    "0.3.3": [],
}


@pytest.fixture
def copy(tmp_path):
    return Checkpoint.copy(CASE.checkpoint, tmp_path / "copy")


def saved_by(checkpoint, version, training=None):
    with checkpoint.edit_json("config.json") as config:
        for newer in list(ADDED_BY)[: list(ADDED_BY).index(version)]:
            for field in ADDED_BY[newer]:
                config.pop(field, None)
    if training:
        (checkpoint / "train_config.json").write_text(json.dumps({"policy": config, **training}))
    return checkpoint


def with_buffers(checkpoint, shifts):
    """The layout of 0.3. `shifts` has, for each prefix of the buffers' names, what is added to the true values."""
    statistics = read_tensors(checkpoint / STATISTICS)
    holders = {"normalize_inputs": "observation.state", "normalize_targets": "action", "unnormalize_outputs": "action"}
    with checkpoint.edit_tensors() as tensors:
        for prefix, shift in shifts.items():
            for holder, key in holders.items():
                for kind in "mean", "std":
                    name = f"{holder}.{prefix}buffer_{key.replace('.', '_')}.{kind}"
                    tensors[name] = statistics[f"{key}.{kind}"] + np.float32(shift)
    for path in checkpoint.path.glob("policy_*"):
        path.unlink()
    shutil.rmtree(checkpoint / "tokenizer", ignore_errors=True)
    with checkpoint.edit_json("config.json") as config:  # there was no rename map
        names = {"camera1": "front", "camera2": "wrist"}
        features = config["input_features"]
        for slot, name in names.items():
            features[f"observation.images.{name}"] = features.pop(f"observation.images.{slot}")
        del features["observation.images.camera3"]
    return saved_by(checkpoint, "0.3.3")


def migrated(checkpoint):
    """LeRobot's migration keeps the sets of the actions, and loses those of the state."""
    statistics = read_tensors(checkpoint / STATISTICS)
    sets = {
        f"{name}.buffer.action.{kind}": statistics[f"action.{kind}"] + np.float32(shift)
        for name, shift in {"so100-blue": 9, "so100": 0}.items()
        for kind in ("mean", "std")
    }
    for path in checkpoint.path.glob("policy_*.safetensors"):
        write_tensors(path, sets)
    return checkpoint


def assumptions(pirun, model, *flags):
    return " ".join(pirun.json("inspect", model, *flags)["assumptions"])


# ---- Layouts ----


@pytest.mark.parametrize("case", cases("lerobot07-smolvla/native", "lerobot07-smolvla/odd-*"), ids=str)
def test_the_layout_of_0_3_runs_without_a_word(pirun, tmp_path, case):
    old = with_buffers(Checkpoint.copy(case.checkpoint, tmp_path / "old"), {"": 0})
    assert case.check(pirun, model=old).stderr == ""


def test_0_3_does_not_truncate(pirun, copy):
    case = find_case("smolvla-so101/truncated")
    ids = pirun.json("infer", with_buffers(copy, {"": 0}), *case.flags())["token_ids"]
    assert len(ids) > 48
    assert ids[-48:] == case.data["token_ids"]


def test_infinite_buffers_are_unset(pirun, copy):
    with_buffers(copy, {"": np.inf})
    pirun.refuses("infer", copy, *CASE.flags(), saying=["missing statistics", "--statistics"])
    CASE.check(pirun, f"--statistics={Checkpoint(CASE.checkpoint) / STATISTICS}", model=copy)


def test_names_that_torch_compile_left(pirun, copy):
    tensors = read_tensors(copy / "model.safetensors")
    renamed = {name.replace("model.", "model._orig_mod.", 1): values for name, values in tensors.items()}
    write_tensors(copy / "model.safetensors", renamed)
    CASE.check(pirun, model=copy)


@pytest.mark.parametrize("widened", ["", "vision_model", "lm_expert"])
def test_each_tensor_has_its_own_type(pirun, tmp_path, widened):
    case = find_case("smolvla-variants/two-cameras")
    copy = Checkpoint.copy(case.checkpoint, tmp_path / "copy")
    tensors = read_tensors(copy / "model.safetensors")
    exact = [name for name, values in tensors.items() if not (values.view(np.uint32) & 0xFFFF).any()]
    write_tensors(copy / "model.safetensors", tensors, {name: "BF16" for name in exact if widened not in name})
    types = pirun.json("inspect", copy)["network"]["stored_types"]
    assert sorted(types) == (["bf16", "f32"] if widened else ["f32"])
    case.check(pirun, model=copy)


# ---- smolvla_base, with statistics for each robot ----

BASES = {"first": lambda copy: with_buffers(copy, {"so100-blue_": 9, "so100_": 0}), "migrated": migrated}


@pytest.mark.parametrize("form", BASES)
def test_the_base_needs_a_choice_of_statistics(pirun, copy, form):
    BASES[form](copy)
    pirun.refuses("infer", copy, *CASE.flags(), saying=["so100-blue", "--statistics-set", "--statistics FILE"])
    pirun.refuses("infer", copy, *CASE.flags(), "--statistics-set=so101", saying=["so101", "so100-blue"], status=2)
    assert "It cannot run yet" in assumptions(pirun, copy)
    CASE.check(pirun, f"--statistics={Checkpoint(CASE.checkpoint) / STATISTICS}", model=copy)


def test_a_set_of_the_first_form(pirun, copy):
    BASES["first"](copy)
    assert CASE.check(pirun, "--statistics-set=so100", model=copy).stderr == ""
    errors = [CASE.error(actions_of(pirun, copy, *CASE.flags(), f"--statistics-set={number}")) for number in (0, 1)]
    assert min(errors) <= TOLERANCE < max(errors)


def test_a_migrated_set_lends_the_state_its_actions_statistics(pirun, copy):
    statistics = read_tensors(copy / STATISTICS)
    normalized = (CASE.data["state"] - statistics["observation.state.mean"]) / statistics["observation.state.std"]
    state = normalized * statistics["action.std"] + statistics["action.mean"]
    done = pirun.succeeds("infer", migrated(copy), *CASE.flags(state=state), "--statistics-set=so100", "--json")
    assert CASE.error(json.loads(done.stdout)["actions"]) <= TOLERANCE
    assert "no statistics of the state" in done.stderr


def test_a_fine_tune_has_no_sets(pirun):
    pirun.refuses("infer", CASE.checkpoint, *CASE.flags(), "--statistics-set=so100", saying="leave it out", status=2)


# ---- The version that saved it ----


@pytest.mark.parametrize(
    ("version", "training", "case"),
    [
        ("0.4.0", None, SPLIT),
        ("0.4.4", {"seed": 1}, SPLIT),
        ("0.4.4", {"cudnn_deterministic": False}, JOINED),  # that is 0.5
        ("0.4.4", None, JOINED),
        ("0.6.1", None, JOINED),
        ("0.7.1", None, SPLIT),
    ],
    ids=str,
)
def test_digits_follow_the_version(pirun, tmp_path, version, training, case):
    copy = saved_by(Checkpoint.copy(case.checkpoint, tmp_path / "copy"), version, training)
    case.check(pirun, model=copy)
    said = assumptions(pirun, copy)
    assert ("by the tokenizer's rule" in said) == (case is SPLIT)
    assert ("0.4.4 writes the same config" in said) == (version == "0.4.4" and not training)


@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6", "0.7"])
@pytest.mark.parametrize("case", [JOINED, SPLIT], ids=str)
def test_preprocessing_names_the_version(pirun, case, version):
    ids = pirun.json("infer", case.checkpoint, *case.flags(), f"--preprocessing={version}")["token_ids"]
    assert (ids == case.data["token_ids"]) == ((version in ("0.4", "0.7")) == (case is SPLIT))


def test_preprocessing_that_cannot_hold_is_refused(pirun, tmp_path):
    pirun.refuses("infer", CASE.checkpoint, *CASE.flags(), "--preprocessing=0.8", saying=["0.8", "0.7"], status=2)
    recipe = write_recipe(tmp_path, prompt={"split_digits": False})
    pirun.refuses(
        "infer", CASE.checkpoint, *CASE.flags(), "--preprocessing=0.7", recipe, saying="split_digits", status=2
    )


@pytest.mark.parametrize(
    ("version", "training", "warns"),
    [
        ("0.4.0", None, True),
        ("0.4.4", None, True),
        ("0.4.4", {"seed": 1}, True),
        ("0.4.4", {"cudnn_deterministic": False}, False),
        ("0.6.1", None, False),
    ],
    ids=str,
)
def test_a_float32_tower_that_0_4_may_have_saved_is_in_doubt(pirun, copy, version, training, warns):
    assert ("shifted_positions" in CASE.check(pirun, model=saved_by(copy, version, training)).stderr) == warns


def test_a_bfloat16_tower_is_not(pirun, tmp_path):
    case = find_case("smolvla-variants/three-cameras")
    copy = saved_by(Checkpoint.copy(case.checkpoint, tmp_path / "copy"), "0.4.0")
    assert "shifted_positions" not in assumptions(pirun, copy)


@pytest.mark.parametrize("shifted", [False, True])
def test_a_recipe_settles_the_positions(pirun, tmp_path, copy, shifted):
    recipe = write_recipe(tmp_path, network={"shifted_positions": shifted})
    done = pirun.succeeds("infer", saved_by(copy, "0.4.4"), *CASE.flags(), recipe, "--json")
    expected = np.load(VARIANTS / "lerobot-0.4/smolvla.actions.npy") if shifted else CASE.array("actions")
    assert action_error(np.array(json.loads(done.stdout)["actions"]), expected) <= TOLERANCE
    assert "shifted_positions" not in done.stderr


def test_a_whole_recipe_does_not(pirun, copy):
    pirun.succeeds("inspect", saved_by(copy, "0.4.4"), "--write-recipe=whole.json")
    assert "shifted_positions" in CASE.check(pirun, "--recipe=whole.json", model=copy).stderr


def test_a_shift_that_its_version_cannot_have_had_is_warned_of(pirun, tmp_path):
    recipe = write_recipe(tmp_path, network={"shifted_positions": True})
    assert "a later version saved" in pirun.succeeds("infer", CASE.checkpoint, *CASE.flags(), recipe).stderr


# ---- The config ----


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        ({"adapt_to_pi_aloha": True}, "adapt_to_pi_aloha is on"),
        ({"use_delta_joint_actions_aloha": True}, "use_delta_joint_actions_aloha is on"),
        ({"resize_imgs_with_padding": None}, "resize_imgs_with_padding is null"),
        ({"resize_imgs_with_padding": [224, 112]}, "the sides of a square"),
        ({"resize_imgs_with_padding": [140, 140]}, "blocks of 56 px"),
        ({"type": "pi0"}, "the weights are SmolVLA's"),
        ({"type": "pi05"}, "the weights are SmolVLA's"),
        ({"attention_mode": "self_attn"}, "layers.1.self_attn"),
        ({"self_attn_every_n_layers": 3}, "layers.2.self_attn"),
        ({"num_vlm_layers": 2}, "num_vlm_layers is 2, but the weights have 4"),
        ({"num_expert_layers": 2}, "num_expert_layers is 2"),
        ({"max_state_dim": 14}, "state_proj.weight"),
        ({"use_visual_memory": True}, "MEM only for pi0.5"),
    ],
    ids=str,
)
def test_refused_configs(pirun, copy, change, saying):
    with copy.edit_json("config.json") as config:
        config |= change
    pirun.refuses("infer", copy, *CASE.flags(), saying=saying)


def test_the_head_does_not_stand_in_for_the_token_table(pirun, copy):
    """Unlike PaliGemma's, it has weights of its own."""
    with copy.edit_tensors() as tensors:
        del tensors["model.vlm_with_expert.vlm.model.text_model.embed_tokens.weight"]
    pirun.refuses("infer", copy, *CASE.flags(), saying="embed_tokens")


@pytest.mark.parametrize(
    ("renames", "recorded", "spare"),
    [
        (True, ["front", "wrist"], [False, False, True]),
        (True, ["camera1", "camera2"], [False, False, True]),
        (True, ["camera1", "camera2", "camera3"], [False, False, False]),
        (False, ["camera2"], [True, False, True]),
        (False, [], [False, False, False]),
    ],
    ids=str,
)
def test_the_bases_cameras_that_training_left_empty_are_spare(pirun, copy, renames, recorded, spare):
    with copy.edit_tensors(STATISTICS) as statistics:
        mean = statistics["observation.images.camera1.mean"]
        for name in [name for name in statistics if ".images." in name]:
            del statistics[name]
        statistics |= {f"observation.images.{camera}.mean": mean for camera in recorded}
    if not renames:
        with copy.edit_step("rename_observations_processor") as step:
            step["config"]["rename_map"] = {}
    assert [camera["spare"] for camera in pirun.json("inspect", copy)["recipe"]["cameras"]] == spare
    if renames:
        assert ("missing-camera" in CASE.check(pirun, model=copy).stderr) != spare[2]


# ---- Parts of SmolVLA given to pi0.5 ----


def test_pi05_refuses_a_tokenizer_without_bos(pirun):
    flags = PI05.flags(tokenizer=CASE.checkpoint / "backbone")
    pirun.refuses("infer", PI05.checkpoint, *flags, saying=["no <bos>", "PaliGemma"])


@pytest.mark.parametrize("case", [PI05, find_case("openpi-pi05-droid/native")], ids=str)
def test_pi05_refuses_a_backbone(pirun, case):
    flag = f"--backbone={CASE.checkpoint / 'backbone'}"
    pirun.refuses("infer", case.checkpoint, *case.flags(), flag, saying=["--backbone", "leave it out"], status=2)


# ---- LoRA ----


def as_adapter(checkpoint, name):
    """As LeRobot saves one, with no backbone."""
    (checkpoint / "model.safetensors").unlink()
    shutil.rmtree(checkpoint / "backbone")
    for path in (VARIANTS / name).glob("adapter_*"):
        shutil.copyfile(path, checkpoint / path.name)
    with checkpoint.edit_json("config.json") as config:
        config["use_peft"] = True
    return checkpoint


@pytest.mark.parametrize("name", ["peft-smolvla", "peft-smolvla-saved"])
def test_an_adapter_matches_peft_with_the_backbone_of_its_base(pirun, copy, name):
    as_adapter(copy, name)
    pirun.refuses("infer", copy, *CASE.flags(), saying=["lerobot/smolvla_base", "--base"])
    done = pirun.succeeds("infer", copy, *CASE.flags(), f"--base={CASE.checkpoint}", "--json")
    actions = np.array(json.loads(done.stdout)["actions"])
    assert action_error(actions, np.load(VARIANTS / name / "actions.npy")) <= TOLERANCE
    assert "backbone" not in done.stderr


def test_an_adapter_does_not_take_the_statistics_of_its_base(pirun, tmp_path, copy):
    base = with_buffers(Checkpoint.copy(CASE.checkpoint, tmp_path / "base"), {"": 0})
    for path in as_adapter(copy, "peft-smolvla").path.glob("policy_*"):
        path.unlink()
    pirun.refuses("infer", copy, *CASE.flags(), f"--base={base}", saying=["missing statistics", "--statistics"])
