"""`pirun serve --max-batch` over real connections. tests/unit/test_workers_threads.c pins down single batches."""

import contextlib
import json

import numpy as np
import pytest
from harness.server import Server, demo_message, read_recording, unpack, wait_until

FLAGS = ("demo", "--steps=10", "--threads=1", "--option=cpu.blas=none")  # a BLAS rounds by the number of rows
ROBOTS, STEPS = 5, 6
FROZEN, MOVED = 1, 3  # two of the robots


def test_a_lone_request_does_not_wait_for_others(tmp_path):
    with Server(tmp_path, *FLAGS, "--max-batch=4") as server, server.connect() as wire, server.connect():
        assert json.loads(server.get("/describe").text)["max_batch"] == 4
        for _ in range(3):
            assert wire.ask(demo_message())["actions"].shape == (16, 2)
        metrics = server.metrics()
    assert metrics['batch_size_bucket{le="1"}'] == metrics["batch_size_sum"] == metrics["batch_size_count"] == 3


def message_of(robot, step):
    frame_number = robot if robot == FROZEN else 100 * step + robot
    frame = np.random.default_rng(frame_number).integers(0, 256, (16, 16, 3), np.uint8)
    prompt = ["reach the red block", "blue"][robot % 2]
    message = demo_message(table=frame, state=[0.02 * step, 1.0], prompt=prompt, seed=robot, id=f"{robot}/{step}")
    if robot == MOVED and step == STEPS - 1:
        message["state"] = [1.7, 2.2]
    if robot != FROZEN and step > 0:
        message |= {"played": 1 + robot, "delay": 1}
    return message


def episode(server):
    """Each robot's replies, by id. At each step their requests reach the server at once, with one that it refuses."""
    replies = {}
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(server.connect()) for _ in range(ROBOTS)]
        for step in range(STEPS):
            with server.connect() as careless:
                with server.frozen():
                    careless.send(demo_message(state=[2048, 1.5]))
                    for robot, wire in enumerate(wires):
                        wire.send(message_of(robot, step))
                assert "state-range" in careless.error()
            for robot, wire in enumerate(wires):
                reply = wire.reply()
                assert reply["id"] == f"{robot}/{step}"
                replies[reply["id"]] = reply["actions"].tolist(), [warning["code"] for warning in reply["warnings"]]
    return replies


@pytest.mark.parametrize("workers", [1, 2])
def test_robots_get_from_batches_what_they_get_alone(tmp_path, workers):
    with Server(tmp_path, *FLAGS) as server:
        expected = episode(server)
        alone = server.metrics()
    assert alone["batch_size_sum"] == alone["batch_size_count"]
    last_codes = [expected[f"{robot}/{STEPS - 1}"][1] for robot in range(ROBOTS)]
    assert last_codes == [[], ["frozen-camera"], [], ["stale-previous"], []]

    with Server(tmp_path, *FLAGS, "--max-batch=4", f"--workers={workers}", "--record") as server:

        def has_batched():
            """Which requests meet is up to the scheduler, so episodes repeat until three or more have."""
            assert episode(server) == expected
            metrics = server.metrics()
            return metrics["batch_size_count"] > metrics['batch_size_bucket{le="2"}']

        wait_until(has_batched)
        metrics = server.metrics()

    assert metrics['batch_size_bucket{le="4"}'] == metrics["batch_size_count"]
    episodes = metrics['requests_total{outcome="ok"}'] / len(expected)
    for name in alone:
        if name.startswith(("requests_total", "warnings_total", "refusals_total", "batch_size_sum")):
            assert metrics[name] == episodes * alone[name], name

    _, steps = read_recording(tmp_path / server.address["recording"])
    assert len(steps) == episodes * len(expected)
    robot_of_client = {}
    for step in steps:
        request = unpack(step["request"])
        assert step["actions"].tolist() == expected[request["id"]][0]
        assert robot_of_client.setdefault(step["client"], request["seed"]) == request["seed"]
