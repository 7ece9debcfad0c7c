"""A client of `pirun serve` or of a fleet. It needs the extra `remote`."""

import http.client
import json
import os
import threading
import time
from contextlib import closing, suppress
from types import EllipsisType
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import NDArray

from . import _remote_queue, _wire
from ._connection import KEY_VARIABLE, Connection
from ._loading import logger
from ._memory import refuse_missing_history, refuse_unused_history
from .action_queue import ActionQueue, queue_options
from .errors import ArgumentError, NoAnswerError, ServerError

KEYWORDS = {"prompt", "task", "seed", "noise", "channel_order", "deadline_ms", "previous", "played", "delay"}
KEYWORDS |= {"history", "rtc_mode", "rtc_horizon", "rtc_schedule", "rtc_guidance"}

# The default timeout is these seconds, and this many times the server's own time for an inference.
SPARE_SECONDS, SPARE_INFERENCES = 3.0, 5

LOG_SECONDS = 10  # between two of the same warning, as in the library


class RemotePolicy:
    """Used as a `Policy` is. Threads take turns on its connection, which is made again after any failure.

    `url` is such as "ws://robot-server:8000". The key defaults to $PIRUN_API_KEY. `timeout` is for a whole call, in
    seconds. By default it is 3 s more than five of the server's inferences; None waits for ever.
    """

    def __init__(self, url: str, *, api_key: str | None = None, timeout: float | EllipsisType | None = ...) -> None:
        self.url = url if "://" in url else f"ws://{url}"
        if urlsplit(self.url).scheme not in ("ws", "wss"):
            raise ArgumentError(f"a server's address is such as ws://HOST:8000, not {url}")
        key = (api_key or os.environ.get(KEY_VARIABLE, "")).strip()
        self._headers = {"Authorization": f"Api-Key {key}"} if key else {}
        self._lock, self._process = threading.Lock(), os.getpid()
        self._last_chunk: NDArray[np.float32] | None = None
        self._logged: dict[tuple[str, str], float] = {}

        self.timeout = SPARE_SECONDS if timeout is ... else timeout
        self._connection: Connection | None = Connection(self.url, self._headers, self._deadline())
        self.metadata: dict[str, Any] = self._connection.greeting
        self._description: dict[str, Any] = {}
        with suppress(ServerError):  # openpi's own server has none
            self._description = self._fetch_description()
        self._fingerprint: str | None = self._description.get("fingerprint")
        if timeout is ...:
            self.timeout = SPARE_SECONDS + SPARE_INFERENCES * self._description.get("warm_up_ms", 0) / 1e3

    def _deadline(self) -> float | None:
        return None if self.timeout is None else time.monotonic() + self.timeout

    def _fetch_description(self) -> dict[str, Any]:
        address = urlsplit(self.url)
        kind = http.client.HTTPSConnection if address.scheme == "wss" else http.client.HTTPConnection
        try:
            with closing(kind(address.netloc, timeout=self.timeout)) as connection:
                connection.request("GET", address.path.rstrip("/") + "/describe", headers=self._headers)
                response = connection.getresponse()
                if response.status != 200:
                    raise ValueError(f"HTTP {response.status}; is it a pirun server?")
                return dict(json.load(response))
        except (OSError, TypeError, ValueError, http.client.HTTPException) as problem:
            raise ServerError(f"{self.url} does not describe its policy: {problem}") from problem

    @property
    def description(self) -> dict[str, Any]:
        """The server's /describe, with the `recipe` among others. openpi's own server does not have it."""
        self._description = self._description or self._fetch_description()
        return self._description

    def _leave_parents_connection(self) -> None:
        """After a fork, the parent would read the reply to this process's request, and take it for its own."""
        if self._process != os.getpid():
            self._lock, self._connection, self._process = threading.Lock(), None, os.getpid()

    def _check_same_policy(self, connection: Connection, reply: dict[str, Any]) -> None:
        """A server that is not pirun's has no fingerprint, and only its greeting tells."""
        fingerprint = reply.get("fingerprint")
        self._fingerprint = self._fingerprint or fingerprint
        if fingerprint != self._fingerprint or _wire.pack(connection.greeting) != _wire.pack(self.metadata):
            raise ServerError(
                f"another policy now answers at {self.url} (its fingerprint is {fingerprint}, not "
                f"{self._fingerprint}); restore the server, or make a new RemotePolicy to use this one"
            )

    def _ask_once(self, message: bytes, deadline: float | None) -> dict[str, Any]:
        try:
            connection = self._connection = self._connection or Connection(self.url, self._headers, deadline)
            reply = connection.ask(message, deadline)
            self._check_same_policy(connection, reply)
        except BaseException:
            self.close()  # a reply that came late would be taken for the next request's
            raise
        if "actions" not in reply:
            raise ServerError(f"the reply of {self.url} has no actions")
        self._last_chunk = np.array(reply["actions"], np.float32)
        return {"warnings": []} | reply | {"actions": self._last_chunk.copy()}

    def _ask_for_queue(self, message: bytes) -> dict[str, Any]:
        """It tries once, since the queue has a newer observation for the next try."""
        with self._lock:
            return self._ask_once(message, self._deadline())

    def _interrupt(self) -> None:
        if self._process == os.getpid() and (connection := self._connection):
            connection.cut()

    def _pack(self, observation: _wire.Observation, keywords: dict[str, Any]) -> bytes:
        """The server's memory of the last chunk ends with a connection, so a new one gets the rows themselves."""
        message = _wire.pack_request(observation, keywords)
        fields = {**observation, **{name: value for name, value in keywords.items() if value is not None}}
        played, last = fields.get("played"), self._last_chunk
        if self._connection or last is None:
            return message
        refuse_missing_history(fields, self._description)
        if fields.get("previous") is not None:
            return message
        if not (isinstance(played, int | np.integer) and played >= 0):
            return message
        if played > len(last):
            raise ServerError(f"played is {played}, but a chunk has only {len(last)} rows; count from its start")
        return _wire.pack(fields | {"played": None, "previous": last[played:]})

    def _log(self, warnings: list[dict[str, str]]) -> None:
        now = time.monotonic()
        for warning in warnings:
            topic = warning["code"], warning["subject"]
            if now >= self._logged.get(topic, now):
                self._logged[topic] = now + LOG_SECONDS
                logger.warning("%s [%s]", warning["message"], warning["code"])

    def infer(self, observation: _wire.Observation, **keywords: Any) -> dict[str, Any]:
        """Takes the keywords of `Policy.infer` but `dry_run`, and also `played` and `deadline_ms`.

        If the server is restarting, it keeps trying until the timeout.
        """
        if unknown := set(keywords) - KEYWORDS:
            raise TypeError(f"infer() got an unexpected keyword argument {unknown.pop()!r}")
        refuse_unused_history(keywords.get("history"), self._description)
        self._leave_parents_connection()
        with self._lock:
            deadline = self._deadline()
            while True:
                try:
                    reply = self._ask_once(self._pack(observation, keywords), deadline)
                    break
                except NoAnswerError:
                    if deadline is not None and time.monotonic() + _remote_queue.RETRY_SECONDS >= deadline:
                        raise
                    time.sleep(_remote_queue.RETRY_SECONDS)
        self._log(reply["warnings"])
        return reply

    def action_queue(
        self,
        *,
        rtc: bool = True,
        interval: int | None = None,
        min_delay: int = 0,
        max_gap: float | None = None,
        patience: float = 120,
    ) -> ActionQueue:
        """As `Policy.action_queue`. While the server does not answer, the queue plays the rows in hand and then none.

        It goes on if the server is back within `patience` seconds, and else raises ServerError.
        """
        self._leave_parents_connection()
        options = queue_options(rtc, interval, min_delay, max_gap)
        return _remote_queue.RemoteQueue(self.description, self._ask_for_queue, self._interrupt, options, patience)

    def reset(self) -> None:
        """Starts an episode: forgets the last chunk, which `played` counts from."""
        self._leave_parents_connection()
        with self._lock:
            self._last_chunk = None
            self.close()

    def close(self) -> None:
        self._leave_parents_connection()
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def __enter__(self) -> "RemotePolicy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
