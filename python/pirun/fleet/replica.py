"""What a replica does with a request. It keeps nothing, so any replica can repeat what another has lost."""

import ctypes
import dataclasses
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._library import History, Sender, with_flags
from .._statistics import usual_values
from ..errors import Error, ServerError
from ..policy import Policy


@dataclasses.dataclass(frozen=True)
class Client:
    """What a gateway knows of a client as one of its messages arrives."""

    name: str = "a client"
    history: bytes = bytes(ctypes.sizeof(History))  # the guard's
    last_chunk: NDArray[Any] | None = None
    is_ahead: bool = False  # the message came before the last reply had gone out
    arrived: float = dataclasses.field(default_factory=time.time)  # the clock that machines share


def _log_with_flags(record: logging.LogRecord) -> bool:
    record.msg = with_flags(record.getMessage())
    record.args = ()
    return True


@contextmanager
def _errors_with_flags(enabled: bool) -> Iterator[None]:
    try:
        yield
    except Error as problem:
        if enabled:
            problem.args = (with_flags(str(problem)),)
        raise


def open_policy(model: str, settings: dict[str, Any], names_flags: bool) -> Policy:
    """`names_flags` is for a fleet that was started from the command line. It holds for this process's log too."""
    if names_flags:
        logging.getLogger("pirun").addFilter(_log_with_flags)
    with _errors_with_flags(names_flags):
        return Policy(model, **settings)


def warm_up(policy: Policy) -> float:
    """Returns the milliseconds that an inference took."""
    recipe = policy.description["recipe"]
    frame = np.zeros((recipe["images"]["size"], recipe["images"]["size"], 3), np.uint8)
    observation: dict[str, Any] = {camera["name"]: frame for camera in recipe["cameras"] if not camera["spare"]}
    parts = recipe["state"]["parts"]
    ends = np.cumsum([0] + [part["width"] for part in parts])
    state = usual_values(recipe["state"]["normalization"], ends[-1])
    observation |= {part["name"]: state[ends[i] : ends[i + 1]] for i, part in enumerate(parts)}
    history = [observation] * (recipe["memory"]["frames"] - 1) if recipe["memory"] else None  # the slowest case
    result = policy.infer(observation | {"prompt": "a"}, history=history, dry_run=True)
    return float(result["policy_timing"]["infer_ms"])


def answer(policy: Policy, message: bytes, client: Client, names_flags: bool = False) -> dict[str, Any]:
    """The reply, with the client's new `history` for the gateway to take out."""
    history = History.from_buffer_copy(client.history)
    last = None if client.last_chunk is None else np.ascontiguousarray(client.last_chunk, np.float32)
    sender = Sender(
        name=client.name.encode(),
        history=ctypes.pointer(history),
        last_chunk=None if last is None else last.ctypes.data,
        waited=max(time.time() - client.arrived, 0),
        is_remembered=True,
        is_ahead=client.is_ahead,
        names_flags=names_flags,
    )
    with _errors_with_flags(names_flags):
        return policy._answer(message, sender) | {"history": bytes(history)}


class Roll:
    """The fleet's policy is that of the first replica to load. Others must have the same."""

    def __init__(self) -> None:
        self._fingerprint: str | None = None

    def admit(self, fingerprint: str) -> None:
        self._fingerprint = self._fingerprint or fingerprint
        check_same_policy(self._fingerprint, fingerprint)


def check_same_policy(expected: str, found: str) -> None:
    if found != expected:
        raise ServerError(
            f"a replica has another policy than the fleet (its fingerprint is {found}, not {expected}); give every "
            "machine the same checkpoint, or pin a Hub name to a commit"
        )
