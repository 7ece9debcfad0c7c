"""The request layer of `pirun serve`, which reads observations here too."""

import ctypes
import json
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _wire
from ._library import Buffer, Sender, call, create, library


class RequestLayer:
    def __init__(self, description: Mapping[str, Any]) -> None:
        self._action_width: int = description["recipe"]["actions"]["width"]
        self._bridge = create(library.pirun_bridge_open, json.dumps(description).encode())
        weakref.finalize(self, library.pirun_bridge_close, self._bridge).atexit = False  # threads may still use it

    def answer(self, context: ctypes.c_void_p, message: bytes, sender: Sender) -> dict[str, Any]:
        """The reply that a server would send."""
        reply = Buffer()
        try:
            call(library.pirun_bridge_answer, self._bridge, context, message, len(message), sender, reply)
            return _wire.unpack(ctypes.string_at(reply.data, reply.size))
        finally:
            library.pirun_free(reply.data)

    def tick(self, queue: ctypes.c_void_p, message: bytes | None, is_remote: bool) -> NDArray[np.float32] | None:
        action = np.empty(self._action_width, np.float32)
        size = len(message or b"")
        ready = call(library.pirun_bridge_tick, self._bridge, queue, message, size, is_remote, action.ctypes.data)
        return action if ready else None
