"""The systemd unit, and what the server tells systemd."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys

import pytest
from harness import ROOT
from harness.cuda import emulated, needs_double
from harness.server import PATIENCE, Server, demo_message, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")

UNIT = ROOT / "packaging/pirun@.service"
WATCHED = {"WATCHDOG_USEC": "40000"}


class Systemd:
    """Its end of the socket."""

    def __init__(self, name):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(name.replace("@", "\0"))
        self.env = {"NOTIFY_SOCKET": name}

    def next(self):
        self.socket.settimeout(PATIENCE)
        return self.socket.recv(4096).decode()

    def pending(self):
        self.socket.setblocking(False)
        states = []
        with contextlib.suppress(BlockingIOError):
            while True:
                states.append(self.socket.recv(4096).decode())
        return states


@pytest.fixture
def systemd(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's whole path could be too long
    listening = Systemd(getattr(request, "param", "notify").replace("PID", str(os.getpid())))
    with listening.socket:
        yield listening


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_unit():
    done = subprocess.run(["systemd-analyze", "verify", UNIT], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")  # an unknown setting is only a warning


@pytest.mark.parametrize("systemd", ["notify", "@pirun-test-PID"], indirect=True)
def test_it_is_ready_when_it_answers_and_says_when_it_stops(tmp_path, systemd):
    with Server(tmp_path, "demo", env=systemd.env) as server:
        assert systemd.next() == "READY=1"
        assert server.get("/healthz").status == 200
    assert systemd.pending() == ["STOPPING=1"]


def test_a_server_that_cannot_load_is_never_ready(pirun, systemd):
    pirun.refuses("serve", "demo", "--port=0", "--recipe=absent.json", env=systemd.env | WATCHED, saying="absent.json")
    assert systemd.pending() == []


def test_an_idle_server_feeds_the_watchdog(tmp_path, systemd):
    with Server(tmp_path, "demo", env=systemd.env | WATCHED):
        assert [systemd.next() for _ in range(6)] == ["READY=1"] + 5 * ["WATCHDOG=1"]


def test_the_watchdog_of_another_process_is_not_fed(tmp_path, systemd):
    with Server(tmp_path, "demo", env=systemd.env | WATCHED | {"WATCHDOG_PID": str(os.getpid())}) as server:
        assert server.get("/healthz").status == 200
    assert systemd.pending() == ["READY=1", "STOPPING=1"]


def test_serving_goes_on_if_nobody_listens(tmp_path):
    with Server(tmp_path, "demo", env=WATCHED | {"NOTIFY_SOCKET": "absent"}) as server, server.connect() as wire:
        assert wire.ask(demo_message())["actions"].shape == (16, 2)


@needs_double
def test_the_watchdog_starves_while_an_inference_hangs(tmp_path, systemd):
    env = systemd.env | WATCHED | {name: str(value) for name, value in emulated("hang=hung").items()}
    with Server(tmp_path, "demo", "--device=cuda", "--steps=1", env=env) as server, server.connect() as wire:
        (tmp_path / "hung").touch()
        wire.send(demo_message())
        wait_until(lambda: "seems to hang" in server.log)
        systemd.pending()
        warnings = server.log.count("seems to hang")
        wait_until(lambda: server.log.count("seems to hang") >= warnings + 3)
        assert systemd.pending() == []

        (tmp_path / "hung").unlink()
        assert wire.reply()["actions"].shape == (16, 2)
        assert systemd.next() == "WATCHDOG=1"
