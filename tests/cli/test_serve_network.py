"""The server's routes, guards, limits and turns, and how it starts and stops."""

import contextlib
import json
import re
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from harness import PROGRAM, ROOT, Checkpoint
from harness.server import (
    BINARY,
    CLOSE,
    CONTINUATION,
    PATIENCE,
    PING,
    PONG,
    TEXT,
    UNTUNED,
    Server,
    demo_message,
    frame,
    unpack,
    wait_until,
)
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

QUICK = ("demo", "--steps=1")
MIB = 1 << 20


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """Flags for a policy that takes far longer than any exchange with the network, and a small request for it."""
    checkpoint = Checkpoint.random(tmp_path_factory.mktemp("slow") / "checkpoint", horizon=400)
    seen = checkpoint.observe(width=8, height=8)
    message = {**seen.frames, "state": seen.state, "prompt": seen.prompt}
    message["seed"] = 0  # with some noise, these random weights give an action that the guard refuses
    return (checkpoint, "--steps=20", "--threads=1"), message


def upgrade_status(server, **options):
    try:
        with connect(server.address["url"], open_timeout=PATIENCE, **options):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def is_refused(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) != 0


def test_routes(tmp_path):
    with Server(tmp_path, *QUICK) as server:
        health = server.get("/healthz")
        assert (health.status, health.text, health.headers["Content-Type"]) == (
            200,
            "OK\n",
            "text/plain; charset=utf-8",
        )
        assert server.get("/healthz?probe=1").text == "OK\n"
        assert server.get("/healthz", {"Connection": "Upgrade", "Upgrade": "h2c"}).text == "OK\n"
        assert server.get("/healthz", method="HEAD").status == 200
        assert server.get("/other").status == server.get("/describe", method="POST").status == 426
        described = server.get("/describe").text
        assert "checkpoint" not in described, "it shows a path"
        described = json.loads(described)
        assert [described[key] for key in ("version", "horizon", "action_width", "noise_width")] == [1, 16, 2, 2]
        assert described["recipe"]["cameras"][0]["name"] == "observation.images.table"
        with connect(server.address["url"] + "/any/path") as client:
            assert client.recv() == b"\x80"


def test_metrics(tmp_path):
    with Server(tmp_path, *QUICK) as server, server.connect() as wire:
        milliseconds = sum(wire.ask(demo_message())["policy_timing"]["infer_ms"] for _ in range(3))
        server.refuses(b"")
        server.wait_for(clients=1)
        metrics, lines = server.metrics(), server.get("/metrics").text.splitlines()
    assert [metrics[f'requests_total{{outcome="{name}"}}'] for name in ("ok", "bad_request", "failed")] == [3, 1, 0]
    buckets = [value for name, value in metrics.items() if name.startswith("inference_seconds_bucket")]
    assert buckets == sorted(buckets) and buckets[-1] == metrics["inference_seconds_count"] == 3
    assert metrics["inference_seconds_sum"] == pytest.approx(milliseconds / 1e3, abs=1e-5)
    family = None
    for line in lines:
        if declared := re.fullmatch(r"# TYPE (\w+) (counter|gauge|histogram)", line):
            family = declared[1]
        elif not line.startswith("# HELP "):
            assert re.fullmatch(rf'{family}(_bucket|_sum|_count)?({{\w+="[^"]+"}})? [\d.]+', line)


def test_only_loopback_by_default(tmp_path):
    with Server(tmp_path, *QUICK) as server:
        assert server.address["url"] == f"ws://127.0.0.1:{server.port}"
        assert "only this machine can connect" in server.log
    with Server(tmp_path, *QUICK, "--host=localhost", f"--port={server.port}") as again:
        assert again.address == server.address


def test_bad_settings_are_refused_before_the_policy_is_loaded(pirun, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        pirun.refuses("serve", "absent", "--port", taken.getsockname()[1], saying="choose another --port")
    (tmp_path / "file").write_text("two\nlines\n")
    for flags, saying, status in [
        (["--port=65536"], "0 to 65535", 2),
        (["--host="], "--host takes an address", 2),
        (["--allow-origin=localhost"], "such as http://", 2),
        (["--policy.dir=x"], "either MODEL", 2),
        (["--api-key-file=file"], "one line", 2),
        (["--api-key-file=nothing"], "nothing", 1),
        (["--record-dir=file/below"], "file", 1),
    ]:
        pirun.refuses("serve", "absent", "--port=0", *flags, saying=saying, status=status)
    pirun.refuses("serve", "absent", "--port=0", env={"PIRUN_API_KEY": ""}, saying="PIRUN_API_KEY", status=2)


@pytest.mark.parametrize("flags", [[], ["--api_key_file=key"]], ids=["variable", "file"])
def test_the_api_key(tmp_path, flags):
    (tmp_path / "key").write_text("sesame\r\n")
    with Server(tmp_path, *QUICK, *flags, env={"PIRUN_API_KEY": "other" if flags else "sesame"}) as server:
        with server.openpi(api_key="sesame") as client:
            assert client.infer(demo_message())["actions"].shape == (16, 2)
        wrong = ["Api-Key other", "Api-Key sesam", "Api-Key sesamesesame", "Api-Key SESAME", "Api-Key", "Basic sesame"]
        for headers in [{}, *({"Authorization": value} for value in wrong)]:
            assert upgrade_status(server, additional_headers=headers) == 401
            assert server.get("/describe", headers).status == server.get("/metrics", headers).status == 401
        assert server.get("/healthz").status == 200
        assert 'total{reason="key"} 21\n' in server.get("/metrics", {"Authorization": "bearer sesame"}).text
    assert "sesame" not in server.log


def test_origins(tmp_path):
    with Server(tmp_path, *QUICK) as server:
        for origin in ("http://page.test", "null", f"http://127.0.0.1:{server.port}"):
            assert upgrade_status(server, origin=origin) == server.get("/describe", {"Origin": origin}).status == 403
    with Server(tmp_path, *QUICK, "--allow-origin=http://a.test/", "--allow-origin=http://b.test:3000") as server:
        origins = ["http://a.test", "http://b.test:3000", "http://b.test", "http://a.test.c.test"]
        assert [upgrade_status(server, origin=origin) for origin in origins] == [101, 101, 403, 403]
    with Server(tmp_path, *QUICK, "--allow-origin=*") as server:
        assert upgrade_status(server, origin="http://page.test") == 101


def test_the_limit_on_clients(tmp_path):
    with Server(tmp_path, *QUICK, "--max-clients=2") as server, server.connect():
        with server.connect():
            assert upgrade_status(server) == 503
            assert server.get("/healthz").status == 200
        server.wait_for(clients=1)
        assert upgrade_status(server) == 101


def test_silent_sockets_shut_no_one_out(tmp_path):
    with Server(tmp_path, *QUICK) as server, server.connect() as early, contextlib.ExitStack() as stack:
        address = ("127.0.0.1", server.port)
        silent = [stack.enter_context(socket.create_connection(address, PATIENCE)) for _ in range(120)]
        assert server.get("/healthz").status == 200
        assert silent[0].recv(1) == b""
        with server.connect() as late:
            assert np.array_equal(early.ask(demo_message())["actions"], late.ask(demo_message())["actions"])


def test_broken_framing_and_headers_end_only_their_connection(tmp_path):
    frames = [frame(b"x", 3), frame(b"x", CONTINUATION), frame(bytes(200), PING), 2 * frame(b"x", final=False)]
    requests = [b"\x16\x03\x01\0\r\n\r\n", b"GET / HTTP/1.1\r\nCookie: " + 9000 * b"x" + b"\r\n\r\n"]
    with Server(tmp_path, *QUICK, "--keepalive=30000") as server, server.connect() as bystander:
        for broken in frames:
            with server.connect() as wire, contextlib.suppress(ConnectionResetError):
                wire.socket.sendall(broken)
                assert wire.stream.read(1) in (b"", bytes([0x80 | CLOSE]))
        for broken in requests:
            peer = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
            with peer, peer.makefile("rb") as stream, contextlib.suppress(ConnectionResetError):
                peer.sendall(broken)
                assert b"426" not in stream.readline()
        assert bystander.ask(demo_message())["actions"].shape == (16, 2)
        server.wait_for(clients=1)


def test_the_limit_on_a_message(tmp_path):
    with Server(tmp_path, *QUICK, "--max-message=1") as server:
        with server.connect() as wire:
            assert wire.ask(demo_message(padding=bytes(MIB - 8000)))["actions"].shape == (16, 2)
            wire.socket.sendall(frame(bytes(MIB), final=False) + frame(b"x", CONTINUATION))
            assert "larger than 1 MiB" in wire.error(1009)
        with server.connect() as wire:
            wire.socket.sendall(frame(b"x", announced=1 << 62))
            assert b"larger than 1 MiB" in wire.expect(TEXT)
        with server.openpi() as client, pytest.raises(RuntimeError, match="--max-message"):
            client.infer(demo_message(table=np.zeros((2000, 2000, 3), np.uint8)))


@pytest.mark.parametrize(("count", "padding"), [(200, 0), (30, MIB // 3)], ids=["count", "bytes"])
def test_the_limit_on_unanswered_requests(tmp_path, slow, count, padding):
    flags, message = slow
    with Server(tmp_path, *flags, "--max-message=1") as server, server.connect() as wire:
        wire.send(*[message | {"padding": bytes(padding)}] * count)
        server.wait_for(**{'requests_total{outcome="bad_request"}': 1})
        metrics = server.metrics()
        assert metrics["waiting_requests"] + metrics["running_requests"] <= 64 and metrics["request_bytes"] <= MIB
        if padding:
            while (last := wire.receive())[0] == BINARY:
                pass
            assert b"too many requests are unanswered" in last[1] and wire.close_code() == 1008
        wire.close()


def test_a_client_that_answers_no_ping_is_dropped(tmp_path):
    with Server(tmp_path, *QUICK, "--keepalive=1") as server, server.connect() as stalled, server.connect() as halfway:
        halfway.socket.sendall(frame(b"x", announced=MIB))
        with server.openpi() as idle:
            assert stalled.stream.read()[0] == 0x80 | PING
            halfway.stream.read()
            stalled.close()
            halfway.close()
            server.wait_for(clients=1)
            assert idle.infer(demo_message())["actions"].shape == (16, 2)


def test_pings_that_cross_are_both_answered(tmp_path):
    with Server(tmp_path, *QUICK, "--keepalive=2") as server, server.connect() as wire:
        with server.frozen():
            time.sleep(2.1)  # until the server's own ping is due
            wire.socket.sendall(frame(b"mine", PING))
        assert wire.expect(PONG) == b"mine"
        assert wire.ask(demo_message())["actions"].shape == (16, 2)


def test_the_network_answers_during_inference(tmp_path, slow):
    flags, message = slow
    with Server(tmp_path, *flags) as server, server.connect() as wire:
        with server.frozen():
            wire.send(message)
            wire.socket.sendall(frame(b"ping", PING))
        assert wire.expect(PONG) == b"ping"
        server.wait_for(running_requests=1)
        assert server.get("/healthz").status == 200
        with server.connect() as newcomer:
            assert newcomer.greeting == b"\x80"
        assert server.metrics()["inference_seconds_count"] == 0
        assert wire.reply()["actions"].shape == (400, 6)


def test_a_busy_client_does_not_starve_another_and_its_work_goes_with_it(tmp_path, slow):
    flags, message = slow
    with Server(tmp_path, *flags) as server, server.connect() as busy, server.connect() as other:
        busy.send(*[message] * 40)
        wait_until(lambda: server.metrics()["waiting_requests"] > 20)
        other.ask(message)
        assert server.metrics()["waiting_requests"] > 20
        busy.close()
        server.wait_for(clients=1, waiting_requests=0, running_requests=0, request_bytes=0)
        metrics = server.metrics()
        assert metrics["dropped_requests_total"] > 20 and metrics["inference_seconds_count"] < 20


def test_several_workers_keep_each_clients_order(tmp_path):
    with Server(tmp_path, *QUICK, "--workers=3") as server, contextlib.ExitStack() as stack:
        wires = [stack.enter_context(server.connect()) for _ in range(4)]
        expected = [wires[0].ask(demo_message(seed=seed))["actions"] for seed in range(12)]
        for first, wire in enumerate(wires):
            wire.send(*(demo_message(seed=seed) for seed in range(first, first + 8)))
        for first, wire in enumerate(wires):
            assert np.array_equal([wire.reply()["actions"] for _ in range(8)], expected[first : first + 8])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
def test_a_signal_finishes_the_request_in_hand(tmp_path, slow, number):
    flags, message = slow
    with Server(tmp_path, *flags) as server, server.connect() as wire, server.connect() as idle:
        wire.send(*(message | {"id": i} for i in range(40)))
        wait_until(lambda: server.metrics()["waiting_requests"] > 20)
        server.wait_for(running_requests=1)
        answered = server.metrics()["inference_seconds_count"]
        server.process.send_signal(number)
        assert idle.close_code() == 1001
        idle.close()
        wait_until(lambda: is_refused("127.0.0.1", server.port))
        ids = []
        while (last := wire.receive())[0] == BINARY:
            ids.append(unpack(last[1])["id"])
        assert ids == list(range(len(ids))) and answered < len(ids) < 20
        assert last[0] == TEXT and b"stopping" in last[1]
        wire.socket.sendall(frame(wire.expect(CLOSE), CLOSE))
        wire.close()
        server.wait()


def test_a_stalled_client_does_not_keep_the_server_from_stopping(tmp_path):
    with Server(tmp_path, *QUICK, "--keepalive=30000") as server, server.connect() as wire:
        wire.socket.sendall(frame(b"x", announced=MIB))
        server.process.terminate()
        server.wait()


def test_the_benchmark_runs(tmp_path):
    checkpoint = Checkpoint.random(tmp_path / "checkpoint")
    command = [sys.executable, ROOT / "bench/serve.py", checkpoint, "--runs=3", f"--pirun={PROGRAM}", *UNTUNED]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=PATIENCE).stdout)
    assert report["message_bytes"] > 2 * 224 * 224 * 3
    assert report["added"]["count"] == 3 and report["added"]["median_ms"] > 0
