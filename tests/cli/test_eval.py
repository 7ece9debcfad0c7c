"""pirun eval: its figures, its choice of frames and its comparisons."""

import gc
import sys

import numpy as np
import pytest
from harness import datasets
from harness.datasets import CAMERA, DATASETS, STATE
from harness.evaluation import TASK, Fixture, WithPython, evaluate, findings, noise, picture, write_tables
from harness.package import pirun as package
from pirun.dataset import open_dataset
from pirun.evaluation import budget, selection
from pirun.evaluation import evaluate as evaluation
from pirun.evaluation.probes import Probes
from pirun.evaluation.runner import Runner
from pirun.evaluation.summary import summarize
from pirun.evaluation.verdict import judge

GOOD = DATASETS / "v3.0-video"


@pytest.fixture
def pirun(tmp_path):
    return WithPython(tmp_path)


def column(items, name):
    return [item[name] for item in items]


def without_times(result):
    return result | {"runs": [run | {"chunk_ms": None} for run in result["runs"]]}


# ---- Figures ----


@pytest.mark.parametrize("name", datasets.FIXTURES)
def test_the_figures_are_those_of_lerobots_reader_and_policy(pirun, name):
    expected = datasets.expected(name)
    result = pirun.json("eval", "demo", DATASETS / name, "--every", 8, "--device=cpu")
    assert result["frames"] == expected["frames"]
    assert result["mean_absolute_error"] == pytest.approx(expected["mean_absolute_error"], rel=2e-5)
    for part, key in (("joints", "by_joint"), ("rows", "by_row"), ("episodes", "by_episode")):
        errors, wanted = np.array([column(result[part], "error"), expected[key]], float)  # null becomes NaN
        assert errors == pytest.approx(wanted, rel=1e-4, nan_ok=True)
    assert result["dataset"] == {"name": str(DATASETS / name), "version": name[:4], "fps": 30}
    assert result["findings"] == result["notes"] == []
    assert result["share"] < result["hold_still"]["share"] / 3


def test_shares_and_baselines_follow_their_definitions():
    result = evaluate("demo", GOOD, every=20, episodes=1, seed=7)
    with open_dataset(GOOD) as dataset, package.Policy("demo", device="cpu", compile_mode="default") as policy:
        ranges = dataset.statistics("action")["max"] - dataset.statistics("action")["min"]
        data = dataset.read_episode(dataset.episodes[1], [STATE, "action"])
        errors, still, spread = [], [], []
        for row in (0, 20, 40, 60):
            recorded = data.values["action"][row : row + 16]
            observation = {CAMERA: data.picture(CAMERA, row), STATE: data.values[STATE][row], "task": data.tasks[row]}
            one, other = (policy.infer(observation, noise=noise(1, row, (16, 2), seed))["actions"] for seed in (7, 8))
            errors += list(abs(one[: len(recorded)] - recorded))
            still += list(abs(data.values[STATE][row] - recorded))
            spread += list(abs(one - other)[: len(recorded)])
    assert len(errors) == 3 * 16 + 4
    assert column(result["joints"], "range") == pytest.approx(ranges)
    assert column(result["joints"], "share") == pytest.approx(np.mean(errors, axis=0) / ranges)
    for overall, name, values in (
        (result, "error", errors),
        (result["hold_still"], "hold_still", still),
        (result["seed_spread"], "seed_spread", spread),
    ):
        assert column(result["joints"], name) == pytest.approx(np.mean(values, axis=0))
        assert overall["mean_absolute_error"] == pytest.approx(np.mean(values))
        assert overall["share"] == pytest.approx(np.mean(values / ranges))
    assert result["episodes"][0]["share"] == pytest.approx(result["share"])


def test_the_seed_spread_comes_with_the_error_on_its_own_frames():
    result = evaluate("demo", GOOD, every=8)
    with open_dataset(GOOD) as dataset, package.Policy("demo", device="cpu", compile_mode="default") as policy:
        errors = []
        for episode, rows in selection.sample(selection.every_nth_row(dataset.episodes, 8), 10):
            data = dataset.read_episode(episode, [STATE, "action"])
            for row in rows:
                recorded = data.values["action"][row : row + 16]
                seen = {CAMERA: data.picture(CAMERA, row), STATE: data.values[STATE][row], "task": data.tasks[row]}
                chunk = policy.infer(seen, noise=noise(episode.index, row, (16, 2)))["actions"]
                errors += list(abs(chunk[: len(recorded)] - recorded))
    share = np.mean(np.divide(errors, column(result["joints"], "range")))
    assert (result["frames"], result["seed_spread"]["frames"]) == (40, 10)
    assert result["seed_spread"]["policy"] == pytest.approx({"mean_absolute_error": np.mean(errors), "share": share})
    assert f"The policy there {np.mean(errors):.4g} {100 * share:.2f} % 10 " in " ".join(summarize(result).split())


def test_wrong_task_labels_score_clearly_worse(tmp_path):
    folder = datasets.copy_fixture("v3.0-video", tmp_path)
    colours = {"red": "green", "green": "blue", "blue": "yellow", "yellow": "red"}
    datasets.change_tasks(folder, lambda task: f"reach the {colours[task.split()[2]]} block")
    wrong = evaluate("demo", folder, every=8)
    assert wrong["mean_absolute_error"] > 10 * datasets.expected("v3.0-video")["mean_absolute_error"]
    assert list(findings(wrong)) == ["no-better-than-still"]


def test_the_batch_size_changes_nothing(monkeypatch):
    alone = evaluate("demo", GOOD, every=8, max_batch=1)
    sizes = []
    infer_batch = package.Policy.infer_batch

    def watch(policy, observations, **options):
        sizes.append(len(observations))
        return infer_batch(policy, observations, **options)

    monkeypatch.setattr(package.Policy, "infer_batch", watch)
    together = evaluate("demo", GOOD, every=8, max_batch=7)
    assert max(sizes) == 7
    for part, name in (("episodes", "error"), ("rows", "error"), ("joints", "seed_spread")):
        assert column(together[part], name) == pytest.approx(column(alone[part], name), rel=1e-4)


def test_rows_that_no_frame_reached_are_null(tmp_path):
    result = evaluate("demo", datasets.write_dataset(tmp_path / "short", lengths=[5]))
    assert [row["error"] is None for row in result["rows"]] == [False] * 5 + [True] * 11
    assert result["rows"][5] == {"error": None, "share": None, "hold_still_share": None}


def test_holding_still_depends_on_what_a_column_means(tmp_path):
    fixture = Fixture("lerobot-pi05")
    time = np.arange(40.0)
    state = np.stack([time, time, time, time, time, 0 * time], axis=1)
    position, velocity, elsewhere, switch = time + 1, np.sin(time), 500 + 2 * time, np.where(time < 20, -1, 1)
    action = np.stack([position, velocity, elsewhere, switch, 0 * time + 3, 0 * time], axis=1)
    folder = write_tables(tmp_path / "mixed", {STATE: [state], "action": [action]}, ["front", "wrist"])
    joints = fixture.evaluate(folder, every=30)["joints"]
    assert column(joints, "hold_still_as") == ["state", "zero", "last action", "last action", "last action", "state"]
    held = [[0, 0, 500, -1, 3, 0]] * 40 + [[30, 0, 558, 1, 3, 0]] * 10
    assert column(joints, "hold_still") == pytest.approx(abs(np.vstack([action, action[30:]]) - held).mean(axis=0))
    assert column(joints, "range")[4:] == pytest.approx([78 / 20] * 2)  # lent by the longest


def ranges_beside_a_sweep(folder, other, has_statistics=True, **flags):
    """Of a joint that sweeps over 100 degrees in each of two episodes, and of `other`, which has 400 rows."""
    actions = np.split(np.column_stack([np.tile(np.linspace(0, 100, 200), 2), other]), 2)
    write_tables(folder, {STATE: [np.ones((200, 2))] * 2, "action": actions}, [CAMERA])
    if not has_statistics:
        (folder / "meta/stats.json").unlink()
    return column(evaluate("demo", folder, frames=1, steps=1, **flags)["joints"], "range")


ROWS = np.arange(400)
WAVE = np.tile(np.linspace(0, 1, 200), 2)


@pytest.mark.parametrize(
    ("other", "length"),
    [
        pytest.param(0 * ROWS, 5, id="still"),
        pytest.param(0.088 * (ROWS % 2), 5, id="flickering by a tick"),
        pytest.param(0.088 * (ROWS > 150), 5, id="slipping by a tick"),
        pytest.param(np.random.default_rng(0).normal(0, 0.05, 400), 5, id="noise"),
        pytest.param(-50 + 0.1 * WAVE, 5, id="drifting"),
        pytest.param(2000 * (ROWS == 7), 5, id="still but for a glitch"),
        pytest.param(ROWS > 150, 1, id="a switch"),
        pytest.param(np.where(ROWS == 7, 1, -1), 2, id="a rare switch"),
        pytest.param(90 * (ROWS == 7), 90, id="a rare gripper"),
        pytest.param(0.1 + 0.8 * WAVE, 0.8, id="an opening"),
        pytest.param(0.04 * WAVE, 0.04, id="metres"),
    ],
)
def test_jitter_gets_a_floor_and_other_units_do_not(tmp_path, other, length):
    assert ranges_beside_a_sweep(tmp_path / "data", other) == pytest.approx([100, length])


@pytest.mark.parametrize("has_statistics", [True, False])
@pytest.mark.parametrize("episodes", ["0,1", "1"])
def test_a_glitch_stretches_no_range(tmp_path, has_statistics, episodes):
    other = np.where(ROWS == 7, 5000, 30 * WAVE)
    assert ranges_beside_a_sweep(tmp_path / "data", other, has_statistics, episodes=episodes) == pytest.approx(
        [100, 30]
    )


def test_an_episode_that_moves_little_keeps_the_datasets_range(tmp_path):
    other = np.where(ROWS < 200, 60, 2) * WAVE
    assert ranges_beside_a_sweep(tmp_path / "data", other, episodes=1) == pytest.approx([100, 60])


def test_statistics_of_offsets_are_not_taken_for_the_range(tmp_path):
    folder = datasets.copy_fixture("v3.0-video", tmp_path)
    datasets.change_json(folder / "meta/stats.json", lambda stats: stats["action"].update(min=[-1, -1], max=[1, 1]))
    ranges = [column(evaluate("demo", dataset, frames=1)["joints"], "range") for dataset in (folder, GOOD)]
    assert ranges[0] == pytest.approx(ranges[1])


def test_a_memory_gets_the_history_of_training(tmp_path):
    fixture = Fixture("lerobot07-pi05-mem", steps=2)
    states, actions = np.float32(fixture.usual("state", 0, 201)), np.float32(fixture.usual("actions", 0, 201))
    folder = write_tables(tmp_path / "long", {STATE: [states], "action": [actions]}, ["front", "wrist"])

    def observe(row):
        return {"front": picture("front", 0, row), "wrist": picture("wrist", 0, row), "state": states[row]}

    errors = []
    with fixture.open() as policy:
        for row, past in {0: [], 100: [10, 40, 70], 200: [50, 80, 110, 140, 170]}.items():
            options = {"history": list(map(observe, past)), "noise": noise(0, row, (50, 32)), "dry_run": True}
            chunk = policy.infer(observe(row) | {"prompt": TASK}, **options)["actions"]
            errors.append(abs(np.float64(chunk[0]) - actions[row]).mean())
    assert fixture.evaluate(folder, every=100)["rows"][0]["error"] == pytest.approx(np.mean(errors), rel=1e-6)


def test_an_export_scores_as_its_checkpoint(pirun):
    pirun.succeeds("export", "demo", "--steps=2", "--output=policy.onnx")
    result = pirun.json("eval", "policy.onnx", GOOD, "--every=8", "--max-batch=3")
    assert result["share"] == pytest.approx(evaluate("demo", GOOD, every=8, steps=2)["share"], rel=1e-4)
    assert (result["runs"][0]["steps"], result["findings"], result["notes"]) == (2, [], [])
    for flag, values in (("--compare-steps", "2,1"), ("--compare-precision", "f32,int8")):
        pirun.refuses("eval", "policy.onnx", GOOD, flag, values, saying=f"{flag} does not apply to an ONNX", status=2)


def test_nothing_is_kept_for_each_frame(tmp_path, monkeypatch):
    folder = datasets.write_dataset(tmp_path / "data", lengths=[1100] * 3, cameras={CAMERA: "video"})
    objects = []

    def count_objects(*_):
        gc.collect()
        objects.append(sys.getallocatedblocks())

    monkeypatch.setattr(Probes, "run", count_objects)  # which follows the last frame
    for frames in (1, 300, 3300):  # the first imports what the others need
        evaluate("demo", folder, frames=frames, steps=1)
    assert objects[2] - objects[1] < (3300 - 300) / 2


# ---- Choosing frames ----


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("3", [3]),
        ("4,0,0", [0, 4]),
        ("1-3", [1, 2, 3]),
        ("1:3", [1, 2]),
        ("3:", [3, 4]),
        ("[0,1,2]", [0, 1, 2]),
        (" [0, 2 - 3] ", [0, 2, 3]),
    ],
)
def test_ways_to_type_episodes(typed, meant):
    with open_dataset(GOOD) as dataset:
        assert [item.index for item in selection.choose_episodes(dataset, selection.parse_episodes([typed]))] == meant


@pytest.mark.parametrize("typed", ["", "[]", "-1", "3-1", "2:2", "1.5", "[1", "all", "1-2-3", "9" * 5000])
def test_episodes_that_make_no_sense(typed):
    with pytest.raises(package.ArgumentError, match="--episodes takes"):
        selection.parse_episodes([typed])


def test_repeated_lists_of_episodes_add_up(pirun):
    lists = "--episodes=[0]", "--episodes=1:3", "--episodes=4:"
    result = pirun.json("eval", "demo", GOOD, *lists, "--every=64", "--device=cpu", "--compile-mode=default")
    assert column(result["episodes"], "index") == [0, 1, 2, 4]
    assert result["selection"]["episodes"] == "0,1-2,4:"


@pytest.mark.parametrize("typed", ["5", "0-5", "7:", "0-99999999999999"])
def test_an_episode_that_is_not_there_is_not_passed_over(typed):
    with pytest.raises(package.NotFoundError, match="from 0 to 4"):
        evaluate("demo", GOOD, episodes=typed)


@pytest.mark.parametrize("count", [1, 20, 999, 2500])
def test_a_sample_has_that_many_different_frames(count):
    lengths = np.random.default_rng(0).integers(1, 8, 700)
    sampled = selection.sample([(index, range(0, 2 * length, 2)) for index, length in enumerate(lengths)], count)
    frames = [(index, row) for index, rows in sampled for row in rows]
    assert frames == sorted(set(frames))
    assert len(frames) == count
    assert all(row % 2 == 0 and row < 2 * lengths[index] for index, row in frames)


def test_a_small_sample_covers_the_episodes_the_tasks_and_the_time():
    sampled = selection.sample([(index, range(300)) for index in range(960)], 24)
    indices, rows = np.array([(index, row) for index, (row,) in sampled]).T
    assert list(indices // 40) == list(range(24))
    assert len(set(indices % 4)) == 4  # tasks are often recorded in turn
    assert np.bincount(rows // 50).tolist() == pytest.approx([4] * 6, abs=1)


def test_a_slow_policy_gets_a_sample_that_can_be_repeated(monkeypatch, capfd):
    """Every call counts, those for the baselines and the comparison too."""
    calls = []
    infer = Runner._infer
    monkeypatch.setattr(Runner, "chunk_seconds", 7.0)
    monkeypatch.setattr("pirun.evaluation.runner.WARM_UP_SECONDS", -1)
    monkeypatch.setattr(Runner, "_infer", lambda runner, batch: calls.extend(batch) or infer(runner, batch))
    sampled = evaluate("demo", GOOD, compare_steps="10,5")
    assert 120 < 7 * len(calls) < budget.SECONDS + 2 * 7
    assert len(sampled["episodes"]) == 5
    assert f"--frames {sampled['frames']} takes the same ones again" in capfd.readouterr().err
    assert evaluate("demo", GOOD, compare_steps="10,5", frames=sampled["frames"]) == sampled


def test_a_fast_policy_gets_every_frame_of_a_small_dataset(capfd):
    assert evaluate("demo", GOOD, episodes="0,1")["frames"] == 128
    assert capfd.readouterr().err == ""


# ---- Comparing ----


def test_each_run_of_a_comparison_is_that_setting_alone(monkeypatch):
    loaded = []

    def load(*args, **keywords):
        assert all(policy._handle.is_closed for policy in loaded)
        loaded.append(package.Policy(*args, **keywords))
        return loaded[-1]

    monkeypatch.setattr(evaluation, "Policy", load)
    result = evaluate("demo", GOOD, frames=10, compare_precision="f32,f32,expert=int16", compare_steps="[10, 1]")
    runs = without_times(result)["runs"]
    assert column(runs, "steps") == [10, 1, 10, 1]
    assert len(set(column(runs, "share"))) == len(loaded) == 4
    assert runs[0]["share"] == result["share"]
    assert runs[3:] == without_times(evaluate("demo", GOOD, frames=10, precision="f32,expert=int16", steps=1))["runs"]
    assert min(column(result["runs"], "chunk_ms")) > 0


@pytest.mark.parametrize(
    ("keywords", "steps"),
    [({"compare_steps": 2}, [10, 2]), ({"steps": 5, "compare_steps": ["2,5", "3"]}, [5, 2, 3])],
)
def test_the_usual_setting_comes_first_if_given_or_needed(keywords, steps):
    assert column(evaluate("demo", GOOD, frames=1, **keywords)["runs"], "steps") == steps


@pytest.mark.parametrize(
    ("other", "choice"),
    [
        ({"chunk_ms": 96}, 0),
        ({"chunk_ms": 94}, 1),
        ({"chunk_ms": 50, "share": 0.104}, 1),
        ({"chunk_ms": 50, "share": 0.106}, 0),
        ({"chunk_ms": 50, "frames": 7}, 0),
        ({"chunk_ms": 200, "share": 0.09}, 1),
    ],
)
def test_the_verdict_prefers_the_earlier_of_equal_runs(other, choice):
    first = {"precision": "f32", "steps": 10, "frames": 8, "share": 0.1, "chunk_ms": 100}
    verdict = judge([first, first | {"precision": "int8"} | other])
    assert verdict["run"] == choice
    assert verdict["message"].endswith(f"{['f32', 'int8'][choice]}, 10 steps.")
    assert judge([first]) is None
