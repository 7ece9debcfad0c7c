"""Every option in a checkpoint's files is honoured or refused by name."""

import numpy as np
import pytest
from harness import TOKENIZER_JSON, Checkpoint, find_case
from harness.checkpoints import record_training
from harness.exports import actions_of
from tokenizers import Tokenizer

PI05 = find_case("lerobot07-pi05/native")
PI0 = find_case("lerobot07-pi0/native")
RELATIVE = find_case("lerobot07-pi05-prefix/native")
LIBERO = find_case("openpi-pi05-libero/native")
FILES = ("policy_preprocessor.json", "policy_postprocessor.json")
PREPARE = "pi05_prepare_state_tokenizer_processor_step"
STEPS = [
    pytest.param(case, file, index, id=f"{case.checkpoint.parent.name}-{file}-{step['registry_name']}")
    for case in (PI05, PI0)
    for file in FILES
    for index, step in enumerate(Checkpoint(case.checkpoint).json(file)["steps"])
]


def with_options(case, folder, step_name, **options):
    copy = Checkpoint.copy(case.checkpoint, folder / "copy")
    with copy.edit_step(step_name) as step:
        step["config"] |= options
    return copy


@pytest.mark.parametrize(("case", "file", "index"), STEPS)
def test_an_unknown_option_is_refused_in_every_step(pirun, tmp_path, case, file, index):
    copy = Checkpoint.copy(case.checkpoint, tmp_path / "copy")
    with copy.edit_json(file) as pipeline:
        step = pipeline["steps"][index]
        step["config"]["clip_to"] = None
    pirun.refuses("inspect", copy, saying=[file, step["registry_name"], "clip_to"])


@pytest.mark.parametrize(
    ("step", "options", "saying"),
    [
        ("device_processor", {"float_dtype": "bfloat16"}, "float_dtype"),
        ("tokenizer_processor", {"truncation": False}, "truncation"),
        ("tokenizer_processor", {"task_key": "subtask"}, "task_key"),
        (PREPARE, {"task_key": "subtask"}, "task_key"),
        (PREPARE, {"max_state_dim": 16}, "max_state_dim"),
        ("normalizer_processor", {"features": {"action": {"type": "ACTION", "clip": 1}}}, "clip"),
        ("normalizer_processor", {"stats": {"action": {"mean": [0]}}}, "stats"),
        ("normalizer_processor", {"norm_map": {"observation.state": "MEAN_STD"}}, "observation.state"),
        ("relative_actions_processor", {"state_action_index_map": [0, 1]}, "state_action_index_map"),
        ("relative_actions_processor", {"state_action_index_map": [0, 1, 2, 3, 4, 6]}, "state_action_index_map"),
    ],
    ids=str,
)
def test_values_that_pirun_lacks_are_refused(pirun, tmp_path, step, options, saying):
    pirun.refuses("inspect", with_options(RELATIVE, tmp_path, step, **options), saying=[FILES[0], saying])


@pytest.mark.parametrize("entry", [{"state_file": "anchor.safetensors"}, {"skip": True}, {"artifacts": {"map": "a"}}])
def test_so_is_an_unknown_part_of_a_steps_entry(pirun, tmp_path, entry):
    copy = Checkpoint.copy(PI05.checkpoint, tmp_path / "copy")
    with copy.edit_step("relative_actions_processor") as step:
        step |= entry
    pirun.refuses("inspect", copy, saying="map" if "artifacts" in entry else next(iter(entry)))


@pytest.mark.parametrize(
    ("step", "options"),
    [
        ("device_processor", {"device": "cuda", "float_dtype": "float32"}),
        ("tokenizer_processor", {"padding": "longest", "padding_side": "left", "tokenizer_name": "/gone"}),
        (PREPARE, {"max_state_dim": 32, "task_key": "task", "include_state_in_prompt": True}),
        ("relative_actions_processor", {"state_action_index_map": None}),
    ],
    ids=str,
)
def test_options_without_effect_pass(pirun, tmp_path, step, options):
    assert RELATIVE.check(pirun, model=with_options(RELATIVE, tmp_path, step, **options), tokenizer=None).stderr == ""


def test_a_map_from_actions_to_state_values(pirun, tmp_path):
    order = [4, 3, 2, 1, 0, 0]  # the last column is the gripper's, which stays absolute
    copy = with_options(RELATIVE, tmp_path, "relative_actions_processor", state_action_index_map=order)
    actions, state = actions_of(pirun, copy, *RELATIVE.flags()), np.array(RELATIVE.data["state"])
    actions[:, :5] += state[:5] - state[order[:5]]
    assert RELATIVE.error(actions) < 3e-4


def test_a_prompt_without_the_state(pirun, tmp_path):
    copy = with_options(PI05, tmp_path, PREPARE, include_state_in_prompt=False)
    expected = Tokenizer.from_file(str(TOKENIZER_JSON)).encode(f"Task: {PI05.data['prompt']};\nAction: ").ids
    assert pirun.json("infer", copy, *PI05.flags())["token_ids"] == expected


def test_the_states_mode_goes_by_its_type(pirun, tmp_path):
    copy = Checkpoint.copy(PI05.checkpoint, tmp_path / "copy")
    with copy.edit_step("normalizer_processor") as step:
        step["config"]["features"]["observation.state"]["type"] = "ENV"
        step["config"]["norm_map"]["ENV"] = "MEAN_STD"
    assert pirun.json("inspect", copy)["recipe"]["state"]["normalization"]["mode"] == "mean_std"


def test_a_state_that_is_left_out_stays_so_with_other_statistics(pirun, tmp_path):
    copy = with_options(PI05, tmp_path, "normalizer_processor", normalize_observation_keys=[])
    for flags in [], [f"--statistics={PI05.checkpoint}"]:
        assert pirun.json("inspect", copy, *flags)["recipe"]["state"]["normalization"]["mode"] == "identity"


@pytest.mark.parametrize("group", ["model", "data"])
def test_an_unknown_option_in_openpis_training_record(pirun, tmp_path, group):
    copy = Checkpoint.copy(LIBERO.checkpoint, tmp_path / "copy")
    record_training(copy, name="pi05_libero", **{group: {"history": 2}})
    flags = [flag for flag in LIBERO.flags() if not flag.startswith("--preset")]
    pirun.refuses("infer", copy, *flags, saying=[f"{group}.history", "--preset"], status=2)
    assert f"{group}.history" in LIBERO.check(pirun, model=copy).stderr


def test_choices_of_statistics_that_cannot_apply(pirun):
    flags = ["--preset=pi05_libero", "--raw", "--statistics-set=0"]
    pirun.refuses("inspect", LIBERO.checkpoint, *flags, saying="no effect", status=2)


@pytest.mark.parametrize("file", FILES)
def test_an_unknown_option_of_a_whole_pipeline_is_refused(pirun, tmp_path, file):
    copy = Checkpoint.copy(PI05.checkpoint, tmp_path / "copy")
    with copy.edit_json(file) as pipeline:
        pipeline["clip"] = 1
    pirun.refuses("inspect", copy, saying=[file, "clip"])


def test_a_mask_among_the_statistics_is_refused(pirun, tmp_path):
    copy = Checkpoint.copy(PI05.checkpoint, tmp_path / "lerobot")
    with copy.edit_tensors("*_unnormalizer_processor.safetensors") as tensors:
        tensors["action.mask"] = np.zeros(6, np.float32)
    pirun.refuses("inspect", copy, saying="action.mask")
    copy = Checkpoint.copy(LIBERO.checkpoint, tmp_path / "openpi")
    with copy.edit_json("assets/physical-intelligence/libero/norm_stats.json") as file:
        file["norm_stats"]["actions"]["mask"] = [True] * 6 + [False]
    pirun.refuses("inspect", copy, *LIBERO.model_flags(), saying="actions.mask")


def test_both_steps_may_have_the_index_map_if_it_is_the_same(pirun, tmp_path):
    copy = with_options(RELATIVE, tmp_path, "relative_actions_processor", state_action_index_map=list(range(6)))
    with copy.edit_step("absolute_actions_processor") as step:
        step["config"]["state_action_index_map"] = list(range(6))
    RELATIVE.check(pirun, model=copy)
    with copy.edit_step("absolute_actions_processor") as step:
        step["config"]["state_action_index_map"].reverse()
    pirun.refuses("inspect", copy, saying=["state_action_index_map", "one training run"])


def test_guidance_settings_in_a_file_are_never_ignored(pirun, tmp_path):
    copy = Checkpoint.copy(RELATIVE.checkpoint, tmp_path / "copy")
    pirun.succeeds("inspect", copy, "--write-recipe=whole.json")
    with Checkpoint(tmp_path).edit_json("whole.json") as recipe:
        recipe["sampling"]["rtc_guidance"] = 3
    pirun.refuses("inspect", copy, "--recipe=whole.json", saying=["no effect", "guided"])
    with copy.edit_json("config.json") as config:
        config["rtc_config"] = {"max_guidance_weight": 3.0}
    assert pirun.json("inspect", copy)["recipe"]["sampling"]["rtc_mode"] == "guided"
