"""One WebSocket to a server, with a time limit on all that it does."""

import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from . import _wire
from .errors import NoAnswerError, ServerError

KEY_VARIABLE = "PIRUN_API_KEY"
TOO_BIG = 1009  # a close code
CLOSE_SECONDS = 0.2  # for the server to agree to a close; a dead one never does


def seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0.001)


class Connection:
    """A `deadline` is a time of `time.monotonic`, or None. After any failure, close it."""

    def __init__(self, url: str, headers: Mapping[str, str], deadline: float | None) -> None:
        self._url = url
        self._closer = ExitStack()
        limits: dict[str, Any] = {"open_timeout": seconds_until(deadline), "close_timeout": CLOSE_SECONDS}
        with self._explaining():
            self._socket = self._closer.enter_context(
                connect(url, additional_headers=headers, compression=None, max_size=None, proxy=None, **limits)
            )
        try:
            self.greeting = self._receive(deadline)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError as problem:
            raise NoAnswerError(f"no answer from {self._url} in time; for a slow server, raise `timeout`") from problem
        except (OSError, WebSocketException) as problem:
            if isinstance(problem, InvalidStatus) and problem.response.status_code in (401, 403):
                raise ServerError(f"{self._url}: {problem}; is ${KEY_VARIABLE} the server's key?") from problem
            if isinstance(problem, ConnectionClosed) and problem.rcvd and problem.rcvd.code == TOO_BIG:
                raise ServerError(f"the request is too large for {self._url}; send JPEGs or smaller frames") from None
            raise NoAnswerError(f"no answer from {self._url}: {problem}") from problem

    def _receive(self, deadline: float | None) -> dict[str, Any]:
        with self._explaining():
            reply = self._socket.recv(seconds_until(deadline))
        if isinstance(reply, str) and reply.startswith("the server is stopping"):
            raise NoAnswerError(f"no answer from {self._url}: {reply}")
        if isinstance(reply, str):
            raise ServerError(f"{self._url} refused the request: {reply}")
        try:
            return _wire.unpack(reply)
        except ValueError as problem:
            raise ServerError(f"{self._url} does not speak openpi's protocol: {problem}") from None

    def cut(self) -> None:
        """Ends a call that another thread is waiting in."""
        with suppress(OSError):
            self._socket.socket.shutdown(socket.SHUT_RDWR)

    def ask(self, message: bytes, deadline: float | None) -> dict[str, Any]:
        # A send has no timeout of its own, and waits for ever if the server has stopped reading.
        watchdog = threading.Timer(seconds_until(deadline) or threading.TIMEOUT_MAX, self.cut)
        watchdog.daemon = True
        watchdog.start()
        try:
            with self._explaining():
                self._socket.send(message)
        finally:
            watchdog.cancel()
        return self._receive(deadline)

    def close(self) -> None:
        self._closer.close()
