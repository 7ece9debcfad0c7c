"""The action queue in Python, for a policy in this process and for one on a server."""

import gc
import math
import time

import numpy as np
import pytest
from harness import find_case
from harness.package import open_case, pirun, python
from harness.server import Server, case_message, demo_message, wait_until
from pirun.remote import RemotePolicy

FRAME = demo_message()["table"]


@pytest.fixture(scope="module")
def local():
    with pirun.Policy("demo", device="cpu", compile_mode="default", threads=1, steps=2) as policy:
        yield policy


@pytest.fixture(params=["local", "remote"])
def policy(request, local, tmp_path):
    if request.param == "local":
        yield local
        return
    with Server(tmp_path, "demo", "--steps=2") as server, RemotePolicy(server.address["url"], timeout=600) as remote:
        yield remote


def start(queue):
    assert queue.tick(demo_message()) is None
    queue.wait()
    assert queue.tick(demo_message()) is not None


def codes(queue):
    return [warning["code"] for warning in queue.warnings]


def test_the_queue_plays_chunks_that_continue_each_other(policy, local):
    first = local.infer(demo_message())["actions"]
    second = local.infer(demo_message(), previous=first[4:], delay=2)["actions"]
    with policy.action_queue(interval=4, min_delay=2, max_gap=math.inf) as queue:
        played = []
        for _ in range(9):
            played.append(queue.tick(demo_message() if queue.report.wants_observation else None))
            queue.wait()
        assert played[0] is None
        assert np.array_equal(played[1:], [*first[:5], *second[1:4]])
        assert (queue.report.chunks, queue.report.delay, queue.report.expected_delay) == (2, 1, 2)
    with pytest.raises(pirun.ArgumentError, match="closed"):
        queue.tick(None)
    with pytest.raises(pirun.ArgumentError, match="16 rows"):
        policy.action_queue(interval=17)


def test_the_queue_raises_until_it_is_reset(policy):
    with policy.action_queue(rtc=False, max_gap=math.inf) as queue:
        queue.tick(demo_message(wrist=FRAME))
        queue.wait()
        for _ in range(2):
            with pytest.raises(pirun.Error, match='unknown camera "wrist"'):
                queue.tick(None)
        queue.reset()
        start(queue)


def test_a_queue_keeps_its_policy():
    queue = pirun.Policy("demo").action_queue(max_gap=math.inf)
    gc.collect()
    start(queue)


def test_the_queue_keeps_within_a_trained_prefix():
    case = find_case("opentau-pi05/native")
    with (
        open_case(case, steps=1) as policy,
        policy.action_queue(min_delay=policy.horizon - 1, max_gap=math.inf) as queue,
    ):
        most = policy.description["recipe"]["sampling"]["max_delay"]
        message, played = case_message(case, "state"), []
        first = policy.infer(message)["actions"]
        while queue.report.chunks < 2 or len(played) <= policy.horizon:
            played.append(queue.tick(message))
            queue.wait()
        assert 0 < most < policy.horizon - 1
        assert np.allclose(played[1 : policy.horizon + 1], first, atol=1e-4 * np.abs(first).max())


# ---- The guard ----


@pytest.mark.parametrize(
    ("state", "saying"), [([np.nan, 1.5], "finite"), ([2048, 1.5], "state-range"), ([1], "1 values")]
)
def test_every_state_is_checked_even_if_no_inference_starts_from_it(policy, state, saying):
    with policy.action_queue(max_gap=math.inf) as queue:
        start(queue)
        assert not queue.report.wants_observation
        for observation in demo_message(state=state), demo_message():
            with pytest.raises(pirun.RequestError, match=saying):
                queue.tick(observation)
        queue.reset()
        start(queue)


def test_a_tick_has_its_own_warnings_and_those_of_its_chunk(policy):
    with policy.action_queue(max_gap=math.inf) as queue:
        queue.tick(demo_message(prompt=""))
        queue.wait()
        queue.tick(demo_message(state=[5, 1.5]))
        assert codes(queue) == ["unusual-state", "empty-prompt"]
        queue.tick(demo_message())
        assert codes(queue) == ["empty-prompt"]


def test_after_a_stop_the_arm_gets_a_chunk_for_where_it_is_now(policy, local):
    moved = demo_message(state=[1.6, 1.0])
    with policy.action_queue() as queue:
        queue.tick(demo_message())
        queue.wait()
        queue.tick(demo_message())
        time.sleep(1.2)
        assert queue.tick(moved) is None
        assert codes(queue) == ["queue-gap"]
        queue.wait()
        assert np.array_equal(queue.tick(moved), local.infer(moved)["actions"][0])


def test_a_simulator_may_stop_its_clock(local):
    with local.action_queue(max_gap=math.inf) as queue:
        start(queue)
        time.sleep(1.2)
        assert queue.tick(demo_message()) is not None


# ---- Threads and signals ----

HELD = """
import signal, threading, numpy, pirun
from pirun import _remote_queue
from pirun.action_queue import queue_options

policy, inside, proceed = pirun.Policy("demo"), threading.Event(), threading.Event()
observation = {"table": numpy.eye(48, dtype="uint8")[..., None].repeat(3, 2) * 99, "state": [0.5, 1.5], "prompt": "red"}

def ask(_message):
    inside.set()
    proceed.wait()
    return policy.infer(observation)

queue = _remote_queue.RemoteQueue(policy.description, ask, lambda: None, queue_options(True, None, 0, None), 1)
queue.tick(observation)
inside.wait()
"""  # leaves a queue in the middle of an inference, until `proceed` is set


def test_a_signal_handler_may_close_a_queue_that_is_being_waited_for():
    python(f"""{HELD}
signal.signal(signal.SIGALRM, lambda *_: (queue.close(), proceed.set()))
signal.setitimer(signal.ITIMER_REAL, 0.2)
queue.wait()
assert proceed.is_set()
""")


def test_a_tick_does_not_wait_for_a_thread_that_is_waiting():
    python(f"""{HELD}
waiting = threading.Thread(target=queue.wait)
waiting.start()
waiting.join(0.2)
assert queue.tick(observation) is None and waiting.is_alive()
proceed.set()
waiting.join()
""")


def test_ctrl_c_ends_a_wait():
    python(f"""{HELD}
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    queue.wait()
except KeyboardInterrupt:
    proceed.set()
assert proceed.is_set()
""")


# ---- A server that restarts ----


def tick_until(queue, condition):
    """Returns the actions meanwhile."""
    played = []

    def tick():
        played.append(queue.tick(demo_message(state=next((a for a in played[::-1] if a is not None), [0.5, 1.5]))))
        return condition(played)

    wait_until(tick)
    return played


def test_a_remote_queue_survives_a_restart(tmp_path):
    with Server(tmp_path, "demo") as first:
        remote = RemotePolicy(first.address["url"], timeout=600)
        queue = remote.action_queue(max_gap=math.inf, patience=600)
        start(queue)
        first.kill()
    with remote, queue:
        played = tick_until(queue, lambda played: played[-1] is None and "no-answer" in codes(queue))
        assert sum(action is not None for action in played) == 15  # the rest of the chunk, and no row twice
        with Server(tmp_path, "demo", f"--port={first.port}"):
            tick_until(queue, lambda played: played[-1] is not None)
            assert "no-answer" not in codes(queue)
            queue.close()


@pytest.mark.parametrize("other", [["--steps=3"], ["--recipe=recipe.json"]], ids=["steps", "recipe"])
def test_a_remote_queue_stops_if_another_policy_answers(tmp_path, other):
    (tmp_path / "recipe.json").write_text('{"images": {"padding": 0}}')
    with Server(tmp_path, "demo") as first:
        remote = RemotePolicy(first.address["url"], timeout=600)
    with Server(tmp_path, "demo", f"--port={first.port}", *other), remote, remote.action_queue() as queue:
        with pytest.raises(pirun.ServerError, match="another policy now answers"):
            tick_until(queue, lambda played: played[-1] is not None)
        with pytest.raises(pirun.ServerError, match="another policy now answers"):
            remote.infer(demo_message())


def test_a_remote_queue_gives_up_in_the_end(tmp_path):
    with Server(tmp_path, "demo") as server:
        remote = RemotePolicy(server.address["url"])
    with remote, remote.action_queue(patience=0.3) as queue, pytest.raises(pirun.ServerError, match="patience"):
        tick_until(queue, lambda _: False)


def test_patience_starts_afresh_with_each_episode(tmp_path):
    with Server(tmp_path, "demo") as server:
        remote = RemotePolicy(server.address["url"])
    with remote, remote.action_queue(patience=2, max_gap=math.inf) as queue:
        for pause in 2.1, 0:
            queue.tick(demo_message())
            queue.wait()
            assert queue.tick(None) is None
            assert codes(queue) == ["no-answer"]
            queue.reset()
            time.sleep(pause)


def test_closing_a_remote_queue_does_not_wait_for_a_server_that_hangs(tmp_path):
    with Server(tmp_path, "demo") as server, RemotePolicy(server.address["url"], timeout=None) as remote:
        queue = remote.action_queue()
        with server.frozen():
            queue.tick(demo_message())
            queue.close()
        assert remote.infer(demo_message(id="next"))["id"] == "next"


def test_played_still_counts_after_a_restart(tmp_path, local):
    with Server(tmp_path, "demo", "--steps=2") as first:
        remote = RemotePolicy(first.address["url"], timeout=600)
        chunk = remote.infer(demo_message())["actions"]
    with Server(tmp_path, "demo", "--steps=2", f"--port={first.port}"), remote:
        continued = remote.infer(demo_message(), played=4, delay=2)["actions"]
    assert np.array_equal(continued, local.infer(demo_message(), previous=chunk[4:], delay=2)["actions"])


def test_a_server_that_hangs_is_not_waited_for_long(tmp_path):
    with Server(tmp_path, "demo") as server, RemotePolicy(server.address["url"]) as remote:
        assert remote.timeout == 3 + 5 * remote.description["warm_up_ms"] / 1000
        remote.timeout = 0.3
        for frame in FRAME, np.zeros((3000, 3000, 3), np.uint8):  # the second fills the socket's buffers
            with server.frozen(), pytest.raises(pirun.NoAnswerError):
                remote.infer(demo_message(table=frame))
            remote.timeout, short = 600, remote.timeout
            assert remote.infer(demo_message(id="next"))["id"] == "next"
            remote.timeout = short
