"""`pirun serve --record`, read with the code in docs/serving.md, and that page's client."""

import json
import resource

import numpy as np
import pytest
from harness import FIXTURES
from harness.server import Server, demo_message, example, pack, read_recording, unpack


def replayed(step):
    request = unpack(step["request"])
    request.pop("played", None)
    return request | {key: step[key] for key in ("seed", "previous") if key in step}


def test_the_documented_clients_run(tmp_path):
    with Server(tmp_path, "demo") as server:
        names = {}
        exec(example("WebsocketClientPolicy").replace("8000", str(server.port)) + example('"played"'), names)
        names["policy"]._ws.close()
    assert names["actions"].shape == (16, 2)


def test_a_killed_server_leaves_every_answered_request_ready_to_replay(tmp_path):
    noise = np.random.default_rng(0).standard_normal((16, 2))
    messages = [demo_message(seed=...), demo_message(seed=..., noise=noise), demo_message(seed=..., played=5, delay=2)]
    with Server(tmp_path, "demo", "--record") as server, server.connect() as wire:
        replies = [wire.ask(message)["actions"] for message in messages]
        server.refuses(demo_message(state=...))
        assert server.metrics()["recorded_requests_total"] == 3
        server.kill()
    (path,) = (tmp_path / "policy_records").iterdir()
    assert path == tmp_path / server.address["recording"]
    header, steps = read_recording(path)
    assert header["version"] == 1 and json.loads(header["description"])["recipe"]["actions"]["horizon"] == 16
    assert [step["request"] for step in steps] == [pack(message) for message in messages]
    assert np.array_equal([step["actions"] for step in steps], replies)
    with Server(tmp_path, "demo", "--record") as server, server.connect() as wire:
        assert np.array_equal([wire.ask(replayed(step))["actions"] for step in steps], replies)
    assert len(list(path.parent.iterdir())) == 2


def test_a_full_disk_ends_the_recording_but_not_the_service(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_500_000, 2_500_000))

    with Server(tmp_path, "demo", "--record-dir=a/b", preexec_fn=limit) as server, server.connect() as wire:
        for size in (10**6, 10**6, 10**6, 0):
            wire.ask(demo_message(padding=bytes(size)))
        assert (server.metrics()["recording"], server.metrics()["recorded_requests_total"]) == (0, 2)
    assert server.log.count("the recording ends here") == 1
    path = tmp_path / server.address["recording"]
    _, steps = read_recording(path)
    assert len(steps) == 2 and path.read_bytes().endswith(steps[1]["request"])


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("recordings/*.pirec")), ids=lambda path: path.name)
def test_an_earlier_recording_still_replays(tmp_path, path):
    header, steps = read_recording(path)
    prompt = json.loads(header["description"])["recipe"]["prompt"]["fallback"]
    assert len(steps) == 3
    with Server(tmp_path, "demo", "--default-prompt", prompt) as server, server.connect() as wire:
        for step in steps:
            np.testing.assert_allclose(wire.ask(replayed(step))["actions"], step["actions"], rtol=0, atol=3e-4)
