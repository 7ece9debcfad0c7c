"""What only a caller's side can notice about the history of a policy with a memory (MEM)."""

from collections.abc import Mapping, Sized
from typing import Any

from .errors import RequestError, ServerError


def memory_of(description: Mapping[str, Any]) -> Mapping[str, Any]:
    """Empty without one. An older server's recipe lacks the field, and openpi's server has no description."""
    return description.get("recipe", {}).get("memory") or {}


def refuse_unused_history(history: object, description: Mapping[str, Any]) -> None:
    """For the keyword. As a key of a message, a server that knows no memory would ignore it."""
    is_empty = history is None or (isinstance(history, Sized) and len(history) == 0)
    if not is_empty and not memory_of(description):
        raise RequestError("the request has a history, but the policy has no memory; give one observation")


def refuse_missing_history(fields: Mapping[Any, Any], description: Mapping[str, Any]) -> None:
    """For a call past an episode's start on a new connection, which a server would take for a robot's first."""
    is_needed = memory_of(description).get("frames", 1) > 1 and "missing-history" not in description["allow"]
    if is_needed and fields.get("history") is None and fields.get(b"history") is None:
        raise ServerError(
            "the policy has a memory (MEM), but the request has no history; give one (an empty one at an episode's "
            "start), or use an action queue, which keeps it [missing-history]"
        )
