"""Several frames under one key are used or refused, by the server and by Python alike, and never dropped."""

import json

import numpy as np
import pytest
from harness import TOLERANCE, find_case
from harness.package import open_case, pirun
from harness.server import case_message, serve_case
from pirun.remote import RemotePolicy

CASE = find_case("lerobot-pi05/native")
MESSAGE = case_message(CASE)
FRONT, WRIST = (MESSAGE.pop(f"observation.images.{name}") for name in ("front", "wrist"))
SMALL = np.zeros((8, 8, 3), np.uint8)


@pytest.fixture(scope="module", params=["local", "remote"])
def policy(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stacked")
    cameras = [{"name": "front", "aliases": ["views/0"]}, {"name": "wrist", "aliases": ["views/1"]}]
    (folder / "recipe.json").write_text(json.dumps({"cameras": cameras, "ignored_cameras": ["views/2", "spare"]}))
    if request.param == "local":
        with open_case(CASE, device="cpu", compile_mode="default", recipe=folder / "recipe.json") as local:
            yield local
        return
    with serve_case(folder, CASE, "--recipe=recipe.json") as server, RemotePolicy(server.address["url"]) as remote:
        yield remote


STACKS = {
    "array": np.stack([FRONT, WRIST]),
    "batch of one": np.stack([FRONT, WRIST])[None],
    "planar floats": np.stack([FRONT, WRIST]).transpose(0, 3, 1, 2) / np.float32(255),
    "list": [FRONT, WRIST],
    "with an ignored frame": np.stack([FRONT, WRIST, FRONT]),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_recipe_names_the_frames_of_a_stack(policy, name):
    assert CASE.error(policy.infer(MESSAGE | {"views": STACKS[name]})["actions"]) <= TOLERANCE


UNKNOWN = {
    "more/0": np.stack([SMALL] * 3),
    "more/0/0": np.zeros((2, 2, 3, 8, 8), np.float32),
    "more/1": [None, SMALL],
    "more/0/rgb": [{"rgb": SMALL}],
    "more": np.zeros((32, 32, 9), np.uint8),
    "lists": SMALL.tolist(),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_frames_under_an_unknown_key_are_refused(policy, name):
    with pytest.raises(pirun.Error, match=f'unknown camera "{name}"'):
        policy.infer(MESSAGE | {"front": FRONT, "wrist": WRIST, name.partition("/")[0]: UNKNOWN[name]})


def test_a_stack_is_never_taken_for_one_camera(policy):
    with pytest.raises(pirun.Error, match=r"front: its shape is \[2, 224, 224, 3\]"):
        policy.infer(MESSAGE | {"front": np.stack([FRONT, WRIST])})
    with pytest.raises(pirun.Error, match="more than 64 images"):
        policy.infer(MESSAGE | {"more": np.stack([SMALL] * 100)})


def test_other_arrays_and_ignored_stacks_pass(policy):
    others = {"depth": np.zeros((2, 8, 8, 1)), "poses": np.zeros((10, 8, 6)), "spare": np.stack([SMALL] * 2)}
    others |= {"cloud": [[0.0, 1.0, 2.0]] * 50, "notes": ["a", {"b": 1}], "none": np.zeros((0, 8, 8, 3), np.uint8)}
    assert CASE.error(policy.infer(MESSAGE | {"views": [FRONT, WRIST]} | others)["actions"]) <= TOLERANCE
