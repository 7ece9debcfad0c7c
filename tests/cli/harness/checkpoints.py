"""Checkpoints that a test may change: copies of the fixtures, and random ones of any size."""

import json
import pickle
import shutil
import zipfile
from contextlib import contextmanager

import numpy as np
import random_checkpoint
import tensor_file
import workload
from random_checkpoint import Sizes, Tower

__all__ = ["TINY", "Checkpoint", "Sizes", "Tower", "read_tensors", "write_tensors"]

TINY = random_checkpoint.SIZES["tiny"]


def read_tensors(path):
    """Arrays by name; bfloat16 is widened to float32."""
    return {name: stored.read() for name, stored in tensor_file.index(path).items()}


def write_tensors(path, tensors, dtypes=None):
    """`dtypes` is one safetensors type for all, or types by name. The others keep their array's type."""
    own = {np.dtype(storage): name for name, storage in tensor_file.STORAGE.items()}
    chosen = dict.fromkeys(tensors, dtypes) if isinstance(dtypes, str) else dtypes or {}
    tensor_file.write(
        path,
        {
            name: tensor_file.pending(values, chosen.get(name) or own[np.asarray(values).dtype])
            for name, values in tensors.items()
        },
    )


def write_recipe(folder, **fields):
    """Returns the flag that gives it."""
    (folder / "recipe.json").write_text(json.dumps(fields))
    return f"--recipe={folder / 'recipe.json'}"


def record_training(checkpoint, **config):
    """Writes openpi's metadata.pt."""
    with zipfile.ZipFile(checkpoint / "metadata.pt", "w") as archive:
        archive.writestr("metadata/data.pkl", pickle.dumps({"config": config}, protocol=2))


class Checkpoint:
    """A folder. It passes for its path, and a file in it may be named by a pattern such as "*_normalizer*"."""

    def __init__(self, path):
        self.path = path

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def __truediv__(self, name):
        if "*" not in name:
            return self.path / name
        (path,) = self.path.glob(name)
        return path

    @classmethod
    def copy(cls, source, folder):
        shutil.copytree(source, folder, copy_function=shutil.copyfile)
        return cls(folder)

    @classmethod
    def random(cls, folder, sizes=TINY, **settings):
        """A LeRobot checkpoint with its tokenizer. The settings are the fields of random_checkpoint.Policy."""
        random_checkpoint.write_checkpoint(folder, random_checkpoint.Policy(sizes, **settings))
        return cls(folder)

    def observe(self, seed=0, width=64, height=48):
        """An observation that fits; its `save(folder)` gives the flags for `infer`."""
        return workload.observe(self.path, seed, width, height)

    def json(self, name):
        return json.loads((self / name).read_text(encoding="utf-8"))

    @contextmanager
    def edit_json(self, name):
        content = self.json(name)
        yield content
        (self / name).write_text(json.dumps(content, indent=2), encoding="utf-8")

    @contextmanager
    def edit_step(self, registry_name):
        """One step of a LeRobot processor."""
        name = "policy_preprocessor.json"
        if registry_name not in (step.get("registry_name") for step in self.json(name)["steps"]):
            name = "policy_postprocessor.json"
        with self.edit_json(name) as pipeline:
            yield next(step for step in pipeline["steps"] if step.get("registry_name") == registry_name)

    @contextmanager
    def edit_tensors(self, name="model.safetensors"):
        """Tensors that keep their names keep their stored types."""
        path = self / name
        dtypes = {key: stored.dtype for key, stored in tensor_file.index(path).items()}
        tensors = read_tensors(path)
        yield tensors
        write_tensors(path, tensors, dtypes)


def with_continuous_state(pirun, source, folder):
    """A copy of an OpenTau checkpoint whose state is a row of the prefix, and which has modality embeddings."""
    checkpoint = Checkpoint.copy(source, folder)
    towers = {t["name"]: t["width"] for t in pirun.json("inspect", checkpoint)["network"]["towers"]}
    with checkpoint.edit_json("config.json") as config:
        config.update(state_type="continuous", use_modality_embedding=True)
    shapes = {
        "state_proj.weight": (towers["language"], config["max_state_dim"]),
        "state_proj.bias": (towers["language"],),
        "modality_embedding.weight": (5, towers["language"]),
        "action_modality_embedding.weight": (1, towers["expert"]),
    }
    with checkpoint.edit_tensors() as tensors:
        rng = np.random.default_rng(0)
        tensors.update({f"model.{name}": rng.standard_normal(shape, np.float32) for name, shape in shapes.items()})
    return checkpoint
