"""The past observations of a policy with a memory (MEM), kept as LeRobot's own π0.5 keeps them."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._inputs import as_bytes_if_exact

NEEDS_EVERY_TICK = (
    "this policy has a memory (MEM), which needs an observation at every tick, and here LeRobot gives one only for "
    "each chunk; use --inference.type=sync, or pirun's own action queue for real-time chunking"
)


def _keep(value: Any) -> Any:
    """A copy, since a robot or a simulator may reuse its buffers."""
    if not isinstance(value, np.ndarray):
        return value
    return (as_bytes_if_exact(value) if value.ndim == 3 else value).copy(order="K")


class History:
    def __init__(self, memory: Mapping[str, Any]) -> None:
        self._stride: int = memory["stride"]
        self._has_images: bool = memory["images"]
        self._ticks: deque[list[dict[str, Any]]] = deque(maxlen=(memory["frames"] - 1) * self._stride + 1)

    def clear(self) -> None:
        self._ticks.clear()

    def record(self, observations: list[dict[str, Any]]) -> None:
        """Takes a tick's observations, one for each robot."""
        if self._ticks and len(self._ticks[-1]) != len(observations):
            raise ValueError(
                f"the batch had {len(self._ticks[-1])} robots and now has {len(observations)}; call reset() first"
            )
        self._ticks.append([self._remembered(observation) for observation in observations])

    def _remembered(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _keep(value) for key, value in observation.items() if self._has_images or np.ndim(value) < 3}

    def before_last(self, robot: int) -> list[dict[str, Any]]:
        """Oldest first."""
        last = len(self._ticks) - 1
        return [self._ticks[tick][robot] for tick in range(last % self._stride, last, self._stride)]
