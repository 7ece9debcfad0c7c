"""A LeRobot pi0 or pi0.5 policy in plain float64 NumPy: slow, with no work left out, and easy to check by eye."""

import numpy as np
from random_checkpoint import EXPERT, LANGUAGE, PALIGEMMA, VISION
from tokenizers import Tokenizer

from .cases import TOKENIZER_JSON
from .checkpoints import read_tensors

RANGES = {"QUANTILES": ("q01", "q99"), "QUANTILE10": ("q10", "q90"), "MIN_MAX": ("min", "max")}


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x * x * x)))


def silu(x):
    return x / (1 + np.exp(-x))


def attend(q, k, v, size, mask=0.0):
    """Each of q's heads has its own keys and values, or all share one."""
    q, k, v = (x.reshape(len(x), -1, size).transpose(1, 0, 2) for x in (q, k, v))
    scores = q @ k.transpose(0, 2, 1) / np.sqrt(size) + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights @ v / weights.sum(-1, keepdims=True)).transpose(1, 0, 2).reshape(q.shape[1], -1)


def rope(x, first_position, size):
    angles = np.outer(first_position + np.arange(len(x)), 10000.0 ** (-np.arange(0, size, 2) / size))[:, None]
    a, b = np.split(x.reshape(len(x), -1, size), 2, axis=-1)
    turned = [a * np.cos(angles) - b * np.sin(angles), b * np.cos(angles) + a * np.sin(angles)]
    return np.concatenate(turned, axis=-1).reshape(x.shape)


class Network:
    def __init__(self, tensors):
        self.w = {name: values.astype(np.float64) for name, values in tensors.items()}
        self.head = len(self.w[f"{LANGUAGE}.layers.0.self_attn.k_proj.weight"])

    def layers(self, tower):
        count = sum(name.startswith(f"{tower}.layers.") and name.endswith("q_proj.weight") for name in self.w)
        return [f"{tower}.layers.{i}" for i in range(count)]

    def linear(self, name, x):
        weight = self.w[f"{name}.weight"]
        return x @ weight.reshape(len(weight), -1).T + self.w.get(f"{name}.bias", 0)

    def layer_norm(self, name, x):
        normalized = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return normalized * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def rms_norm(self, name, x, condition):
        """Also returns the gate of the branch that follows."""
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
        if condition is None:
            return x * (1 + self.w[f"{name}.weight"]), 1
        scale, shift, gate = np.split(self.linear(f"{name}.dense", condition), 3)
        return x * (1 + scale) + shift, gate

    def see(self, picture):
        patch = self.w[f"{VISION}.embeddings.patch_embedding.weight"].shape[-1]
        side = len(picture) // patch
        picture = picture[: side * patch, : side * patch]
        patches = picture.reshape(side, patch, side, patch, 3).transpose(0, 2, 4, 1, 3).reshape(side * side, -1)
        x = self.linear(f"{VISION}.embeddings.patch_embedding", patches)
        x = x + self.w[f"{VISION}.embeddings.position_embedding.weight"]
        for layer in self.layers(f"{VISION}.encoder"):
            h = self.layer_norm(f"{layer}.layer_norm1", x)
            q, k, v = (self.linear(f"{layer}.self_attn.{name}_proj", h) for name in "qkv")
            x = x + self.linear(f"{layer}.self_attn.out_proj", attend(q, k, v, x.shape[1] // 16))
            h = self.layer_norm(f"{layer}.layer_norm2", x)
            x = x + self.linear(f"{layer}.mlp.fc2", gelu(self.linear(f"{layer}.mlp.fc1", h)))
        x = self.layer_norm(f"{VISION}.post_layernorm", x)
        return self.linear(f"{PALIGEMMA}.model.multi_modal_projector.linear", x)

    def gemma(self, tower, x, past=None, condition=None, mask=0.0):
        """Returns the rows after the final norm, and each layer's keys and values."""
        cache = []
        for i, layer in enumerate(self.layers(tower)):
            h, gate = self.rms_norm(f"{layer}.input_layernorm", x, condition)
            q, k, v = (self.linear(f"{layer}.self_attn.{name}_proj", h) for name in "qkv")
            keys, values = past[i] if past else (k[:0], v[:0])
            q, k = rope(q, len(keys), self.head), rope(k, len(keys), self.head)
            cache.append((np.vstack([keys, k]), np.vstack([values, v])))
            x = x + gate * self.linear(f"{layer}.self_attn.o_proj", attend(q, *cache[i], self.head, mask))
            h, gate = self.rms_norm(f"{layer}.post_attention_layernorm", x, condition)
            hidden = gelu(self.linear(f"{layer}.mlp.gate_proj", h)) * self.linear(f"{layer}.mlp.up_proj", h)
            x = x + gate * self.linear(f"{layer}.mlp.down_proj", hidden)
        return self.rms_norm(f"{tower}.norm", x, condition)[0], cache

    def velocity(self, x, t, state, past):
        rows = self.linear("model.action_in_proj", x)
        angles = 2 * np.pi * float(np.float32(t)) / np.geomspace(0.004, 4.0, rows.shape[1] // 2)
        time = np.concatenate([np.sin(angles), np.cos(angles)])
        condition, mask = None, 0.0
        if "model.state_proj.weight" in self.w:
            hidden = silu(self.linear("model.action_time_mlp_in", np.hstack([rows, np.tile(time, (len(x), 1))])))
            padded = np.pad(state, (0, self.w["model.state_proj.weight"].shape[1] - len(state)))
            rows = np.vstack(
                [self.linear("model.state_proj", padded), self.linear("model.action_time_mlp_out", hidden)]
            )
            mask = np.zeros((len(rows), len(past[0][0]) + len(rows)))
            mask[0, -len(x) :] = -np.inf
        else:
            condition = silu(self.linear("model.time_mlp_out", silu(self.linear("model.time_mlp_in", time))))
        rows, _ = self.gemma(f"{EXPERT}.model", rows, past, condition, mask)
        return self.linear("model.action_out_proj", rows[-len(x) :])

    def sample(self, pictures, ids, state, noise, steps):
        table = self.w[f"{LANGUAGE}.embed_tokens.weight"]
        _, past = self.gemma(LANGUAGE, np.vstack([*map(self.see, pictures), table[ids] * np.sqrt(table.shape[1])]))
        x = noise.astype(np.float64)
        for step in range(steps):
            x = x - self.velocity(x, 1 + step * (-1 / steps), state, past) / steps
        return x


def letterbox(frame, size):
    x = frame / 255
    ratio = max(frame.shape[:2]) / size
    for _ in range(2):  # rows, then columns
        old, new = len(x), int(len(x) / ratio)
        places = np.maximum(0, np.float32(old / new) * (np.arange(new, dtype=np.float32) + 0.5) - 0.5)
        below = places.astype(int)
        share = (places - below)[:, None, None]
        x = x[below] * (1 - share) + x[np.minimum(below + 1, old - 1)] * share
        x = np.pad(x, [((size - new) // 2, (size - new + 1) // 2), (0, 0), (0, 0)]).transpose(1, 0, 2)
    return 2 * x - 1


class Scaling:
    """A normaliser step. On the way in it works in float32, since the state's bins depend on the last bit."""

    def __init__(self, checkpoint, step, key, kind):
        self.mode, self.eps = step["config"]["norm_map"].get(kind, "IDENTITY"), np.float32(step["config"]["eps"])
        statistics = read_tensors(checkpoint / step["state_file"])
        self.a, self.b = (statistics[f"{key}.{name}"] for name in RANGES.get(self.mode, ("mean", "std")))
        self.range = np.where(self.a == self.b, self.eps, self.b - self.a)

    def forward(self, x):
        if self.mode in RANGES:
            return 2 * (x - self.a) / self.range - 1
        return (x - self.a) / (self.b + self.eps) if self.mode == "MEAN_STD" else x

    def inverse(self, y):
        if self.mode in RANGES:
            return (y + 1) * self.range / 2 + self.a
        return y * self.b + self.a if self.mode == "MEAN_STD" else y


def prompt_text(family, task, state):
    if family == "pi0":
        return task if task.endswith("\n") else task + "\n"
    bins = np.clip(np.floor(128 * state.astype(np.float64)) + 128, -1, 255).astype(int)
    task = task.strip().replace("_", " ").replace("\n", " ")
    return f"Task: {task}, State: {' '.join(map(str, bins))};\nAction: "


def relative_columns(settings):
    names = enumerate(settings["action_names"] if settings["enabled"] else [])
    return [i for i, name in names if not any(joint.lower() in name.lower() for joint in settings["exclude_joints"])]


def infer(checkpoint, observation, steps=None):
    """Returns the token ids, and the actions in robot units."""
    config = checkpoint.json("config.json")
    pipelines = (checkpoint.json(f"policy_{when}processor.json")["steps"] for when in ("pre", "post"))
    step = {entry["registry_name"]: entry for pipeline in pipelines for entry in pipeline}

    renames = step["rename_observations_processor"]["config"]["rename_map"]
    frames = {renames.get(key, key): frame for key, frame in observation.frames.items()}
    pictures = [
        letterbox(frames[key], config["image_resolution"][0]) for key in config["input_features"] if key in frames
    ]
    state = Scaling(checkpoint, step["normalizer_processor"], "observation.state", "STATE").forward(observation.state)
    ids = Tokenizer.from_file(str(TOKENIZER_JSON)).encode(prompt_text(config["type"], observation.prompt, state)).ids
    ids = ids[: step["tokenizer_processor"]["config"]["max_length"]]

    network = Network(read_tensors(checkpoint / "model.safetensors"))
    chunk = network.sample(pictures, ids, state, observation.noise, steps or config["num_inference_steps"])
    (width,) = config["output_features"]["action"]["shape"]
    actions = Scaling(checkpoint, step["unnormalizer_processor"], "action", "ACTION").inverse(chunk[:, :width])
    for column in relative_columns(step["relative_actions_processor"]["config"]):
        actions[:, column] += observation.state[column]
    return ids, actions
