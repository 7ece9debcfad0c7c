"""A command line that the program has parsed. apps/cli/python_job.c is the other end."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from ..errors import ArgumentError

Flags = dict[str, list[str]]  # each flag's values, in the order given


def _collect(pairs: Sequence[str]) -> Flags:
    flags: Flags = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        flags.setdefault(name.strip(), []).append(value)
    return flags


def _is_dataset(name: str) -> bool:
    return os.path.exists(os.path.join(name, "meta/info.json"))


def _is_model(name: str) -> bool:
    """Of those that are plain to see without loading them."""
    return name == "demo" or name.endswith(".onnx") or os.path.exists(os.path.join(name, "model.safetensors"))


@dataclasses.dataclass(frozen=True)
class Job:
    command: str
    model: str
    dataset: str
    settings: Flags  # the loading and running flags
    flags: Flags  # the others

    @staticmethod
    def from_words(words: Sequence[str]) -> "Job":
        command, model, dataset, *pairs = words
        border = pairs.index("--")
        return Job(command, model, os.path.expanduser(dataset), _collect(pairs[:border]), _collect(pairs[border + 1 :]))

    def check_order(self) -> None:
        looks_right = _is_model(self.model) or _is_dataset(self.dataset)
        looks_swapped = _is_dataset(self.model) or _is_model(self.dataset)
        if looks_swapped and not looks_right:
            raise ArgumentError(f"the model comes before the dataset: pirun eval {self.dataset} {self.model}")

    def text(self, name: str) -> str | None:
        """The last value of a flag."""
        return self.flags[name][-1] if name in self.flags else None

    def number(self, name: str) -> int | None:
        """The same for a flag that the program has checked to be a whole number."""
        value = self.text(name)
        return None if value is None else int(value)

    def keywords(self) -> dict[str, Any]:
        """The settings, as `Policy` and `inspect` take them."""
        keywords = {name.replace("-", "_"): values for name, values in self.settings.items() if name != "option"}
        return keywords | {"options": _collect(self.settings.get("option", []))}
