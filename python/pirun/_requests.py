"""The request layer of `pirun serve`, which reads observations here too."""

import ctypes
import json
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _wire
from ._library import Exchange, Sender, call, create, exception_for, library
from .errors import Error

Outcome = dict[str, Any] | Error


def _outcome_of(exchange: Exchange) -> Outcome:
    if exchange.error.code:
        return exception_for(exchange.error.code, exchange.error)
    return _wire.unpack(ctypes.string_at(exchange.reply.data, exchange.reply.size))


class RequestLayer:
    def __init__(self, description: Mapping[str, Any]) -> None:
        self._action_width: int = description["recipe"]["actions"]["width"]
        self._bridge = create(library.pirun_bridge_open, json.dumps(description).encode())
        weakref.finalize(self, library.pirun_bridge_close, self._bridge).atexit = False  # threads may still use it

    def answer(self, context: ctypes.c_void_p, requests: Sequence[tuple[bytes, Sender]]) -> list[Outcome]:
        """Runs the messages as one batch. Each gets the reply that a server would send, or its error."""
        exchanges = (Exchange * len(requests))()
        for exchange, (message, sender) in zip(exchanges, requests, strict=True):
            exchange.message = message
            exchange.message_size = len(message)
            exchange.from_client = sender
        try:
            call(library.pirun_bridge_answer, self._bridge, context, exchanges, len(exchanges))
            return [_outcome_of(exchange) for exchange in exchanges]
        finally:
            for exchange in exchanges:
                library.pirun_free(exchange.reply.data)

    def tick(self, queue: ctypes.c_void_p, message: bytes | None, is_remote: bool) -> NDArray[np.float32] | None:
        action = np.empty(self._action_width, np.float32)
        size = len(message or b"")
        ready = call(library.pirun_bridge_tick, self._bridge, queue, message, size, is_remote, action.ctypes.data)
        return action if ready else None
