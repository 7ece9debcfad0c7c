"""lerobot-policy-server and lerobot-rollout, started with the commands that `pirun lerobot` prints."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys

import pytest
from harness import TOLERANCE, action_error, find_case
from harness.lerobot_tools import PATIENT, SEED, TOKENIZER, Lab, joints_of
from harness.package import VARIABLES
from harness.server import PATIENCE, wait_until

# isort: split
from lerobot.policies import RTCConfig
from lerobot.remote_inference import ProtocolError

SO100 = find_case("lerobot07-pi05/native")  # its frames are 224 x 224, unlike the checkpoint's
PREFIX = find_case("lerobot07-pi05-prefix/delay5-resize")
SAVED_BY_0_6 = find_case("lerobot-pi05/resize")
SMOLVLA = find_case("lerobot07-smolvla/native")
NO_THIRD_CAMERA = ["--without-camera=camera3", "--allow=missing-camera"]
SMALL_FRAMES = ["--camera=front=224x224", "--camera=wrist=224x224"]

needs_isolation = pytest.mark.skipif(
    [name for _, name in socket.if_nameindex()] != ["lo"],
    reason="Zenoh runs only in a network with nothing but loopback, which `make test-lerobot` makes where it can",
)

# The server has no flag for a seed, so this sets one once the warm-up is over.
SEEDED_SERVER = f"""
import torch
from lerobot.scripts import lerobot_policy_server as program

load = program.load_deployment
program.load_deployment = lambda config: (load(config), torch.manual_seed({SEED}))[0]
program.main()
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Lab(tmp_path, monkeypatch)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(pirun, case, *flags, server_flags=()):
    """Gives the robot's flags."""
    port = free_port()
    tokenizer = [] if case.is_smolvla else [f"--tokenizer={os.path.relpath(TOKENIZER, pirun.folder)}"]
    flags = [*tokenizer, f"--port={port}", "--fps=10", *flags]
    printed = pirun.json("lerobot", case.checkpoint, "--output=my arm's folder", *flags)
    server_program, *server_words = shlex.split(printed["server_command"])
    robot_program, *robot_words = shlex.split(printed["robot_command"])
    assert (server_program, robot_program) == ("lerobot-policy-server", "lerobot-rollout")

    log = pirun.folder / "server.log"
    command = [sys.executable, "-c", SEEDED_SERVER, *server_words, "--execution.action_deadline_s=120", *server_flags]
    with log.open("w") as output:
        server = subprocess.Popen(command, env=os.environ | VARIABLES, cwd="/", stdout=output, stderr=output)
    try:
        wait_until(lambda: server.poll() is not None or is_listening(port))
        assert server.poll() is None, log.read_text()
        yield [*robot_words, *PATIENT, "--inference.refill_seconds=4.4"]
    finally:
        server.terminate()
        server.wait(PATIENCE)
    assert server.returncode == 0, log.read_text()


@needs_isolation
@pytest.mark.parametrize(
    ("case", "flags", "mode"),
    [
        (SAVED_BY_0_6, [], "chunk"),
        (SO100, [*SMALL_FRAMES, "--semantics=it's: 1.10", "--deployment=007"], "rtc_guided"),
        (PREFIX, [], "chunk"),
        (SMOLVLA, [*SMALL_FRAMES, *NO_THIRD_CAMERA, f"--joints={','.join(joints_of(SMOLVLA))}"], "rtc_guided"),
        (PREFIX, [], "rtc_guided"),
        (PREFIX, ["--rtc-mode=trained"], "rtc_trained"),
    ],
    ids=str,
)
def test_a_remote_robot_gets_lerobots_own_actions(pirun, lab, case, flags, mode):
    exchanges = lab.record_requests()
    with serving(pirun, case, *flags) as robot_flags:
        sent = lab.rollout(case, *robot_flags, f"--inference.mode={mode}", steps=30, reverse_joints=True)
    rtc = None if mode == "chunk" else RTCConfig(mode=mode.removeprefix("rtc_"))
    lab.check_against_own_policy(case, exchanges, sent, mode, rtc)


@needs_isolation
def test_the_servers_own_flags_apply_and_another_robot_is_refused(pirun, lab):
    lab.own_policy(SAVED_BY_0_6)[1].config.n_action_steps = 20
    exchanges = lab.record_requests()
    server_flags = ["--execution.supported_modes=[chunk]", "--execution.n_action_steps=20"]
    with serving(pirun, SAVED_BY_0_6, server_flags=server_flags) as robot_flags:
        with pytest.raises(ProtocolError, match="'shape' differs"):
            lab.rollout(SO100, *robot_flags)
        sent = lab.rollout(SAVED_BY_0_6, *robot_flags, steps=10)
    assert {len(rows) for _, rows in exchanges} == {20}
    lab.check_against_own_policy(SAVED_BY_0_6, exchanges, sent, "chunk")


def test_the_folder_also_works_as_a_policy_path(pirun, lab, tmp_path):
    flags = [f"--tokenizer={TOKENIZER}", "--n-action-steps=4", "--option=max_autotune=false", "--strict"]
    pirun.succeeds("lerobot", SO100.checkpoint, "--output=served", *flags)
    folder, policy = lab.own_policy(SO100)
    policy.config.n_action_steps = 4
    expected = lab.rollout(SO100, f"--policy.path={folder}", steps=10)
    assert action_error(lab.rollout(SO100, f"--policy.path={tmp_path / 'served'}", steps=10), expected) <= TOLERANCE
