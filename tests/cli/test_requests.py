"""Observations that do not fit the policy are refused by cause, and doubtful ones warn once."""

import resource
import sys
from dataclasses import replace

import numpy as np
import pytest
import random_checkpoint
import tensor_file
from harness import SANITIZED, TINY, Checkpoint, Tower, find_case

CASE = find_case("lerobot-pi05/native")
FRONT, WRIST = CASE.data["images"]
PICTURE = CASE.data["images"][FRONT]


def infer(**changes):
    return ["infer", CASE.checkpoint, *CASE.flags(**changes)]


def warnings(done):
    return [line for line in done.stderr.splitlines() if line.startswith("pirun: warning:")]


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"state": [1, 2, 3, 4, 5]}, ["5", "6"]),
        ({"state": [1] * 32}, ["32", "6"]),
        ({"state": None}, "state"),
        ({"state": [0, 0, "nan", 0, 0, 0]}, "finite"),
        ({"state": [0, 0, 0, 0, 0, "-inf"]}, "finite"),
        ({"state": ["1e999", 0, 0, 0, 0, 0]}, "finite"),
        ({"state": {"joints": [0] * 6}}, ["joints", "observation.state"]),
        ({"images": {FRONT: PICTURE, "observation.images.writs": PICTURE}}, ["observation.images.writs", FRONT, WRIST]),
        ({"images": None}, [FRONT, WRIST]),
        ({"images": {FRONT: "absent.png"}}, "absent.png"),
        ({"prompt": None}, "prompt"),
        ({"noise": "native.actions.npy"}, ["[50, 6]", "[50, 32]"]),
        ({"noise": "native.json"}, "native.json"),
    ],
    ids=str,
)
def test_a_request_that_does_not_fit(pirun, tmp_path, changes, saying):
    pirun.refuses(*infer(**changes), "--output=a.npy", saying=saying)
    assert not list(tmp_path.iterdir())


def test_an_input_given_twice(pirun):
    pirun.refuses(*infer(), f"--image={FRONT}={CASE.folder / PICTURE}", saying=FRONT)
    pirun.refuses(*infer(), "--state=0,0,0,0,0,0", saying="state")


@pytest.mark.parametrize("state", ["15,5 -20,5 30,5", "1 2 3 4 5,6"])
def test_commas_that_may_be_decimal_are_refused(pirun, state):
    pirun.refuses(*infer(state={}), f"--state={state}", saying="decimal", status=2)


def test_a_prompt_that_is_not_utf8(pirun):
    pirun.refuses(*infer(prompt=None), b"--prompt=caf\xe9", saying="UTF-8")


@pytest.mark.parametrize(
    ("flag", "array", "saying"),
    [
        ("--noise", np.zeros((32, 50)), "[32, 50]"),
        ("--noise", np.full((50, 32), np.nan), "finite"),
        ("--previous", np.zeros((6, 10)), "10 columns"),
        ("--previous", np.full((10, 6), np.inf), "finite"),
    ],
)
def test_arrays_that_do_not_fit(pirun, tmp_path, flag, array, saying):
    np.save(tmp_path / "array.npy", array)
    pirun.refuses(*infer(), flag, "array.npy", saying=saying)


def test_a_sound_request_gives_no_warning(pirun):
    assert warnings(CASE.check(pirun)) == []


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"images": {FRONT: PICTURE}}, WRIST),
        ({"prompt": "pick up the cube " * 100}, "200"),
        ({"prompt": " "}, "the prompt is empty"),
        ({"state": [0, 0, 5000, 0, 0, 0]}, "elbow_flex"),
    ],
)
def test_a_doubtful_request_warns(pirun, changes, saying):
    (warning,) = warnings(pirun.succeeds(*infer(**changes)))
    assert saying in warning


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_actions_that_are_not_finite_are_never_returned(pirun, tmp_path, value):
    copy = Checkpoint.copy(CASE.checkpoint, tmp_path / "copy")
    with copy.edit_tensors() as tensors:
        tensors["model.action_out_proj.bias"][1] = value
    pirun.refuses("infer", copy, *CASE.flags(), "--output=a.npy", saying="finite")
    assert not (tmp_path / "a.npy").exists()


@pytest.mark.skipif(SANITIZED or sys.platform != "linux", reason="needs a working limit on the address space")
def test_too_little_memory(pirun, tmp_path):
    """The large tensors are holes in the file, so they cost nothing to write."""
    checkpoint = Checkpoint.random(tmp_path / "model")
    sizes = replace(TINY, language=Tower(12, 1024, 16384), expert=replace(TINY.expert, layers=12))
    weights = random_checkpoint.all_weights(random_checkpoint.Policy(sizes))
    tensor_file.write(checkpoint / "model.safetensors", {w.name: tensor_file.Pending("F32", w.shape) for w in weights})
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))}
    flags = checkpoint.observe().save(tmp_path)
    pirun.refuses("infer", checkpoint, *flags, "--device=cpu", "--threads=1", saying=["memory", "GB"], **limited)


@pytest.mark.parametrize(
    "form", ["array([{}], dtype=float32)", "state=tensor([[{}]], device='cuda:0')", "np.array([{}])"]
)
def test_a_state_as_python_prints_it(pirun, form):
    state = form.format(",\n  ".join(map(str, CASE.data["state"])))
    assert pirun.json(*infer(state=None), "--state", state)["token_ids"] == CASE.data["token_ids"]


def test_actions_are_not_written_under_another_formats_name(pirun):
    pirun.refuses(*infer(), "--output=actions.csv", saying=".npy", status=2)
