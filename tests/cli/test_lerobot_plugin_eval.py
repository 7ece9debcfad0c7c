"""A mock simulator under lerobot-eval and lerobot-rollout: through the plugin, and with LeRobot's own policy."""

import json
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pytest
from harness import TOLERANCE, action_error, find_case
from harness.lerobot_tools import CAMERA, SEED, TOKENIZER, Lab, local, pirun
from harness.server import case_message, read_recording, serve_case

# isort: split
import gymnasium as gym
import torch
from lerobot.envs import EnvConfig
from lerobot.scripts import lerobot_eval, lerobot_rollout
from pirun._requests import RequestLayer

SO100 = find_case("lerobot07-pi05/native")
PREFIX = find_case("lerobot07-pi05-prefix/native")  # it has relative actions
LIBERO = find_case("lerobot-pi05-libero/already-renamed")  # it has a saved rename_map, and an empty camera
SMOLVLA = find_case("lerobot07-smolvla/native")
MEM = find_case("lerobot07-pi05-mem/no-history")
EPISODE = 55  # longer than a chunk


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Lab(tmp_path, monkeypatch)


class MockSimulator(gym.Env):
    """Shows a case's frames. Its task and its drifting state depend on the seed, so that copies of it differ."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 30}
    render_mode = "rgb_array"
    actions: ClassVar = {}  # for each seed

    def __init__(self, case, cameras):
        case = find_case(case)
        message = case_message(case)
        frames = [message[key].copy() for key in sorted(case.data["images"])]
        names = cameras or [key.removeprefix(CAMERA) for key in sorted(case.data["images"])]
        self.frames = dict(zip(names, frames, strict=False))
        self.start = np.float32(case.data["state"])
        self.task = self.task_description = "wait"

        pixels = {name: gym.spaces.Box(0, 255, frame.shape, np.uint8) for name, frame in self.frames.items()}
        state = gym.spaces.Box(-1e3, 1e3, self.start.shape, np.float32)
        self.observation_space = gym.spaces.Dict({"pixels": gym.spaces.Dict(pixels), "agent_pos": state})
        self.action_space = gym.spaces.Box(-1e3, 1e3, case.array("actions").shape[1:], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.variant = (seed or 0) % 3
        self.task = self.task_description = ["pick up the cube", "open the drawer", "stack the cups"][self.variant]
        self.played = self.actions.setdefault(seed, [])
        return self.observe(), {}

    def observe(self):
        drift = np.float32(1 + len(self.played) / 500 - self.variant / 10)
        return {"pixels": self.frames, "agent_pos": self.start * drift}

    def step(self, action):
        self.played.append(np.array(action))
        return self.observe(), 0.0, False, False, {"is_success": False}

    def render(self):
        return np.zeros((64, 64, 3), np.uint8)


gym.register("gym_mock/arm", MockSimulator, max_episode_steps=EPISODE)


@EnvConfig.register_subclass("mock")
@dataclass
class MockSimulatorConfig(EnvConfig):
    task: str = "arm"
    case: str = ""
    cameras: list[str] = field(default_factory=list)

    @property
    def gym_kwargs(self):
        return {"case": self.case, "cameras": self.cameras}


def evaluate(lab, case, *flags, copies=1):
    """Two episodes in each copy of the simulator. Returns all their actions."""
    MockSimulator.actions.clear()
    output = lab.folder / "eval"
    sizes = [f"--eval.batch_size={copies}", f"--eval.n_episodes={2 * copies}", "--eval.use_async_envs=false"]
    lab.run(lerobot_eval, "--env.type=mock", f"--env.case={case}", f"--output_dir={output}", *sizes, *flags)
    assert json.loads((output / "eval_info.json").read_text())["overall"]["n_episodes"] == 2 * copies
    episodes = [MockSimulator.actions[1000 + index] for index in range(2 * copies)]  # 1000 is LeRobot's first seed
    assert [len(episode) for episode in episodes] == [EPISODE] * (2 * copies)
    return np.vstack(episodes)


@pytest.mark.parametrize(
    ("case", "copies"), [(SO100, 1), (SO100, 3), (PREFIX, 2), (LIBERO, 2), (SMOLVLA, 2), (MEM, 2)], ids=str
)
def test_the_simulator_gets_lerobots_own_actions(lab, tmp_path, case, copies):
    expected = evaluate(lab, case, f"--policy.path={lab.own_policy(case)[0]}", copies=copies)
    assert action_error(evaluate(lab, case, *local(case), copies=copies), expected) <= TOLERANCE
    with serve_case(tmp_path, case) as server:
        served = evaluate(lab, case, "--policy.type=pirun", f"--policy.server={server.address['url']}", copies=copies)
    assert action_error(served, expected) <= TOLERANCE


@pytest.mark.parametrize(("max_batch", "sizes"), [(None, {1}), (2, {2, 1}), (4, {3})], ids=str)
def test_simulators_run_in_batches_of_max_batch(lab, monkeypatch, max_batch, sizes):
    expected = evaluate(lab, PREFIX, f"--policy.path={lab.own_policy(PREFIX)[0]}", copies=3)
    seen, answer = set(), RequestLayer.answer

    def note_size(layer, context, requests):
        seen.add(len(requests))
        return answer(layer, context, requests)

    monkeypatch.setattr(RequestLayer, "answer", note_size)
    settings = json.dumps({"tokenizer": str(TOKENIZER), "max_batch": max_batch})
    flags = ["--policy.type=pirun", f"--policy.model={PREFIX.checkpoint}", f"--policy.settings={settings}"]
    assert action_error(evaluate(lab, PREFIX, *flags, copies=3), expected) <= TOLERANCE
    assert seen == sizes


@pytest.mark.parametrize(("max_batch", "connections"), [(1, 1), (2, 2), (4, 3)])
def test_simulators_get_as_many_connections_as_the_server_batches(lab, tmp_path, max_batch, connections):
    expected = evaluate(lab, PREFIX, f"--policy.path={lab.own_policy(PREFIX)[0]}", copies=3)
    with serve_case(tmp_path, PREFIX, f"--max-batch={max_batch}", "--record") as server:
        served = evaluate(lab, PREFIX, "--policy.type=pirun", f"--policy.server={server.address['url']}", copies=3)
    assert action_error(served, expected) <= TOLERANCE
    _, steps = read_recording(tmp_path / server.address["recording"])
    assert len({step["client"] for step in steps}) == connections


def test_cameras_may_have_the_names_of_either_rename_map(lab):
    expected = evaluate(lab, LIBERO, *local(LIBERO))
    assert np.array_equal(evaluate(lab, LIBERO, *local(LIBERO), "--env.cameras=[agentview, eye_in_hand]"), expected)
    renames = json.dumps({CAMERA + "a": CAMERA + "image", CAMERA + "b": CAMERA + "image2"})
    renamed = evaluate(lab, LIBERO, *local(LIBERO), "--env.cameras=[a, b]", f"--rename_map={renames}")
    assert np.array_equal(renamed, expected)


def test_a_simulator_that_does_not_fit_is_refused(lab):
    with pytest.raises(ValueError, match=r"missing from the simulator.*wrist"):
        evaluate(lab, SO100, *local(SO100), "--env.cameras=[front]")
    with pytest.raises(ValueError, match=r"shape mismatch for observation\.state"):
        evaluate(lab, LIBERO, *local(SO100))
    with pytest.raises(pirun.RequestError, match="unknown camera"):
        evaluate(lab, LIBERO, *local(LIBERO), "--env.cameras=[a, b]")


def test_a_simulator_can_stand_in_for_the_robot(lab, monkeypatch):
    played = []

    def step(simulator, action):
        played.append(np.array(action))
        if len(played) == 15:
            raise KeyboardInterrupt
        return simulator.observe(), 0.0, False, False, {}

    def rollout(*flags):
        played.clear()
        torch.manual_seed(SEED)
        robot = ["--robot.type=sim", "--robot.env.type=mock", f"--robot.env.case={LIBERO}"]
        lab.run(lerobot_rollout, *robot, "--task=open the drawer", "--return_to_initial_position=false", *flags)
        assert len(played) == 15
        return np.array(played)

    monkeypatch.setattr(MockSimulator, "step", step)
    expected = rollout(f"--policy.path={lab.own_policy(LIBERO)[0]}")
    assert action_error(rollout(*local(LIBERO)), expected) <= TOLERANCE
