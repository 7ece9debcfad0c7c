"""A dataset's rows as a policy's observations."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dataset import Dataset, Episode, EpisodeData
from .keys import Keys, Recipe
from .selection import Selection

Array = NDArray[np.float64]


@dataclasses.dataclass(frozen=True)
class Frame:
    episode: Episode
    row: int
    task: str
    observation: dict[str, Any]
    state: Array
    actions: Array  # of the whole episode
    recorded: Array  # those that the chunk should have. Near the episode's end they are fewer than its rows
    is_scored: NDArray[np.bool_]  # for each of those, whether it is all numbers

    @property
    def place(self) -> str:
        return f"episode {self.episode.index}, row {self.row}"

    def distance(self, chunk: NDArray[Any], other: NDArray[Any]) -> Array:
        """How far apart two chunks are, in the rows that are scored."""
        rows = len(self.recorded)
        differences: Array = np.subtract(chunk[:rows], other[:rows], dtype=np.float64)
        return np.abs(differences[self.is_scored])


def _join(data: EpisodeData, columns: Sequence[str], length: int) -> Array:
    return np.hstack([np.empty((length, 0)), *(data.values[key] for key in columns)])


@dataclasses.dataclass(frozen=True)
class Source:
    dataset: Dataset
    keys: Keys
    recipe: Recipe
    seed: int

    def noise(self, seed: int, episode: Episode, row: int) -> NDArray[np.float32]:
        """A frame's noise does not depend on which other frames are chosen."""
        shape = self.recipe["actions"]["horizon"], self.recipe["actions"]["padded_width"]
        return np.random.default_rng([seed, episode.index, row]).standard_normal(shape, dtype=np.float32)

    def read(self, episode: Episode) -> tuple[EpisodeData, Array, Array]:
        """The episode, its states and its actions."""
        data = self.dataset.read_episode(episode, list(dict.fromkeys(self.keys.state + self.keys.action)))
        return data, _join(data, self.keys.state, episode.length), _join(data, self.keys.action, episode.length)

    def pictures(self, data: EpisodeData, row: int) -> dict[str, NDArray[np.uint8]]:
        return {name: data.picture(key, row) for name, key in self.keys.cameras.items()}

    def frames(self, selection: Selection) -> Iterator[Frame]:
        """Leaves out those whose state, or whose every action, is not finite."""
        for episode, rows in selection:
            data, states, actions = self.read(episode)
            for row in rows:
                recorded = actions[row : row + self.recipe["actions"]["horizon"]]
                is_scored = np.asarray(np.isfinite(recorded).all(axis=1))
                if is_scored.any() and np.isfinite(states[self._rows_with_state(row)]).all():
                    observation = self._observe(data, states, row) | {"noise": self.noise(self.seed, episode, row)}
                    yield Frame(episode, row, data.tasks[row], observation, states[row], actions, recorded, is_scored)

    def _past_rows(self, row: int) -> list[int]:
        """Oldest first. Training masks those from before the episode's start."""
        memory = self.recipe["memory"]
        rows = [row - age * memory["stride"] for age in range(memory["frames"] - 1, 0, -1)] if memory else []
        return [past for past in rows if past >= 0]

    def _rows_with_state(self, row: int) -> list[int]:
        return [*(past for past in self._past_rows(row) if self.recipe["memory"]["states"]), row]

    def _state_parts(self, state: Array) -> dict[str, Array]:
        parts = self.recipe["state"]["parts"]
        ends = np.cumsum([part["width"] for part in parts])
        return {part["name"]: state[end - part["width"] : end] for part, end in zip(parts, ends, strict=True)}

    def _remember(self, data: EpisodeData, states: Array, row: int) -> dict[str, Any]:
        pictures = self.pictures(data, row) if self.recipe["memory"]["images"] else {}
        parts = self._state_parts(states[row]) if self.recipe["memory"]["states"] else {}
        return {**pictures, **parts}

    def _observe(self, data: EpisodeData, states: Array, row: int) -> dict[str, Any]:
        observation: dict[str, Any] = {}
        if self.recipe["memory"]:  # first, as a video is read fastest forwards
            observation["history"] = [self._remember(data, states, past) for past in self._past_rows(row)]
        if data.tasks[row] or self.recipe["prompt"]["fallback"] is None:
            observation["prompt"] = data.tasks[row]
        return observation | self.pictures(data, row) | self._state_parts(states[row])
