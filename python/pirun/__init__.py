"""Runs pi0, pi0.5 and SmolVLA robot policies.

with pirun.Policy("my-checkpoint") as policy:
    actions = policy.infer({"front": frame, "state": joints, "prompt": "pick up the cube"})["actions"]
"""

from ._library import library
from .action_queue import ActionQueue, QueueReport
from .errors import (
    ArgumentError,
    BadFileError,
    DeviceError,
    Error,
    InputOutputError,
    NoAnswerError,
    NotFiniteError,
    NotFoundError,
    OutOfMemoryError,
    RequestError,
    ServerError,
    UnsupportedError,
)
from .policy import Policy, devices, inspect

__version__: str = library.pirun_version().decode()

__all__ = [
    "ActionQueue",
    "ArgumentError",
    "BadFileError",
    "DeviceError",
    "Error",
    "InputOutputError",
    "NoAnswerError",
    "NotFiniteError",
    "NotFoundError",
    "OutOfMemoryError",
    "Policy",
    "QueueReport",
    "RequestError",
    "ServerError",
    "UnsupportedError",
    "devices",
    "inspect",
]
