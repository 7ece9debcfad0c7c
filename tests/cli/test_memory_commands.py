"""The command line on a policy with a memory (MEM)."""

import numpy as np
import pytest
from harness import FIXTURES, TOKENIZER_MODEL, find_case
from harness.memory import FRONT, MEM, WRIST, codes_of, history_of, request_at, variant
from harness.server import Server

MODEL = [MEM.checkpoint, f"--tokenizer={TOKENIZER_MODEL}", "--device=cpu", "--compile-mode=default"]
STATE, OTHER_STATE = "--state=10,20,30,40,10,20", "--state=40,30,20,10,40,30"
INFER = ["--prompt=pick up the cube", "--seed=0"]


def frames(name="a", cameras=(FRONT, WRIST)):
    return [f"--image={camera}={FIXTURES / f'images/{name}_224x224.png'}" for camera in cameras]


def test_a_lone_observation_is_warned_of_unless_it_is_declared_the_first(pirun):
    undeclared, declared = (
        pirun.json("infer", *MODEL, *INFER, STATE, *frames(), *more) for more in ([], ["--history"])
    )
    assert "missing-history" in codes_of(undeclared["warnings"])
    assert "missing-history" not in codes_of(declared["warnings"])
    assert undeclared["actions"] == declared["actions"]


@pytest.mark.parametrize(
    ("flags", "saying", "status"),
    [
        ([STATE, *frames()] * 7, "has 6 earlier observations, but the policy remembers 5", 1),
        ([STATE, STATE, *frames(), *frames(cameras=[FRONT])], "needs each key as often", 2),
        ([STATE] * 3 + frames() * 2, "2 frames of each camera but 3 states", 2),
        ([STATE, *frames() * 2], "observation 0 of the history: the state observation.state is missing", 1),
        ([STATE, STATE, *frames()], "observation 0 of the history: the policy needs at least one camera", 1),
    ],
    ids=range(5),
)
def test_a_bad_history_is_refused(pirun, flags, saying, status):
    pirun.refuses("infer", *MODEL, *INFER, "--history", *flags, saying=saying, status=status)


def test_a_previous_chunk_needs_a_history(pirun, tmp_path):
    np.save(tmp_path / "previous.npy", np.full((5, 6), 20, np.float32))
    flags = [STATE, *frames(), "--previous=previous.npy"]
    pirun.refuses("infer", *MODEL, *INFER, *flags, saying=["no history", "--allow missing-history"])


@pytest.mark.parametrize("flags", [[STATE, *frames() * 2], [STATE, STATE, *frames()]], ids=["image", "state"])
def test_a_forgotten_flag_is_named(pirun, flags):
    pirun.refuses("infer", *MODEL, *INFER, *flags, saying="add --history", status=2)


def test_a_policy_without_a_memory_refuses_a_history(pirun):
    model = [find_case("lerobot07-pi05/native").checkpoint, *MODEL[1:]]
    pirun.refuses("infer", *model, *INFER, "--history", *[STATE, *frames()] * 2, saying="has no memory")


@pytest.mark.parametrize("kind", ["images", "states"])
def test_what_is_not_remembered_may_be_given_once(pirun, tmp_path, kind):
    command = ["infer", variant(tmp_path, **{kind: False}).checkpoint, *MODEL[1:], *INFER, "--history"]
    needed = [OTHER_STATE] if kind == "images" else frames("b")
    pasts = [OTHER_STATE, *frames("b")], needed, []
    whole, short, none = (pirun.json(*command, *past, STATE, *frames())["actions"] for past in pasts)
    assert whole == short != none


def test_the_debug_pictures_are_of_the_current_frames(pirun, tmp_path):
    for folder, past in ("with", [STATE, *frames("b")]), ("without", []):
        pirun.succeeds("infer", *MODEL, *INFER, "--history", *past, STATE, *frames(), f"--save-images={folder}")
    with_past, without = ([file.read_bytes() for file in sorted((tmp_path / n).iterdir())] for n in ("with", "without"))
    assert len(with_past) == 4 and with_past == without


def test_a_recording_is_verified_with_its_histories(pirun, tmp_path):
    errors = []
    for folder, history in ("short", []), ("long", history_of(0, 1)):
        with Server(tmp_path, *MODEL, f"--record-dir={folder}") as server, server.connect() as wire:
            wire.ask(request_at(2, history=history))
        result = pirun.json("verify", *MODEL, "--precision=int16", f"--recording={folder}")
        assert result["passed"] and result["observations"] == 1
        errors.append(result["joints"])
    assert errors[0] != errors[1]
    plain = find_case("lerobot07-pi05/native").checkpoint
    pirun.refuses("verify", plain, *MODEL[1:], "--precision=int16", "--recording=long", saying="has no memory")


def test_made_up_observations_run(pirun):
    assert pirun.json("verify", *MODEL, "--precision=int16", "--observations=1", "--frame-size=32x24")["passed"]
    done = pirun.succeeds("bench", *MODEL, "--runs=1", "--warmup=0", "--batch=2", "--frame-size=32x24")
    assert "missing-history" not in done.stderr


def test_inspect_shows_the_memory(pirun):
    assert "up to 6 observations, 30 ticks apart" in pirun.succeeds("inspect", *MODEL).stdout


@pytest.mark.parametrize(("command", "cure"), [("lerobot", "pirun serve"), ("export", "ONNX")])
def test_what_cannot_hold_a_history_is_refused_by_name(pirun, tmp_path, command, cure):
    pirun.refuses(command, *MODEL[:2], "--output=out.onnx", saying=["MEM", cure])
    assert not (tmp_path / "out.onnx").exists()
