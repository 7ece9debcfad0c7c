"""Computes a chunk for each observation of a batch, in this process or on a server.

LeRobot cannot go on without one simulator's actions, so here a failure is raised.
"""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pirun
from numpy.typing import NDArray

from ._source import open_model, open_server

Observations = Sequence[Mapping[str, Any]]

LARGEST_MAX_BATCH = 128

logger = logging.getLogger("pirun")


class LocalRunner:
    def __init__(self, model: str, settings: Mapping[str, Any]) -> None:
        self._policy = open_model(model, settings)
        self.description = self._policy.description
        self._should_suggest_batches = "max_batch" not in settings

    def chunks(self, observations: Observations, is_warm_up: bool) -> list[NDArray[Any]]:
        if len(observations) == 1:  # a lone robot needs no number in its warnings and errors
            return [self._policy.infer(observations[0], dry_run=is_warm_up)["actions"]]

        self._suggest_batches(len(observations))
        chunks = []
        for index, result in enumerate(self._policy.infer_batch(observations, dry_run=is_warm_up)):
            if isinstance(result, pirun.Error):
                raise type(result)(f"robot {index}: {result}")
            chunks.append(result["actions"])
        return chunks

    def _suggest_batches(self, count: int) -> None:
        if self._should_suggest_batches:
            self._should_suggest_batches = False
            logger.info(
                "pirun computes a batch's chunks in turn; to compute them together, add "
                "--policy.settings='{max_batch: %d}'",
                min(count, LARGEST_MAX_BATCH),
            )


class ServerRunner:
    """A server batches the requests of different connections, so this opens as many as the server runs together."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._connections = [open_server(url)]
        self.description: dict[str, Any] = self._connections[0].description

    def chunks(self, observations: Observations, is_warm_up: bool) -> list[NDArray[Any]]:
        """A server has no dry runs, so a warm-up is an ordinary request."""
        width = min(len(observations), self.description.get("max_batch", 1))
        if width == 1:
            return [self._ask(self._connections[0], observation) for observation in observations]

        while len(self._connections) < width:
            self._connections.append(self._connect_again())

        chunks: list[NDArray[Any]] = []
        with ThreadPoolExecutor(width) as threads:
            for start in range(0, len(observations), width):
                chunks += threads.map(self._ask, self._connections, observations[start : start + width])
        return chunks

    @staticmethod
    def _ask(connection: Any, observation: Mapping[str, Any]) -> NDArray[Any]:
        actions: NDArray[Any] = connection.infer(observation)["actions"]
        return actions

    def _connect_again(self) -> Any:
        connection = open_server(self._url)
        if connection.description.get("fingerprint") != self.description.get("fingerprint"):
            connection.close()
            raise pirun.ServerError(f"another policy now answers at {self._url}; restore the server, or start again")
        return connection
