"""A history that is given to Python's Policy, a server or a fleet, and what is refused or warned of."""

import collections
import contextlib
import io
import json
import threading

import numpy as np
import pytest
from harness import TOKENIZER_MODEL, TOLERANCE, action_error, find_case
from harness.fleet import converse
from harness.memory import FRONT, MEM, STATE, WRIST, codes_of, history_of, request_at, seen_at, variant
from harness.package import pirun
from harness.server import Server, case_message, demo_message, pack, serve_case, unpack
from PIL import Image
from pirun.fleet.replica import warm_up
from pirun.remote import RemotePolicy
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

FLAGS = [f"--tokenizer={TOKENIZER_MODEL}", "--steps=1", "--threads=1"]


def open_policy(model=MEM.checkpoint, **settings):
    quick = {"device": "cpu", "compile_mode": "default", "tokenizer": TOKENIZER_MODEL, "steps": 1, "threads": 1}
    return pirun.Policy(model, **quick | settings)


@pytest.fixture(scope="module")
def policy():
    with open_policy(max_batch=4) as opened:
        yield opened


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), MEM.checkpoint, *FLAGS) as started:
        yield started


def encoded(frame, kind):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, kind)
    return file.getvalue()


def with_frames(observation, change):
    return observation | {camera: change(observation[camera]) for camera in (FRONT, WRIST)}


def is_warned(result):
    return "missing-history" in codes_of(result["warnings"])


# ---- Forms ----


def test_frames_of_a_history_may_have_any_form(policy, server):
    jpegs = [with_frames(seen, lambda frame: encoded(frame, "JPEG")) for seen in history_of(0, 1)]
    decoded = [with_frames(seen, lambda file: np.asarray(Image.open(io.BytesIO(file)))) for seen in jpegs]
    expected = policy.infer(request_at(2), history=decoded)["actions"]
    assert not np.array_equal(policy.infer(request_at(2), history=decoded[::-1])["actions"], expected)
    for history in jpegs, tuple(decoded), collections.deque(decoded), [seen | {"seed": 7} for seen in decoded]:
        assert action_error(policy.infer(request_at(2), history=history)["actions"], expected) <= TOLERANCE
    with server.openpi() as client:
        assert action_error(client.infer(request_at(2, history=jpegs))["actions"], expected) <= TOLERANCE


def test_the_order_of_channels_holds_for_the_history_unless_that_has_its_own(policy):
    def as_bgr(observation):
        return with_frames(observation, lambda frame: frame[..., ::-1])

    history = [
        as_bgr(seen_at(0)),
        as_bgr(seen_at(1)) | {"channel_order": None},
        seen_at(2) | {"channel_order": "rgb"},
        with_frames(seen_at(3), lambda frame: encoded(frame, "PNG")),
    ]
    got = policy.infer(as_bgr(request_at(4)), history=history, channel_order="bgr")["actions"]
    assert np.array_equal(got, policy.infer(request_at(4), history=history_of(0, 1, 2, 3))["actions"])


def test_a_batch_may_mix_lengths_and_a_bad_history_fails_alone(policy):
    requests = [request_at(9, history=history_of(*range(length))) for length in (5, 0, 2)]
    bad = request_at(9, history=[seen_at(0) | {WRIST: None}])
    first, refused, *rest = policy.infer_batch([requests[0], bad, *requests[1:]])
    assert isinstance(refused, pirun.RequestError)
    for result, request in zip([first, *rest], requests, strict=True):
        assert action_error(result["actions"], policy.infer(request)["actions"]) <= TOLERANCE


def test_the_default_limits_take_six_frames_of_three_720p_cameras(tmp_path):
    recipe = tmp_path / "recipe.json"
    recipe.write_text(json.dumps({"cameras": [FRONT, WRIST, "top"]}))
    frame = np.zeros((720, 1280, 3), np.uint8)
    frame[:360] = 200
    with Server(tmp_path, MEM.checkpoint, *FLAGS, f"--recipe={recipe}") as server, server.openpi() as client:
        assert json.loads(server.get("/describe").text)["max_message_bytes"] == 6 * 32 << 20
        results = []
        for form in frame, encoded(frame, "PNG"):
            seen = seen_at(0) | dict.fromkeys([FRONT, WRIST, "top"], form)
            results.append(client.infer(request_at(0) | seen | {"history": [seen] * 5})["actions"])
    assert np.array_equal(*results)


def test_a_limit_that_was_given_is_kept(tmp_path):
    with Server(tmp_path, MEM.checkpoint, *FLAGS, "--max-message=2") as server:
        assert json.loads(server.get("/describe").text)["max_message_bytes"] == 2 << 20


def test_a_proxy_that_hangs_up_on_a_large_message_is_not_asked_again():
    def greet(connection):
        connection.send(pack({}))
        with contextlib.suppress(ConnectionClosed):
            connection.recv()

    with serve(greet, "127.0.0.1", 0, max_size=100) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{proxy.socket.getsockname()[1]}"
        with RemotePolicy(url, timeout=60) as remote, pytest.raises(pirun.ServerError, match=r"too large.*JPEG"):
            remote.infer({"prompt": "a" * 200})


# ---- Refusals ----


@pytest.mark.parametrize(
    ("history", "saying"),
    [
        (history_of(*range(6)), "it has 6 observations, but the policy remembers 5"),
        (seen_at(0), "history: expected a list"),
        (np.zeros((2, 6)), "history: expected a list"),
        ([seen_at(0), None], "observation 1: expected a map"),
        ([np.zeros(6)], "observation 0: expected a map"),
        ([seen_at(0) | {"history": history_of(1)}], "observation 0: it has a history of its own"),
        ([seen_at(0), seen_at(1) | {WRIST: None}], f"observation 1 of the history: it lacks camera {WRIST}"),
        ([seen_at(0) | {"top": seen_at(1)[FRONT]}], 'observation 0 of the history: unknown camera "top"'),
        ([seen_at(0) | {FRONT: b"\xff\xd8\xff\xe0"}], f"observation 0: {FRONT}"),
        ([seen_at(0) | {"channel_order": "grb"}], "observation 0: channel_order: expected one of"),
        ([seen_at(0) | {STATE: None}], f"observation 0 of the history: the state {STATE} is missing"),
        ([seen_at(0) | {STATE: np.ones(5)}], "observation 0 of the history: the state has 5 values"),
        ([seen_at(0) | {STATE: np.full(6, np.nan)}], "must be finite"),
        ([seen_at(0) | {STATE: np.full(6, 2048)}], "state-range"),
    ],
    ids=range(14),
)
def test_a_bad_history_is_refused(policy, server, history, saying):
    with pytest.raises(pirun.RequestError) as refusal:
        policy.infer(request_at(9), history=history)
    assert saying in str(refusal.value)
    server.refuses(request_at(9, history=history), saying)


def test_a_policy_without_a_memory_refuses_a_history_but_not_any_key_of_that_name(tmp_path):
    with (
        pirun.Policy("demo") as local,
        Server(tmp_path, "demo") as server,
        RemotePolicy(server.address["url"], timeout=600) as remote,
    ):
        for policy in local, remote:
            for history in [demo_message()], [{"state": [0.5, 1.5]}]:
                with pytest.raises(pirun.Error, match="the policy has no memory"):
                    policy.infer(demo_message(history=history))
            for history in [{"other": 1}], np.zeros((2, 2)):
                with pytest.raises(pirun.RequestError, match="the policy has no memory"):
                    policy.infer(demo_message(), history=history)
            expected = policy.infer(demo_message())["actions"]
            for history in [], ["reach"], [{"role": "user"}], {"state": 1}:
                assert np.array_equal(policy.infer(demo_message(history=history))["actions"], expected)


def test_a_history_that_is_padded_with_black_frames_is_warned_of(policy):
    result = policy.infer(request_at(1), history=[with_frames(seen_at(0), np.zeros_like)])
    assert [w["subject"] for w in result["warnings"] if w["code"] == "blank-camera"] == [FRONT, WRIST]


# ---- A history that is missing ----


def test_only_a_robots_first_call_may_lack_a_history():
    with open_policy(max_batch=2) as policy:
        policy.infer(request_at(0), dry_run=True)
        first = policy.infer(request_at(0))
        assert is_warned(first)
        with pytest.raises(pirun.RequestError, match=r"no history.*allow=missing-history"):
            policy.infer(request_at(0))
        declared = policy.infer(request_at(0), history=[])
        assert not is_warned(declared) and np.array_equal(declared["actions"], first["actions"])

        policy.infer_batch([request_at(0)], robots=["old"])
        new, old = policy.infer_batch([request_at(0)] * 2, robots=["new", "old"])
        assert is_warned(new) and "no history" in str(old)


def test_a_chunk_is_never_continued_without_a_history(server):
    server.refuses(request_at(0, previous=np.full((5, 6), 20.0)), "no history", "--allow missing-history")


def test_a_new_connection_does_not_start_an_episode(server):
    with RemotePolicy(server.address["url"], timeout=600) as remote:
        assert is_warned(remote.infer(request_at(0)))
        for _ in range(2):  # the server hangs up after the first
            with pytest.raises(pirun.ServerError, match="no history"):
                remote.infer(request_at(1))
        assert not is_warned(remote.infer(request_at(1), history=history_of(0)))
        remote.reset()
        assert is_warned(remote.infer(request_at(0)))


def test_it_can_be_allowed(tmp_path):
    with serve_case(tmp_path, MEM) as server, RemotePolicy(server.address["url"], timeout=600) as remote:
        for _ in range(2):
            result = remote.infer(case_message(MEM))
            assert is_warned(result) and MEM.error(result["actions"]) <= TOLERANCE
            remote.close()


@pytest.mark.parametrize(("length", "warned"), [(0, True), (1, True), (2, False)])
def test_a_history_that_never_fills_is_warned_of(tmp_path, length, warned):
    request = request_at(9, history=history_of(*range(length)))
    with open_policy(variant(tmp_path, memory_frames=3, memory_stride=2).checkpoint) as policy:
        assert [is_warned(policy.infer(request)) for _ in range(6)] == [False] * 4 + [warned] * 2
        assert not is_warned(policy.infer(request_at(9, history=history_of(*range((length + 1) % 3)))))


def test_the_rows_that_were_played_show_that_a_history_is_due(server):
    with server.connect() as wire:
        replies = [wire.ask(request_at(0, history=[], played=played)) for played in (0, 25, 4, 1)]
    assert [is_warned(reply) for reply in replies] == [False, False, False, True]


@pytest.mark.parametrize(("row", "warned"), [(-1, [False, False, True]), (0, [False] * 3)])
def test_so_does_a_robot_that_is_at_each_chunks_end(row, warned):
    results, moved = [], {}
    with open_policy(allow="state-range,action-range") as policy:
        for tick in range(3):
            results.append(policy.infer(request_at(tick) | moved, history=[]))
            moved = {STATE: results[-1]["actions"][row]}
    assert [is_warned(result) for result in results] == warned


@pytest.mark.parametrize(
    ("kind", "mistake"),
    [
        ({}, lambda now: [now] * 5),
        ({}, lambda now: [seen_at(0), now]),
        ({}, lambda now: [now | {STATE: seen_at(0)[STATE]}]),
        ({"images": False}, lambda now: [now] * 2),
    ],
    ids=["padded", "with the current one", "reused frames", "reused states"],
)
def test_a_history_of_copies_is_warned_of_unless_the_robot_rests(tmp_path, kind, mistake):
    with open_policy(variant(tmp_path, **kind).checkpoint) as policy:
        results = [policy.infer(request_at(tick), history=mistake(seen_at(tick))) for tick in (1, 2, 2)]
    assert [is_warned(result) for result in results] == [True, True, False]


def test_a_memory_of_one_frame_needs_and_takes_no_history(tmp_path):
    with open_policy(variant(tmp_path, memory_frames=1).checkpoint) as policy:
        assert not any(is_warned(policy.infer(request_at(0), history=history)) for history in (None, None, []))
        with pytest.raises(pirun.RequestError, match="remembers 0"):
            policy.infer(request_at(1), history=history_of(0))


# ---- Fleets ----


def test_a_fleet_takes_a_history_and_remembers_who_has_acted():
    case = find_case("lerobot07-pi05-mem/three-frames")
    with open_policy(steps=None) as policy:
        _, _, reply, error, _ = converse(policy, case_message(case), request_at(0))
    assert case.error(unpack(reply["bytes"])["actions"]) <= TOLERANCE
    assert "no history" in error["text"]


def test_a_fleet_times_a_full_history_as_clients_set_their_timeout_by_it(policy, monkeypatch):
    lengths, infer = [], policy.infer

    def count_history(observation, **keywords):
        lengths.append(len(keywords["history"]))
        return infer(observation, **keywords)

    monkeypatch.setattr(policy, "infer", count_history)
    warm_up(policy)
    assert lengths == [5]
