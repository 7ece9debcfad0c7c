"""Lets the library's action queue infer on a server."""

import ctypes
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _wire
from ._library import NO_ACTION, SERVER_ERROR, Failure, InferFunction, QueueOptions, Request, State, create, library
from ._loading import LOG
from ._memory import memory_of
from ._requests import RequestLayer
from .action_queue import ActionQueue
from .errors import NoAnswerError

RTC_MODES = (None, "guided", "trained")  # as in pirun_rtc_mode
RETRY_SECONDS = 0.1


def _given_to_tick(request: Request) -> bytes:
    return ctypes.string_at(request.attachment, request.attachment_size)


def _whole_observation(earlier: Request) -> dict[Any, Any]:
    """Without an order of channels of its own, it would take the current observation's."""
    observation: dict[Any, Any] = _wire.reopen(_given_to_tick(earlier))
    order = observation.pop(b"channel_order", None) or observation.get("channel_order") or "rgb"
    return observation | {"channel_order": order}


def _only_states(earlier: Request) -> dict[str, Any]:
    parts = (State * earlier.state_count).from_address(earlier.states)
    return {part.key.decode(): part.values[: part.count] for part in parts}


class _Inference:
    """A pirun_infer_fn. It runs on the queue's thread."""

    def __init__(self, ask: Callable[[bytes], dict[str, Any]], description: Mapping[str, Any], patience: float) -> None:
        self._ask, self._patience = ask, patience
        self._width: int = description["recipe"]["actions"]["width"]
        self._remembered = _whole_observation if memory_of(description).get("images") else _only_states
        self._silent_since: float | None = None
        self.is_asking = self.is_closing = False

    def reset(self) -> None:
        self._silent_since = None

    def _message(self, request: Request) -> bytes:
        """The observation as it was given to `tick`, with what the queue has added."""
        fields = self._chunking_fields(request) if request.rtc_mode else {}
        if request.past_count or request.has_no_past:
            past = (Request * request.past_count).from_address(request.past)
            fields["history"] = [self._remembered(earlier) for earlier in past]
        given = _given_to_tick(request)
        return _wire.pack_request(_wire.reopen(given), fields) if fields else given

    def _chunking_fields(self, request: Request) -> dict[str, Any]:
        data = ctypes.string_at(request.previous, request.previous_rows * self._width * 4)
        previous = np.frombuffer(data, np.float32).reshape(-1, self._width)
        fields = {"previous": previous, "delay": request.delay, "rtc_mode": RTC_MODES[request.rtc_mode]}
        return fields | {"rtc_horizon": request.rtc_horizon or None}

    def _fill(self, answer: Any, reply: Mapping[str, Any]) -> None:
        actions = np.ascontiguousarray(reply["actions"], np.float32)
        if actions.shape != (answer.capacity // self._width, self._width):
            raise ValueError(f"the server's chunk has the shape {actions.shape}, unlike its description")
        ctypes.memmove(answer.actions, actions.ctypes.data, actions.nbytes)
        warnings = reply.get("warnings", [])[: answer.warning_capacity]
        for index, warning in enumerate(warnings):
            for name, kind in answer.warnings[index]._fields_:
                setattr(answer.warnings[index], name, warning[name].encode()[: ctypes.sizeof(kind) - 1])
        answer.warning_count = len(warnings)

    def _fail(self, problem: BaseException, began: float, failure: Failure) -> int:
        message = str(problem).encode(errors="replace")[:1900]
        if not isinstance(problem, NoAnswerError):
            failure.message = message
            return SERVER_ERROR
        self._silent_since = self._silent_since or began
        if time.monotonic() - self._silent_since >= self._patience:
            failure.message = (
                message + b"; the queue's `patience` is used up, so restart the server and reset the queue"
            )
            return SERVER_ERROR
        failure.message = message
        time.sleep(RETRY_SECONDS)
        return NO_ACTION

    def __call__(self, _user: object, request: Any, answer: Any, failure: Any) -> int:
        began = time.monotonic()
        self.is_asking = True
        try:
            if self.is_closing:  # `close` may have looked at is_asking a moment too early
                return NO_ACTION
            self._fill(answer.contents, self._ask(self._message(request.contents)))
        except BaseException as problem:  # none can pass through C
            return self._fail(problem, began, failure.contents)
        finally:
            self.is_asking = False
        self.reset()
        return 0


class RemoteQueue(ActionQueue):
    """`ask` sends a message and returns the reply. `interrupt` makes it fail if it is under way, and never waits."""

    def __init__(
        self,
        description: Mapping[str, Any],
        ask: Callable[[bytes], dict[str, Any]],
        interrupt: Callable[[], None],
        options: QueueOptions,
        patience: float,
    ) -> None:
        self._inference = _Inference(ask, description, patience)
        self._interrupt = interrupt
        callbacks = [InferFunction(self._inference)]
        described = json.dumps(description).encode()
        queue = create(library.pirun_queue_open_remote, described, callbacks[0], LOG, None, options)
        super().__init__(queue, RequestLayer(description), True, callbacks.clear)  # which keeps the callback until then

    def reset(self) -> None:
        self._inference.reset()
        super().reset()

    def close(self) -> None:
        """Does not wait for a server that may never answer."""
        self._inference.is_closing = True
        if self._inference.is_asking:
            self._interrupt()
        super().close()
