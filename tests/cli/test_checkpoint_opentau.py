"""OpenTau checkpoints: their layouts of configs and statistics, and their options."""

import json

import numpy as np
import pytest
from harness import FIXTURES, TOKENIZER_JSON, TOLERANCE, Checkpoint, action_error, find_case
from harness.exports import actions_of
from PIL import Image
from tokenizers import Tokenizer

CASE = find_case("opentau-pi05/native")
PREFIX = find_case("opentau-pi05/prefix_delay")
TASK = CASE.data["prompt"]
TOKENIZER = Tokenizer.from_file(str(TOKENIZER_JSON))
WIDTH, EXPERT_WIDTH, STATE_WIDTH = 44, 36, 14


@pytest.fixture
def copy(tmp_path):
    return Checkpoint.copy(CASE.checkpoint, tmp_path / "copy")


def configure(checkpoint, **fields):
    with checkpoint.edit_json("config.json") as config:
        config |= fields


def change_statistics(checkpoint, change):
    with checkpoint.edit_tensors() as tensors:
        tensors |= {name: change(values) for name, values in tensors.items() if ".buffer_" in name}


def bins_of(token_ids):
    return TOKENIZER.decode(token_ids).partition("State: ")[2].partition(";")[0].split()


@pytest.mark.parametrize("name", ["train_config.json", "hf_config.json"])
def test_the_config_inside_a_training_config(pirun, copy, name):
    policy = copy.json("config.json")
    for path in copy.path.glob("*.json"):
        path.unlink()
    (copy / name).write_text(json.dumps({"policy": policy, "seed": 1}))
    change_statistics(copy, lambda values: values[0])  # as before 0.6.0
    PREFIX.check(pirun, model=copy)


def test_the_config_version_may_be_in_another_file(pirun, copy):
    configure(copy, config_version=None)
    CASE.check(pirun, model=copy)
    (copy / "train_config.json").unlink()
    assert bins_of(pirun.json("infer", copy, *CASE.flags())["token_ids"])[8:] == ["0"] * 6


def test_quantile_statistics(pirun, copy):
    with copy.edit_tensors() as tensors:
        for old, new in (("min", "q01"), ("max", "q99")):
            tensors[f"normalize_inputs.buffer_state.{new}"] = tensors.pop(f"normalize_inputs.buffer_state.{old}")
    configure(copy, normalization_mapping={"STATE": "QUANTILE", "ACTION": "MEAN_STD"})
    CASE.check(pirun, model=copy)


def test_several_statistics_sets(pirun, copy):
    change_statistics(copy, lambda values: np.concatenate([values + 1, values]))
    configure(copy, dataset_names=["other::ee", "arm::joint"], dataset_to_norm_index={"me/data": 1})
    pirun.refuses("infer", copy, *CASE.flags(), saying=["--statistics-set", "other::ee, arm::joint"], status=2)
    pirun.refuses("infer", copy, *CASE.flags(), "--statistics-set=2", saying="no statistics set 2", status=2)
    for choice in ("1", "arm::joint", "me/data"):
        PREFIX.check(pirun, f"--statistics-set={choice}", model=copy)


def test_statistics_that_were_never_filled(pirun, copy, tmp_path):
    recipe = pirun.json("inspect", copy)["recipe"]
    state, actions = recipe["state"]["normalization"], recipe["actions"]["normalization"]
    lists = {
        "state": {"min": state["low"][:8], "max": state["high"][:8]},
        "actions": {"mean": actions["mean"][:7], "std": actions["std"][:7]},
    }
    (tmp_path / "stats.json").write_text(json.dumps(lists))
    change_statistics(copy, lambda values: np.full_like(values, np.inf))
    pirun.refuses("infer", copy, *CASE.flags(), saying="missing statistics")
    CASE.check(pirun, "--statistics=stats.json", model=copy)


def test_the_padding_bin(pirun):
    assert "--padding-bin 128" in CASE.check(pirun).stderr
    expected = bins_of(CASE.data["token_ids"])[:8] + ["128"] * 6
    for state in (CASE.data["state"], CASE.data["state"] + [0] * 6):
        result = pirun.json("infer", CASE.checkpoint, *CASE.flags(state=state), "--padding-bin=128")
        assert bins_of(result["token_ids"]) == expected


@pytest.mark.parametrize(
    ("version", "template"),
    [
        ("0.1", "Task: {}\nState: {}\nActions:"),
        ("0.2", "Task: {}<eos>State: {}<eos>Actions:"),
        ("v0.4.0", "Task: {}<eos>State: {}<eos>Actions:"),
        ("0.13", "Task: {}, State: {};\n"),
    ],
)
def test_prompt_templates(pirun, version, template):
    result = pirun.json("infer", CASE.checkpoint, *CASE.flags(), f"--prompt-template={version}")
    assert result["token_ids"] == TOKENIZER.encode(template.format(TASK, " ".join(bins_of(CASE.data["token_ids"])))).ids


def test_delta_actions(pirun, copy):
    configure(copy, delta_action_state_map={"0": 0, "2": 5})
    actions = np.array(pirun.json("infer", copy, *CASE.flags())["actions"])
    actions[:, [0, 2]] -= np.array(CASE.data["state"])[[0, 5]]
    assert CASE.error(actions) < 3e-4


def test_modality_embeddings_equal_shifted_weights(pirun, copy):
    """Each embedding is added to rows that a bias or the token table could have shifted back."""
    random = np.random.default_rng(0)
    rows, action_row = (np.float32(random.normal(size=shape)) for shape in ((5, WIDTH), (1, EXPERT_WIDTH)))
    paligemma = "model.paligemma_with_expert.paligemma"
    with copy.edit_tensors() as tensors:
        tensors |= {"model.modality_embedding.weight": rows, "model.action_modality_embedding.weight": action_row}
        tensors["model.action_in_proj.bias"] = tensors["model.action_in_proj.bias"] - action_row[0]
        table = tensors.pop(f"{paligemma}.lm_head.weight") - rows[1] / np.float32(np.sqrt(WIDTH))
        bias = tensors.pop(f"{paligemma}.model.multi_modal_projector.linear.bias") - rows[0]
        # Under other spellings, so that they are stored in float32.
        tensors[f"{paligemma}.model.language_model.embed_tokens.weight"] = table
        tensors[f"{paligemma}.multi_modal_projector.linear.bias"] = bias
    pirun.refuses("infer", copy, *CASE.flags(), saying="use_modality_embedding")
    configure(copy, use_modality_embedding=True)
    CASE.check(pirun, model=copy)


@pytest.mark.parametrize("fields", [{"state_type": "continuous"}, {"type": "pi05_continuous_state"}])
def test_a_continuous_state_is_one_row_among_the_text(pirun, copy, tmp_path, fields):
    """A projection that gives a token's embedding for this state must act like that token."""
    scaling = pirun.json("inspect", copy)["recipe"]["state"]["normalization"]
    low, high = scaling["low"][0], scaling["high"][0]
    normalized = (CASE.data["state"][0] - low) / (high - low + 1e-6) * 2 - 1
    weight = np.zeros((WIDTH, STATE_WIDTH), np.float32)
    weight[:, 0] = 3
    with copy.edit_tensors() as tensors:
        token = tensors["model.paligemma_with_expert.paligemma.lm_head.weight"][TOKENIZER.token_to_id("<eos>")]
        bias = np.float32(token * np.sqrt(WIDTH) - 3 * normalized)
        tensors |= {"model.state_proj.weight": weight, "model.state_proj.bias": bias}
    pirun.refuses("infer", copy, *CASE.flags(), saying="state_type")
    configure(copy, **fields)

    def as_text(template):
        (tmp_path / "recipe.json").write_text(json.dumps({"prompt": {"template": template}}))
        return pirun.json("infer", CASE.checkpoint, *CASE.flags(), "--recipe=recipe.json")["actions"]

    old = pirun.json("infer", copy, *CASE.flags(), "--prompt-template=0.4")["actions"]
    np.testing.assert_allclose(old, as_text("Task: {task}<eos>Actions:<eos>"), atol=2e-4)
    prompt = pirun.json("inspect", copy)["recipe"]["prompt"]
    assert (prompt["template"], prompt["state_lead"], prompt["state_trail"]) == ("Task: {task}, ", "State: ", ":\n")
    # Fragments are tokenised one by one, so these begin and end where no token could span the join.
    (tmp_path / "own.json").write_text(json.dumps({"prompt": {"template": "Task: {task}<eos>"}}))
    new = pirun.json("infer", copy, *CASE.flags(), "--recipe=own.json")["actions"]
    np.testing.assert_allclose(new, as_text("Task: {task}<eos>State: <eos>:\n"), atol=2e-4)


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        ({"predict_response": True}, "predict_response"),
        ({"type": "pi0"}, "OpenTau's pi0"),
        ({"type": "pi05_mem"}, "pi05_mem"),
        ({"type": "pi07_low_level"}, "pi07_low_level"),
        ({"state_type": "continuous"}, "lack tensor state_proj.weight"),
        ({"delta_action_state_map": {"11": 0}}, "delta_action_state_map.11"),
        ({"resize_imgs_with_padding": [448, 224]}, "resize_imgs_with_padding"),
        ({"normalization_mapping": {"VISUAL": "MEAN_STD"}}, "VISUAL"),
    ],
    ids=str,
)
def test_refused_configs(pirun, copy, change, saying):
    configure(copy, **change)
    pirun.refuses("infer", copy, *CASE.flags(), saying=saying)


def test_its_weights_are_not_taken_for_another_frameworks(pirun, copy):
    config = copy.json("config.json")
    for path in copy.path.glob("*.json"):
        path.unlink()
    pirun.refuses("inspect", copy, saying="OpenTau")
    (copy / "config.json").write_text(json.dumps({"type": "pi05", "input_features": config["input_features"]}))
    pirun.refuses("inspect", copy, saying="da_head")


@pytest.mark.parametrize(("flag", "value"), [("--padding-bin", 128), ("--prompt-template", 0.4)])
def test_a_whole_recipe_cannot_undo_a_flag(pirun, copy, flag, value):
    pirun.succeeds("inspect", copy, "--write-recipe=recipe.json")
    pirun.refuses("inspect", copy, "--recipe=recipe.json", flag, value, saying=f"contradicts {flag}", status=2)


def test_another_image_size_resamples_the_position_table_and_pads_the_pictures(pirun, copy, tmp_path):
    """250 pixels must act as 252 do with a black border, and with the table that transformers computes for those."""
    twin = Checkpoint.copy(CASE.checkpoint, tmp_path / "twin")
    with twin.edit_tensors() as tensors:
        (name,) = (name for name in tensors if name.endswith("position_embedding.weight"))
        tensors[name] = np.load(FIXTURES / "process/position_table_252.npy")
    frame = np.random.default_rng(0).integers(0, 256, (250, 250, 3), np.uint8)
    Image.fromarray(frame).save(tmp_path / "250.png")
    Image.fromarray(np.pad(frame, ((0, 2), (0, 2), (0, 0)))).save(tmp_path / "252.png")

    def run(model, size):
        return actions_of(pirun, model, *CASE.flags(images={"camera0": tmp_path / f"{size}.png"}))

    configure(twin, resize_imgs_with_padding=[252, 252])
    expected = run(twin, 252)
    configure(copy, resize_imgs_with_padding=[250, 250])
    assert action_error(run(copy, 250), expected) <= TOLERANCE
    pirun.succeeds("export", copy, *CASE.model_flags(), "--output=250.onnx")
    assert action_error(run("250.onnx", 250), expected) <= TOLERANCE

    with copy.edit_json("config.json") as config:
        config["resize_imgs_with_padding"] = None
        for name, feature in config["input_features"].items():
            feature["shape"] = [3, 250, 250] if name.startswith("camera") else feature["shape"]
    assert action_error(run(copy, 250), expected) <= TOLERANCE


def test_buffers_of_different_runs_are_refused(pirun, copy):
    with copy.edit_tensors() as tensors:
        tensors["unnormalize_outputs.buffer_actions.std"] = tensors["unnormalize_outputs.buffer_actions.std"] * 2
    pirun.refuses("infer", copy, *CASE.flags(), saying=["normalize_targets", "unnormalize_outputs", "--statistics"])


def test_cameras_in_another_order_than_the_training_configs_are_refused(pirun, copy):
    with copy.edit_json("config.json") as config:
        config["input_features"] = dict(reversed(config["input_features"].items()))
    pirun.refuses("infer", copy, *CASE.flags(), saying=["train_config.json", '"camera1", "camera0"'])
