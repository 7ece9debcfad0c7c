"""What a replica does with a request. It keeps nothing, so any replica can repeat what another has lost."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _wire
from .._observation import as_integer
from .._statistics import usual_values
from ..errors import RequestError
from ..policy import Policy

LONGEST_ID = 256
Chunk = NDArray[np.floating[Any]]
OVERTAKEN: Chunk = np.empty(0)  # stands for a last reply that had not gone out when the request came


def warm_up(policy: Policy) -> None:
    recipe = policy.description["recipe"]
    frame = np.zeros((recipe["images"]["size"], recipe["images"]["size"], 3), np.uint8)
    observation: dict[str, Any] = {camera["name"]: frame for camera in recipe["cameras"] if not camera["spare"]}
    parts = recipe["state"]["parts"]
    ends = np.cumsum([0] + [part["width"] for part in parts])
    state = usual_values(recipe["state"]["normalization"], ends[-1])
    observation |= {part["name"]: state[ends[i] : ends[i + 1]] for i, part in enumerate(parts)}
    policy.infer(observation | {"prompt": "warm up"})


def _unplayed(request: Mapping[str, Any], played: Any, last: Chunk | None) -> Chunk | None:
    try:
        rows = as_integer(played, 0)
    except (TypeError, ValueError) as problem:
        raise RequestError(f"played: {problem}") from None
    if request.get("previous") is not None:
        raise RequestError("previous and played both give the previous chunk; send only one")
    overtaken = last is not None and last.size == 0
    if overtaken or (last is None and rows > 0):
        raise RequestError("played counts rows of the last reply, but none had gone out; send previous instead")
    return None if last is None else last[rows:]


def answer(policy: Policy, message: bytes, last: Chunk | None) -> dict[str, Any]:
    """`last` is the chunk that the client had when it sent `message`."""
    request = _wire.unpack(message)
    identity = request.get("id")
    is_short_text = isinstance(identity, str | bytes) and len(identity) <= LONGEST_ID
    if not (is_short_text or isinstance(identity, int | float | None)):
        raise RequestError(f"id: expected a number, or a string of at most {LONGEST_ID} bytes")
    if "played" in request:
        played = request.pop("played")
        request["previous"] = request.get("previous") if played is None else _unplayed(request, played, last)
    reply = policy.infer(request)
    reply["actions"] = reply["actions"].astype(np.float64)
    return reply if identity is None else reply | {"id": identity}
