"""pirun eval: what it names as wrong, and what it must not."""

import json
import math
import re
import shutil

import numpy as np
import pytest
from harness import ROOT, datasets
from harness.datasets import DATASETS, STATE
from harness.evaluation import TASK, Fixture, evaluate, findings, picture, write_own_actions, write_tables
from harness.package import pirun as package
from pirun.evaluation import mismatches

GOOD = DATASETS / "v3.0-video"
CAMERAS = ["front", "wrist"]
OF_NUMBERS = {"units", "statistics", "absolute-statistics"}


def changed_fixture(parent, **changes):
    """Each change takes a column's rows and returns the new ones."""
    folder = datasets.copy_fixture("v3.0-video", parent)
    for name, change in changes.items():
        for path in datasets.data_files(folder):
            key = STATE if name == "state" else name
            datasets.change_column(path, key, lambda rows, change=change: change(np.array(rows)).tolist())
    return folder


def write_recipe(folder, **recipe):
    (folder / "recipe.json").write_text(json.dumps(recipe))
    return folder / "recipe.json"


@pytest.mark.parametrize("episode", range(5))
def test_one_good_episode_has_no_findings(episode):
    assert evaluate("demo", GOOD, episodes=episode, every=8)["findings"] == []


# ---- Cameras ----


@pytest.mark.parametrize(
    ("name", "names", "filmed"),
    [
        ("lerobot-pi05", CAMERAS, ["wrist", "front"]),
        ("lerobot-pi05-relative", ["top", "left_wrist", "right_wrist"], ["left_wrist", "right_wrist", "top"]),
    ],
)
def test_swapped_cameras_are_found_and_the_advice_cures_them(tmp_path, name, names, filmed):
    fixture = Fixture(name, steps=2)
    states = {STATE: fixture.recipe["actions"]["width"]}
    folder = write_own_actions(tmp_path / "swapped", fixture, dict(zip(names, filmed, strict=True)), states)
    advice = findings(fixture.evaluate(folder, every=3))["swapped-cameras"]
    cured = fixture.evaluate(folder, every=3, map=re.findall(r"--map ([\w.]+=[\w.]+)", advice))
    assert cured["share"] < 1e-5
    assert "swapped-cameras" not in findings(cured)


@pytest.mark.parametrize("seed", range(3))
def test_cameras_that_fit_equally_badly_are_not_called_swapped(tmp_path, seed):
    fixture = Fixture("lerobot-pi05", steps=2)
    tables = {STATE: [fixture.usual("state", seed, 4)], "action": [fixture.usual("actions", seed, 4)]}
    result = fixture.evaluate(write_tables(tmp_path / "data", tables, CAMERAS), seed=seed)
    assert not findings(result).keys() & {"swapped-cameras", *OF_NUMBERS}


# ---- Units and statistics ----


@pytest.mark.parametrize(
    ("unit", "convert"), [("degrees", np.degrees), ("servo ticks", lambda x: 2048 + x * 2048 / math.pi)]
)
def test_other_units_are_named_and_do_not_stop_the_evaluation(tmp_path, unit, convert):
    result = evaluate("demo", changed_fixture(tmp_path, state=convert, action=convert), every=16)
    found = findings(result)
    assert f"states and actions look like {unit}, but the policy was trained on radians" in found["units"]
    assert "statistics" not in found
    assert f"would refuse {result['frames']} of the 20 frames. The first is episode 0, row 0" in found["state-range"]


def test_actions_alone_may_be_in_other_units(tmp_path):
    found = findings(evaluate("demo", changed_fixture(tmp_path, action=np.degrees), frames=2))
    assert found["units"].startswith("The dataset's actions look like degrees")


def test_radians_are_named_although_they_lie_inside_a_range_of_degrees(tmp_path):
    fixture = Fixture("lerobot-pi05", steps=1)
    state, action = fixture.usual("state", 0, 50), fixture.usual("actions", 0, 50)
    for values in (state, action):
        values[:, :5] = np.radians(values[:, :5])  # the gripper stays a percentage
    result = fixture.evaluate(write_tables(tmp_path / "data", {STATE: [state], "action": [action]}, CAMERAS), frames=1)
    assert "look like radians, but the policy was trained on degrees" in findings(result)["units"]


def test_another_calibration_is_other_statistics(tmp_path):
    folder = changed_fixture(tmp_path, state=lambda x: x + np.array([0, 1.2]), action=lambda x: x + np.array([0, 1.2]))
    found = findings(evaluate("demo", folder, frames=2))
    assert "In the state, 1 of 2 values do not fit: elbow spans" in found["statistics"]
    assert "In the action" not in found["statistics"]  # its offsets are the same
    assert "units" not in found


def test_statistics_of_positions_do_not_fit_relative_actions(tmp_path):
    absolute = {"normalization": {"mode": "range", "low": [-0.4, 0.8], "high": [1.8, 2.3]}}
    found = findings(evaluate("demo", GOOD, frames=2, recipe=write_recipe(tmp_path, actions=absolute)))
    assert "statistics are of absolute actions" in found["absolute-statistics"]
    assert "statistics" not in found


def test_statistics_that_fit_neither_offsets_nor_positions(tmp_path):
    elsewhere = {"normalization": {"mode": "range", "low": [4, 4], "high": [6, 6]}}
    found = findings(evaluate("demo", GOOD, frames=2, recipe=write_recipe(tmp_path, actions=elsewhere)))
    assert "absolute-statistics" not in found
    assert "In the action (as offsets from the state)" in found["statistics"]


def test_statistics_that_are_far_too_wide_need_many_episodes(tmp_path):
    fixture = Fixture("lerobot-pi05", steps=1)
    middle = fixture.usual("state", 0, 1000).mean(axis=0)
    states = [middle + (fixture.usual("state", episode, 2) - middle) / 20 for episode in range(10)]
    actions = [fixture.usual("actions", episode, 2) for episode in range(10)]
    folder = write_tables(tmp_path / "data", {STATE: states, "action": actions}, CAMERAS)
    assert findings(fixture.evaluate(folder, frames=1)).keys() & OF_NUMBERS == {"statistics"}
    assert not findings(fixture.evaluate(folder, frames=1, episodes="0-2")).keys() & OF_NUMBERS


def test_the_aloha_adapter_is_the_librarys(tmp_path):
    """Under statistics that allow only one value, the guard quotes the state that it was given after the adapter, and
    the actions are known before it."""
    inside = np.linspace(0.1, 0.9, 14)
    only = {"normalization": {"mode": "mean_std", "mean": inside.tolist(), "std": [1e-9] * 14}}
    recipe = write_recipe(tmp_path, state=only, actions=only)
    fixture = Fixture("openpi-pi0-aloha", preset="pi0_aloha", steps=1, recipe=recipe)
    state = np.linspace(0.8, 0.2, 14)[None]
    with fixture.open() as policy:
        reply = policy.infer({"cam_high": picture("", 0, 0), "state": state, "prompt": TASK}, seed=0, dry_run=True)
    quoted = [
        re.search(r" is (\S+),", item["message"])[1] for item in reply["warnings"] if item["code"] == "state-range"
    ]
    assert mismatches.adapt_states(fixture.recipe, state)[0] == pytest.approx(list(map(float, quoted)), abs=1e-5)
    actions = mismatches.adapt_actions(fixture.recipe, state, np.float64(reply["actions"][:1]))
    assert actions[0] == pytest.approx(inside, abs=1e-4)


@pytest.mark.parametrize("is_adapted", [True, False])
def test_alohas_statistics_are_of_adapted_values(tmp_path, is_adapted):
    fixture = Fixture("openpi-pi0-aloha", preset="pi0_aloha", steps=1)
    states = np.random.default_rng(0).uniform(0.6, 0.7, (20, 14))
    actions = states + np.random.default_rng(1).uniform(-0.05, 0.05, (20, 14))
    recipe = fixture.recipe if is_adapted else fixture.recipe | {"robot": "plain"}

    def statistics(values):
        return {"normalization": {"mode": "mean_std", "mean": list(values.mean(0)), "std": list(2 * values.std(0))}}

    state = statistics(mismatches.adapt_states(recipe, states))
    path = write_recipe(tmp_path, state=state, actions=statistics(mismatches.adapt_actions(recipe, states, actions)))
    folder = write_tables(tmp_path / "data", {STATE: [states], "action": [actions]}, ["cam_high"])
    found = findings(fixture.evaluate(folder, frames=1, recipe=path, allow="missing-camera"))
    assert found.keys() & OF_NUMBERS == (set() if is_adapted else {"statistics"})


def test_joints_in_another_order(tmp_path):
    folder = datasets.copy_fixture("v3.0-video", tmp_path)
    datasets.change_feature(folder, "action", names=["elbow", "shoulder"])
    assert "order elbow, shoulder, but" in findings(evaluate("demo", folder, every=16))["joint-order"]
    datasets.change_feature(folder, "action", names=["motor_1", "motor_2"])
    assert evaluate("demo", folder, every=16)["findings"] == []


# ---- The guard ----


@pytest.mark.parametrize(("on_breach", "verb"), [("clamp", "would clamp"), ("refuse", "would refuse")])
def test_limits_are_reported_and_change_no_error(tmp_path, on_breach, verb):
    limits = {"low": [None, 0], "high": [0.5, None], "max_step": [None, 0.03], "first_step": "from_state"}
    limited = evaluate("demo", GOOD, every=16, recipe=write_recipe(tmp_path, limits=limits | {"on_breach": on_breach}))
    assert limited["joints"] == evaluate("demo", GOOD, every=16)["joints"]
    assert findings(limited).keys() == {"joint-limit", "joint-step"}
    assert all(verb in message for message in findings(limited).values())


def test_limits_that_hold_are_no_finding(tmp_path):
    limits = {"low": [-3, -3], "high": [3, None], "max_step": [0.5, 0.5], "first_step": "from_state"}
    assert evaluate("demo", GOOD, every=16, recipe=write_recipe(tmp_path, limits=limits))["findings"] == []


def test_a_truncated_prompt_is_reported(tmp_path):
    folder = datasets.copy_fixture("v3.0-video", tmp_path)
    datasets.change_tasks(folder, lambda task: task + " please" * 100 * ("red" in task))
    result = evaluate("demo", folder, every=16)
    long_frames = sum(episode["frames"] for episode in result["episodes"] if "red" in episode["task"])
    assert 0 < long_frames < 20
    assert f"would refuse {long_frames} of the 20 frames" in findings(result)["truncated-prompt"]


def test_the_guards_warnings_are_notes(tmp_path):
    folder = datasets.copy_fixture("v2.1-images", tmp_path)
    datasets.change_tasks(folder, lambda task: "")
    assert "would warn (empty-prompt) of 2 of the 2 frames" in evaluate("demo", folder, frames=2)["notes"][0]
    assert evaluate("demo", folder, frames=2, default_prompt="reach the red block")["notes"] == []


def test_a_default_prompt_that_no_frame_needs_gets_a_note():
    (note,) = evaluate("demo", GOOD, frames=2, default_prompt="reach the red block")["notes"]
    assert note.startswith("--default-prompt was not used")


# ---- Numbers that are not finite ----


def spoil(row):
    return lambda values: np.where(np.arange(len(values))[:, None] == row, np.nan, values)


def test_nans_in_the_dataset_are_left_out_and_reported(tmp_path):
    result = evaluate("demo", changed_fixture(tmp_path, state=spoil(16), action=spoil(35)), episodes=0, every=16)
    assert result["frames"] == 3
    assert "leave out 1 frame, and some rows of 1 more" in findings(result)["damaged-data"]
    assert result["share"] < 0.03
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert result["traces"][0]["recorded"][35] == [None, None]


def test_a_dataset_of_nans_is_an_error(tmp_path):
    with pytest.raises(package.BadFileError, match="NaN"):
        evaluate("demo", changed_fixture(tmp_path, action=lambda values: values * np.nan))


def test_frames_without_actions_are_counted(monkeypatch):
    infer_batch = package.Policy.infer_batch

    def fail_in_red(policy, observations, **options):
        failure = package.NotFiniteError("action 0 is not finite")
        fails = policy.description["recipe"]["sampling"]["steps"] == 2 and "red" in observations[0]["prompt"]
        return [failure] if fails else infer_batch(policy, observations, **options)

    monkeypatch.setattr(package.Policy, "infer_batch", fail_in_red)
    result = evaluate("demo", GOOD, every=16, compare_steps="10,2")
    lost = result["frames"] - result["runs"][1]["frames"]
    assert lost > 0
    assert re.match(f"In f32 with 2 steps: .* {lost} of the 20 frames", findings(result)["not-finite"])
    with pytest.raises(package.NotFiniteError, match="for every frame"):
        evaluate("demo", GOOD, episodes=2, every=16, steps=2)


# ---- Training data ----


def training_notes(tmp_path, entry, has_same_statistics, **flags):
    """Of the dataset me/data/val, whose episodes 0 and 3 have the same task."""
    folder = shutil.copytree(GOOD, tmp_path / "me/data/val")
    model = shutil.copytree(ROOT / "demo/checkpoint", tmp_path / "model")
    (model / "train_config.json").write_text(json.dumps({"dataset": entry}))
    if has_same_statistics:
        trained = package.inspect(model)["recipe"]["state"]["normalization"]
        same = {"q01": trained["low"], "q99": trained["high"]}
        datasets.change_json(folder / "meta/stats.json", lambda stats: stats[STATE].update(same))
    return evaluate(model, folder, every=64, steps=1, **flags)["notes"]


NAMED = {"repo_id": "me/data", "subfolder": "val"}


@pytest.mark.parametrize(
    ("entry", "episodes", "saying"),
    [
        (NAMED, "0:", "probably trained on these episodes"),
        ({"repo_id": "me/a", "root": "/moved/val", "episodes": [0, 1]}, "0:", "on 2 of these 5 episodes"),
        (NAMED | {"episodes": [0, 3], "eval_split": 0.1}, "3", "probably held out"),
        (NAMED | {"episodes": [3, 0], "eval_split": 0.1}, "3", "probably trained on these episodes"),
        (NAMED | {"exclude_episodes": [1, 2]}, "0:", "on 3 of these 5 episodes"),
        (NAMED | {"exclude_episodes": [1, 2]}, "1,2", "probably held out"),
        (NAMED | {"excluded_episodes": [1, 2]}, "1,2", "probably held out"),
        ({"repo_id": "me/before-merging", "episodes": [0]}, "4", "probably trained on some or all"),
        ("damaged", "4", "probably trained on some or all"),
    ],
)
def test_with_equal_statistics_it_says_which_episodes_the_checkpoint_saw(tmp_path, entry, episodes, saying):
    (note,) = training_notes(tmp_path, entry, has_same_statistics=True, episodes=episodes)
    assert saying in note


@pytest.mark.parametrize(
    ("entry", "is_named"),
    [
        (NAMED | {"episodes": [9]}, True),
        ({"repo_id": "me/a", "root": "data/val"}, True),
        ({"repo_id": "me/data", "subfolder": "train"}, False),
        ({"repo_id": "you/val", "root": "/other/val"}, False),
        ({"repo_id": "you/other", "root": "val"}, False),
        ("damaged", False),
    ],
)
def test_with_other_statistics_only_a_whole_name_counts_and_nothing_is_held_out(tmp_path, entry, is_named):
    notes = training_notes(tmp_path, entry, has_same_statistics=False)
    assert [note.startswith("The checkpoint may have trained") for note in notes] == ([True] if is_named else [])


def test_statistics_from_a_flag_say_nothing_of_the_training(tmp_path):
    statistics = tmp_path / "me/data/val/meta/stats.json"
    assert training_notes(tmp_path, {"repo_id": "me/other"}, has_same_statistics=True, statistics=statistics) == []
