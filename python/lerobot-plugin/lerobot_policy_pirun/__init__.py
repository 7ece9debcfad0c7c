"""LeRobot's policy type `pirun`. LeRobot finds the other modules by their names."""

from importlib.metadata import version

_LEROBOT = version("lerobot")
if tuple(int(part) for part in _LEROBOT.split(".")[:2]) < (0, 7):
    raise ImportError(f"the pirun plugin needs LeRobot 0.7.1, not {_LEROBOT}; run `pip install -U 'lerobot>=0.7.1'`")

from .configuration_pirun import ConfigError, PirunConfig  # noqa: E402

__all__ = ["ConfigError", "PirunConfig"]
