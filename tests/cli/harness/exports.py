"""ONNX exports of the fixtures, made once for each process."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from .program import Pirun

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports it

RUNTIME = Path(find_spec("onnxruntime").origin).parent


class Exports:
    """Call it with a case and any more flags. Tests must not change the file that it gives."""

    def __init__(self, folder):
        self.folder = folder
        self.made = {}

    def __call__(self, case, *flags):
        words = (case.checkpoint, *case.model_flags(), *flags)
        if words not in self.made:
            path = self.folder / f"{len(self.made)}.onnx"
            Pirun(self.folder).succeeds("export", *words, "--output", path)
            self.made[words] = path
        return self.made[words]


def actions_of(pirun, model, *flags, **options):
    return np.array(pirun.json("infer", model, *flags, **options)["actions"])


def example_feed(export, case):
    """For a `run_onnx.Export`."""
    state = case.data["state"]
    joints = [value for part in state.values() for value in part] if isinstance(state, dict) else state
    pictures = {key: Image.open(case.folder / file) for key, file in case.data["images"].items()}
    feed = export.prepare(case.data["prompt"], joints, pictures)
    feed["noise"][:] = case.array("noise")
    return feed


def metadata_of(model):
    return {entry.key: entry.value for entry in model.metadata_props}


def recipe_of(model):
    return json.loads(metadata_of(model)["pirun.recipe"])


def recorded_feed(folder, name):
    """The inputs that OpenTau's own export was given, and its actions."""
    record = json.loads((folder / f"{name}.json").read_text())

    def read(file):
        if file.endswith(".npy"):
            return np.load(folder / file)
        return np.asarray(Image.open(folder / file), np.float32).transpose(2, 0, 1)[None] / 255

    return {key: read(file) for key, file in record["inputs"].items()}, read(record["outputs"]["actions"])[0]
