"""lerobot-rollout with a mock robot: through the plugin, and with LeRobot's own policy for comparison."""

import json
import shlex

import numpy as np
import pytest
from harness import TOLERANCE, action_error, find_case, manual
from harness.lerobot_tools import CAMERA, PATIENT, TOKENIZER, Lab, MockRobot, local, pirun
from harness.server import serve_case

# isort: split
from lerobot.inference import SyncInferenceEngine
from lerobot.policies import RTCConfig
from lerobot.scripts import lerobot_rollout

SO100 = find_case("lerobot07-pi05/native")
PI0 = find_case("lerobot07-pi0/native")
PREFIX = find_case("lerobot07-pi05-prefix/native")  # it has relative actions too
SAVED_BY_0_6 = find_case("lerobot-pi05/resize")
RELATIVE = find_case("lerobot-pi05-relative/native")
SMOLVLA = find_case("lerobot07-smolvla/native")

RTC = ["--inference.type=rtc", "--fps=10", "--inference.queue_threshold=44", *PATIENT]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Lab(tmp_path, monkeypatch)


def through(server):
    return ["--policy.type=pirun", f"--policy.server={server.address['url']}"]


def own(lab, case):
    return f"--policy.path={lab.own_policy(case)[0]}"


@pytest.mark.parametrize("case", [SO100, PI0, PREFIX, SAVED_BY_0_6, RELATIVE, SMOLVLA], ids=str)
def test_the_robot_gets_lerobots_own_actions(lab, tmp_path, case):
    expected = lab.rollout(case, own(lab, case))
    assert action_error(lab.rollout(case, *local(case)), expected) <= TOLERANCE
    with serve_case(tmp_path, case) as server:
        assert action_error(lab.rollout(case, *through(server)), expected) <= TOLERANCE


@pytest.mark.parametrize("case", [SO100, PREFIX, SMOLVLA], ids=str)
def test_a_new_task_takes_effect_at_once(lab, monkeypatch, case):
    engines = []
    monkeypatch.setattr(SyncInferenceEngine, "start", lambda engine: engines.append(engine))

    def change_task(count):
        if count == 5:
            engines[-1].set_task("open the drawer")

    expected = lab.rollout(case, own(lab, case), steps=10, after_action=change_task)
    changed = lab.rollout(case, *local(case), steps=10, after_action=change_task)
    unchanged = lab.rollout(case, *local(case), steps=10)
    assert action_error(changed, expected) <= TOLERANCE
    assert action_error(changed[5:6], unchanged[5:6]) > 10 * TOLERANCE


def test_the_rows_to_play_can_be_chosen(lab):
    _, policy = lab.own_policy(SO100)
    policy.config.n_action_steps = 4
    expected = lab.rollout(SO100, own(lab, SO100), steps=10)
    chosen = lab.rollout(SO100, *local(SO100), "--policy.n_action_steps=4", steps=10)
    assert action_error(chosen, expected) <= TOLERANCE


@pytest.mark.parametrize("where", ["model", "server"])
@pytest.mark.parametrize(
    ("case", "mode"),
    [(SO100, "guided"), (PI0, "guided"), (PREFIX, "guided"), (PREFIX, "trained"), (SMOLVLA, "guided")],
    ids=str,
)
def test_real_time_chunking_equals_lerobots(lab, tmp_path, case, mode, where):
    flags = [*RTC, "--inference.rtc.mode=trained"] if mode == "trained" else RTC  # guided is the default for all
    exchanges = lab.record_requests()
    if where == "model":
        sent = lab.rollout(case, *local(case), *flags, steps=30)
    else:
        with serve_case(tmp_path, case) as server:
            sent = lab.rollout(case, *through(server), *flags, steps=30)
    lab.check_against_own_policy(case, exchanges, sent, f"rtc_{mode}", RTCConfig(mode=mode))


def test_background_inference_without_rtc_equals_lerobots(lab):
    exchanges = lab.record_requests()
    sent = lab.rollout(SO100, *local(SO100), *RTC, "--inference.rtc.enabled=false", "--fps=30")
    lab.check_against_own_policy(SO100, exchanges, sent, "chunk")


def test_an_export_runs_in_the_one_mode_that_it_has(lab, exports):
    model = exports(PREFIX, "--rtc-mode=trained")
    flags = ["--policy.type=pirun", f"--policy.model={model}", *RTC]
    with pytest.raises(ValueError, match="cannot do guided RTC"):
        lab.rollout(PREFIX, *flags)
    exchanges = lab.record_requests()
    sent = lab.rollout(PREFIX, *flags, "--inference.rtc.mode=trained", steps=30)
    lab.check_against_own_policy(PREFIX, exchanges, sent, "rtc_trained", RTCConfig(mode="trained"))


def test_joints_are_matched_by_name(lab):
    expected = lab.rollout(SO100, *local(SO100), steps=3)
    assert np.array_equal(lab.rollout(SO100, *local(SO100), steps=3, reverse_joints=True), expected)


def test_the_rename_map_is_followed_even_if_it_swaps(lab):
    flags = local(SO100)
    expected = lab.rollout(SO100, *flags, steps=3)
    for cameras in ["top", "hand"], ["wrist", "front"]:
        renames = json.dumps({CAMERA + cameras[0]: CAMERA + "front", CAMERA + cameras[1]: CAMERA + "wrist"})
        renamed = lab.rollout(SO100, *flags, f"--rename_map={renames}", steps=3, cameras=cameras)
        assert np.array_equal(renamed, expected)
    assert np.array_equal(lab.rollout(SO100, *flags, steps=3, cameras=["front", "wrist", "room"]), expected)
    with pytest.raises(pirun.RequestError, match="unknown camera"):
        lab.rollout(SO100, *flags, f'--rename_map={{"{CAMERA}top": "{CAMERA}front"}}', cameras=["top", "hand"])


def test_smolvlas_usual_rename_map_may_be_repeated(lab):
    names = json.dumps({CAMERA + "front": CAMERA + "camera1", CAMERA + "wrist": CAMERA + "camera2"})
    renamed = lab.rollout(SMOLVLA, *local(SMOLVLA), f"--rename_map={names}", steps=3)
    assert np.array_equal(renamed, lab.rollout(SMOLVLA, *local(SMOLVLA), steps=3))


def test_misnamed_cameras_are_refused_before_the_robot_connects(lab):
    with pytest.raises(ValueError, match="--rename_map"):
        lab.rollout(SO100, *local(SO100), cameras=["top", "hand"])
    assert not MockRobot.was_connected


TRAINED = ["--inference.type=rtc", "--inference.rtc.mode=trained"]


@pytest.mark.parametrize(
    ("case", "flags", "saying"),
    [
        (SO100, ["--policy.dtype=bfloat16"], "dtype has no effect"),
        (SO100, ["--policy.use_amp=true"], "use_amp has no effect"),
        (SO100, ["--policy.use_peft=true"], "use_peft has no effect"),
        (SO100, ["--policy.n_obs_steps=2"], "n_obs_steps has no effect"),
        (SO100, ["--policy.rtc_config.execution_horizon=20"], "rtc_config has no effect"),
        (SO100, ["--policy.pretrained_path=another"], "pretrained_path has no effect"),
        (SO100, ["--policy.model=/no/such/folder"], "does not exist"),
        (SO100, ["--policy.settings={speed: high}"], 'no setting "speed"'),
        (SO100, ["--policy.server=ws://127.0.0.1:1"], "give either"),
        (SO100, ["--use_torch_compile=true"], "use_torch_compile has no effect"),
        (SO100, ["--policy.n_action_steps=51"], "from 1 to the chunk's 50 rows"),
        (SO100, ["--policy.action_feature_names=[a, b]"], "has 2 names"),
        (SO100, ["--policy.action_feature_names=[gripper, b, c, d, e, f]"], "gripper in column 0"),
        (SO100, ["--policy.action_feature_names=[gripper.pos, b, c, d, e, f]"], "gripper.pos in column 0"),
        (SO100, ["--policy.settings={option: fast}"], "NAME=VALUE"),
        (SO100, ["--inference.type=rtc", "--policy.n_action_steps=20"], "n_action_steps has no effect"),
        (SO100, ["--inference.type=rtc", "--inference.rtc.debug=true"], "debug has no effect"),
        (SO100, TRAINED, "rtc_training_max_delay > 0"),
        (PREFIX, [*TRAINED, "--inference.rtc.execution_horizon=7"], "must be at least"),
        (PREFIX, [*TRAINED, "--inference.rtc.max_guidance_weight=5"], "max_guidance_weight has no effect"),
        (PREFIX, [*TRAINED, "--inference.rtc.prefix_attention_schedule=EXP"], "schedule has no effect"),
    ],
    ids=str,
)
def test_bad_flags_are_refused_before_the_robot_connects(lab, capsys, case, flags, saying):
    with pytest.raises((Exception, SystemExit)) as refusal:
        lab.rollout(case, *local(case), *flags, steps=1)
    assert saying in f"{refusal.value} {capsys.readouterr().err}"
    assert not MockRobot.was_connected


def test_the_manuals_command_gets_as_far_as_the_arm(lab, monkeypatch):
    class ReachedError(Exception):
        pass

    def connect(config):
        raise ReachedError(config.type, list(config.cameras))

    (command,) = [code for code in manual.examples("docs/lerobot.md", "sh") if "so100_follower" in code]
    words = shlex.split(command.replace("\\\n", "").replace("me/my-pi05", str(SO100.checkpoint)))
    settings = f"--policy.settings={{tokenizer: {TOKENIZER}, precision: f32, threads: 1, strict: true}}"
    monkeypatch.setattr("lerobot.rollout.context.make_robot_from_config", connect)
    with pytest.raises(ReachedError, match=r"so10.*follower.*front.*wrist"):
        lab.run(lerobot_rollout, *words[words.index("lerobot-rollout") + 1 :], settings)


def test_episodes_are_recorded(lab, tmp_path):
    dataset = ["--dataset.repo_id=me/rollout_mock", f"--dataset.root={tmp_path / 'data'}", "--dataset.video=false"]
    dataset += ["--dataset.push_to_hub=false", "--play_sounds=false", "--strategy.type=episodic"]
    lab.rollout(SO100, *local(SO100), *dataset, "--dataset.num_episodes=10", steps=5)
    assert json.loads((tmp_path / "data/meta/info.json").read_text())["total_frames"] == 4
