"""Valid checkpoints from forks: heads for training, other image sizes, wider robots and statistics in other places."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from harness import TINY, TOKENIZER_JSON, TOLERANCE, Checkpoint, action_error, find_case, read_tensors
from harness.checkpoints import record_training
from harness.exports import actions_of
from tokenizers import Tokenizer

LEROBOT = find_case("lerobot07-pi05/native")
LIBERO = find_case("openpi-pi05-libero/native")
ALOHA = find_case("openpi-pi0-aloha/native")
OPENTAU = find_case("opentau-pi05/native")
LIBERO_STATISTICS = "assets/physical-intelligence/libero/norm_stats.json"
NORMALIZER = "*_normalizer_processor.safetensors"


def with_tensors(case, folder, *names):
    copy = Checkpoint.copy(case.checkpoint, folder / "copy")
    with copy.edit_tensors() as tensors:
        prefix = "" if case is LIBERO else "model."
        tensors |= {prefix + name: np.ones((2, 3), np.float32) for name in names}
    return copy


@pytest.mark.parametrize("case", [LEROBOT, LIBERO, OPENTAU], ids=str)
def test_heads_for_training_are_left_out(pirun, tmp_path, case):
    heads = ["value_head", "noise_head", "q_head", "critic_state_encoder", "paligemma_with_expert.reward_head"]
    heads += ["q1_head", "action_value_head", "paligemma_with_expert.paligemma.model.value_head"]
    copy = with_tensors(case, tmp_path, *(f"{head}.mlp.0.weight" for head in heads))
    case.check(pirun, model=copy)
    listed = str(pirun.json("inspect", copy, *case.model_flags())["assumptions"])
    assert all(head in listed for head in heads)


@pytest.mark.parametrize("module", ["dsrl_action_noise_net", "force_proj", "q_former", "value_embedding"])
def test_a_module_that_may_steer_the_actions_needs_the_users_word(pirun, tmp_path, module):
    copy = with_tensors(LEROBOT, tmp_path, f"{module}.weight", "value_head.weight")
    pirun.refuses("infer", copy, *LEROBOT.flags(), saying=[module, "--ignore-tensors"])
    for spelling in (module, f"model.{module}.*", f"value_head, {module}.weight"):
        LEROBOT.check(pirun, f"--ignore-tensors={spelling}", model=copy)
    pirun.refuses("inspect", copy, f"--ignore-tensors={module},{module[:-1]}", saying="no such module", status=2)


@pytest.mark.parametrize("family", ["pi05", "pi0"])
def test_an_export_leaves_out_partial_patches_too(pirun, tmp_path, family):
    checkpoint = Checkpoint.random(tmp_path / "model", replace(TINY, image=53), family=family, horizon=4, steps=2)
    flags = checkpoint.observe(1).save(tmp_path)
    pirun.succeeds("export", checkpoint, "--output=model.onnx")
    assert action_error(actions_of(pirun, "model.onnx", *flags), actions_of(pirun, checkpoint, *flags)) <= TOLERANCE
    with checkpoint.edit_json("config.json") as config:
        config["image_resolution"] = [56, 56]
    pirun.refuses("inspect", checkpoint, saying=["image_resolution", "position_embedding"])


@pytest.fixture
def mobile(tmp_path):
    """The Aloha fixture with two more actions, each of which is 5 give or take nothing."""
    copy = Checkpoint.copy(ALOHA.checkpoint, tmp_path / "mobile")
    with copy.edit_json("assets/trossen/norm_stats.json") as file:
        file["norm_stats"]["actions"]["mean"][14:16] = [5, 5]
    return copy


def check_mobile(actions):
    assert ALOHA.error(actions[:, :14]) <= TOLERANCE
    np.testing.assert_allclose(actions[:, 14:], np.full((50, 2), 5), atol=1e-4)


def test_a_recipe_widens_aloha(pirun, mobile, tmp_path):
    mask = ([True] * 6 + [False]) * 2 + [False] * 2
    (tmp_path / "recipe.json").write_text(json.dumps({"actions": {"width": 16, "delta_from": mask}}))
    check_mobile(actions_of(pirun, mobile, *ALOHA.flags(), "--recipe=recipe.json"))
    pirun.succeeds("export", mobile, *ALOHA.model_flags(), "--recipe=recipe.json", "--output=mobile.onnx")
    check_mobile(actions_of(pirun, "mobile.onnx", *ALOHA.observation_flags()))


def test_a_recorded_aloha_takes_its_widths_from_the_statistics(pirun, mobile):
    flags = [flag for flag in ALOHA.flags() if not flag.startswith("--preset")]
    check_mobile(actions_of(pirun, mobile, *flags))
    with mobile.edit_json("assets/trossen/norm_stats.json") as file:
        file["norm_stats"]["state"]["std"][14:17] = [1, 1, 1]
    record_training(mobile, name="mine", model={"pi05": False}, data={"adapt_to_pi": True})
    recipe = pirun.json("inspect", mobile)["recipe"]
    assert (recipe["robot"], recipe["state"]["parts"][0]["width"], recipe["actions"]["width"]) == ("aloha", 17, 16)


def wide_statistics(folder, width):
    def lists(count):
        return {"mean": [0] * count, "std": [1] * count, "q01": [-1] * count, "q99": [1] * count}

    (folder / "wide.json").write_text(json.dumps({"norm_stats": {"state": lists(width), "actions": lists(7)}}))
    recipe = {"cameras": ["top"], "state": {"parts": [{"name": "state", "width": width}]}}
    (folder / "recipe.json").write_text(json.dumps(recipe))
    return ["--statistics=wide.json", "--recipe=recipe.json"]


def test_a_state_in_the_prompt_may_be_wider_than_the_padding(pirun, tmp_path):
    flags = wide_statistics(tmp_path, 40)
    pirun.succeeds("inspect", LIBERO.checkpoint, flags[0])
    observation = LIBERO.observation_flags(state=[0.3] * 40, images={"top": "../../images/a_224x224.png"})
    ids = pirun.json("infer", LIBERO.checkpoint, f"--tokenizer={TOKENIZER_JSON}", *flags, *observation)["token_ids"]
    assert Tokenizer.from_file(str(TOKENIZER_JSON)).decode(ids).endswith("State:" + " 166" * 40 + ";\nAction: ")


def test_a_state_that_is_projected_may_not(pirun, tmp_path):
    pirun.refuses("inspect", ALOHA.checkpoint, *wide_statistics(tmp_path, 40), saying=["40 values", "32"])


@pytest.mark.parametrize(
    ("place", "warns"),
    [("physical-intelligence/libero/norm_stats.json", False), ("a/b/libero_norm_stats.json", True)],
)
def test_openpis_statistics_elsewhere_in_the_folder(pirun, tmp_path, place, warns):
    copy = Checkpoint.copy(LIBERO.checkpoint, tmp_path / "copy")
    (copy / place).parent.mkdir(parents=True)
    shutil.move(copy / LIBERO_STATISTICS, copy / place)
    (copy / "timing_stats.json").write_text('{"steps": 3}')
    assert (place in LIBERO.check(pirun, model=copy).stderr) == warns


def test_statistics_beside_a_runs_checkpoints_but_never_another_checkpoints(pirun, tmp_path):
    Checkpoint.copy(LIBERO.checkpoint, tmp_path / "run/1000")
    latest = Checkpoint.copy(LIBERO.checkpoint, tmp_path / "run/2000")
    shutil.move(latest / "assets", tmp_path / "assets")
    pirun.refuses("infer", "run", *LIBERO.flags(), saying="missing statistics")
    shutil.move(tmp_path / "assets", tmp_path / "run/assets")
    assert f"run/{LIBERO_STATISTICS}" in LIBERO.check(pirun, model="run").stderr


def test_several_stray_files_are_offered(pirun, tmp_path):
    copy = Checkpoint.copy(LIBERO.checkpoint, tmp_path / "copy")
    for name in ("one", "two"):
        shutil.copytree((copy / LIBERO_STATISTICS).parent, copy / name)
    shutil.rmtree(copy / "assets")
    pirun.refuses("infer", copy, *LIBERO.flags(), saying=["one/norm_stats.json", "two/norm_stats.json", "--statistics"])


def test_a_stray_file_is_not_taken_if_the_search_stopped_short(pirun, tmp_path):
    copy = Checkpoint.copy(LIBERO.checkpoint, tmp_path / "copy")
    for name in ("a", "z"):
        shutil.copytree((copy / LIBERO_STATISTICS).parent, copy / name)
    shutil.rmtree(copy / "assets")
    for number in range(2000):
        (copy / f"log-{number}.txt").touch()
    pirun.refuses("infer", copy, *LIBERO.flags(), saying=["a/norm_stats.json", "--statistics"])


@pytest.mark.parametrize("keep", ["policy_p*.json", "nothing"])
def test_lerobots_statistics_as_a_datasets_file(pirun, tmp_path, keep):
    copy = Checkpoint.copy(LEROBOT.checkpoint, tmp_path / "copy")
    lists = {}
    for name, values in read_tensors(copy / NORMALIZER).items():
        key, _, statistic = name.rpartition(".")
        lists.setdefault(key, {})[statistic] = values.tolist()
    for path in set(copy.path.glob("policy_*")) - set(copy.path.glob(keep)):
        path.unlink()
    (copy / "meta").mkdir()
    (copy / "meta/stats.json").write_text(json.dumps(lists))
    assert "meta/stats.json" in LEROBOT.check(pirun, model=copy).stderr


def test_lerobots_state_files_in_a_subfolder(pirun, tmp_path):
    copy = Checkpoint.copy(LEROBOT.checkpoint, tmp_path / "copy")
    (copy / "processors").mkdir()
    for path in list(copy.path.glob("policy_*.safetensors")):
        shutil.move(path, copy / "processors")
    assert "processors/policy_pre" in LEROBOT.check(pirun, model=copy).stderr


def test_an_error_about_statistics_names_their_file_and_the_cure_that_fits(pirun, tmp_path):
    copy = Checkpoint.copy(LIBERO.checkpoint, tmp_path / "copy")
    with copy.edit_json(LIBERO_STATISTICS) as file:
        for lists in file["norm_stats"].values():
            lists["q01"] = lists["q99"] = None
    error = pirun.refuses("infer", copy, *LIBERO.flags(), saying=[LIBERO_STATISTICS, "q01 and q99", "mean and std"])
    assert "--raw" not in error
    (tmp_path / "recipe.json").write_text(error[error.index("{") : error.rindex("}") + 1])
    pirun.succeeds("infer", copy, *LIBERO.flags(), "--recipe=recipe.json")
    with copy.edit_json(LIBERO_STATISTICS) as file:
        file["norm_stats"]["state"]["std"][2] = -1
    pirun.refuses("infer", copy, *LIBERO.flags(), "--recipe=recipe.json", saying=[LIBERO_STATISTICS, "std[2]"])
