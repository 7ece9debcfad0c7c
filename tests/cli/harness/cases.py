"""The conformance cases: observations, and what upstream's own code made of them."""

import json
from fnmatch import fnmatch

import numpy as np
from workload import action_error

from .program import FIXTURES

TOKENIZER_MODEL = FIXTURES / "tokenizer/tokenizer.model"
TOKENIZER_JSON = FIXTURES / "tokenizer/tokenizer.json"
TOLERANCE = 3e-4


def has_history(data):
    return any(isinstance(files, list) for files in data.get("images", {}).values())


def moments(data):
    """The state and the images of each of a case's observations, oldest first."""
    if not has_history(data):
        return [(data.get("state", {}), data.get("images", {}))]
    images = data["images"].items()
    return [(state, {key: files[index] for key, files in images}) for index, state in enumerate(data["state"])]


class Case:
    def __init__(self, path):
        self.folder = path.parent
        self.name = f"{self.folder.parent.name}/{path.stem}"
        self.checkpoint = self.folder.parent / "checkpoint"
        self.data = json.loads(path.read_text(encoding="utf-8"))
        self.options = self.data["options"]
        self.is_smolvla = "smolvla" in self.name
        self.has_memory = "-mem/" in self.name

    def __repr__(self):
        return self.name

    def array(self, key):
        return np.load(self.folder / self.data[key])

    def model_flags(self, tokenizer=TOKENIZER_MODEL):
        """`tokenizer` stands in for PaliGemma's. SmolVLA always has its own."""
        flags = [f"--tokenizer={tokenizer}"] if tokenizer and not self.is_smolvla else []
        names = {"config": "preset", "steps": "steps"}
        flags += ["--allow=all"]  # upstream's cases include all that the guard refuses
        return flags + [f"--{flag}={self.options[key]}" for key, flag in names.items() if key in self.options]

    def observation_flags(self, **changes):
        """Keywords replace the case's `prompt`, `state`, `images` or `noise`; None leaves one out."""
        data = {key: value for key, value in {**self.data, **changes}.items() if value is not None}
        flags = [f"--prompt={data['prompt']}"] if "prompt" in data else []
        flags += ["--history"] if has_history(data) else []
        for state, images in moments(data):
            for key, values in (state if isinstance(state, dict) else {"": state}).items():
                flags.append(f"--state={key}{'=' if key else ''}{','.join(map(str, values))}")
            flags += [f"--image={key}={self.folder / file}" for key, file in images.items()]
        flags += [f"--noise={self.folder / data['noise']}"] if "noise" in data else []
        return flags + self.chunking_flags()

    def chunking_flags(self):
        if "action_prefix" in self.data:
            return [f"--previous={self.folder / self.data['action_prefix']}", f"--delay={self.data['delay']}"]
        if rtc := self.options.get("rtc"):
            return [
                f"--previous={self.folder / rtc['prev_actions']}",
                f"--delay={rtc['inference_delay']}",
                f"--rtc-horizon={rtc['execution_horizon']}",
                f"--rtc-schedule={rtc['schedule']}",
                f"--rtc-guidance={rtc['max_guidance_weight']}",
            ]
        return []

    def flags(self, tokenizer=TOKENIZER_MODEL, **changes):
        return self.model_flags(tokenizer) + self.observation_flags(**changes)

    def error(self, actions):
        return action_error(np.asarray(actions), self.array("actions"))

    def check(self, pirun, *flags, model=None, tokenizer=TOKENIZER_MODEL, tolerance=TOLERANCE, **options):
        """Run the case, require upstream's tokens and actions, and return the finished process."""
        done = pirun.succeeds("infer", model or self.checkpoint, *self.flags(tokenizer), *flags, "--json", **options)
        result = json.loads(done.stdout)
        assert result["token_ids"] == self.data["token_ids"], f"{self}: other tokens: {result['token_ids']}"
        error = self.error(result["actions"])
        assert error <= tolerance, f"{self}: the error is {error:.1e}"
        return done


CASES = [Case(path) for path in sorted(FIXTURES.glob("*/cases/*.json"))]


def cases(*patterns):
    """The cases whose SET/CASE name matches a pattern; parametrize with `ids=str`."""
    found = [case for case in CASES if any(fnmatch(case.name, pattern) for pattern in patterns)]
    assert found, f"no case matches {patterns}"
    return found


def find_case(name):
    (case,) = cases(name)
    return case
