"""How many frames an evaluation takes if the user does not say."""

from collections.abc import Sequence

from .probes import count_probes
from .variants import Variant

SECONDS = 200

# Few and round, so that one machine usually makes the same choice again.
COUNTS = (8, 12, 16, 24, 32, 50, 75, 100, 150, 200, 300, 500, 750, 1000, 1500, 2000)

OTHER_PRECISION = 2  # how much longer a precision that has not been timed yet is assumed to take


class Budget:
    def __init__(self, variants: Sequence[Variant], orders: int, chunk_seconds: float, read_seconds: float) -> None:
        """`chunk_seconds` is the first variant's, and `orders` counts the other orders of the cameras."""
        first = variants[0]
        self._probe_seconds = (1 + orders) * chunk_seconds + read_seconds
        self._frame_seconds = 0.0
        for variant in variants:
            factor = max(1, variant.steps / first.steps)
            factor *= 1 if variant.precision == first.precision else OTHER_PRECISION
            self._frame_seconds += factor * chunk_seconds + read_seconds

    def seconds(self, frames: int) -> float:
        return frames * self._frame_seconds + count_probes(frames) * self._probe_seconds

    def affordable_frames(self) -> int:
        return max((count for count in COUNTS if self.seconds(count) <= SECONDS), default=COUNTS[0])
