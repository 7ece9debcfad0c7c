"""The history that an action queue keeps for a policy with a memory, against calls that are given theirs."""

import contextlib
import io
import math

import numpy as np
import pytest
from harness import TOKENIZER_MODEL
from harness.memory import FRONT, STATE, WRIST, codes_of, history_of, request_at, variant
from harness.package import pirun
from harness.server import Server, read_recording
from PIL import Image
from pirun.remote import RemotePolicy

FRAMES, STRIDE, INTERVAL = 3, 3, 4
QUICK = {"tokenizer": TOKENIZER_MODEL, "steps": 1, "threads": 1}


@pytest.fixture(params=["local", "remote"])
def open_both(request, tmp_path):
    """Opens a policy for the queue, and one in this process to compare it with."""
    with contextlib.ExitStack() as stack:

        def open_both(allow="stale-previous", **kind):  # the states jump about
            model = variant(tmp_path, **{"memory_frames": FRAMES, "memory_stride": STRIDE} | kind).checkpoint
            settings = QUICK | {"allow": allow}
            local = stack.enter_context(pirun.Policy(model, device="cpu", compile_mode="default", **settings))
            if request.param == "local":
                return local, local
            server = stack.enter_context(Server(tmp_path, model, *(f"--{k}={v}" for k, v in settings.items())))
            return stack.enter_context(RemotePolicy(server.address["url"], timeout=600)), local

        yield open_both


def open_queue(policy, rtc=False, **options):
    return policy.action_queue(rtc=rtc, interval=INTERVAL, **{"max_gap": math.inf} | options)


def play(queue, observations):
    """The first is given twice, as the robot waits for a tick. Each later chunk is a tick late."""
    assert queue.tick(observations[0]) is None
    queue.wait()
    actions = []
    for observation in observations:
        actions.append(queue.tick(observation))
        queue.wait()
    return actions


def expected(local, observations, rtc=False, frames=FRAMES):
    chunk, start, actions = local.infer(observations[0], history=[])["actions"], 0, []
    for tick, observation in enumerate(observations):
        actions.append(chunk[tick - start])
        if tick > 0 and tick % INTERVAL == 0:
            ages = [age for age in range(frames - 1, 0, -1) if age * STRIDE <= tick]
            history = [observations[tick - age * STRIDE] for age in ages]
            chunking = {"previous": chunk[tick - start :], "delay": 1} if rtc else {}
            chunk, start = local.infer(observation, history=history, **chunking)["actions"], tick
    return actions


def episode(ticks, first=0):
    return [request_at(first + tick) for tick in range(ticks)]


@pytest.mark.parametrize(
    ("kind", "rtc"),
    [({}, False), ({}, True), ({"images": False}, True), ({"states": False}, False), ({"memory_frames": 1}, False)],
    ids=str,
)
def test_the_history_fills_wraps_and_is_emptied_by_a_reset(open_both, kind, rtc):
    policy, local = open_both(**kind)
    frames = kind.get("memory_frames", FRAMES)
    with open_queue(policy, rtc) as queue:
        for observations in episode(18), episode(6, first=100):
            assert np.array_equal(play(queue, observations), expected(local, observations, rtc, frames))
            assert "missing-history" not in codes_of(queue.warnings)
            queue.reset()


def test_the_caller_may_reuse_its_buffers(open_both):
    policy, local = open_both()
    reused, actions = request_at(0), []
    with open_queue(policy) as queue:
        for observation in [request_at(0), *episode(10)]:
            for key in FRONT, WRIST, STATE:
                reused[key][...] = observation[key]
            actions.append(queue.tick(reused | {"seed": observation["seed"]}))
            queue.wait()
    assert np.array_equal(actions[1:], expected(local, episode(10)))


def as_png(frame):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "PNG")
    return file.getvalue()


def test_each_tick_keeps_its_own_form_of_frames(open_both):
    policy, local = open_both()
    forms = {
        2: lambda seen: {FRONT: as_png(seen[FRONT]), WRIST: seen[WRIST].transpose(2, 0, 1)},
        4: lambda seen: {FRONT: seen[FRONT][..., ::-1], WRIST: seen[WRIST][..., ::-1], "channel_order": "bgr"},
        5: lambda seen: {FRONT: seen[FRONT][..., ::-1], WRIST: seen[WRIST][..., ::-1], b"channel_order": "bgr"},
    }
    mixed = [seen | forms.get(tick, dict)(seen) for tick, seen in enumerate(episode(10))]
    with open_queue(policy) as queue:
        assert np.array_equal(play(queue, mixed), expected(local, episode(10)))


def test_ticks_without_an_action_do_not_age_the_history(open_both):
    policy, local = open_both(chunk_size=4, n_action_steps=4)
    with open_queue(policy, min_delay=4) as queue:  # it asks only once it has run dry
        play(queue, episode(4))
        assert queue.tick(request_at(4)) is None
        queue.wait()
        waited = [queue.tick(request_at(tick)) for tick in range(40, 44)]
        assert queue.tick(request_at(8)) is None
        queue.wait()
        last = queue.tick(request_at(8))
    assert np.array_equal(waited, local.infer(request_at(4), history=history_of(1))["actions"])
    assert np.array_equal(last, local.infer(request_at(8), history=history_of(2, 41))["actions"][0])


def test_a_tick_needs_an_observation(open_both):
    policy, local = open_both()
    with open_queue(policy) as queue:
        assert queue.tick(None) is None  # the episode has not begun
        play(queue, episode(2))
        assert queue.report.wants_observation
        for observation in None, request_at(2):
            with pytest.raises(pirun.RequestError, match=r"every tick needs an observation.*missing-history"):
                queue.tick(observation)
        queue.reset()
        assert np.array_equal(play(queue, episode(6)), expected(local, episode(6)))


def test_if_that_is_allowed_the_last_observation_stands_in(open_both):
    policy, local = open_both(allow="missing-history")
    first, _, *rest = episode(6)
    with open_queue(policy) as queue:
        actions = play(queue, [first, None])
        assert "missing-history" in codes_of(queue.warnings)
        for observation in rest:
            actions.append(queue.tick(observation))
            queue.wait()
    assert np.array_equal(actions, expected(local, [first, first, *rest]))


def test_a_dropped_frame_is_refused_at_its_own_tick(open_both):
    with open_queue(open_both()[0]) as queue:
        play(queue, episode(2))
        with pytest.raises(pirun.RequestError, match=f"{WRIST} has just come or gone"):
            queue.tick(request_at(2) | {WRIST: None})


def test_if_that_is_allowed_the_last_observation_stands_in_for_it(open_both):
    policy, local = open_both(allow="missing-history")
    first, second, *rest = episode(6)
    with open_queue(policy) as queue:
        actions = play(queue, [first, second | {WRIST: None}, *rest])
    assert np.array_equal(actions, expected(local, [first, first, *rest]))


@pytest.mark.parametrize("history", [[], history_of(0)], ids=len)
def test_the_queue_takes_no_history(open_both, history):
    with open_queue(open_both()[0]) as queue, pytest.raises(pirun.ArgumentError, match="keeps the history itself"):
        queue.tick(request_at(1, history=history))


def test_a_server_gets_no_past_frames_for_a_memory_of_states(tmp_path):
    model = variant(tmp_path, images=False, memory_stride=STRIDE).checkpoint
    with (
        Server(tmp_path, model, "--record", *(f"--{name}={value}" for name, value in QUICK.items())) as server,
        RemotePolicy(server.address["url"], timeout=600) as remote,
        open_queue(remote) as queue,
    ):
        play(queue, episode(5))
    _, (_, second) = read_recording(tmp_path / server.address["recording"])
    assert second["request"].count(FRONT.encode()) == 1
    assert second["request"].count(STATE.encode()) == 2
