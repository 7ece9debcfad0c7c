"""Reads an observation by the rules of `pirun serve`, so that the same dictionary works here and there."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._library import Image, Request, State
from .errors import RequestError

Observation = Mapping[str, Any]

RTC_SETTINGS = ("rtc_mode", "rtc_horizon", "rtc_schedule", "rtc_guidance")
FIELDS = ("prompt", "task", "seed", "noise", "previous", "played", "delay", *RTC_SETTINGS)
# Whoever gives one of these takes real-time chunking to be on, so ignoring it would hide that it is not.
UPSTREAM_FIELDS = ("prev_chunk_left_over", "inference_delay", "execution_horizon", "action_prefix")
SCHEDULES = ("linear", "exp", "ones", "zeros")  # as in pirun_rtc_schedule
MODES = ("guided", "trained")  # as in pirun_rtc_mode
MAX_DEPTH = 16
MAX_INT = 2**31 - 1
SMALLEST_SIDE = 8
MOST_CHANNELS = 48
MAX_IMAGES = 64


def as_array(value: Any, rank: int) -> NDArray[Any]:
    """Without leading axes of length 1, such as a batch's, as long as `rank` are left."""
    array = np.asarray(value)
    while array.ndim > rank and array.shape[0] == 1:
        array = array[0]
    return array


def as_numbers(value: Any, rank: int, dtype: type[np.floating[Any]]) -> NDArray[Any]:
    array = as_array(value, rank)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"expected real numbers, but the dtype is {array.dtype}")
    return np.require(array, dtype, ["C", "A"])


def as_rows(value: Any, width: int) -> NDArray[Any]:
    rows = as_numbers(value, 2, np.float32)
    if rows.size > 0 and (rows.ndim != 2 or rows.shape[1] != width):
        raise ValueError(f"its shape is {list(rows.shape)}, not rows of {width} values")
    return rows.reshape(-1, width)


def as_integer(value: Any, low: int, high: int = MAX_INT) -> int:
    number = value.item() if hasattr(value, "item") else value
    number = int(number) if isinstance(number, float) and number.is_integer() else operator.index(number)
    if not low <= number <= high:
        raise ValueError(f"expected a whole number from {low} to {high}, but found {number}")
    return int(number)


def as_text(value: Any) -> bytes:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, str | bytes):
        raise ValueError(f"expected one string, but found {type(value).__name__}")
    encoded = value.encode() if isinstance(value, str) else bytes(value)
    if b"\0" in encoded:
        raise ValueError("it has a NUL character")
    return encoded


def as_choice(value: Any, names: tuple[str, ...]) -> int:
    """The name's position plus 1, as pirun.h numbers them."""
    name = as_text(value).decode().lower()
    if name not in names:
        raise ValueError(f"expected one of {', '.join(names)}, but found {name!r}")
    return 1 + names.index(name)


def shape_of(value: Any) -> tuple[int, ...]:
    if hasattr(value, "__array_interface__"):  # Pillow's images have no shape of their own
        return tuple(value.__array_interface__["shape"])
    return tuple(getattr(value, "shape", ()))


def shape_of_numbers(items: Any) -> tuple[int, ...] | None:
    """The shape of lists that go down to plain numbers, by the first item of each; None for any other list."""
    shape: list[int] = []
    while isinstance(items, list | tuple) and items and len(shape) < MAX_DEPTH:
        shape.append(len(items))
        items = items[0]
    return tuple(shape) if isinstance(items, int | float | np.number) else None


def holds_images(shape: tuple[int, ...], of_bytes: bool) -> bool:
    """Whether the last three axes are a colour image's, with or without alpha.

    Depth maps, and tables such as a list of poses, are not. Bytes may also hold frames joined along the channels.
    """
    if len(shape) < 3 or 0 in shape:
        return False
    first, middle, last = shape[-3:]
    channels = min(first, last)
    joined = of_bytes and channels % 3 == 0 and channels <= MOST_CHANNELS
    return (channels in (3, 4) or joined) and min(middle, max(first, last)) >= SMALLEST_SIDE


class Inputs:
    """The names and sizes that a recipe expects."""

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        self.horizon: int = recipe["actions"]["horizon"]
        self.action_width: int = recipe["actions"]["width"]
        self.noise_width: int = recipe["actions"]["padded_width"]
        exact = dict.fromkeys(recipe["ignored_cameras"], ("ignored", ""))
        for kind, items in ("state", recipe["state"]["parts"]), ("camera", recipe["cameras"]):
            exact |= {key: (kind, item["name"]) for item in items for key in [item["name"], *item["aliases"]]}
        self._exact = exact
        self._loose = {key.replace(".", "/"): meaning for key, meaning in exact.items()}

    def find(self, key: str) -> tuple[str, str] | None:
        """The kind and name of the input that `key` stands for. openpi's `/` and LeRobot's `.` are the same."""
        return self._exact.get(key) or self._loose.get(key.replace(".", "/"))


class Prepared:
    """A pirun_request, with the arrays that it points into."""

    def __init__(self, inputs: Inputs, observation: Observation, keywords: Mapping[str, Any]) -> None:
        """A `previous` among the keywords, even None, says that the caller uses real-time chunking."""
        if not isinstance(observation, Mapping):
            raise RequestError(f"an observation is a dictionary, not {type(observation).__name__}")
        self.request = Request()
        self._inputs = inputs
        self._arrays: list[NDArray[Any]] = []
        self._images: list[Image] = []
        self._states: list[State] = []
        self._fields: dict[str, Any] = {}
        self._read_map(observation, "", MAX_DEPTH)
        self._fields |= {name: value for name, value in keywords.items() if value is not None}
        self._read_fields(previous_is_named="previous" in self._fields or "previous" in keywords)
        self.request.images, self.request.image_count = (Image * len(self._images))(*self._images), len(self._images)
        self.request.states, self.request.state_count = (State * len(self._states))(*self._states), len(self._states)

    def _keep(self, array: NDArray[Any]) -> int:
        self._arrays.append(array)
        return int(array.ctypes.data)

    @staticmethod
    def _read(key: str, reader: Callable[[str, Any], None], name: str, value: Any) -> None:
        try:
            reader(name, value)
        except (TypeError, ValueError, OverflowError) as problem:
            raise RequestError(f"{key}: {problem}") from None

    def _read_map(self, values: Mapping[Any, Any], path: str, depth: int) -> None:
        if depth == 0:
            raise RequestError(f"the observation is nested more than {MAX_DEPTH} deep")
        for given, value in values.items():
            key = path + (given.decode(errors="replace") if isinstance(given, bytes) else str(given))
            if meaning := self._inputs.find(key):
                kind, name = meaning
                if value is not None and kind != "ignored":
                    self._read(key, self._read_image if kind == "camera" else self._read_state, name, value)
            elif key in FIELDS:
                self._fields[key] = value
            elif key in UPSTREAM_FIELDS and value is not None:
                raise RequestError(
                    f"{key} is not read; real-time chunking takes previous (in robot units), delay and rtc_horizon"
                )
            else:
                self._read_unknown(key, value, depth - 1)

    def _read_unknown(self, key: str, value: Any, depth: int) -> None:
        """What no input is called is ignored, but never a picture. Items of a list or stack are KEY/0, KEY/1, ..."""
        if isinstance(value, Mapping):
            self._read_map(value, key + "/", depth)
        elif isinstance(value, list | tuple):
            shape = shape_of_numbers(value)
            if shape is None:
                self._read_map(dict(enumerate(value)), key + "/", depth)
            elif holds_images(shape, of_bytes=False):
                self._add_unknown_image(key)
        elif holds_images(shape_of(value), of_bytes=str(getattr(value, "dtype", "")).endswith("uint8")):
            while len(shape_of(value)) > 3 and len(value) == 1:
                value = value[0]
            if len(shape_of(value)) > 3:
                self._read_map(dict(enumerate(value)), key + "/", depth)
            else:
                self._add_unknown_image(key)

    def _add_unknown_image(self, key: str) -> None:
        """The library refuses it, and lists the cameras."""
        if len(self._images) == MAX_IMAGES:
            raise RequestError(f"the observation has more than {MAX_IMAGES} images, such as {key}")
        self._read_image(key.replace("\0", "?"), np.zeros((1, 1, 3), np.uint8))

    def _read_image(self, name: str, value: Any) -> None:
        array = as_array(value, 3)
        if array.ndim != 3 or 3 not in (array.shape[0], array.shape[2]):
            raise ValueError(
                f"its shape is {list(array.shape)}, but an image is [height, width, 3] or [3, height, width]"
            )
        floats, planar = array.dtype.kind == "f", array.shape[0] == 3
        if not floats and array.dtype != np.uint8:
            raise ValueError(f"its dtype is {array.dtype}, but an image is uint8, or floats in 0..1")
        if planar and array.transpose(1, 2, 0).flags.c_contiguous:  # a view of a camera's frame needs no copy
            array, planar = array.transpose(1, 2, 0), False
        height, width = (as_integer(side, 0) for side in array.shape[planar:][:2])
        pixels = self._keep(np.require(array, np.float32 if floats else np.uint8, ["C", "A"]))
        self._images.append(
            Image(
                key=name.encode(errors="replace"), pixels=pixels, width=width, height=height, type=floats, layout=planar
            )
        )

    def _read_state(self, name: str, value: Any) -> None:
        array = as_numbers(value, 1, np.float64)
        if array.ndim > 1 and array.shape[0] != array.size:
            raise ValueError(f"its shape is {list(array.shape)}, but a state is one row")
        self._states.append(State(key=name.encode(), values=self._keep(array), count=array.size))

    def _read_field(self, name: str, value: Any) -> None:
        request, inputs = self.request, self._inputs
        match name:
            case "prompt" | "task" if request.prompt is None:
                request.prompt = as_text(value)
            case "seed":
                request.seed, request.use_seed = as_integer(value, 0, 2**64 - 1), True
            case "noise":
                noise = as_rows(value, inputs.noise_width)
                if len(noise) != inputs.horizon:
                    raise ValueError(f"it has {len(noise)} rows, but the policy needs {inputs.horizon}")
                request.noise, request.noise_count = self._keep(noise), noise.size
            case "previous":
                rows = as_rows(value, inputs.action_width)
                request.previous, request.previous_rows = self._keep(rows), len(rows)
            case "played":
                raise ValueError("only a server remembers the last chunk; pass its unplayed rows as previous")
            case "delay":
                request.delay = as_integer(value, 0)
            case "rtc_horizon":
                request.rtc_horizon = as_integer(value, 1)
            case "rtc_mode":
                request.rtc_mode = as_choice(value, MODES)
            case "rtc_schedule":
                request.rtc_schedule = as_choice(value, SCHEDULES)
            case "rtc_guidance":
                request.rtc_guidance = as_numbers(value, 0, np.float64).item()
                if not request.rtc_guidance > 0:  # to the library 0 means the default
                    raise ValueError("expected a number above 0")

    def _read_fields(self, previous_is_named: bool) -> None:
        for name in FIELDS:
            if (value := self._fields.get(name)) is not None:
                self._read(name, self._read_field, name, value)
        if self.request.noise and self.request.use_seed:
            raise RequestError("noise and seed both choose the noise; give only one")
        settings = ["delay"] if self.request.delay > 0 else []
        settings += [name for name in RTC_SETTINGS if self._fields.get(name) is not None]
        if settings and not previous_is_named:
            raise RequestError(f"{settings[0]} has no effect without previous; give previous as None if there is none")
