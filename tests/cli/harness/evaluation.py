"""Runs `pirun eval`, and makes datasets for the fixtures' policies."""

import sys

import numpy as np

from .cases import TOKENIZER_MODEL
from .datasets import write_dataset
from .package import VARIABLES, pirun
from .program import FIXTURES, Pirun

# isort: split
from pirun.evaluation.evaluate import evaluate as evaluate_job
from pirun.evaluation.job import Job

OWN_FLAGS = ("episodes", "every", "frames", "seed", "map", "max_batch", "compare_precision", "compare_steps")
TASK = "pick up the cube"


class WithPython(Pirun):
    """The program, as the package's entry point starts it."""

    def run(self, *args, env=None, **options):
        return super().run(*args, env={**VARIABLES, "PIRUN_PYTHON": sys.executable, **(env or {})}, **options)


def evaluate(model, dataset, **keywords):
    """The result with the report's examples. It runs in this process, which spares the start of a Python."""
    settings, flags = {}, {}
    for name, value in {"device": "cpu", "compile_mode": "default", **keywords}.items():
        values = [str(item) for item in (value if isinstance(value, list) else [value])]
        (flags if name in OWN_FLAGS else settings)[name.replace("_", "-")] = values
    result, examples = evaluate_job(Job("eval", str(model), str(dataset), settings, flags), wants_examples=True)
    return result | examples


def findings(result):
    return {finding["code"]: finding["message"] for finding in result["findings"]}


def noise(episode, row, shape, seed=0):
    return np.random.default_rng([seed, episode, row]).standard_normal(shape, dtype=np.float32)


def picture(camera, episode, row):
    """A colour of its own for each camera and moment, with some grain."""
    rng = np.random.default_rng([*camera.encode(), episode, row])
    return (rng.integers(0, 224, 3) + rng.integers(0, 32, (16, 16, 3))).astype(np.uint8)


class Fixture:
    """One of the fixtures' policies."""

    def __init__(self, name, **settings):
        self.model = FIXTURES / name / "checkpoint"
        self.settings = settings if "smolvla" in name else {"tokenizer": TOKENIZER_MODEL, **settings}
        self.recipe = pirun.inspect(self.model, **self.settings)["recipe"]

    def open(self):
        return pirun.Policy(self.model, device="cpu", compile_mode="default", **self.settings)

    def evaluate(self, dataset, **keywords):
        return evaluate(self.model, dataset, **self.settings | keywords)

    def usual(self, part, seed, length):
        """Rows that are spread as the statistics of `part`, "state" or "actions", say."""
        statistics = self.recipe[part]["normalization"]
        width = self.recipe["actions"]["width"]
        if part == "state":
            width = sum(entry["width"] for entry in self.recipe["state"]["parts"])
        shares = np.random.default_rng([seed, len(part)]).uniform(size=(length, width))
        if statistics["mode"] == "range":
            low, high = np.array(statistics["low"][:width]), np.array(statistics["high"][:width])
            return low + shares * (high - low)
        return np.array(statistics["mean"][:width]) + (3.4 * shares - 1.7) * np.array(statistics["std"][:width])


def write_tables(folder, tables, cameras, picture=picture, tasks=(TASK,), **options):
    """`tables` has, for each key, each episode's rows."""
    episodes = next(iter(tables.values()))
    return write_dataset(
        folder,
        lengths=[len(rows) for rows in episodes],
        vectors={key: np.shape(table[0])[1] for key, table in tables.items()},
        cameras=dict.fromkeys(cameras, "image"),
        values=lambda key, episode, *_: tables[key][episode],
        picture=picture,
        tasks=tasks,
        **options,
    )


def write_own_actions(folder, fixture, cameras, states, action="action", episodes=4, length=3, **options):
    """A dataset whose actions are the policy's own chunk for row 0, so that row's error is nothing.

    `cameras` goes from the dataset's keys to the policy's, and `states` from the dataset's to their widths.
    """
    tables = {key: [] for key in [*states, action]}
    with fixture.open() as policy:
        for episode in range(episodes):
            state = np.float32(fixture.usual("state", episode, length))
            for key, part in zip(states, np.split(state, np.cumsum(list(states.values()))[:-1], axis=1), strict=True):
                tables[key].append(part)
            parts = fixture.recipe["state"]["parts"]
            values = np.split(state[0], np.cumsum([part["width"] for part in parts])[:-1])
            observation = {part["name"]: value for part, value in zip(parts, values, strict=True)}
            observation |= {name: picture(key, episode, 0) for key, name in cameras.items()}
            start = noise(episode, 0, (policy.horizon, policy.noise_width))
            reply = policy.infer(observation | {"prompt": TASK}, noise=start, dry_run=True)
            tables[action].append(reply["actions"][:length])
    return write_tables(folder, tables, cameras, **options)
