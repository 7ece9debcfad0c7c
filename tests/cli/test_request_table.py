"""One table of requests, through the server, a fleet's gateway and `Policy`. All three must give the same answer."""

import io

import numpy as np
import pytest
from harness.fleet import converse
from harness.package import pirun
from harness.server import TEXT, Server, demo_message, unpack
from PIL import Image
from pirun._library import with_flags

FRAME = demo_message()["table"]
PROMPT = "reach the red block"
PREVIOUS = np.tile([0.6, 1.4], (8, 1))


def encoded(kind, image=None, **options):
    file = io.BytesIO()
    (image or Image.fromarray(FRAME)).save(file, kind, **options)
    return file.getvalue()


def sideways_jpeg():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded("JPEG", Image.fromarray(np.rot90(FRAME)), exif=exif, quality=100, subsampling=0)


def decoded(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


# Each of these means the same as the plain request with the second set of changes.
EQUIVALENT = {
    "planes": ({"table": FRAME.transpose(2, 0, 1).copy()}, {}),
    "floats in a batch": ({"table": (FRAME / np.float32(255))[None]}, {}),
    "BGR": ({"table": FRAME[..., ::-1].copy(), "channel_order": "bgr"}, {}),
    "PNG bytes": ({"table": encoded("PNG")}, {}),
    "PNG as OpenCV encodes it": ({"table": np.frombuffer(encoded("PNG"), np.uint8)[:, None]}, {}),
    "JPEG bytes": ({"table": encoded("JPEG")}, {"table": decoded(encoded("JPEG"))}),
    "a sideways JPEG": ({"table": sideways_jpeg()}, {"table": np.rot90(decoded(sideways_jpeg()), -1)}),
    "nested maps": ({"table": ..., "observation": {"images": {"table": FRAME}}}, {}),
    "a list for the state": ({"state": [[0.5, 1.5]]}, {}),
    "a prompt in a list": ({"prompt": [PROMPT]}, {}),
    "a prompt in bytes": ({"prompt": PROMPT.encode()}, {}),
    "a key in bytes": ({"prompt": ..., b"prompt": PROMPT}, {}),
    "a task": ({"prompt": None, "task": PROMPT}, {}),
    "a seed in a list": ({"seed": [1]}, {"seed": 1}),
    "a seed in an array": ({"seed": np.array([1])}, {"seed": 1}),
    "played as None, with a delay": ({"played": None, "delay": 2}, {}),
    "previous as None, with a delay": ({"previous": None, "delay": 2}, {}),
    "previous in lists": ({"previous": PREVIOUS.tolist(), "delay": 2.0}, {"previous": PREVIOUS, "delay": 2}),
    "a short horizon": (
        {"previous": PREVIOUS, "delay": 5, "rtc_horizon": 1},
        {"previous": PREVIOUS, "delay": 5, "rtc_horizon": 5},
    ),
    "a deadline that is met": ({"deadline_ms": 600_000}, {}),
    "other keys": ({"depth": np.zeros((48, 48)), 7: "seven", "id": "abc"}, {}),
}

REFUSED = {
    "two prompts": ({b"prompt": "reach the blue block"}, "twice"),
    "two states": ({b"state": [0.6, 1.5]}, "twice"),
    "no prompt": ({"prompt": ...}, "prompt"),
    "two seeds": ({"seed": [1, 2]}, "seed: expected"),
    "half a seed": ({"seed": 0.5}, "seed: expected"),
    "seed and noise": ({"noise": np.zeros((16, 2))}, "only one"),
    "a delay alone": ({"delay": 2}, "no effect without previous"),
    "LeRobot's key": ({"inference_delay": 2}, "inference_delay is not read"),
    "an unknown camera": ({"wrist": FRAME}, 'unknown camera "wrist"'),
    "an unknown camera's JPEG": ({"wrist": encoded("JPEG")}, 'unknown camera "wrist"'),
    "no camera": ({"table": None}, "at least one camera"),
    "half a JPEG": ({"table": encoded("JPEG")[:900]}, "table:"),
    "raw bytes": ({"table": FRAME.tobytes()}, "no JPEG or PNG"),
    "BGR for a PNG": ({"table": encoded("PNG"), "channel_order": "bgr"}, "no effect"),
    "another order": ({"channel_order": "yuv"}, "rgb, bgr"),
    "floats up to 255": ({"table": FRAME * 1.0}, "divide by 255"),
    "servo ticks": ({"state": [2048, 1024]}, "--allow state-range"),
    "NaN": ({"state": [np.nan, 1.5]}, "must be finite"),
    "a long prompt": ({"prompt": "reach " * 80}, "--allow truncated-prompt"),
    "previous in degrees": ({"previous": np.degrees(PREVIOUS)}, "--allow previous-range"),
    "a deadline that is past": ({"deadline_ms": 0}, "past its deadline"),
    "a deadline in words": ({"deadline_ms": "soon"}, "deadline_ms:"),
}


@pytest.fixture(scope="module")
def policy():
    with pirun.Policy("demo", steps=2, device="cpu", compile_mode="default") as policy:
        yield policy


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "demo", "--steps=2") as server:
        yield server


@pytest.fixture
def answers(policy, server):
    """Gives each front end's reply, or the text of its error."""

    def from_server(message):
        with server.connect() as wire:
            wire.send(message)
            opcode, payload = wire.receive()
        return payload.decode() if opcode == TEXT else unpack(payload)

    def from_fleet(message):
        event = converse(policy, message)[2]
        return event.get("text") or unpack(event["bytes"])

    def from_policy(message):
        try:
            return policy.infer(message)
        except pirun.RequestError as error:
            return str(error)

    return lambda message: [ask(message) for ask in (from_server, from_fleet, from_policy)]


def changed(changes):
    return {key: value for key, value in (demo_message() | changes).items() if value is not ...}


@pytest.mark.parametrize("name", EQUIVALENT)
def test_all_give_the_same_actions(answers, policy, name):
    changes, plain_changes = EQUIVALENT[name]
    expected = policy.infer(changed(plain_changes))["actions"]
    for reply in answers(changed(changes)):
        assert not isinstance(reply, str), reply
        assert np.abs(reply["actions"] - expected).max() < 1e-5
        assert reply["warnings"] == []


@pytest.mark.parametrize("name", REFUSED)
def test_all_give_the_same_error(answers, name):
    changes, saying = REFUSED[name]
    from_server, *from_python = answers(changed(changes))
    errors = [from_server, *map(with_flags, from_python)]  # only the server was started with flags
    assert all(isinstance(error, str) and saying in error for error in errors), errors
    assert len({error.rpartition(" ms, ")[2] for error in errors}) == 1  # but for a time of waiting


def test_all_give_the_same_warnings(answers):
    replies = answers(changed({"state": [5, 1.5], "prompt": "", "prev_action_chunk": PREVIOUS}))
    assert len(replies[0]["warnings"]) == 3
    assert replies[0]["warnings"] == replies[1]["warnings"] == replies[2]["warnings"]


def test_played_past_the_chunks_end_is_an_error(policy, server):
    messages = demo_message(), demo_message(played=16), demo_message(played=17)
    assert "only 16 rows" in converse(policy, *messages)[4]["text"]
    with server.connect() as wire:
        for message in messages[:2]:
            wire.ask(message)
        wire.send(messages[2])
        assert "only 16 rows" in wire.error()
