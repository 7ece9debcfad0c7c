"""A mock robot for LeRobot's programs, and LeRobot's own policy to compare the plugin with.

A test module that imports this is skipped where LeRobot is missing.
"""

import json
import logging
import signal
import sys
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

pytest.importorskip("lerobot", reason="it needs LeRobot; run `make test-lerobot`")

import run_lerobot
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.inference import ChunkRuntime, FeatureSpec, PolicyRunner
from lerobot.policies.factory import make_pre_post_processors
from lerobot.robots import Robot, RobotConfig
from lerobot.scripts import lerobot_rollout
from lerobot.utils.import_utils import register_third_party_plugins

from . import FIXTURES, TOLERANCE, Checkpoint, action_error
from .package import pirun
from .server import case_message

__all__ = ["CAMERA", "PATIENT", "SEED", "TOKENIZER", "Lab", "MockRobot", "joints_of", "local", "pirun", "runner_for"]

CAMERA = "observation.images."
TOKENIZER = FIXTURES / "tokenizer"
SEED = 0

# So that a busy machine does not end a run.
PATIENT = [
    f"--inference.{name}=120"
    for name in ("max_observation_age_s", "action_timeout_s", "startup_timeout_s", "action_starvation_grace_s")
]

register_third_party_plugins()
torch.set_num_threads(1)  # on networks this small, more threads only wait for each other


@RobotConfig.register_subclass("mock")
@dataclass
class MockRobotConfig(RobotConfig):
    pass


class MockRobot(Robot):
    """Shows a case's frames, drifts from its state, and presses Ctrl-C once it has had enough actions."""

    config_class, name = MockRobotConfig, "mock"
    is_connected = is_calibrated = supports_command_hold = True
    cameras: ClassVar = {}

    @property
    def action_features(self):
        return dict.fromkeys(self.joints, float)

    @property
    def observation_features(self):
        return self.action_features | {name: frame.shape for name, frame in self.frames.items()}

    def connect(self, calibrate=True):
        MockRobot.was_connected = True
        torch.manual_seed(SEED)

    def get_observation(self):
        drift = 1 + len(self.sent) / 500
        return {joint: value * drift for joint, value in self.state.items()} | self.frames

    def send_action(self, action):
        self.sent.append([action[joint] for joint in self.state])
        MockRobot.after_action(len(self.sent))
        if len(self.sent) == self.wanted:
            raise KeyboardInterrupt
        return action

    def calibrate(self):
        pass

    configure = disconnect = hold = calibrate


def joints_of(case):
    """SmolVLA's checkpoints name none."""
    names = json.loads((case.checkpoint / "config.json").read_text()).get("action_feature_names")
    return names or [f"joint_{index}.pos" for index in range(len(case.data["state"]))]


def local(case):
    """The flags that run a case's checkpoint through the plugin. SmolVLA's cases lack its third camera."""
    setting = "allow: missing-camera" if case.is_smolvla else f"tokenizer: {TOKENIZER}"
    return ["--policy.type=pirun", f"--policy.model={case.checkpoint}", f"--policy.settings={{{setting}}}"]


def load_pi(copy):
    """LeRobot's code fixes the network's sizes, so the fixtures' small ones need a loader of their own."""
    with copy.edit_step("tokenizer_processor") as step:
        step["config"]["tokenizer_name"] = str(TOKENIZER)
    config = PreTrainedConfig.from_pretrained(copy.path)
    config.dtype = torch.float32
    return run_lerobot.load_policy(copy.path, config)


def load_smolvla(copy):
    """LeRobot's programs drop the saved rename_map, so the copy gets the robot's own names for its cameras."""
    with copy.edit_step("rename_observations_processor") as step:
        names, step["config"]["rename_map"] = step["config"]["rename_map"], {}
    with copy.edit_json("config.json") as saved:
        saved["vlm_model_name"] = str(copy / "backbone")
        names["observation.state"] = "observation.state"
        saved["input_features"] = {robots: saved["input_features"][own] for robots, own in names.items()}
    return run_lerobot.load_smolvla(copy.path, PreTrainedConfig.from_pretrained(copy.path), "float32")


class Lab:
    """Runs LeRobot's programs in this process, which spares each test the import of PyTorch."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.monkeypatch = monkeypatch
        self.own_policies = {}
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr(logging.root, "handlers", logging.root.handlers.copy())  # the programs replace them

    def run(self, program, *flags):
        self.monkeypatch.setattr(sys, "argv", [program.__name__, *map(str, flags)])
        program.main()

    def rollout(self, case, *flags, steps=55, cameras=None, reverse_joints=False, after_action=lambda _count: None):
        """Returns what the robot was sent, in the checkpoint's order. `cameras` gives the frames other names."""
        message = case_message(case)
        joints = joints_of(case)
        keys = sorted(case.data["images"])
        names = cameras or [key.removeprefix(CAMERA) for key in keys]
        MockRobot.frames = {name: message[keys[i % len(keys)]].copy() for i, name in enumerate(names)}
        MockRobot.state = dict(zip(joints, message["observation.state"], strict=True))
        MockRobot.joints = joints[::-1] if reverse_joints else joints
        MockRobot.sent, MockRobot.wanted, MockRobot.after_action = [], steps, after_action
        MockRobot.was_connected = False

        usual = ["--robot.type=mock", f"--task={message['prompt']}", "--return_to_initial_position=false"]
        self.run(lerobot_rollout, *usual, "--duration=300", *flags)
        assert len(MockRobot.sent) == steps
        return np.array(MockRobot.sent)

    def own_policy(self, case):
        """A folder for --policy.path, and the policy that LeRobot then gets from it."""
        if case.checkpoint not in self.own_policies:
            copy = Checkpoint.copy(case.checkpoint, self.folder / f"own-{len(self.own_policies)}")
            policy = load_smolvla(copy) if case.is_smolvla else load_pi(copy)
            self.monkeypatch.setattr(type(policy), "from_pretrained", lambda *_, **__: policy)
            self.own_policies[case.checkpoint] = copy.path, policy
        return self.own_policies[case.checkpoint]

    def own_runner(self, case, mode, rtc):
        """LeRobot's own policy, driven by the class that drives it in lerobot-policy-server."""
        folder, policy = self.own_policy(case)
        policy.config.rtc_config = rtc
        policy.init_rtc_processor()
        self.monkeypatch.setattr(policy, "validate_chunk_input_features", lambda _: None)  # any size of frame
        return runner_for(case, policy, make_pre_post_processors(policy.config, folder), mode)

    def record_requests(self):
        """A list that gains (request, rows) for each reply that reaches LeRobot's background or remote engine."""
        exchanges, accept = [], ChunkRuntime.accept

        def record(runtime, request, chunk, **keywords):
            exchanges.append((request, chunk.canonical_actions.clone()))
            return accept(runtime, request, chunk, **keywords)

        self.monkeypatch.setattr(ChunkRuntime, "accept", record)
        return exchanges

    def check_against_own_policy(self, case, exchanges, sent, mode, rtc=None):
        """The clock decides when such an engine asks, so two runs never match. This repeats one run's requests with
        LeRobot's own policy, which continues from its own chunks, and requires the same chunks and the same actions.
        """
        runner = self.own_runner(case, mode, rtc)
        torch.manual_seed(SEED)
        pairs = []  # of our rows and LeRobot's chunk
        for request, ours in exchanges:
            continuation = {}
            left = request.continuation.canonical_actions
            if mode != "chunk" and left is not None and len(left):
                (source,) = (chunk for rows, chunk in pairs if torch.equal(rows[-len(left) :], left))
                continuation["model_continuation"] = source.model_actions[-len(left) :]
                continuation["canonical_continuation"] = source.canonical_actions[-len(left) :]
                continuation["inference_delay"] = request.delay
            theirs = runner.predict(request.observation, mode=mode, **continuation)
            error = action_error(ours.numpy(), theirs.canonical_actions.numpy())
            assert error <= TOLERANCE, f"the error of chunk {len(pairs)} is {error:.1e}"
            pairs.append((ours, theirs))

        chunk_of_row = {row.tobytes(): index for index, (rows, _) in enumerate(pairs) for row in rows.numpy()}
        played = {chunk_of_row[row.tobytes()] for row in np.float32(sent)}
        assert len(played) >= 2, "the robot never got past its first chunk"
        assert mode == "chunk" or any(request.delay > 0 for request, _ in exchanges), "no chunk continued another"


def runner_for(case, policy, pipelines, mode):
    message = case_message(case)
    joints = joints_of(case)
    features = [FeatureSpec(key, message[key].shape, "uint8", "rgb", (), "test") for key in case.data["images"]]
    features.append(FeatureSpec("observation.state", (len(joints),), "float32", "tensor", joints, "test"))
    action = FeatureSpec("action", (len(joints),), "float32", "tensor", joints, "test")
    return PolicyRunner(
        policy, *pipelines, action_interval=1 / 30, features=tuple(features), action_feature=action, modes=(mode,)
    )
