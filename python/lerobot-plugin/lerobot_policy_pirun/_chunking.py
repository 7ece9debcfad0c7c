"""Turns LeRobot's settings for real-time chunking (RTC) into pirun's request fields."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from lerobot.policies import RTCConfig
from numpy.typing import NDArray

GUIDANCE_SETTINGS = ("prefix_attention_schedule", "max_guidance_weight")
DEBUG_SETTINGS = ("debug", "debug_maxlen")


def _changed(settings: RTCConfig, names: tuple[str, ...]) -> list[str]:
    defaults = RTCConfig()
    return [name for name in names if getattr(settings, name) != getattr(defaults, name)]


class Chunking:
    def __init__(self, description: Mapping[str, Any]) -> None:
        self.horizon: int = description["recipe"]["actions"]["horizon"]
        self.last_chunks: list[NDArray[Any]] = []  # one for each robot of a batch

        # A server that lists no modes would ignore the one that it is asked for.
        self.modes: list[str] = description.get("rtc_modes", [])

    def check(self, settings: RTCConfig) -> None:
        """Refuses a mode that the policy lacks, and settings that would have no effect."""
        if not self.modes:
            raise ValueError(
                "this policy offers no mode of real-time chunking; "
                "run the checkpoint in place of an export, or upgrade the server's pirun"
            )
        if settings.mode not in self.modes:
            raise ValueError(f"this policy cannot do {settings.mode} RTC; set rtc.mode to {self.modes[0]}")
        if settings.mode == "trained" and (unused := _changed(settings, GUIDANCE_SETTINGS)):
            raise ValueError(f"rtc.{unused[0]} has no effect on trained RTC; leave it out, or set rtc.mode to guided")
        if unused := _changed(settings, DEBUG_SETTINGS):
            raise ValueError(f"rtc.{unused[0]} has no effect, as pirun does not record its flow steps; leave it out")

    def _extend(self, previous: NDArray[Any], delay: int) -> NDArray[Any]:
        """LeRobot cuts the leftover rows at execution_horizon, yet skips `delay` rows of the new chunk. Unless all of
        those are held to the old chunk the robot jumps, so the rest are taken from the chunks that were handed out."""
        for chunk in self.last_chunks:
            for start in range(len(chunk) - len(previous)):
                if np.array_equal(chunk[start : start + len(previous)], previous):
                    return chunk[start : start + delay]
        return previous

    def request_fields(
        self, settings: RTCConfig, previous: NDArray[Any], delay: int, execution_horizon: int | None
    ) -> dict[str, Any]:
        """`previous` is in robot units, because LeRobot hands back what the plugin gave it."""
        previous = previous[: self.horizon]  # LeRobot fills it up to execution_horizon, even past a short chunk's end
        fields: dict[str, Any] = {"rtc_mode": settings.mode, "previous": previous}
        if settings.mode == "trained":
            return fields | {"delay": delay}

        if 0 < len(previous) < delay:
            previous = self._extend(previous, delay)
        return fields | {
            "previous": previous,
            "delay": delay,
            "rtc_horizon": min(execution_horizon or settings.execution_horizon, self.horizon),
            "rtc_schedule": settings.prefix_attention_schedule.name.lower(),
            "rtc_guidance": settings.max_guidance_weight,
        }
