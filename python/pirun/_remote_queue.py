"""Lets the library's action queue infer on a server."""

import ctypes
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _wire
from ._library import NO_ACTION, SERVER_ERROR, InferFunction, QueueOptions, Request, create, library
from ._loading import LOG
from ._requests import RequestLayer
from .action_queue import ActionQueue
from .errors import NoAnswerError

RTC_MODES = (None, "guided", "trained")  # as in pirun_rtc_mode
RETRY_SECONDS = 0.1


class _Inference:
    """A pirun_infer_fn. It runs on the queue's thread."""

    def __init__(self, ask: Callable[[bytes], dict[str, Any]], width: int, patience: float) -> None:
        self._ask, self._width, self._patience = ask, width, patience
        self._silent_since: float | None = None

    def _message(self, request: Request) -> bytes:
        """The observation as it was given to `tick`, with what the queue has added."""
        given = ctypes.string_at(request.attachment, request.attachment_size)
        if not request.rtc_mode:
            return given
        data = ctypes.string_at(request.previous, request.previous_rows * self._width * 4)
        previous = np.frombuffer(data, np.float32).reshape(-1, self._width)
        fields = {"previous": previous, "delay": request.delay, "rtc_mode": RTC_MODES[request.rtc_mode]}
        return _wire.repack(given, fields | {"rtc_horizon": request.rtc_horizon or None})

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

    def _is_worth_retrying(self, began: float) -> bool:
        self._silent_since = self._silent_since or began
        return time.monotonic() - self._silent_since < self._patience

    def __call__(self, _user: object, request: Any, answer: Any, failure: Any) -> int:
        began = time.monotonic()
        try:
            self._fill(answer.contents, self._ask(self._message(request.contents)))
        except BaseException as problem:  # none can pass through C
            failure.contents.message = str(problem).encode(errors="replace")[:2000]
            if isinstance(problem, NoAnswerError) and self._is_worth_retrying(began):
                time.sleep(RETRY_SECONDS)
                return NO_ACTION
            self._silent_since = None
            return SERVER_ERROR
        self._silent_since = None
        return 0


def open_queue(
    description: Mapping[str, Any], ask: Callable[[bytes], dict[str, Any]], options: QueueOptions, patience: float
) -> ActionQueue:
    callbacks = [InferFunction(_Inference(ask, description["recipe"]["actions"]["width"], patience))]
    queue = create(library.pirun_queue_open_remote, json.dumps(description).encode(), callbacks[0], LOG, None, options)
    return ActionQueue(queue, RequestLayer(description), True, callbacks.clear)  # which keeps the callback until then
