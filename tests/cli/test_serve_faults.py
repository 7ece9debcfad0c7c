"""What may happen to a server's files, its log and its time while it runs."""

import fcntl
import os
import resource
import subprocess
import sys

import numpy as np
import pytest
from harness import PROGRAM, Checkpoint, find_case
from harness.server import UNTUNED, Server, Wire, case_message, demo_message

CASE = find_case("lerobot-pi05/native")


def overwrite(path, how):
    """In place, as `cp` does it, and not by renaming."""
    size = path.stat().st_size
    with path.open("r+b") as file:
        if how == "truncated":
            file.truncate(0)
        else:
            file.seek(size // 50)
            file.write(b"\x3c" * (size - size // 50))


@pytest.fixture
def copy(tmp_path):
    return Checkpoint.copy(CASE.checkpoint, tmp_path / "copy")


@pytest.mark.parametrize("change", ["touched", "renamed over", "deleted"])
def test_a_harmless_change_to_the_weights_file_changes_nothing(tmp_path, copy, change):
    weights = copy / "model.safetensors"
    with Server(tmp_path, copy, *CASE.model_flags()) as server, server.connect() as wire:
        before = wire.ask(case_message(CASE))["actions"]
        if change == "touched":
            os.utime(weights, (1, 1))
        elif change == "deleted":
            weights.unlink()
        else:
            (tmp_path / "new").write_bytes(b"other weights")
            (tmp_path / "new").replace(weights)
        assert np.array_equal(wire.ask(case_message(CASE))["actions"], before)


@pytest.mark.parametrize("how", ["overwritten", "truncated"])
def test_a_server_whose_weights_are_lost_exits(tmp_path, copy, how):
    with Server(tmp_path, copy, *CASE.model_flags()) as server:
        overwrite(copy / "model.safetensors", how)
        server.refuses(case_message(CASE), "model.safetensors", "changed")
        assert server.process.wait(600) == 1
    assert "model.safetensors" in server.log.partition("pirun: error: ")[2]


@pytest.mark.parametrize("how", ["overwritten", "truncated"])
def test_an_export_keeps_the_weights_that_it_loaded(tmp_path, pirun, monkeypatch, how):
    pirun.succeeds("export", CASE.checkpoint, *CASE.model_flags(), "--external-data", "--output=policy.onnx")
    monkeypatch.setattr("harness.server.UNTUNED", [])
    with Server(tmp_path, "policy.onnx") as server, server.connect() as wire:
        before = wire.ask(case_message(CASE))["actions"]
        (data,) = tmp_path.glob("*.data")
        overwrite(data, how)
        if sys.platform == "linux":
            assert np.array_equal(wire.ask(case_message(CASE))["actions"], before)
        else:  # where pirun cannot replace ONNX Runtime's mapping with a copy
            wire.send(case_message(CASE))
            assert "changed while it was in use" in wire.error()
            wire.close()
            assert server.process.wait(600) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can make a pipe smaller")
def test_a_blocked_standard_error_does_not_stall_serving():
    command = [PROGRAM, "serve", "demo", "--port=0", "--steps=1", *UNTUNED]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            fcntl.fcntl(server.stderr, fcntl.F_SETPIPE_SZ, 4096)
            port = int(server.stdout.readline().split()[2].rpartition(":")[2])
            for _ in range(100):  # each client's warning is logged, and nobody reads the pipe
                with Wire(port) as wire:
                    assert wire.ask(demo_message(state=[5, 1.5]))["warnings"]
        finally:
            server.terminate()
        log = server.stderr.read()
    assert server.returncode == 0
    assert log.count("[unusual-state]") == 100


def test_a_deleted_recording_is_noticed_and_replaced(tmp_path):
    with Server(tmp_path, "demo", "--record") as server, server.connect() as wire:
        wire.ask(demo_message())
        (tmp_path / server.address["recording"]).unlink()
        (tmp_path / "policy_records").rmdir()
        wire.ask(demo_message(prompt="reach the blue block"))
    assert "was deleted" in server.log
    (replacement,) = (tmp_path / "policy_records").iterdir()
    assert b"reach the blue block" in replacement.read_bytes()


@pytest.mark.parametrize("flags", [[], ["--compile-mode=max-autotune", "--precision=int16"]], ids=["plain", "cached"])
def test_a_full_disk_does_not_keep_a_server_from_starting(tmp_path, flags):
    def leave_no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    command = [PROGRAM, "serve", "demo", "--port=0", "--record", "--cache-dir=cache", *UNTUNED, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=leave_no_room, **pipes) as server:
        try:
            announced = server.stdout.readline()
            assert announced, server.stderr.read()
            with Wire(int(announced.split()[2].rpartition(":")[2])) as wire:
                assert wire.ask(demo_message())["actions"].shape == (16, 2)
        finally:
            server.terminate()
        assert "serving goes on without a recording" in server.stderr.read()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix == ".pirec"]


def test_a_request_that_has_waited_past_its_deadline_is_not_run(tmp_path):
    with Server(tmp_path, "demo", "--steps=200") as server, server.connect() as wire:
        with server.frozen():
            wire.send(demo_message(), demo_message(), demo_message(deadline_ms=0.5))
        first, second = wire.reply(), wire.reply()
        assert "past its deadline of 0.5 ms" in wire.error()
        assert second["server_timing"]["wait_ms"] > first["policy_timing"]["infer_ms"] / 2
        metrics = server.metrics()
    assert (metrics['requests_total{outcome="expired"}'], metrics["inference_seconds_count"]) == (1, 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-8"])
def test_a_key_file_may_come_from_windows(tmp_path, encoding):
    (tmp_path / "key.txt").write_bytes("made-up\r\n".encode(encoding))
    with Server(tmp_path, "demo", "--api-key-file=key.txt") as server:
        assert server.get("/describe", {"Authorization": "Api-Key made-up"}).status == 200
        assert server.get("/describe", {"Authorization": "Api-Key made-u"}).status == 401
