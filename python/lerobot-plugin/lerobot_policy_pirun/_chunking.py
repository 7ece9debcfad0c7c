"""Turns LeRobot's settings for real-time chunking (RTC) into pirun's request fields."""

import logging
from collections.abc import Mapping
from typing import Any

from lerobot.policies import RTCConfig
from numpy.typing import NDArray

GUIDANCE_SETTINGS = ("prefix_attention_schedule", "max_guidance_weight")
DEBUG_SETTINGS = ("debug", "debug_maxlen")

logger = logging.getLogger("pirun")


def _changed(settings: RTCConfig, names: tuple[str, ...]) -> list[str]:
    defaults = RTCConfig()
    return [name for name in names if getattr(settings, name) != getattr(defaults, name)]


class Chunking:
    def __init__(self, description: Mapping[str, Any]) -> None:
        self.horizon: int = description["recipe"]["actions"]["horizon"]
        self.warned_of_delay = False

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

    def request_fields(
        self, settings: RTCConfig, previous: NDArray[Any], delay: int, execution_horizon: int | None
    ) -> dict[str, Any]:
        """`previous` is in robot units, because LeRobot hands back what the plugin gave it."""
        previous = previous[: self.horizon]  # LeRobot fills it up to execution_horizon, even past a short chunk's end
        fields: dict[str, Any] = {"rtc_mode": settings.mode, "previous": previous}
        if settings.mode == "trained":
            return fields | {"delay": delay}

        rtc_horizon = min(execution_horizon or settings.execution_horizon, self.horizon)
        guided_rows = min(rtc_horizon, len(previous))
        if 0 < guided_rows < delay:
            self._warn_of_delay(delay, guided_rows)
        return fields | {
            "delay": min(delay, guided_rows),
            "rtc_horizon": rtc_horizon,
            "rtc_schedule": settings.prefix_attention_schedule.name.lower(),
            "rtc_guidance": settings.max_guidance_weight,
        }

    def _warn_of_delay(self, delay: int, guided_rows: int) -> None:
        """LeRobot skips `delay` rows of the new chunk, however few of them were held to the old one."""
        if self.warned_of_delay:
            return
        self.warned_of_delay = True
        logger.warning(
            "an inference takes %d control periods, but real-time chunking holds only %d rows, so the robot may "
            "jump between chunks; raise rtc.execution_horizon, lower the fps or use a faster device",
            delay,
            guided_rows,
        )
