"""The forms that a request may take, and the errors for those that it may not."""

import msgpack
import numpy as np
import pytest
from harness import TOLERANCE, find_case
from harness.server import CONTINUATION, PING, PONG, TEXT, Server, case_message, demo_message, frame, pack, serve_case

PLAIN = demo_message()
IMAGE, STATE, PROMPT = PLAIN["table"], PLAIN["state"], PLAIN["prompt"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    with Server(folder, "demo", "--steps=2", f"--cache-dir={folder}") as running:
        yield running


@pytest.fixture(scope="module")
def bystander(server):
    """A client that stays connected throughout, and what it gets for the plain request."""
    with server.connect() as wire:
        yield wire, wire.ask(PLAIN)["actions"]


def array(data, dtype, shape):
    return {b"__ndarray__": True, b"data": data, b"dtype": dtype, b"shape": shape}


def nested(depth):
    return [nested(depth - 1)] if depth else 0


SAME = {
    "planar": {"table": IMAGE.transpose(2, 0, 1)},
    "batched": {"table": IMAGE[None], "state": STATE[None], "prompt": [PROMPT]},
    "float32 image": {"table": IMAGE.astype("<f4") / 255},
    "big-endian image": {"table": (IMAGE / 255).astype(">f4")},
    "planar float64 image": {"table": IMAGE.transpose(2, 0, 1) / 255},
    "full names": {"table": ..., "state": ..., "observation.images.table": IMAGE, "observation.state": STATE},
    "nested maps": {"table": ..., "state": ..., "observation": {"images": {"table": IMAGE}, "state": STATE}},
    "list": {"state": [0.5, 1.5]},
    "list of scalars": {"state": [np.float32(0.5), np.array(1.5)]},
    "column": {"state": STATE[:, None]},
    **{dtype: {"state": STATE.astype(dtype)} for dtype in ["<f2", "<f4", ">f2", ">f8"]},
    "task": {"prompt": ..., "task": PROMPT},
    "prompt before task": {"task": 3},
    "bytes": {"prompt": PROMPT.encode()},
    "unicode array": {"prompt": np.array([PROMPT], "<U40")},
    "bytes array": {"prompt": np.array(PROMPT.encode())},
    "numpy seed": {"seed": np.uint64(0)},
    "nil fields": dict.fromkeys(["noise", "previous", "played", "id", "rtc_schedule"]) | {"delay": 2},
    "nil under upstream's name": {"prev_chunk_left_over": None},
    "empty previous": {"previous": np.zeros((0, 2))},
    "unknown keys": {"depth": np.zeros((48, 48, 1)), "poses": np.zeros((4, 4, 4)), "more": {"seed": "x", 7: None}},
    "deepest nesting": {"extra": nested(15)},
}


@pytest.mark.parametrize("changes", SAME.values(), ids=SAME)
def test_another_form_gives_the_same_actions(bystander, changes):
    wire, expected = bystander
    np.testing.assert_allclose(wire.ask(demo_message(**changes))["actions"], expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("dtype", ["|i1", "<i2", ">i4", "<i8", "|u1", ">u2", "<u8", "|b1"])
def test_a_state_of_integers(bystander, dtype):
    wire, _ = bystander
    state = np.array([-1 if "i" in dtype else 0, 1], dtype)
    expected = wire.ask(demo_message(state=state.astype(float)))["actions"]
    assert np.array_equal(wire.ask(demo_message(state=state))["actions"], expected)


def test_a_unicode_array_is_read_as_its_string(bystander):
    wire, _ = bystander
    prompt = "réach 赤 🟥"
    expected = wire.ask(demo_message(prompt=prompt))["actions"]
    for dtype in ("<U12", ">U12"):
        assert np.array_equal(wire.ask(demo_message(prompt=np.array(prompt, dtype)))["actions"], expected)


def test_droids_gripper_may_be_a_scalar(tmp_path):
    case = find_case("openpi-pi05-droid/native")
    message, key = case_message(case), "observation/gripper_position"
    with serve_case(tmp_path, case) as server, server.connect() as wire:
        assert np.array_equal(wire.ask(message | {key: message[key].item()})["actions"], wire.ask(message)["actions"])


def test_a_dot_may_stand_for_a_slash(tmp_path):
    case = find_case("openpi-pi05-droid/native")
    message = {key.replace("/", "."): value for key, value in case_message(case).items()}
    with serve_case(tmp_path, case) as server, server.connect() as wire:
        assert case.error(wire.ask(message)["actions"]) <= TOLERANCE


@pytest.mark.parametrize("value", [0, -5, 2**64 - 1, 1.5, "", "step 7", b"\xff"])
def test_the_id_is_echoed(bystander, value):
    assert bystander[0].ask(demo_message(id=value))["id"] == value


def test_each_seed_gives_other_noise_and_none_gives_fresh_noise(bystander):
    wire, expected = bystander
    chunks = [wire.ask(demo_message(seed=seed))["actions"] for seed in (..., ..., 2**64 - 1, 2**64 - 2)]
    assert len({chunk.tobytes() for chunk in [expected, *chunks]}) == 5


def test_fragments_with_a_ping_among_them(bystander):
    wire, expected = bystander
    message = pack(PLAIN)
    wire.socket.sendall(frame(message[:1], final=False) + frame(b"", CONTINUATION, final=False) + frame(b"abcd", PING))
    assert wire.expect(PONG) == b"abcd"
    wire.socket.sendall(frame(message[1:], CONTINUATION, final=False) + frame(b"", CONTINUATION))
    assert np.array_equal(wire.reply()["actions"], expected)


BAD = {
    "empty": (b"", "ends in the middle"),
    "cut short": (pack(PLAIN)[:-1], "ends in the middle"),
    "trailing bytes": (pack(PLAIN) + b"\0", "1 bytes follow"),
    "reserved byte": (b"\xc1", "not MessagePack"),
    "no map": (pack([1]), "must be a map"),
    "huge list announced": (b"\x81\xa1x\xdd\xff\xff\xff\xff", "more than 100000 values"),
    "huge map announced": (b"\xdf\xff\xff\xff\xff", "more than 100000 values"),
    "huge bytes announced": (b"\x81\xa1x\xc6\xff\xff\xff\xff", "ends in the middle"),
    "too deep": ({"extra": nested(16)}, "nested more than 16"),
    "long key": ({"x" * 513: 0}, "more than 512 bytes"),
    "NUL in a key": ({"state\0x": STATE}, "NUL"),
    "repeated field": (b"\x82" + 2 * msgpack.packb({"seed": 1})[1:], "seed is given twice"),
    "unknown camera": ({"wrist": IMAGE}, "expected observation.images.table (or table); received"),
    "unknown RGBA camera": ({"wrist": np.zeros((9, 9, 4), np.uint8)}, 'unknown camera "wrist"'),
    "many cameras": ({f"c{i}": IMAGE for i in range(64)}, "more than 64 images"),
    "camera twice": ({"observation.images.table": IMAGE}, "given twice"),
    "no camera": ({"table": None}, "at least one camera"),
    "grey image": ({"table": IMAGE[..., 0]}, "table: its shape is [48, 48]"),
    "int32 image": ({"table": IMAGE.astype("<i4")}, "its dtype is int32"),
    "floats to 255": ({"table": IMAGE.astype(float)}, "divide by 255"),
    "encoded image": ({"table": b"\xff\xd8"}, "no JPEG or PNG"),
    "wide image": ({"table": np.zeros((1, 8193, 3), np.uint8)}, "from 1 to 8192"),
    "empty image": ({"table": np.zeros((0, 4, 3), np.uint8)}, "from 1 to 8192"),
    "short data": ({"table": array(b"abc", "|u1", [48, 48, 3])}, "6912 bytes of data, not 3"),
    "overflowing shape": ({"table": array(b"", "|u1", [2**32, 2**32, 3])}, "elements"),
    "negative shape": ({"table": array(b"", "|u1", [-1, 0, 3])}, "axis 0"),
    "objects": ({"state": array(bytes(16), "|O8", [2])}, "dtype '|O8' is not supported"),
    "no state": ({"state": ...}, "state observation.state is missing"),
    "long state": ({"state": [1, 2, 3]}, "has 3 values"),
    "huge state": ({"state": np.zeros(5000)}, "at most 4096"),
    "square state": ({"state": np.eye(2)}, "one row"),
    "text state": ({"state": ["1", "2"]}, "found a string"),
    "NaN": ({"state": [np.nan, 0]}, "must be finite"),
    "no prompt": ({"prompt": ...}, "prompt"),
    "numeric prompt": ({"prompt": 3}, "prompt: expected a string"),
    "NUL in the prompt": ({"prompt": "do\0not"}, "NUL"),
    "invalid UTF-8": ({"prompt": b"\xff"}, "UTF-8"),
    "array id": ({"id": np.arange(2)}, "id: expected"),
    "negative seed": ({"seed": -1}, "seed: expected a whole number"),
    "seed and noise": ({"noise": np.zeros((16, 2))}, "give only one"),
    "transposed noise": ({"seed": ..., "noise": np.zeros((2, 16))}, "needs [16, 2]"),
    "short noise": ({"seed": ..., "noise": np.zeros((15, 2))}, "needs [16, 2]"),
    "ragged previous": ({"previous": [[0, 1], [2]]}, "rows differ"),
    "wide previous": ({"previous": np.zeros((4, 3))}, "not rows of 2"),
    "previous and played": ({"previous": np.zeros((4, 2)), "played": 1}, "give only one"),
    "played at first": ({"played": 3}, "no reply yet"),
    "LeRobot's previous": ({"prev_chunk_left_over": np.zeros((4, 2))}, "prev_chunk_left_over is not read"),
    "OpenTau's previous": ({"action_prefix": np.zeros((16, 2))}, "takes previous (in robot units)"),
    "lone delay": ({"delay": 3}, "no effect without previous"),
    "fractional delay": ({"played": 0, "delay": 1.5}, "delay: expected a whole number"),
    "schedule": ({"rtc_schedule": "cubic"}, "linear, exp, ones, zeros"),
    "no guidance": ({"rtc_guidance": 0}, "above 0"),
}


@pytest.mark.parametrize(("request_", "saying"), BAD.values(), ids=BAD)
def test_a_bad_request_is_explained_and_harms_no_other_client(server, bystander, request_, saying):
    server.refuses(request_ if isinstance(request_, bytes) else demo_message(**request_), saying)
    wire, expected = bystander
    assert np.array_equal(wire.ask(PLAIN)["actions"], expected)


def test_a_text_message_is_refused(server):
    with server.connect() as wire:
        wire.socket.sendall(frame(b"{}", TEXT))
        assert "binary" in wire.error()


def test_an_error_takes_its_place_among_the_replies(server):
    with server.connect() as wire:
        wire.send(demo_message(id=1), demo_message(state=...), demo_message(id=3))
        assert wire.reply()["id"] == 1
        assert "missing" in wire.error()


def test_played_stands_for_the_rest_of_this_clients_last_reply(server, bystander):
    with server.connect() as wire:
        last = wire.ask(demo_message(seed=5, played=0))["actions"]
        for played in (0, 4, 15, 16):
            steering = {"delay": 1, "state": STATE + 0.1, "seed": played}
            expected = bystander[0].ask(demo_message(previous=last[played:], **steering))["actions"]
            free = bystander[0].ask(demo_message(previous=None, **steering))["actions"]
            last = wire.ask(demo_message(played=played, **steering))["actions"]
            assert np.array_equal(last, expected)
            assert np.array_equal(last, free) == (played >= 16)


def test_played_may_not_overtake_a_reply(server):
    small = {"table": IMAGE[:8, :8]}
    with server.connect() as wire:
        with server.frozen():
            wire.send(demo_message(**small), demo_message(played=1, **small))
        wire.reply()
        assert "wait for each reply" in wire.error()


def test_played_may_not_overtake_a_reply_on_a_slow_link(server):
    """The reply goes out while the second request is still arriving, so its `played` cannot count that reply."""
    first, second = (frame(pack(demo_message(table=IMAGE[:8, :8], played=played))) for played in (0, 1))
    with server.connect() as wire:
        with server.frozen():
            wire.socket.sendall(first + second[:100])
        wire.reply()
        wire.socket.sendall(second[100:])
        assert "wait for each reply" in wire.error()
