"""A robot that has been moved is never taken back with a jump, and one that only lags is left alone."""

import json
import time

import numpy as np
import pytest
from harness import find_case
from harness.package import open_case, pirun
from harness.server import Server, case_message, demo_message
from pirun.remote import RemotePolicy

HERE, THERE = np.array([0.0, 1.0]), np.array([1.7, 2.2])
GAP = 0.2  # seconds


@pytest.fixture
def demo():
    with pirun.Policy("demo", steps=2) as policy:
        yield policy


def codes(warnings):
    return [warning["code"] for warning in warnings]


def test_a_chunk_from_before_the_move_is_not_continued(tmp_path):
    with Server(tmp_path, "demo", "--steps=2") as server, server.connect() as wire:
        fresh = wire.ask(demo_message(state=THERE))["actions"]
        wire.ask(demo_message(state=HERE))
        reply = wire.ask(demo_message(state=THERE, played=4, delay=2))
    assert "stale-previous" in codes(reply["warnings"])
    assert np.array_equal(reply["actions"], fresh)


def test_allowing_it_gives_upstreams_actions(demo):
    with pirun.Policy("demo", steps=2, allow="stale-previous") as allowing:
        chunk = allowing.infer(demo_message(state=HERE))["actions"]
        result = allowing.infer(demo_message(state=THERE), previous=chunk[4:], delay=2)
    assert codes(result["warnings"]) == ["stale-previous"]
    without_history = demo.infer(demo_message(state=THERE), previous=chunk[4:], delay=2)
    assert np.array_equal(result["actions"], without_history["actions"])


@pytest.mark.parametrize("row", [None, 1, 8], ids=["blocked", "lagging", "on time"])
def test_a_robot_that_follows_its_chunk_has_not_been_moved(demo, row):
    chunk = demo.infer(demo_message(state=HERE))["actions"]
    result = demo.infer(demo_message(state=HERE if row is None else chunk[row]), previous=chunk[8:], delay=2)
    assert result["warnings"] == []
    assert np.abs(result["actions"][0] - chunk[8]).max() < 0.05


def test_a_previous_chunk_in_radians_is_refused_for_a_policy_in_degrees(tmp_path):
    degrees = {"mode": "range", "low": [-90] * 6, "high": [90] * 6}
    recipe = tmp_path / "recipe.json"
    recipe.write_text(json.dumps({"state": {"normalization": degrees}, "actions": {"normalization": degrees}}))
    case, state = find_case("lerobot-pi05/native"), np.array([-33, -20, 32, 51, -69, 12])
    message = case_message(case) | {"observation.state": state}
    with open_case(case, recipe=recipe, allow="action-range") as policy:
        assert "previous-range" not in codes(policy.infer(message, previous=np.tile(state, (9, 1)))["warnings"])
        with pytest.raises(pirun.RequestError, match="radians"):
            policy.infer(message, previous=np.tile(np.radians(state), (9, 1)))


def wait_at(queue, state):
    """Keeps ticking, as a control loop does while its server is stalled."""
    end = time.monotonic() + 3 * GAP
    warnings = []
    while time.monotonic() < end:
        assert queue.tick(demo_message(state=state)) is None
        warnings += queue.warnings
        time.sleep(0.005)
    return warnings


def next_action(queue, state):
    for _ in range(10):
        queue.wait()
        if (action := queue.tick(demo_message(state=state))) is not None:
            return action
    raise AssertionError("the queue gives no action")


def test_a_slow_chunk_is_dropped_if_the_robot_was_moved_meanwhile(tmp_path, demo):
    with (
        Server(tmp_path, "demo", "--steps=2") as server,
        RemotePolicy(server.address["url"], timeout=600) as remote,
        remote.action_queue(max_gap=GAP) as queue,
    ):
        with server.frozen():
            wait_at(queue, HERE)
            assert queue.report.wants_observation
            assert "queue-gap" in codes(wait_at(queue, THERE))
        assert np.array_equal(next_action(queue, THERE), demo.infer(demo_message(state=THERE))["actions"][0])


def test_after_a_long_wait_the_largest_step_counts_from_the_state(tmp_path):
    limits = {"max_step": [0.3, 0.3], "first_step": "from_state", "on_breach": "clamp"}
    (tmp_path / "recipe.json").write_text(json.dumps({"limits": limits}))
    policy = pirun.Policy("demo", steps=2, recipe=tmp_path / "recipe.json")
    with policy, policy.action_queue(max_gap=GAP) as queue:
        next_action(queue, HERE)
        end = time.monotonic() + 3 * GAP
        while queue.tick(None) is not None or time.monotonic() < end:
            time.sleep(0.005)
        assert np.abs(next_action(queue, THERE) - THERE).max() <= 0.3
