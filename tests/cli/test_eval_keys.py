"""pirun eval: from a dataset's keys to a policy's. Each dataset holds its policy's own actions, so a key that reached
the wrong input would show as an error."""

import numpy as np
import pytest
from harness.datasets import STATE
from harness.evaluation import Fixture, write_own_actions, write_tables
from harness.package import pirun as package

IMAGES = "observation.images."
SO101 = {IMAGES + "front": "front", IMAGES + "wrist": "wrist"}
DROID = {"exterior_image_1_left": "exterior_image_1_left", "wrist_image_left": "wrist_image_left"}
ALOHA = {IMAGES + name: name for name in ("cam_high", "cam_left_wrist", "cam_right_wrist")}
ROUNDING = 1e-5


def blank(folder, cameras, widths):
    return write_tables(folder, {key: [np.zeros((2, width))] for key, width in widths.items()}, cameras)


@pytest.mark.parametrize(
    ("name", "settings", "cameras", "states", "action"),
    [
        (
            "openpi-pi05-libero",
            {"preset": "pi05_libero"},
            {"image": "image", "wrist_image": "wrist_image"},
            {"state": 8},
            "actions",
        ),
        ("openpi-pi05-droid", {"preset": "pi05_droid"}, DROID, {"joint_position": 7, "gripper_position": 1}, "actions"),
        ("openpi-pi0-aloha", {"preset": "pi0_aloha"}, ALOHA, {STATE: 14}, "action"),
        (
            "lerobot-pi05-libero",
            {},
            {IMAGES + "eye_in_hand": "image2", IMAGES + "agentview": "image"},
            {STATE: 8},
            "action",
        ),
        ("lerobot-pi05-libero", {}, {IMAGES + "image": "image", IMAGES + "image2": "image2"}, {STATE: 8}, "action"),
        ("smolvla-so101", {"allow": "missing-camera"}, SO101, {STATE: 6}, "action"),
    ],
)
def test_keys_are_found_by_their_names(tmp_path, name, settings, cameras, states, action):
    fixture = Fixture(name, steps=2, **settings)
    result = fixture.evaluate(write_own_actions(tmp_path / "own", fixture, cameras, states, action, 2), every=3)
    assert result["frames"] == 2
    assert result["share"] < ROUNDING
    assert (result["keys"]["state"], result["keys"]["action"]) == (list(states), [action])


def test_keys_are_mapped_by_hand(tmp_path):
    fixture = Fixture("lerobot-pi05", steps=2)
    cameras = {"wrist": "front", "hand": "wrist"}
    folder = write_own_actions(tmp_path / "own", fixture, cameras, {"arm": 5, "gripper": 1}, "command", 2)
    pairs = ["wrist=front", f"hand={IMAGES}wrist", "arm=state", "gripper=state", "command=action"]
    assert fixture.evaluate(folder, every=3, map=pairs)["share"] < ROUNDING


def test_a_state_in_parts_is_cut_from_a_whole_one_only_by_hand(tmp_path):
    fixture = Fixture("openpi-pi05-droid", preset="pi05_droid", steps=2)
    folder = write_own_actions(tmp_path / "own", fixture, DROID, {STATE: 8}, episodes=2)
    with pytest.raises(package.RequestError, match=r"no column observation/joint_position.*DATASET_KEY=state"):
        fixture.evaluate(folder)
    assert fixture.evaluate(folder, every=3, map=f"{STATE}=state")["share"] < ROUNDING


def test_a_missing_camera_must_be_allowed_and_an_unused_one_gets_a_note(tmp_path):
    fixture = Fixture("lerobot-pi05", steps=2)
    folder = blank(tmp_path / "data", ["front", "hand"], {STATE: 6, "action": 6})
    with pytest.raises(package.RequestError, match=rf"front, hand;.*--map DATASET_KEY={IMAGES}wrist.*missing-camera"):
        fixture.evaluate(folder)
    assert fixture.evaluate(folder, allow="missing-camera")["notes"][:2] == [
        "The policy does not use the dataset's camera hand.",
        f"The policy runs without its camera {IMAGES}wrist.",
    ]


def test_a_required_camera_cannot_be_allowed_to_be_missing(tmp_path):
    folder = blank(tmp_path / "data", ["image"], {"state": 8, "actions": 7})
    with pytest.raises(package.RequestError, match=r"--map DATASET_KEY=observation/wrist_image$"):
        Fixture("openpi-pi05-libero", preset="pi05_libero").evaluate(folder, allow="all")


@pytest.mark.parametrize(
    ("cameras", "widths", "pairs", "saying"),
    [
        (["a", "b"], {STATE: 6, "action": 6}, [], "cameras are a, b"),
        (["images.front", "observation.front", "wrist"], {STATE: 6, "action": 6}, [], "could give images.front for"),
        (SO101, {STATE: 7, "action": 6}, [], "observation.state has 7 values, but the policy's .* has 6"),
        (SO101, {STATE: 6, "action": 5}, [], "action has 5 values, but the policy's action has 6"),
        (SO101, {STATE: 6, "command": 6}, [], "no column action; its columns are observation.state, command"),
        (SO101, {STATE: 6, "command": 6}, ["action=command"], "the dataset's key comes first"),
        (SO101, {STATE: 6, "action": 6}, ["front=top"], 'the policy has no key "top"'),
        (SO101, {STATE: 6, "action": 6}, ["front=state"], "only one of .* is a camera"),
        (SO101, {STATE: 6, "action": 6}, ["front=front", "wrist=front"], "both .* are given"),
        (SO101, {STATE: 6, "action": 6}, ["wrist=front"], f"--map took the dataset's {IMAGES}wrist for {IMAGES}front,"),
        (SO101, {STATE: 6, "action": 6}, [f"{STATE}=action"], f"--map took the dataset's {STATE} for action,"),
        (SO101, {STATE: 6, "action": 6}, ["action=state"], f"--map took the dataset's action for {STATE},"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, cameras, widths, pairs, saying):
    with pytest.raises(package.RequestError, match=saying):
        Fixture("lerobot-pi05").evaluate(blank(tmp_path / "data", cameras, widths), map=pairs)
