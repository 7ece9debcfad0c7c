"""A fleet's gateway and replica, joined directly: all of the protocol, without Ray."""

import asyncio
import random

import numpy as np
import pytest
from harness import TOKENIZER_JSON, TOLERANCE, Checkpoint, find_case
from harness.fleet import converse
from harness.package import open_case, pirun
from harness.server import demo_message, pack, unpack
from pirun.fleet.gateway import Gateway, Rules
from pirun.fleet.replica import Client, Roll, answer, warm_up


@pytest.fixture(scope="module")
def demo():
    return pirun.Policy("demo", steps=1)


def test_openpis_recorded_request_is_answered_in_the_recorded_form(caplog):
    case = find_case("openpi-pi05-libero/native")
    policy, wire = open_case(case), case.checkpoint.parent / "wire"
    caplog.clear()
    warm_up(policy)
    assert not caplog.text
    request = unpack((wire / "request.msgpack").read_bytes()) | {"noise": case.array("noise")}
    _, greeting, *replies = converse(policy, request, request)
    assert greeting["bytes"] == (wire / "metadata.msgpack").read_bytes()
    for reply, name in zip(replies, ["response", "response-second"], strict=True):
        ours, theirs = unpack(reply["bytes"]), unpack((wire / f"{name}.msgpack").read_bytes())
        assert list(ours) == [*theirs, "warnings", "fingerprint"]
        assert set(ours["server_timing"]) == {*theirs["server_timing"], "wait_ms"}
        assert ours["actions"].dtype == theirs["actions"].dtype
        assert case.error(ours["actions"]) <= TOLERANCE


def test_played_counts_rows_of_the_reply_that_the_client_had(demo):
    messages = demo_message(played=0), demo_message(played=5, delay=2, id="second")
    first, second = (unpack(event["bytes"]) for event in converse(demo, *messages)[2:])
    assert second["id"] == "second"
    assert np.array_equal(
        second["actions"], demo.infer(demo_message(), previous=first["actions"][5:], delay=2)["actions"]
    )
    for overtaking in messages:
        assert "send previous instead" in converse(demo, messages[0], overtaking, eager=True)[3]["text"]


@pytest.mark.parametrize(
    ("message", "saying", "code"),
    [
        (None, "must be binary", 1011),
        (b"\xc1", "not MessagePack", 1011),
        (b"\x90", "must be a map", 1011),
        (b"\x91" * 5000 + b"\x00", "nested more than 16 deep", 1011),
        ({"table": [[0] * 400] * 400}, "more than 100000 values", 1011),
        ({"table": {b"__ndarray__": True, b"data": bytes(8), b"dtype": "|O", b"shape": [1]}}, "dtype", 1011),
        (demo_message(id=[1]), "id: expected", 1011),
        (demo_message(played=1, previous=np.zeros((1, 2))), "only one", 1011),
        (bytes(2**20 + 1), "limit of 1 MiB", 1009),
    ],
    ids=range(9),
)
def test_a_bad_message_gets_a_readable_error(demo, message, saying, code):
    *_, error, close = converse(demo, message, rules=Rules(max_message=1))
    assert saying in error["text"]
    assert close == {"type": "websocket.close", "code": code}


@pytest.mark.filterwarnings("ignore:.*encountered in cast")
def test_damaged_messages_are_answered_or_refused(demo):
    source, outcomes = random.Random(0), set()
    whole = pack(demo_message(table=np.zeros((2, 2, 3), np.uint8), previous=np.ones((1, 2)), delay=np.int32(1), id=3))
    for _ in range(1000):
        damaged = bytearray(whole)
        for _ in range(source.randint(1, 3)):
            damaged[source.randrange(len(damaged))] = source.randrange(256)
        try:
            outcomes.add(bool(np.isfinite(answer(demo, bytes(damaged), Client())["actions"]).all()))
        except pirun.Error:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize(
    ("headers", "admitted"),
    [
        ({}, False),
        ({b"authorization": b"Api-Key secre"}, False),
        ({b"authorization": b"Basic secret"}, False),
        ({b"authorization": b"Api-Key secret"}, True),
        ({b"authorization": b"Bearer secret", b"origin": b"http://lab"}, True),
        ({b"authorization": b"Bearer secret", b"origin": b"http://lab.example"}, False),
    ],
)
def test_who_is_admitted(demo, headers, admitted):
    sent = converse(demo, rules=Rules("secret", ["http://lab/"]), headers=headers.items())
    assert sent[0]["type"] == ("websocket.accept" if admitted else "websocket.close")


def test_a_full_gateway_refuses_and_a_client_that_leaves_frees_its_place(demo):
    async def run():
        started, dropped, sent = asyncio.Event(), asyncio.Event(), []

        async def infer(*_):
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                dropped.set()

        async def send(event):
            sent.append(event["type"].removeprefix("websocket."))

        def join(*kinds):
            events = asyncio.Queue()
            for kind in kinds:
                events.put_nowait({"type": f"websocket.{kind}", "bytes": b""})
            return events, gateway({"type": "websocket", "headers": []}, events.get, send)

        gateway = Gateway(Rules(max_clients=1), demo.description, infer)
        events, first = join("connect", "receive")
        first = asyncio.ensure_future(first)
        await started.wait()
        await join("connect")[1]
        events.put_nowait({"type": "websocket.disconnect"})
        await asyncio.gather(first, dropped.wait())
        await join("connect", "disconnect")[1]
        return sent

    assert asyncio.run(run()) == ["accept", "send", "close", "accept", "send"]
    with pytest.raises(pirun.ArgumentError, match="API key"):
        Rules(api_key="")


def test_a_fleet_refuses_a_replica_with_another_policy(demo, tmp_path):
    case = find_case("lerobot-pi05/native")
    retrained = Checkpoint.copy(case.checkpoint, tmp_path / "retrained")
    roll = Roll()
    roll.admit(open_case(case).description["fingerprint"])
    roll.admit(open_case(case, retrained, tokenizer=TOKENIZER_JSON, precision="int16").description["fingerprint"])
    with retrained.edit_tensors() as tensors:
        tensors["model.action_out_proj.bias"] = tensors["model.action_out_proj.bias"] + np.float32(0.01)
    for other in open_case(case, retrained), open_case(case, steps=3), demo:
        with pytest.raises(pirun.ServerError, match="another policy than the fleet"):
            roll.admit(other.description["fingerprint"])
