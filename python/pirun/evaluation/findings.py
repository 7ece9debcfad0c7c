"""What an evaluation can see to be wrong."""

from typing import TypedDict


class Finding(TypedDict):
    code: str
    message: str  # ends with the cure


def percent(share: float) -> str:
    return f"{100 * share:.2f} %"
