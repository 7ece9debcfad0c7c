"""Matches LeRobot's features and batches to the cameras and the state that a recipe lists."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pirun
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.utils.feature_spec import FeatureSpec
from numpy.typing import NDArray
from pirun._statistics import usual_values

CAMERA_PREFIX = "observation.images."
STATE = "observation.state"

logger = logging.getLogger("pirun")


def check_joint_order(given: Sequence[str], trained: Sequence[str], what: str) -> None:
    """A robot may have other names for its joints. A known name in another column would move the wrong joint."""
    joints = [name.removesuffix(".pos") for name in trained]  # robots add that, and datasets may not
    for column, name in enumerate(given):
        joint = name.removesuffix(".pos")
        if joint in joints and joints.index(joint) != column:
            raise ValueError(
                f"{what} has {name} in column {column}, but the policy was trained with it in column "
                f"{joints.index(joint)}; use the order {', '.join(trained)}"
            )


def as_bytes_if_exact(image: NDArray[Any]) -> NDArray[Any]:
    """LeRobot has divided the camera's bytes by 255. As bytes again, they are a quarter of the size to send."""
    if image.dtype != np.float32:
        return image
    with np.errstate(invalid="ignore"):
        rounded = np.rint(image * 255).astype(np.uint8)
    return rounded if np.array_equal(rounded / np.float32(255), image) else image


def _robot_keys(camera: Mapping[str, Any]) -> set[str]:
    """The keys under which a robot or a simulator can deliver this camera."""
    names = [camera["name"], *camera["aliases"]]
    return {name if name.startswith("observation.") else CAMERA_PREFIX + name for name in names}


def is_warm_up(batch: Mapping[str, Any], index: int) -> bool:
    """lerobot-policy-server warms up on zeros, with this task, and plays none of the actions."""
    task = batch.get("task")
    prompt = task[index] if isinstance(task, list | tuple) else task
    inputs = (value[index] for key, value in batch.items() if key == STATE or key.startswith("observation.image"))
    return prompt == "warmup" and not any(value.any() for value in inputs)


class Inputs:
    def __init__(self, recipe: Mapping[str, Any], *, sent_to_server: bool = False) -> None:
        self.recipe = recipe
        self.sent_to_server = sent_to_server
        self.state_width: int = sum(part["width"] for part in recipe["state"]["parts"])
        self.trained_cameras = [camera for camera in recipe["cameras"] if not camera["spare"]]
        self.ignored_keys: set[str] = set()

        # The recipe's name for each key. An exact key goes in last, so that it wins over a derived one.
        self.camera_names = {key: camera["name"] for camera in recipe["cameras"] for key in _robot_keys(camera)}
        for camera in recipe["cameras"]:
            self.camera_names |= dict.fromkeys([camera["name"], *camera["aliases"]], camera["name"])

    def features(self) -> dict[str, PolicyFeature]:
        """What LeRobot may demand of a robot or a simulator before it starts.

        LeRobot cannot express a choice of keys or of widths. Inputs that have one are left to pirun, which checks
        every observation.
        """
        features = {}
        if not self.recipe["state"]["min_width"]:
            features[STATE] = PolicyFeature(FeatureType.STATE, (self.state_width,))
        keys = [_robot_keys(camera) for camera in self.trained_cameras]
        if all(len(choices) == 1 for choices in keys):
            side = self.recipe["images"]["size"]
            features |= {key: PolicyFeature(FeatureType.VISUAL, (3, side, side)) for (key,) in keys}
        return features

    def check_served_features(self, features: Sequence[FeatureSpec]) -> None:
        """Frames may have any size, but the policy must use every feature that the server asks robots for."""
        for feature in features:
            if feature.name == STATE:
                check_joint_order(feature.names, self.recipe["state"]["names"] or [], f"the server's {STATE}")
            elif feature.kind != "rgb" or feature.name not in self.camera_names:
                cameras = ", ".join(camera["name"] for camera in self.recipe["cameras"])
                raise ValueError(f"the policy has no use for the feature {feature.name}; it takes {STATE}, {cameras}")
        if all(feature.name != STATE for feature in features):
            raise ValueError(f"the server's features lack {STATE}; `pirun lerobot` writes a complete list")

    def observation(self, batch: Mapping[str, Any], index: int) -> dict[str, Any]:
        """One item of a batch, as `pirun.Policy.infer` takes it."""
        task = batch.get("task")
        prompt = task[index] if isinstance(task, list | tuple) else task
        if prompt == "" and self.recipe["prompt"]["fallback"]:  # LeRobot's --task defaults to ""
            prompt = None

        images = self._images(batch, index)
        state = batch[STATE][index].numpy(force=True)

        # A server's guard would refuse zeros, if they are far from the training data.
        if is_warm_up(batch, index):
            state = usual_values(self.recipe["state"]["normalization"], len(state))
        return {"prompt": prompt} | images | self._state_parts(state)

    def _images(self, batch: Mapping[str, Any], index: int) -> dict[str, Any]:
        images = {}
        for key in self._camera_keys(batch):
            name = self.camera_names.get(key, key)
            if name in images:
                raise pirun.RequestError(f"two of the robot's cameras stand for {name}; check --rename_map")
            image = batch[key][index].numpy(force=True)
            images[name] = as_bytes_if_exact(image) if self.sent_to_server else image
        return images

    def _camera_keys(self, batch: Mapping[str, Any]) -> list[str]:
        """A camera that the policy lacks is left out, as LeRobot does, unless it may be a misnamed one."""
        known = [key for key in batch if key in self.camera_names]
        unknown = [key for key in batch if key not in known and key.startswith("observation.image")]
        present = {self.camera_names[key] for key in known}
        if any(camera["name"] not in present for camera in self.trained_cameras):
            return known + unknown  # pirun refuses an unknown camera, and lists its own
        for key in unknown:
            if key not in self.ignored_keys:
                logger.warning("the policy does not use the camera %s", key)
                self.ignored_keys.add(key)
        return known

    def _state_parts(self, state: NDArray[Any]) -> dict[str, Any]:
        """The last part takes all that is left, so that pirun sees a state of the wrong length."""
        parts = self.recipe["state"]["parts"]
        starts = np.cumsum([part["width"] for part in parts[:-1]], dtype=int)
        return {part["name"]: piece for part, piece in zip(parts, np.split(state, starts), strict=True)}
