"""How the settings of MEM are read, and what is said of them."""

import json

import pytest
from harness import Checkpoint, find_case
from harness.checkpoints import write_recipe

CASE = find_case("lerobot07-pi05-mem/native")
PLAIN = find_case("lerobot07-pi05/native")
PROJECTION = "model.proprio_history_proj"


@pytest.fixture
def copy(tmp_path):
    return Checkpoint.copy(CASE.checkpoint, tmp_path / "copy")


def test_the_settings_reach_the_recipe(pirun, copy):
    with copy.edit_json("config.json") as config:
        config |= {"use_visual_memory": False, "memory_frames": 3, "memory_stride": 7}
        config["memory_temporal_attention_every"] = 2
    described = pirun.json("inspect", copy)
    expected = {"frames": 3, "stride": 7, "attention_every": 2, "images": False, "states": True}
    assert described["recipe"]["memory"] == expected
    assert "stride of 7" in " ".join(described["assumptions"])


def test_absent_settings_have_lerobots_defaults(pirun, copy):
    with copy.edit_json("config.json") as config:
        del config["memory_frames"], config["memory_stride"], config["memory_temporal_attention_every"]
    assert "warning" not in CASE.check(pirun, model=copy).stderr
    assert pirun.json("inspect", copy)["recipe"]["memory"]["stride"] == 30


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        ({"memory_frames": 0}, "memory_frames"),
        ({"memory_stride": "30"}, "memory_stride"),
        ({"memory_temporal_attention_every": 0}, "memory_temporal_attention_every"),
        ({"memory_temporal_attention_every": 10}, "the vision tower has only 9"),
        ({"use_visual_memory": "yes"}, "use_visual_memory"),
        ({"use_proprioceptive_memory": False}, "proprio_history_proj"),
    ],
    ids=str,
)
def test_refused_configs(pirun, copy, change, saying):
    with copy.edit_json("config.json") as config:
        config |= change
    pirun.refuses("infer", copy, *CASE.flags(), saying=saying)


@pytest.mark.parametrize("part", ["weight", "bias"])
def test_a_missing_projection_is_refused(pirun, copy, part):
    with copy.edit_tensors() as tensors:
        del tensors[f"{PROJECTION}.{part}"]
    pirun.refuses("infer", copy, *CASE.flags(), saying=f"proprio_history_proj.{part}")


def test_pi0_has_no_memory(pirun, tmp_path):
    case = find_case("lerobot07-pi0/native")
    copy = Checkpoint.copy(case.checkpoint, tmp_path / "copy")
    with copy.edit_json("config.json") as config:
        config["use_visual_memory"] = True
    pirun.refuses("infer", copy, *case.flags(), saying=["use_visual_memory", "only for pi0.5"])


@pytest.mark.parametrize(("start", "warns"), [(None, True), ("lerobot/pi05_base", False)])
def test_training_from_nothing_left_the_state_out_of_the_prompt(pirun, copy, start, warns):
    training = {"policy": copy.json("config.json") | {"pretrained_path": start}}
    (copy / "train_config.json").write_text(json.dumps(training))
    assert ("left the state out of the prompt" in CASE.check(pirun, model=copy).stderr) == warns


def test_relative_actions_with_past_states_get_a_warning(pirun, copy):
    for name in "relative_actions_processor", "absolute_actions_processor":
        with copy.edit_step(name) as step:
            step["config"]["enabled"] = True
    assert "from the oldest state" in pirun.succeeds("infer", copy, *CASE.flags()).stderr


def test_a_recipe_may_change_the_frames_and_the_stride(pirun, tmp_path):
    done = CASE.check(pirun, write_recipe(tmp_path, memory={"frames": 8, "stride": 15}))
    assert "8 frames, 15 ticks apart, where training had 6, 30" in done.stderr


def test_a_written_recipe_changes_nothing(pirun):
    pirun.succeeds("inspect", CASE.checkpoint, "--write-recipe=whole.json")
    assert CASE.check(pirun, "--recipe=whole.json").stderr == ""


@pytest.mark.parametrize("memory", [{"images": False}, {"states": False}, {"attention_every": 2}], ids=str)
def test_a_recipe_may_not_change_the_network(pirun, tmp_path, memory):
    pirun.refuses("infer", CASE.checkpoint, *CASE.flags(), write_recipe(tmp_path, memory=memory), saying="with another")


def test_a_recipe_may_not_remove_it(pirun, tmp_path):
    pirun.refuses("infer", CASE.checkpoint, *CASE.flags(), write_recipe(tmp_path, memory=None), saying="cannot be null")


def test_it_never_had_the_preprocessing_of_0_4(pirun):
    pirun.refuses("infer", CASE.checkpoint, *CASE.flags(), "--preprocessing=0.4", saying="LeRobot 0.7", status=2)


def test_a_recipe_may_not_add_a_memory(pirun, tmp_path):
    recipe = write_recipe(tmp_path, memory={"frames": 6, "stride": 30, "attention_every": 1, "images": True})
    pirun.refuses("infer", PLAIN.checkpoint, *PLAIN.flags(), recipe, saying="without one")
