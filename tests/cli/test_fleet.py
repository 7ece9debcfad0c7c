"""A fleet on a Ray cluster of its own, on loopback."""

import http.client
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from importlib.util import find_spec

import numpy as np
import pytest

if not find_spec("ray"):
    pytest.skip("it needs Ray; run `make test-fleet`", allow_module_level=True)

import psutil
from harness.package import VARIABLES, pirun
from harness.server import PATIENCE, demo_message, wait_until
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from pirun.remote import RemotePolicy
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

KEY, CLIENTS, REQUESTS = "made-up", 4, 25
STEPS = 200  # so that a busy replica is nearly always in the middle of an inference


class Fleet:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url, self.log = f"ws://127.0.0.1:{self.port}", folder / "log"
        flags = ["--replicas=2", "--threads=1", f"--steps={STEPS}", f"--port={self.port}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "pirun.fleet", "demo", *flags],
                env=os.environ | VARIABLES | {"PIRUN_API_KEY": KEY, "HOME": str(folder)},
                cwd=folder,
                stdout=log,
                stderr=log,
            )

    def wait(self):
        wait_until(lambda: "Serving on" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def replicas(self):
        found = []
        for process in self.family():
            with suppress(psutil.Error):
                found += [process] * bool(re.match(r"ray::ServeReplica:pirun:Replica", " ".join(process.cmdline())))
        return found

    def openpi(self):
        return WebsocketClientPolicy("127.0.0.1", self.port, api_key=KEY)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    try:
        fleet.wait()
        yield fleet
        family = fleet.family()
    finally:
        fleet.process.terminate()
    assert fleet.process.wait(PATIENCE) == 0, fleet.log.read_text()
    wait_until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family))


@pytest.fixture(scope="module")
def demo():
    return pirun.Policy("demo", threads=1, steps=STEPS)


def test_everything_listens_on_loopback(fleet):
    listening = [c for p in fleet.family() for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {c.laddr.ip.removeprefix("::ffff:") for c in listening} == {"127.0.0.1"}


def test_no_reply_is_lost_or_mixed_up_when_a_replica_is_killed(fleet, demo):
    answered = []

    def drive(robot):
        client, last = fleet.openpi(), None
        with closing(client._ws):
            for number in range(robot * REQUESTS, (robot + 1) * REQUESTS):
                message = demo_message(seed=number, id=number)
                reply = client.infer(message if last is None else message | {"played": 8})
                expected = demo.infer(message, previous=None if last is None else last[8:])["actions"]
                assert reply["id"] == number
                assert np.allclose(reply["actions"], expected, atol=1e-5)
                last = reply["actions"]
                answered.append(number)

    victim, survivor = fleet.replicas()
    with ThreadPoolExecutor(CLIENTS) as pool:
        runs = [pool.submit(drive, robot) for robot in range(CLIENTS)]
        wait_until(lambda: len(answered) >= 20 or any(run.done() for run in runs))
        victim.send_signal(signal.SIGKILL)
        assert len(answered) < CLIENTS * REQUESTS
        for run in runs:
            run.result()
    assert sorted(answered) == list(range(CLIENTS * REQUESTS))
    wait_until(lambda: len(fleet.replicas()) == 2)
    assert survivor in fleet.replicas() and victim not in fleet.replicas()


def test_a_refusal_names_the_fleets_flag(fleet):
    with closing((client := fleet.openpi())._ws), pytest.raises(RuntimeError, match="use --allow state-range"):
        client.infer(demo_message(state=[2048, 2048]))


def test_a_bad_request_harms_no_other_client(fleet, demo):
    with RemotePolicy(fleet.url, api_key=KEY) as other, closing((client := fleet.openpi())._ws):
        with pytest.raises(RuntimeError, match="the state has 1 values"):
            client.infer(demo_message(state=[1]))
        assert np.allclose(other.infer(demo_message())["actions"], demo.infer(demo_message())["actions"], atol=1e-5)
        assert other.description["recipe"] == demo.description["recipe"]


def test_the_key_and_the_origin_are_checked(fleet):
    for headers in {}, {"Authorization": "Api-Key wrong"}, {"Authorization": f"Api-Key {KEY}", "Origin": "http://a"}:
        with pytest.raises(InvalidStatus, match="403"), connect(fleet.url, additional_headers=headers):
            pass
    for path, status in ("/healthz", 200), ("/describe", 401):
        with closing(http.client.HTTPConnection("127.0.0.1", fleet.port)) as connection:
            connection.request("GET", path)
            assert connection.getresponse().status == status
