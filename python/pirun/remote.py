"""A client of `pirun serve` or of a fleet. It needs the extra `remote`."""

import functools
import http.client
import json
import os
import threading
from contextlib import ExitStack, closing
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect
from websockets.sync.connection import Connection

from . import _wire
from ._observation import FIELDS, Observation
from .errors import ArgumentError, ServerError

KEY_VARIABLE = "PIRUN_API_KEY"


class RemotePolicy:
    """Used as a `Policy` is. Threads take turns on its connection, which is made again after any failure.

    `url` is such as "ws://robot-server:8000". The key defaults to $PIRUN_API_KEY. `timeout` is for a reply, in seconds.
    """

    def __init__(self, url: str, *, api_key: str | None = None, timeout: float | None = 300) -> None:
        self.url = url if "://" in url else f"ws://{url}"
        if urlsplit(self.url).scheme not in ("ws", "wss"):
            raise ArgumentError(f"a server's address is such as ws://HOST:8000, not {url}")
        key = (api_key or os.environ.get(KEY_VARIABLE, "")).strip()
        self._headers = {"Authorization": f"Api-Key {key}"} if key else {}
        self._timeout, self._lock, self._process = timeout, threading.Lock(), os.getpid()
        self._connection: Connection | None = None
        self._closer = ExitStack()
        self.metadata: dict[str, Any] = {}
        self._exchange(None)

    def _leave_parents_connection(self) -> None:
        """After a fork, the parent would read the reply to this process's request, and take it for its own."""
        if self._process != os.getpid():
            self._lock, self._connection, self._closer = threading.Lock(), None, ExitStack()
            self._process = os.getpid()

    def _receive(self, connection: Connection) -> dict[str, Any]:
        reply = connection.recv(self._timeout)
        if isinstance(reply, str):
            raise ServerError(f"{self.url} refused the request: {reply}")
        return _wire.unpack(reply)

    def _connect(self) -> Connection:
        if self._connection is None:
            self._connection = self._closer.enter_context(
                connect(self.url, additional_headers=self._headers, compression=None, max_size=None, proxy=None)
            )
            self.metadata = self._receive(self._connection)
        return self._connection

    def _exchange(self, message: bytes | None) -> dict[str, Any]:
        self._leave_parents_connection()
        with self._lock:
            try:
                connection = self._connect()
                if message is None:
                    return {}
                connection.send(message)
                return self._receive(connection)
            except BaseException as problem:
                self.close()  # a reply that came late would be taken for the next request's
                if isinstance(problem, OSError | WebSocketException):
                    cure = f"; is ${KEY_VARIABLE} the server's key?" if "HTTP 40" in str(problem) else ""
                    raise ServerError(f"no answer from {self.url}: {problem}{cure}") from problem
                raise

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        """The server's /describe, with the `recipe` among others. openpi's own server does not have it."""
        address = urlsplit(self.url)
        kind = http.client.HTTPSConnection if address.scheme == "wss" else http.client.HTTPConnection
        try:
            with closing(kind(address.netloc, timeout=self._timeout)) as connection:
                connection.request("GET", address.path.rstrip("/") + "/describe", headers=self._headers)
                response = connection.getresponse()
                if response.status != 200:
                    raise ValueError(f"HTTP {response.status}; is it a pirun server?")
                return dict(json.load(response))
        except (OSError, ValueError, http.client.HTTPException) as problem:
            raise ServerError(f"{self.url} does not describe its policy: {problem}") from problem

    def infer(self, observation: Observation, **keywords: Any) -> dict[str, Any]:
        """Takes the keywords of `Policy.infer`, and `played`."""
        if unknown := set(keywords) - set(FIELDS):
            raise TypeError(f"infer() got an unexpected keyword argument {unknown.pop()!r}")
        given = {name: value for name, value in keywords.items() if value is not None}
        no_previous = {"previous": None} if keywords.keys() & {"previous", "played"} else {}
        reply = self._exchange(_wire.pack({**no_previous, **observation, **given}))
        return reply | {"actions": np.array(reply["actions"], np.float32)}

    def reset(self) -> None:
        """Drops the connection, and with it the chunk that the server remembers for `played`."""
        self._leave_parents_connection()
        with self._lock:
            self.close()

    def close(self) -> None:
        self._leave_parents_connection()
        self._connection = None
        self._closer.close()

    def __enter__(self) -> "RemotePolicy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
