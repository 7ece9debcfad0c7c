"""Files of one LeRobot checkpoint that contradict each other give the right actions, or name the conflict."""

import json
import shutil

import pytest
from harness import Checkpoint, find_case

CASE = find_case("lerobot07-pi05/native")
RELATIVE = find_case("lerobot07-pi05-prefix/native")
BEFORE, AFTER = "policy_preprocessor.json", "policy_postprocessor.json"
NORMALIZER, UNNORMALIZER = "*_normalizer_processor.safetensors", "*_unnormalizer_processor.safetensors"
FRONT, WRIST = "observation.images.front", "observation.images.wrist"
TOP = "observation.images.zenith"  # takes the place of `front`, so that sorting changes the order


@pytest.fixture
def copy(tmp_path):
    return Checkpoint.copy(CASE.checkpoint, tmp_path / "copy")


@pytest.fixture
def unsorted(copy):
    for name in ("config.json", BEFORE):
        (copy / name).write_text((copy / name).read_text().replace(FRONT, TOP))
    return copy


def sort_keys(checkpoint, *names):
    for name in names:
        (checkpoint / name).write_text(json.dumps(checkpoint.json(name), sort_keys=True))


def run(pirun, model, *flags):
    """The error against LeRobot, and the warnings."""
    images = {key.replace(FRONT, TOP): file for key, file in CASE.data["images"].items()}
    done = pirun.succeeds("infer", model, *CASE.flags(images=images), *flags, "--json")
    return CASE.error(json.loads(done.stdout)["actions"]), done.stderr


def test_a_sorted_config_takes_the_order_from_the_preprocessor(pirun, unsorted):
    sort_keys(unsorted, "config.json")
    error, warnings = run(pirun, unsorted)
    assert error < 3e-4 and "sorted keys" in warnings and BEFORE in warnings


def test_a_sorted_preprocessor_changes_nothing(pirun, unsorted):
    sort_keys(unsorted, BEFORE, AFTER)
    error, warnings = run(pirun, unsorted)
    assert error < 3e-4 and warnings == ""


def test_with_both_sorted_the_training_config_tells(pirun, unsorted):
    (unsorted / "train_config.json").write_text(json.dumps({"policy": unsorted.json("config.json")}))
    sort_keys(unsorted, "config.json", BEFORE)
    error, warnings = run(pirun, unsorted)
    assert error < 3e-4 and "train_config.json" in warnings


def test_with_all_sorted_the_user_must_tell(pirun, unsorted, tmp_path):
    sort_keys(unsorted, "config.json", BEFORE)
    pirun.refuses("infer", unsorted, *CASE.flags(), saying=["sorted keys", "--recipe", f'"{WRIST}", "{TOP}"'])
    assert "cannot run yet" in pirun.succeeds("inspect", unsorted).stdout
    (tmp_path / "recipe.json").write_text(json.dumps({"cameras": [TOP, WRIST]}))
    error, warnings = run(pirun, unsorted, "--recipe=recipe.json")
    assert error < 3e-4 and warnings == ""


def test_orders_that_differ_for_no_known_reason_are_refused(pirun, copy, tmp_path):
    with copy.edit_json("config.json") as config:
        config["input_features"] = dict(reversed(config["input_features"].items()))
    saying = ["config.json", f'"{WRIST}", "{FRONT}"', BEFORE, f'"{FRONT}", "{WRIST}"', "--recipe"]
    pirun.refuses("infer", copy, *CASE.flags(), saying=saying)
    (tmp_path / "recipe.json").write_text(json.dumps({"cameras": [FRONT, WRIST]}))
    assert CASE.check(pirun, "--recipe=recipe.json", model=copy).stderr == ""


def test_a_camera_that_only_one_file_has_is_named(pirun, copy):
    with copy.edit_json("config.json") as config:
        del config["input_features"][WRIST]
    assert f"only the second: {WRIST}" in str(pirun.json("inspect", copy)["assumptions"])


@pytest.mark.parametrize("change", [lambda values: values / 57.3, lambda values: values[:5]], ids=["units", "width"])
def test_another_runs_unnormaliser_is_refused(pirun, copy, change):
    with copy.edit_tensors(UNNORMALIZER) as tensors:
        tensors |= {name: change(values) for name, values in tensors.items() if name.startswith("action.q")}
        for name in [name for name in tensors if name.startswith("action.") and not name.startswith("action.q")]:
            del tensors[name]
    saying = [(copy / NORMALIZER).name, (copy / UNNORMALIZER).name, "--statistics"]
    pirun.refuses("infer", copy, *CASE.flags(), saying=saying)
    CASE.check(pirun, f"--statistics={copy / NORMALIZER}", model=copy)


def test_a_normaliser_that_differs_only_in_the_state_is_refused(pirun, copy):
    with copy.edit_tensors(NORMALIZER) as tensors:
        tensors["observation.state.q99"] = tensors["observation.state.q99"] + 1
    pirun.refuses("infer", copy, *CASE.flags(), saying=["statistics of the state", "--statistics"])
    CASE.check(pirun, f"--statistics={copy / UNNORMALIZER}", model=copy)


def test_an_openpi_asset_in_two_places_must_be_the_same(pirun, tmp_path):
    case, asset = find_case("openpi-pi05-libero/native"), "physical-intelligence/libero"
    copy = Checkpoint.copy(case.checkpoint, tmp_path / "copy")
    shutil.copytree(copy / f"assets/{asset}", copy.path / asset)
    case.check(pirun, model=copy)
    with copy.edit_json(f"{asset}/norm_stats.json") as file:
        file["norm_stats"]["actions"]["q99"][0] += 1
    pirun.refuses("infer", copy, *case.flags(), saying=["different statistics", "--statistics"])
    case.check(pirun, f"--statistics={copy / f'assets/{asset}/norm_stats.json'}", model=copy)


def test_statistics_that_the_mode_does_not_use_may_differ(pirun, copy):
    with copy.edit_tensors(UNNORMALIZER) as tensors:
        tensors["action.mean"] = tensors["action.mean"] + 1
    assert CASE.check(pirun, model=copy).stderr == ""


def test_different_modes_are_refused(pirun, copy):
    with copy.edit_step("unnormalizer_processor") as step:
        step["config"]["norm_map"]["ACTION"] = "MEAN_STD"
    pirun.refuses("infer", copy, *CASE.flags(), saying=[BEFORE, "QUANTILES", AFTER, "MEAN_STD"])


@pytest.mark.parametrize("file", [BEFORE, AFTER])
def test_one_of_the_two_steps_alone_is_refused(pirun, copy, file):
    with copy.edit_json(file) as pipeline:
        pipeline["steps"] = [step for step in pipeline["steps"] if "normalizer" not in step["registry_name"]]
    pirun.refuses("infer", copy, *CASE.flags(), saying=["no such step", "QUANTILES"])


@pytest.mark.parametrize(
    "change",
    [
        {"use_relative_actions": False},
        {"relative_exclude_joints": ["wrist"]},
        {"state_action_index_map": [1, 0, 2, 3, 4, 5]},
        {"discrete_state_input": False},
        {"action_feature_names": list("abcdef")},
        {"normalization_mapping": {"STATE": "MEAN_STD"}},
    ],
    ids=str,
)
def test_the_steps_decide_against_the_config_and_say_so(pirun, tmp_path, change):
    copy = Checkpoint.copy(RELATIVE.checkpoint, tmp_path / "copy")
    with copy.edit_json("config.json") as config:
        config |= change
    warnings = RELATIVE.check(pirun, model=copy).stderr
    assert next(iter(change)) in warnings and "disagrees" in warnings
