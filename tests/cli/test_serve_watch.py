"""Who may see the live page's data, and that it never holds up a robot."""

import itertools
import json
import socket
import sys

import numpy as np
import pytest
from harness import find_case
from harness.server import PATIENCE, Server, case_message, demo_message, serve_case, wait_until

DATA = ["/watch/clients", "/watch/latest/1"]


def clients(server):
    return json.loads(server.get("/watch/clients").text)["clients"]


def own_address():
    """One of this machine's that is not loopback, from the kernel's table of them."""
    with open("/proc/net/fib_trie") as table:
        lines = table.read().splitlines()
    found = [line.split()[-1] for line, kind in itertools.pairwise(lines) if "/32 host LOCAL" in kind]
    return next((address for address in found if not address.startswith("127.")), None)


def test_nothing_is_kept_while_nobody_looks(tmp_path):
    with Server(tmp_path, "demo") as server, server.connect() as wire:
        wire.ask(demo_message())
        wire.ask(demo_message())  # by now the worker is done with the first
        assert server.get("/watch/latest/1").status == 404
        assert clients(server) == []
        wire.ask(demo_message())
        wait_until(lambda: clients(server))
        steps = json.loads(server.get("/watch/latest/1").text.partition("\0")[0])["steps"]
        assert [step["number"] for step in steps] == [2]
        assert server.get("/watch/latest/0").status == server.get("/watch/latest/x").status == 404


def test_a_burst_ends_on_its_last_step_with_that_steps_frame(tmp_path):
    frames = [np.full((48, 48, 3), level, np.uint8) for level in range(30)]
    with Server(tmp_path, "demo", "--workers=2") as server, server.connect() as wire:
        clients(server)
        wire.send(*(demo_message(table=frame) for frame in frames))
        shown = []

        def has_ended():
            if clients(server):
                described, _, pixels = server.get("/watch/latest/1").text.partition("\0")
                shown.append(json.loads(described)["steps"][-1]["number"])
                assert pixels == chr(shown[-1]) * frames[0].size
            return shown[-1:] == [29]

        wait_until(has_ended)
        assert shown == sorted(shown)


def test_a_robot_that_keeps_failing_crowds_out_no_other_and_its_huge_prompt_is_cut(tmp_path):
    with Server(tmp_path, "demo") as server, server.connect() as wire:
        clients(server)
        wire.ask(demo_message())
        for _ in range(70):
            server.refuses(demo_message(prompt="x" * 100_000))
            clients(server)
        wait_until(lambda: sorted(client["number"] for client in clients(server)) == [1, *range(64, 72)])
        assert len(server.get("/watch/latest/71").text) < 5000


def test_frames_are_not_kept_for_a_later_page(tmp_path):
    with Server(tmp_path, "demo") as server, server.connect() as wire:
        clients(server)
        wire.ask(demo_message())
        wait_until(lambda: server.get("/watch/latest/1").status == 200)
        wait_until(lambda: server.get("/watch/latest/1").status == 404)  # only the list counts as watching


def test_the_data_needs_the_key_and_obeys_the_origin_rules(tmp_path):
    key = {"Authorization": "Api-Key secret"}
    with Server(tmp_path, "demo", env={"PIRUN_API_KEY": "secret"}) as server:
        for path in ["/", *DATA]:
            assert server.get(path).status == server.get(path, {"Accept": "text/html"}).status == 401
            assert server.get(path, key | {"Origin": f"http://127.0.0.1:{server.port}"}).status == 403
            assert server.get(path, key, method="POST").status == 426
        assert server.get("/", {"Accept": "text/html"}).text == server.get("/", key).text
        response = server.get(DATA[0], key | {"Host": "gpu-box.example"})
        assert response.status == 200 and response.headers["Cache-Control"] == "no-store"
        assert "Access-Control-Allow-Origin" not in response.headers


def test_without_a_key_other_names_and_proxies_may_not_watch(tmp_path):
    with Server(tmp_path, "demo", "--allow-origin=*") as server:
        for host in ["localhost", "localhost:9000", "127.0.0.1:1", "[::1]", "[::1]:8000"]:
            assert server.get(DATA[0], {"Host": host}).status == 200
        strangers = [
            {"Host": host}
            for host in ["other.example", "127.0.0.1.other.example:80", "localhost.example", "192.0.2.1:8000", ""]
        ]
        for headers in [*strangers, {"X-Forwarded-For": "192.0.2.1"}]:
            for path in DATA:
                response = server.get(path, headers)
                assert response.status == 403 and "PIRUN_API_KEY" in response.text


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's table of addresses")
def test_without_a_key_other_machines_may_not_watch(tmp_path):
    address = own_address()
    if not address:
        pytest.skip("this machine has only loopback")
    with Server(tmp_path, "demo") as server:
        assert server.get("/describe", source=address).status == 200
        assert [server.get(path, source=address).status for path in DATA] == [403, 403]


def test_browsers_that_read_nothing_hold_up_no_robot(tmp_path):
    case = find_case("lerobot-pi05/native")
    with serve_case(tmp_path, case, "--max-clients=2") as server, server.connect() as wire:
        expected = wire.ask(case_message(case))["actions"]
        stalled = []
        for _ in range(80):
            clients(server)
            stalled.append(socket.socket())
            stalled[-1].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            stalled[-1].settimeout(PATIENCE)
            stalled[-1].connect(("127.0.0.1", server.port))
            stalled[-1].sendall(b"GET /watch/latest/1 HTTP/1.1\r\nHost: localhost\r\n\r\n")
            if len(stalled) % 20 == 1:
                np.testing.assert_array_equal(wire.ask(case_message(case))["actions"], expected)
        with server.connect() as newcomer:
            np.testing.assert_array_equal(newcomer.ask(case_message(case))["actions"], expected)
        assert stalled[-1].recv(12) == b"HTTP/1.1 200"
        for each in stalled:
            each.close()
