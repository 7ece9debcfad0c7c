"""Guided and trained real-time chunking in the Python package and its action queue."""

import numpy as np
import pytest
from harness import TOLERANCE, find_case
from harness.package import open_case, pirun
from harness.server import case_message, serve_case
from pirun.remote import RemotePolicy

GUIDED = find_case("lerobot07-pi05-prefix/guided")
TRAINED = find_case("lerobot07-pi05-prefix/delay5-resize")
OBSERVATION = case_message(find_case("lerobot07-pi05-prefix/native"))


@pytest.fixture(scope="module")
def local():
    with open_case(GUIDED, device="cpu", compile_mode="default") as policy:
        yield policy


@pytest.fixture(params=["local", "remote"])
def policy(request, local, tmp_path):
    if request.param == "local":
        yield local
        return
    with serve_case(tmp_path, GUIDED) as server, RemotePolicy(server.address["url"]) as remote:
        yield remote


def test_both_modes(policy):
    guided = {key: value for key, value in case_message(GUIDED).items() if not key.startswith("rtc_")}
    assert GUIDED.error(policy.infer(guided, rtc_mode="guided")["actions"]) <= TOLERANCE
    assert GUIDED.error(policy.infer(guided, rtc_guidance=10)["actions"]) <= TOLERANCE
    assert TRAINED.error(policy.infer(case_message(TRAINED), rtc_mode="trained")["actions"]) <= TOLERANCE
    with pytest.raises(pirun.Error, match="rtc_horizon has no effect when rtc_mode is trained"):
        policy.infer(guided, rtc_mode="trained", rtc_horizon=10)


def test_a_setting_needs_previous_to_be_named(policy):
    plain = policy.infer(OBSERVATION)["actions"]
    for setting in {"delay": 2}, {"rtc_mode": "guided"}, {"rtc_horizon": 5}, {"rtc_schedule": "exp"}:
        assert np.array_equal(policy.infer(OBSERVATION, previous=None, **setting)["actions"], plain)
        with pytest.raises(pirun.Error, match=f"{next(iter(setting))} has no effect without previous"):
            policy.infer(OBSERVATION, **setting)


def second_chunk(queue, observation):
    """The rows that a queue plays from its second chunk, which takes one tick, and the first chunk's row before."""
    played = []
    while queue.report.chunks < 2 or len(played) < 10:
        action = queue.tick(observation)
        queue.wait()
        played += [] if action is None else [action]
    return np.array(played[6:])


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({}, {"rtc_mode": "trained"}),
        ({"rtc_mode": "guided"}, {"rtc_horizon": 10}),
        ({"rtc_schedule": "exp"}, {"rtc_schedule": "exp"}),
    ],
    ids=str,
)
def test_the_queue_follows_the_observations_mode(local, given, meant):
    first = local.infer(OBSERVATION)["actions"]
    expected = local.infer(OBSERVATION, previous=first[5:], delay=3, **meant)["actions"]
    with local.action_queue(interval=5, min_delay=3) as queue:
        assert np.array_equal(second_chunk(queue, OBSERVATION | given), expected[1:5])


def test_a_queue_without_chunking_refuses_its_settings(local):
    with local.action_queue(rtc=False) as queue, pytest.raises(pirun.ArgumentError, match="rtc_horizon has no effect"):
        queue.tick(OBSERVATION | {"rtc_horizon": 5})
