"""A policy with a memory (MEM) through the plugin, against the history that LeRobot's own π0.5 keeps."""

import contextlib

import numpy as np
import pytest
from harness import TOLERANCE, action_error
from harness.lerobot_tools import SEED, TOKENIZER, Lab, MockRobot, local
from harness.memory import MEM, STATE, seen_at, variant
from harness.server import serve_case

# isort: split
import torch
from lerobot.policies import RTCConfig
from lerobot.policies.factory import make_pre_post_processors
from lerobot_policy_pirun import PirunConfig
from lerobot_policy_pirun.modeling_pirun import PirunPolicy

SHORT = {"memory_frames": 3, "memory_stride": 4, "n_action_steps": 5}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Lab(tmp_path, monkeypatch)


def open_plugin(case, **settings):
    return PirunPolicy(PirunConfig(model=str(case.checkpoint), settings={"tokenizer": TOKENIZER} | settings))


def batch_at(tick, robots=1):
    seen = [seen_at(1000 * robot + tick) for robot in range(robots)]
    batch = {key: torch.from_numpy(np.stack([one[key] for one in seen])) for key in seen[0]}
    return {key: value if key == STATE else value.permute(0, 3, 1, 2) / 255 for key, value in batch.items()}


def play(policy, folder, ticks, robots=1, new_task_at=None, reset_at=None):
    """The robots reuse their buffers, as simulators do."""
    before, after = make_pre_post_processors(policy.config, folder)
    buffers, task, actions = batch_at(0, robots), "pick up the cube", []
    torch.manual_seed(SEED)
    for tick in range(ticks):
        if tick in (0, reset_at):
            policy.reset()
        if tick == new_task_at:
            task = "open the drawer"
            policy.drop_queued_actions()
        for key, value in batch_at(tick, robots).items():
            buffers[key].copy_(value)
        actions.append(after(policy.select_action(before(buffers | {"task": [task] * robots}))).numpy().copy())
    return np.vstack(actions)


def check_against_lerobot(lab, case, plugin, **script):
    folder, own = lab.own_policy(case)
    assert action_error(play(plugin, case.checkpoint, **script), play(own, folder, **script)) <= TOLERANCE


def test_the_default_memory_fills_and_wraps_as_lerobots(lab):
    check_against_lerobot(lab, MEM, open_plugin(MEM), ticks=205)


@pytest.mark.parametrize("where", ["model", "server"])
@pytest.mark.parametrize(
    ("kind", "robots"),
    [({}, 2), ({"states": False}, 1), ({"images": False}, 3), ({"memory_frames": 1}, 1)],
    ids=str,
)
def test_a_new_task_keeps_the_history_and_a_reset_empties_it(lab, tmp_path, kind, robots, where):
    case = variant(tmp_path, **SHORT | kind)
    with serve_case(tmp_path, case, "--max-batch=2") if where == "server" else contextlib.nullcontext() as server:
        plugin = PirunPolicy(PirunConfig(server=server.address["url"])) if server else open_plugin(case, max_batch=2)
        check_against_lerobot(lab, case, plugin, ticks=24, robots=robots, new_task_at=7, reset_at=14)


def test_a_rollout_gets_lerobots_own_actions(lab, tmp_path):
    case = variant(tmp_path, **SHORT)
    expected = lab.rollout(case, f"--policy.path={lab.own_policy(case)[0]}", steps=17)
    assert action_error(lab.rollout(case, *local(case), steps=17), expected) <= TOLERANCE


def test_the_batch_cannot_change_within_an_episode():
    policy, task = open_plugin(MEM), {"task": "pick up the cube"}
    policy.select_action(batch_at(0, 2) | task)
    with pytest.raises(ValueError, match=r"had 2 robots and now has 1; call reset"):
        policy.select_action(batch_at(1) | task)
    policy.reset()
    assert policy.select_action(batch_at(1) | task).shape == (1, 6)


@pytest.mark.parametrize("flags", [[], ["--inference.rtc.enabled=false"]], ids=str)
def test_background_inference_is_refused_before_the_robot_connects(lab, flags):
    with pytest.raises(ValueError, match=r"MEM.*--inference.type=sync"):
        lab.rollout(MEM, *local(MEM), "--inference.type=rtc", *flags)
    assert not MockRobot.was_connected


def test_whoever_asks_only_for_chunks_is_refused():
    policy = open_plugin(MEM)
    with pytest.raises(ValueError, match="MEM"):
        policy.predict_action_chunk(batch_at(0))
    with pytest.raises(ValueError, match="MEM"):
        policy.chunk_inference_spec()  # which lerobot-policy-server starts with
    policy.config.rtc_config = RTCConfig()
    with pytest.raises(ValueError, match="MEM"):
        PirunPolicy(policy.config)


def test_a_memory_of_one_frame_needs_no_ticks(tmp_path):
    policy, batch = open_plugin(variant(tmp_path, memory_frames=1)), batch_at(0) | {"task": "pick up the cube"}
    noise = torch.zeros(1, 50, 32)
    assert torch.equal(policy.predict_action_chunk(batch, noise)[:, 0], policy.select_action(batch, noise))
