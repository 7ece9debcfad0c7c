"""What the guard refuses by default, and what `--allow` makes of it."""

import json

import numpy as np
import pytest
from harness import TOKENIZER_JSON, TOKENIZER_MODEL, Checkpoint, find_case
from harness.checkpoints import record_training
from PIL import Image

NATIVE = find_case("lerobot-pi05/native")
GUARDED = [f"--tokenizer={TOKENIZER_MODEL}"]  # a case's own flags allow everything


def codes(result):
    return {warning["code"] for warning in result["warnings"]}


def recipe_flag(folder, **recipe):
    (folder / "recipe.json").write_text(json.dumps(recipe))
    return f"--recipe={folder / 'recipe.json'}"


@pytest.fixture
def demo(tmp_path):
    """The arguments of a healthy call to the demo policy."""
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)).save(tmp_path / "table.png")
    return ["infer", "demo", "--prompt=reach the red block", "--image=table=table.png", "--seed=0"]


def test_a_healthy_call_has_no_warnings(pirun):
    done = pirun.succeeds("infer", NATIVE.checkpoint, *GUARDED, *NATIVE.observation_flags(), "--json")
    assert json.loads(done.stdout)["warnings"] == []
    assert "warning" not in done.stderr


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("lerobot-pi05/missing-camera", "missing-camera"),
        ("lerobot-pi0/missing-camera", "missing-camera"),
        ("lerobot-pi05/truncated", "truncated-prompt"),
        ("lerobot-pi0/truncated", "truncated-prompt"),
    ],
)
def test_upstreams_doubtful_cases_are_refused_and_unchanged_when_allowed(pirun, name, code):
    case = find_case(name)
    command = "infer", case.checkpoint, *GUARDED, *case.observation_flags()
    pirun.refuses(*command, saying=f"--allow {code}")
    pirun.refuses(*command, "--allow=tokenizer,state-range", saying=f"--allow {code}")
    done = pirun.succeeds(*command, "--allow=tokenizer", f"--allow={code}", "--json")
    result = json.loads(done.stdout)
    assert case.error(result["actions"]) < 3e-4
    assert code in codes(result)
    assert f"[{code}]" in done.stderr


def test_a_camera_that_was_empty_in_training_may_be_missing(pirun):
    case = find_case("openpi-pi05-libero/native")
    flags = [flag for flag in case.flags() if flag != "--allow=all"]
    assert "missing-camera" not in codes(pirun.json("infer", case.checkpoint, *flags))


def test_an_export_cannot_leave_a_trained_camera_out_unasked(pirun):
    command = "export", NATIVE.checkpoint, *GUARDED, "--cameras=front", "--output=policy.onnx"
    pirun.refuses(*command, saying=["wrist", "--allow missing-camera"])
    pirun.succeeds(*command, "--allow=missing-camera")


def test_an_export_is_guarded_as_its_checkpoint_is(pirun, exports):
    case = find_case("lerobot-pi05/missing-camera")
    pirun.refuses("infer", exports(case), *case.observation_flags(), saying="--allow missing-camera")


@pytest.mark.parametrize(
    ("allow", "saying"),
    [("speed", "is no check"), ("blank-camera", "only a warning"), ("joint-limit", "change the recipe's limits")],
)
def test_only_a_refusal_can_be_allowed(pirun, demo, allow, saying):
    pirun.refuses(*demo, "--state=0.5,1.5", f"--allow={allow}", saying=saying, status=2)


def test_made_up_observations_are_never_refused(pirun):
    assert pirun.json("bench", NATIVE.checkpoint, *GUARDED, "--cameras=1", "--runs=1", "--prompt", "long " * 300)[
        "runs"
    ]


# ---- Ranges ----


def test_servo_ticks_are_refused(pirun, demo):
    pirun.refuses(*demo, "--state=2048,1.5", saying=["state value 0 is 2048", "units", "--allow state-range"])
    assert "state-range" in codes(pirun.json(*demo, "--state=2048,1.5", "--allow=state-range"))


def test_a_previous_chunk_in_degrees_is_refused(pirun, demo, tmp_path):
    np.save(tmp_path / "previous.npy", np.tile(np.degrees([0.5, 1.5]), (8, 1)).astype(np.float32))
    command = *demo, "--state=0.5,1.5", "--previous=previous.npy", "--delay=2"
    pirun.refuses(*command, saying=["previous action 0 (shoulder)", "--allow previous-range"])
    pirun.refuses(*command, "--allow=previous-range", saying="--allow action-range")
    assert codes(pirun.json(*command, "--allow=all")) == {"previous-range", "action-range"}


def test_actions_from_broken_weights_are_refused(pirun, tmp_path):
    broken = Checkpoint.copy(NATIVE.checkpoint, tmp_path / "broken")
    with broken.edit_tensors() as tensors:
        tensors["model.action_out_proj.bias"] = tensors["model.action_out_proj.bias"] + np.float32(50)
    pirun.refuses("infer", broken, *GUARDED, *NATIVE.observation_flags(), saying="--allow action-range")


# Statistics of the kinds that real robots have: each column's first and last percentile.
ROBOTS = {
    "an arm in degrees, with a gripper in per cent": [(-60, 10), (-100, 35), (-35, 95), (0, 90), (-90, -5), (1, 45)],
    "an arm in radians, whose wrist never moved": [
        (0.9, 2.2), (-1.9, -0.8), (0.7, 2.2), (-2, -1.5), (-1.566, -1.565), (0, 0.4),
    ],
    "a pose in metres and radians, with short fingers": [
        (-0.4, 0.1), (-0.3, 0.3), (0, 1.3), (1.5, 3.3), (-2.7, 2.4), (0.002, 0.04),
    ],
    "two arms, of which one stood still": [(-50, 50), (-80, 30), (0, 40), (12, 12), (-90, -90), (0, 0)],
}  # fmt: skip


def outcome(pirun, recipe, state):
    """The codes that a state gets: those of the refusal, or else of the warnings."""
    flags = recipe, *NATIVE.observation_flags(state=list(state))
    done = pirun.run("infer", NATIVE.checkpoint, *GUARDED, *flags, "--steps=1", "--compile-mode=none", "--json")
    return codes(json.loads(done.stdout)) if done.returncode == 0 else {"refused " + done.stderr.split()[-1]}


def judge(pirun, folder, robot, state):
    low, high = zip(*ROBOTS[robot], strict=True)
    statistics = {"mode": "range", "low": low, "high": high, "mean": None, "std": None}
    return outcome(pirun, recipe_flag(folder, state={"normalization": statistics}), state)


@pytest.mark.parametrize("robot", ROBOTS)
def test_a_healthy_robot_is_never_stopped(pirun, tmp_path, robot):
    low, high = np.array(ROBOTS[robot], float).T
    for share in -1, 0, 0.5, 1, 2:
        assert judge(pirun, tmp_path, robot, low + share * (high - low)) == set()
    assert judge(pirun, tmp_path, robot, high + 2.5 * (high - low)) == {"unusual-state"}
    assert judge(pirun, tmp_path, robot, 2048 + high) == {"refused state-range"}


@pytest.mark.parametrize(
    ("robot", "state", "expected"),
    [
        (1, [1.5, -1.4, 1.5, -1.7, -1.515, 0.1], "unusual-state"),
        (3, [0, -20, 20, 12.5, -91, 0.3], "unusual-state"),
        (1, np.degrees([1.5, -1.4, 1.5, -1.7, -1.565, 0.1]), "refused state-range"),
        (0, np.radians([-30, -20, 30, 50, -70, 10]), "radians"),
        (0, [*np.radians([-30, -20, 30, 50, -70]), 10], "radians"),
    ],
    ids=["a still joint a hair off", "a still arm a hair off", "degrees for radians", "radians", "and a gripper"],
)
def test_what_a_state_gets(pirun, tmp_path, robot, state, expected):
    assert judge(pirun, tmp_path, list(ROBOTS)[robot], state) == {expected}


@pytest.mark.parametrize(("mean", "expected"), [(0.3, "unusual-state"), (-50, "refused state-range")])
def test_a_rare_movement_shows_in_the_deviation(pirun, tmp_path, mean, expected):
    """The last joint went to 40 in under 1 % of training. A mean that far from the quantiles is of other data."""
    statistics = {"mode": "range", "low": [0] * 6, "high": [1] * 5 + [0], "mean": [0.5] * 5 + [mean]}
    recipe = recipe_flag(tmp_path, state={"normalization": statistics | {"std": [0.3] * 5 + [3]}})
    assert outcome(pirun, recipe, [0.5] * 5 + [40]) == {expected}


# ---- The policy itself ----


def test_a_smaller_tokenizer_is_refused(pirun, tmp_path):
    tokenizer = json.loads(TOKENIZER_JSON.read_text(encoding="utf-8"))
    model = tokenizer["model"]
    dropped = set(sorted(model["vocab"], key=model["vocab"].get)[-20:])
    model["vocab"] = {piece: index for piece, index in model["vocab"].items() if piece not in dropped}
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    model["merges"] = [merge for merge in merges if not dropped & {*merge, "".join(merge)}]
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    command = "infer", NATIVE.checkpoint, "--tokenizer=tokenizer.json", *NATIVE.observation_flags()
    pirun.refuses(*command, saying=["not the one used in training", "--allow tokenizer"])
    assert codes(pirun.json(*command, "--allow=tokenizer")) == {"tokenizer"}


@pytest.mark.parametrize(
    ("name", "recipe", "code"),
    [
        ("lerobot-pi05/native", {"prompt": {"template": "Task: {task}"}}, "dropped-state"),
        ("lerobot-pi05-relative/native", {"actions": {"delta_from": None}}, "dropped-deltas"),
        ("lerobot-pi05-relative/native", {"actions": {"delta_from": [False] * 11 + [True]}}, "dropped-deltas"),
        ("lerobot-pi05-relative/native", {"actions": {"delta_from": list(range(12))[::-1]}}, "dropped-deltas"),
    ],
)
def test_a_recipe_cannot_drop_what_the_checkpoint_declares(pirun, tmp_path, name, recipe, code):
    case = find_case(name)
    model = case.checkpoint, *GUARDED, recipe_flag(tmp_path, **recipe)
    pirun.refuses("infer", *model, *case.observation_flags(), saying=f"--allow {code}")
    pirun.refuses("export", *model, "--output=policy.onnx", saying=f"--allow {code}")
    pirun.refuses("verify", *model, saying=f"--allow {code}")
    assert code in codes(pirun.json("infer", *model, *case.observation_flags(), f"--allow={code}"))
    assert code in pirun.succeeds("inspect", *model).stderr


def test_an_export_remembers_what_was_allowed(pirun, demo, tmp_path):
    recipe = recipe_flag(tmp_path, actions={"delta_from": None})
    pirun.succeeds("export", "demo", recipe, "--allow=dropped-deltas", "--output=a.onnx")
    assert codes(pirun.json("infer", "a.onnx", *demo[2:], "--state=0.5,1.5")) == {"dropped-deltas"}


def test_a_preset_cannot_drop_the_state_that_openpis_record_declares(pirun, tmp_path):
    case = find_case("openpi-pi05-libero/native")
    trained = Checkpoint.copy(case.checkpoint, tmp_path / "trained")
    record_training(trained, name="pi05_libero", model={"pi05": True, "discrete_state_input": True})
    flags = [flag for flag in case.flags() if flag != "--allow=all"]
    pirun.refuses("infer", trained, *flags, saying="--allow dropped-state")


# ---- Time ----


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_guidance_does_not_overshoot_at_few_steps(pirun, steps):
    command = "demo", f"--steps={steps}", "--delay=4", "--episodes=20"
    assert pirun.json(*command, "--rtc")["jump_degrees"]["between_chunks"]["max"] < 10


def test_the_pull_reaches_at_least_as_far_as_the_delay(pirun, demo, tmp_path):
    np.save(tmp_path / "previous.npy", np.tile(np.float32([0.6, 1.4]), (12, 1)))
    command = *demo, "--state=0.5,1.5", "--previous=previous.npy", "--delay=6"
    assert pirun.json(*command, "--rtc-horizon=2")["actions"] == pirun.json(*command, "--rtc-horizon=6")["actions"]
