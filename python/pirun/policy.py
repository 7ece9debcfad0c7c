"""A policy in this process."""

import ctypes
import json
import weakref
from collections.abc import Mapping
from types import EllipsisType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from . import _wire
from ._handle import PolicyHandle
from ._library import Sender, create, library
from ._loading import PathLike, Setting, load
from ._requests import RequestLayer
from .action_queue import ActionQueue, queue_options

Self = TypeVar("Self", bound="Policy")


def _take_json(pointer: ctypes.c_void_p) -> dict[str, Any]:
    try:
        return dict(json.loads(ctypes.string_at(pointer).decode(errors="replace")))
    finally:
        library.pirun_free(pointer)


def devices() -> dict[str, Any]:
    """The `devices` that policies can run on, and the back ends that are `unavailable`, with their reasons."""
    return _take_json(create(library.pirun_list_devices))


def inspect(model: PathLike, *, options: Mapping[str, Setting] | None = None, **settings: Setting) -> dict[str, Any]:
    """What `Policy.description` would be, without loading the large weights."""
    return _take_json(load(library.pirun_inspect, model, settings, options))


class Policy:
    """A loaded and compiled policy, which any number of threads may use at once.

    `model` is a checkpoint's folder, an ONNX file, a Hub name or "demo". The keywords are the command line's flags with
    `_` for `-`, and `options` are its `--option` pairs. None leaves a setting at its default.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        device: str | None = None,
        compile_mode: str | None = None,
        options: Mapping[str, Setting] | None = None,
        **settings: Setting,
    ) -> None:
        settings |= {"device": device, "compile_mode": compile_mode}
        self._handle = PolicyHandle(load(library.pirun_policy_open, model, settings, options))
        self._close = weakref.finalize(self, self._handle.close)
        described = library.pirun_policy_describe(self._handle.pointer).decode(errors="replace")
        self.description: dict[str, Any] = json.loads(described)
        self.metadata: dict[str, Any] = self.description["recipe"]["metadata"] or {}
        self._requests = RequestLayer(self.description)
        with self._handle.context():  # a lack of memory shows now, not once the robot is moving
            pass

    @property
    def horizon(self) -> int:
        """The rows of a chunk, and of its noise."""
        return int(self.description["recipe"]["actions"]["horizon"])

    @property
    def action_width(self) -> int:
        return int(self.description["recipe"]["actions"]["width"])

    @property
    def noise_width(self) -> int:
        return int(self.description["recipe"]["actions"]["padded_width"])

    def infer(
        self,
        observation: _wire.Observation,
        *,
        noise: ArrayLike | None = None,
        seed: int | None = None,
        previous: ArrayLike | EllipsisType | None = ...,
        delay: int | None = None,
        rtc_mode: str | None = None,
        rtc_horizon: int | None = None,
        rtc_schedule: str | None = None,
        rtc_guidance: float | None = None,
        channel_order: str | None = None,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Returns `actions`, float32 [horizon, action_width] in robot units, `warnings` and `policy_timing`.

        `dry_run` is for a call whose actions no robot will play: the guard refuses and logs nothing.

        Each other keyword may also be a key of the observation. `previous` turns on real-time chunking: it is the
        unplayed rows of the last chunk, of which the robot plays `delay` during this call. At an episode's start, give
        it as None: the other settings of real-time chunking are errors without it.
        """
        keywords: dict[str, Any] = {"noise": noise, "seed": seed, "delay": delay, "rtc_mode": rtc_mode}
        keywords |= {"rtc_horizon": rtc_horizon, "rtc_schedule": rtc_schedule, "rtc_guidance": rtc_guidance}
        keywords |= {"channel_order": channel_order}
        if previous is not ...:
            keywords["previous"] = previous
        reply = self._answer(_wire.pack_request(observation, keywords), Sender(dry_run=dry_run))
        actions = reply["actions"].astype(np.float32)
        return {"actions": actions, "policy_timing": reply["policy_timing"], "warnings": reply["warnings"]}

    def _answer(self, message: bytes, sender: Sender) -> dict[str, Any]:
        with self._handle.context() as context:
            return self._requests.answer(context, message, sender)

    def action_queue(
        self, *, rtc: bool = True, interval: int | None = None, min_delay: int = 0, max_gap: float | None = None
    ) -> ActionQueue:
        """A queue that infers in the background and hands out one action for each control tick.

        It asks for a new chunk `interval` rows into the last, and expects that to take `min_delay` ticks at least. It
        drops its rows after `max_gap` seconds without a tick: by default ten usual periods; `math.inf` for a simulator.
        """
        options = queue_options(rtc, interval, min_delay, max_gap)
        with self._handle.using() as policy:
            queue = create(library.pirun_queue_open, policy, options)
            self._handle.share()
        return ActionQueue(queue, self._requests, False, self._handle.release)

    def reset(self) -> None:
        """For openpi's runtime, which calls it between episodes. It does nothing; a queue has its own."""

    def close(self) -> None:
        """Frees the policy, once the calls and queues that are using it have ended."""
        self._close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a pirun.Policy cannot be copied or pickled; open it in the process that uses it")

    def __repr__(self) -> str:
        return f"<pirun.Policy {self.description['model']} on {self.description['device']['name']}>"
