"""A policy in this process."""

import ctypes
import json
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from . import _wire
from ._handle import PolicyHandle
from ._library import Sender, create, library
from ._loading import PathLike, Setting, load
from ._memory import refuse_unused_history
from ._requests import Outcome, RequestLayer
from ._robots import Histories, name_robots
from .action_queue import ActionQueue, queue_options
from .errors import ArgumentError, Error, RequestError

Self = TypeVar("Self", bound="Policy")


def _take_json(pointer: ctypes.c_void_p) -> dict[str, Any]:
    try:
        return dict(json.loads(ctypes.string_at(pointer).decode(errors="replace")))
    finally:
        library.pirun_free(pointer)


def _pack_or_fail(observation: _wire.Observation) -> bytes | RequestError:
    try:
        return _wire.pack_request(observation, {})
    except RequestError as error:
        return error


def _result_of(reply: Mapping[str, Any]) -> dict[str, Any]:
    actions = reply["actions"].astype(np.float32)
    return {"actions": actions, "policy_timing": reply["policy_timing"], "warnings": reply["warnings"]}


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
        self._histories = Histories()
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

    @property
    def max_batch(self) -> int:
        """The most observations that `infer_batch` runs together."""
        return int(self.description["max_batch"])

    def infer(
        self,
        observation: _wire.Observation,
        *,
        history: Sequence[_wire.Observation] | None = None,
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

        `history` is for a policy with a memory: the earlier observations, oldest first, at the recipe's `memory.stride`
        ticks from each other and from this one. At an episode's start, give an empty list.
        """
        keywords: dict[str, Any] = {"noise": noise, "seed": seed, "delay": delay, "rtc_mode": rtc_mode}
        keywords |= {"rtc_horizon": rtc_horizon, "rtc_schedule": rtc_schedule, "rtc_guidance": rtc_guidance}
        keywords |= {"channel_order": channel_order, "history": history}
        refuse_unused_history(history, self.description)
        if previous is not ...:
            keywords["previous"] = previous
        message = _wire.pack_request(observation, keywords)
        return _result_of(self._answer(message, Sender(dry_run=dry_run)))

    def infer_batch(
        self,
        observations: Iterable[_wire.Observation],
        *,
        robots: Iterable[Hashable] | None = None,
        dry_run: bool = False,
    ) -> list[dict[str, Any] | Error]:
        """Returns, for each observation, what `infer` would return, or the `pirun.Error` that it would raise.

        Indexing such an error, as in `result["actions"]`, raises it. Up to `max_batch` observations run together, and a
        longer list takes several turns. Give `seed`, `noise`, `previous` and the like as keys of each observation.

        The guard keeps a history for each position in the list. If a robot's position changes from call to call, give
        each a lasting name in `robots`, such as its simulator's number.
        """
        if isinstance(observations, Mapping):
            raise ArgumentError("infer_batch takes a list with a dictionary for each robot; for one robot, use infer")
        # Each is packed as it comes, since a generator may reuse one dictionary or one frame buffer.
        messages = [_pack_or_fail(observation) for observation in observations]
        names = name_robots(robots, len(messages))

        results: list[dict[str, Any] | Error] = []
        for start in range(0, len(messages), self.max_batch):
            part = slice(start, start + self.max_batch)
            results += self._infer_together(messages[part], names[part], dry_run)
        return results

    def _infer_together(
        self, messages: Sequence[bytes | RequestError], robots: Sequence[Hashable], dry_run: bool
    ) -> list[Outcome]:
        results: dict[Hashable, Outcome] = {}
        requests: dict[Hashable, tuple[bytes, Sender]] = {}
        for robot, message in zip(robots, messages, strict=True):
            if isinstance(message, RequestError):
                results[robot] = message
            else:
                requests[robot] = message, self._histories.sender(robot, dry_run)

        with self._handle.context() as context:
            replies = self._requests.answer(context, list(requests.values()))

        for (robot, (_, sender)), reply in zip(requests.items(), replies, strict=True):
            self._histories.save(robot, sender)
            results[robot] = reply if isinstance(reply, Error) else _result_of(reply)
        return [results[robot] for robot in robots]

    def _answer(self, message: bytes, sender: Sender) -> dict[str, Any]:
        with self._handle.context() as context:
            (reply,) = self._requests.answer(context, [(message, sender)])
        if isinstance(reply, Error):
            raise reply
        return reply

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
        """For openpi's runtime, which calls it between episodes. It does nothing; a queue has its own.

        The guard keeps each robot's history, which is how it notices a `previous` left over from the last episode.
        """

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
