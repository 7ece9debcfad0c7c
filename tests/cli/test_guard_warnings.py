"""Warnings reach the robot with every call, the metrics, and the log now and then."""

import ctypes
import re

import numpy as np
import pytest
from harness import ROOT
from harness.package import pirun
from harness.server import Server, demo_message
from openpi_client.action_chunk_broker import ActionChunkBroker
from pirun._library import library
from pirun.remote import RemotePolicy

DARK = np.random.default_rng(0).integers(0, 5, (480, 640, 3), np.uint8)
ODD_STATE = [5.0, 1.5]


@pytest.fixture
def demo():
    with pirun.Policy("demo", steps=1) as policy:
        yield policy


def topics(result):
    return [(warning["code"], warning["subject"]) for warning in result["warnings"]]


def frame(seed):
    return np.random.default_rng(seed).integers(0, 256, (48, 48, 3), np.uint8)


@pytest.mark.parametrize(
    ("changes", "topic"),
    [
        ({"state": ODD_STATE}, ("unusual-state", "0")),
        ({"prompt": " "}, ("empty-prompt", "")),
        ({"table": DARK}, ("blank-camera", "observation.images.table")),
        ({"table": np.full((3, 48, 48), [[[0.0]], [[0.53]], [[0.0]]])}, ("blank-camera", "observation.images.table")),
        ({"prev_action_chunk": np.zeros((8, 2))}, ("foreign-rtc-key", "prev_action_chunk")),
        ({"rtc": {"inference_delay": 2}}, ("foreign-rtc-key", "inference_delay")),
        ({"previous": np.tile([0.5, 1.5], (2, 1)), "delay": 3}, ("long-delay", "")),
    ],
    ids=["state", "prompt", "lens cap", "green screen", "another server's key", "a nested one", "delay"],
)
def test_each_call_has_its_own_warnings(demo, changes, topic):
    for _ in range(2):
        assert topics(demo.infer(demo_message(**changes))) == [topic]
        assert topics(demo.infer(demo_message(table=frame(1)))) == []


def test_a_camera_is_frozen_only_while_the_robot_moves(demo):
    def ask(seed, position):
        return [code for code, _ in topics(demo.infer(demo_message(table=frame(seed), state=[position, 1.5])))]

    assert [ask(0, 0.5) for _ in range(5)] == [[]] * 5
    assert [ask(step // 2, 0.5 + 0.1 * step) for step in range(2, 8)] == [[]] * 6  # each frame is read twice
    assert [ask(9, 0.1 * step) for step in range(4)] == [[], [], ["frozen-camera"], ["frozen-camera"]]
    assert ask(10, 0.5) == []


def test_an_earlier_warning_hides_no_later_one(demo, caplog):
    for state in ODD_STATE, ODD_STATE, [0.5, 4.5], ODD_STATE:
        demo.infer(demo_message(state=state, table=frame(len(caplog.records))))
    logged = [record.message for record in caplog.records if "[unusual-state]" in record.message]
    assert [message[: len("state value 0")] for message in logged] == ["state value 0", "state value 1"]
    with pytest.raises(pirun.RequestError, match="state-range"):
        demo.infer(demo_message(state=[2048, 1.5]))


def test_a_dry_run_is_neither_refused_nor_logged(demo, caplog):
    assert ("state-range", "0") in topics(demo.infer(demo_message(state=[2048, 1.5]), dry_run=True))
    assert not caplog.records


def test_a_server_tells_each_robot_counts_and_logs_for_each(tmp_path):
    with Server(tmp_path, "demo", "--steps=1") as server:
        for _ in range(2):
            with server.openpi() as client:
                for _ in range(3):
                    assert topics(client.infer(demo_message(state=ODD_STATE))) == [("unusual-state", "0")]
        server.refuses(demo_message(state=[2048, 1.5]), "--allow state-range")
        metrics = server.metrics()
    assert metrics['warnings_total{code="unusual-state"}'] == 6
    assert metrics['warnings_total{code="blank-camera"}'] == 0
    assert metrics['refusals_total{code="state-range"}'] == 1
    assert len(set(re.findall(r".*\[unusual-state\]", server.log))) == server.log.count("[unusual-state]") == 2


def test_robots_that_share_a_worker_have_their_own_histories(tmp_path):
    with Server(tmp_path, "demo", "--steps=1") as server, server.connect() as frozen, server.connect() as healthy:
        for step in range(4):
            last = frozen.ask(demo_message(state=[0.1 * step, 1.5]))
            assert topics(healthy.ask(demo_message(state=[0.1 * step, 1.5], table=frame(step + 1)))) == []
        assert topics(last) == [("frozen-camera", "observation.images.table")]


def test_openpis_chunk_broker_passes_warnings_on(tmp_path):
    with Server(tmp_path, "demo", "--steps=1") as server, server.openpi() as client:
        broker = ActionChunkBroker(client, action_horizon=4)
        for _ in range(6):
            result = broker.infer(demo_message(state=ODD_STATE))
            assert result["actions"].shape == (2,)
            assert topics(result) == [("unusual-state", "0")]


def test_a_remote_policy_logs_on_the_robot(tmp_path, caplog):
    with Server(tmp_path, "demo", "--steps=1") as server, RemotePolicy(server.address["url"]) as remote:
        for _ in range(3):
            assert topics(remote.infer(demo_message(state=ODD_STATE))) == [("unusual-state", "0")]
    assert caplog.text.count("[unusual-state]") == 1


def test_the_manual_lists_every_code():
    page, known = (ROOT / "docs/guard.md").read_text(), []
    library.pirun_warning_code.restype = ctypes.c_char_p
    while code := library.pirun_warning_code(len(known)):
        known.append(code.decode())
    assert sorted(
        re.findall(r"^\| `([a-z-]+)` \|(?:[^|]*\|){2}$", page.partition("## Hard limits")[0], re.M)
    ) == sorted(known)
