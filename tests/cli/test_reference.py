"""pirun against the NumPy reference, on checkpoints unlike the fixtures; and that reference against upstream."""

from dataclasses import replace

import numpy as np
import pytest
import workload
from harness import TINY, Checkpoint, Sizes, Tower, action_error, cases, reference
from PIL import Image

# float32 against float64. The tolerance for upstream's cases is wider, as both sides are float32 there.
TOLERANCE = 1e-4

FAMILIES = pytest.mark.parametrize("family", ["pi05", "pi0"])
MODES = ["IDENTITY", "MEAN_STD", "QUANTILES", "QUANTILE10", "MIN_MAX"]
SIZES = {
    "one-layer": Sizes(Tower(1, 16, 1), Tower(1, 3, 5), Tower(1, 4, 1), head=2, image=14),
    "ragged": Sizes(Tower(3, 48, 67), Tower(3, 37, 131), Tower(3, 22, 29), head=10, vocabulary=701, image=42),
    "aligned": Sizes(Tower(2, 64, 256), Tower(2, 128, 512), Tower(2, 64, 128), head=16, image=64, patch=16),
    "wide": Sizes(Tower(1, 272, 300), Tower(2, 300, 1100), Tower(2, 260, 530), head=72, image=28),
    "partial-patches": replace(TINY, image=53),
    "other-padding": replace(TINY, padded_state=9, padded_action=13, image=30, patch=5),
}


@pytest.mark.parametrize("case", [case for case in cases("lerobot-*") if "rtc" not in case.options], ids=str)
def test_the_reference_agrees_with_lerobot(case):
    frames = {key: np.asarray(Image.open(case.folder / file)) for key, file in case.data["images"].items()}
    observation = workload.Observation(case.data["prompt"], np.float32(case.data["state"]), frames, case.array("noise"))
    ids, actions = reference.infer(Checkpoint(case.checkpoint), observation, case.options.get("steps"))
    assert ids == case.data["token_ids"]
    assert case.error(actions) < 2e-5


def check(pirun, checkpoint, observation, *flags, expected=None):
    ids, actions = expected or reference.infer(checkpoint, observation)
    result = pirun.json("infer", checkpoint, *observation.save(pirun.folder), *flags)
    assert result["token_ids"] == ids
    assert action_error(np.array(result["actions"]), actions) < TOLERANCE
    return result


@FAMILIES
@pytest.mark.parametrize("sizes", SIZES)
def test_sizes_come_from_the_tensors(pirun, tmp_path, family, sizes):
    checkpoint = Checkpoint.random(tmp_path / "model", SIZES[sizes], family=family, horizon=11, steps=3)
    check(pirun, checkpoint, checkpoint.observe(1))


@FAMILIES
@pytest.mark.parametrize(("dtype", "other"), [("BF16", "F32"), ("BF16", "BF16"), ("F16", "F32"), ("F16", "F16")])
def test_stored_types(pirun, tmp_path, family, dtype, other):
    checkpoint = Checkpoint.random(tmp_path / "model", SIZES["ragged"], family=family, dtype=dtype, other_dtype=other)
    check(pirun, checkpoint, checkpoint.observe(2), "--preprocessing=0.5")  # bfloat16 vision is a sign of 0.4


@FAMILIES
@pytest.mark.parametrize(
    ("state", "action", "horizon", "steps"), [(1, 1, 1, 1), (32, 32, 7, 2), (8, 7, 130, 3), (3, 14, 16, 25)]
)
def test_robots_and_horizons(pirun, tmp_path, family, state, action, horizon, steps):
    checkpoint = Checkpoint.random(
        tmp_path / "model", family=family, state_width=state, action_width=action, horizon=horizon, steps=steps
    )
    check(pirun, checkpoint, checkpoint.observe(3))


@FAMILIES
@pytest.mark.parametrize("mode", range(len(MODES)), ids=MODES)
def test_normalisation_modes(pirun, tmp_path, family, mode):
    checkpoint = Checkpoint.random(
        tmp_path / "model", family=family, state_mode=MODES[mode], action_mode=MODES[mode - 1]
    )
    observation = checkpoint.observe(4)
    if MODES[mode] == "IDENTITY":
        observation.state /= 100
    check(pirun, checkpoint, observation)


@FAMILIES
@pytest.mark.parametrize("mode", ["MEAN_STD", "QUANTILES", "MIN_MAX"])
def test_a_joint_that_never_moved(pirun, tmp_path, family, mode):
    checkpoint = Checkpoint.random(tmp_path / "model", family=family, state_mode=mode, action_mode=mode)
    for file in ("*_normalizer*", "*_unnormalizer*"):
        with checkpoint.edit_tensors(file) as statistics:
            for name, values in statistics.items():
                values[2] = 0 if name.endswith(".std") else 12.5
    result = check(pirun, checkpoint, checkpoint.observe(5))
    assert np.allclose(np.array(result["actions"])[:, 2], 12.5)


@FAMILIES
@pytest.mark.parametrize("given", [(0, 1, 2, 3), (3, 1, 0, 2), (2, 0), (3,)], ids=str)
def test_cameras_go_in_the_order_of_the_config(pirun, tmp_path, family, given):
    cameras = ("observation.images.z top", "observation.image", "observation.images.caméra", "observation.images.a")
    checkpoint = Checkpoint.random(tmp_path / "model", family=family, cameras=cameras)
    observation = checkpoint.observe(6)
    observation.frames = {cameras[i]: observation.frames[cameras[i]] for i in given}
    result = check(pirun, checkpoint, observation, "--allow=missing-camera")
    assert result["cameras"] == [cameras[i] for i in sorted(given)]


@pytest.mark.parametrize(("width", "height"), [(56, 56), (57, 56), (7, 5), (31, 200), (333, 101)])
def test_frame_sizes(pirun, tmp_path, width, height):
    checkpoint = Checkpoint.random(tmp_path / "model")
    check(pirun, checkpoint, checkpoint.observe(7, width, height))


def as_converted_from_openpi(name):
    """Without `model.`, and with the other family's name for the time layers."""
    name = name.removeprefix("model.")
    return name.removeprefix("action_") if "action_time_mlp" in name else name.replace("time_mlp", "action_time_mlp")


LAYOUTS = {
    "no-model-prefix": lambda name: name.removeprefix("model."),
    "converted": as_converted_from_openpi,
    "flat-vision-tower": lambda name: name.replace("vision_tower.vision_model.", "vision_tower."),
    "no-heads": lambda name: None if "lm_head" in name else name,
    "tied": lambda name: None if "lm_head" in name else name.replace("model.language_model.embed_tokens", "lm_head"),
}


@FAMILIES
@pytest.mark.parametrize("layout", LAYOUTS)
def test_tensor_layouts(pirun, tmp_path, family, layout):
    checkpoint = Checkpoint.random(tmp_path / "model", family=family)
    observation = checkpoint.observe(8)
    expected = reference.infer(checkpoint, observation)
    with checkpoint.edit_tensors() as tensors:
        renamed = {LAYOUTS[layout](name): tensors.pop(name) for name in reversed(list(tensors))}
        tensors.update({name: values for name, values in renamed.items() if name})
    check(pirun, checkpoint, observation, "--preprocessing=0.5", expected=expected)  # so is a tied embedding


@FAMILIES
def test_every_input_moves_a_random_policy(tmp_path, family):
    """Otherwise the comparisons above, and the benchmark's, could pass with an input ignored."""
    checkpoint = Checkpoint.random(tmp_path / "model", family=family)
    first, other = checkpoint.observe(1), checkpoint.observe(2)
    _, actions = reference.infer(checkpoint, first)
    swapped = dict(zip(first.frames, reversed(first.frames.values()), strict=True))
    for change in ({"state": other.state}, {"frames": swapped}, {"prompt": first.prompt.replace("red", "blue")}):
        assert action_error(reference.infer(checkpoint, replace(first, **change))[1], actions) > 30 * TOLERANCE
