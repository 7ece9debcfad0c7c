#!/usr/bin/env python3
"""Run one of pirun's exports without pirun, preparing the inputs from the recipe that the file carries.

    pip install numpy pillow sentencepiece tokenizers onnxruntime     # or openvino, with --runtime openvino
    run_onnx.py policy.onnx "pick up the cube" --state=0,28,-6,52,-52,18 --image front=a.png --image wrist=b.png

The export may be whole or split. This leaves out pirun's checks, Aloha's conversion of the state, and real-time
chunking. docs/onnx.md has the inputs.
"""

import argparse
import base64
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

Recipe = dict[str, Any]
Arrays = dict[str, NDArray[Any]]

# ---- From an observation to a graph's inputs ----


def normalize(values: NDArray[Any], rule: Recipe) -> NDArray[Any]:
    if rule["mode"] == "identity":
        return values
    ranged = rule["mode"] == "range"
    origin, other = (np.array(rule[key], values.dtype) for key in (("low", "high") if ranged else ("mean", "std")))
    spread, epsilon = other - origin if ranged else other, rule["epsilon"]
    flat = (abs(spread) < epsilon) & rule["guard"].startswith("unit")
    shift = np.where(flat & (ranged and rule["guard"] == "unit_centered"), (1 - spread) / 2, 0)
    if ranged and rule["guard"] == "replace_zero":
        spread = np.where(spread == 0, epsilon, spread)
    else:
        spread = np.where(flat, 1, spread) + epsilon
    n = min(len(values), len(origin))
    scaled = (values[:n] - origin[:n] + shift[:n]) / spread[:n]
    return np.concatenate([scaled * 2 - 1 if ranged else scaled, values[n:]])


def prompt_for(task: str, state: NDArray[Any], joints: int, rule: Recipe) -> str:
    if rule["binning"] == "floor":
        bins = np.clip(np.floor(128 * state) + 128, -1, 255).astype(int)
    else:
        bins = np.minimum((np.clip(state, -1, 1) + 1) * 128, 255).astype(int)
    if rule["padding_bin"] >= 0:
        bins[joints:] = rule["padding_bin"]
    numbers = " ".join(map(str, bins if rule["padded_state"] else bins[:joints]))
    task = task.strip().replace("_", " ").replace("\n", " ") if rule["clean"] else task
    text = str(rule["template"]).replace("{state}", numbers).replace("{task}", task)
    return text + "\n" if rule["newline"] == "if_missing" and not text.endswith("\n") else text


def encode_with_tokenizers(texts: list[str], file: bytes, rule: Recipe) -> tuple[int, list[int]]:
    """The id of BOS, and those of the texts."""
    from tokenizers import Tokenizer

    settings = json.loads(file) | {"padding": None, "truncation": None}
    if not rule.get("split_digits", True):
        settings["pre_tokenizer"] = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
    options = {"add_special_tokens": False}
    if hasattr(tokenizer, "compile"):  # from version 1.0 on
        tokenizer = tokenizer.compile()
        options["encode_special_tokens"] = not rule["special_tokens"]
    else:
        tokenizer.encode_special_tokens = not rule["special_tokens"]
    return tokenizer.token_to_id("<bos>"), [i for text in texts for i in tokenizer.encode(text, **options).ids]


def encode_with_sentencepiece(texts: list[str], file: bytes, rule: Recipe) -> tuple[int, list[int]]:
    from sentencepiece import SentencePieceProcessor

    pieces = SentencePieceProcessor(model_proto=file)
    special = [pieces.id_to_piece(i) for i in range(len(pieces)) if pieces.is_control(i) or pieces.is_unknown(i)]
    any_special = "(" + "|".join(map(re.escape, special)) + ")"
    ids: list[int] = []
    for part in texts:
        for n, run in enumerate(re.split(any_special, part) if rule["special_tokens"] else [part]):
            ids += [pieces.piece_to_id(run)] if n % 2 else pieces.encode(run)
    return pieces.piece_to_id("<bos>"), ids


def tokenize(text: str, file: bytes, rule: Recipe) -> list[int]:
    encode = encode_with_tokenizers if file.lstrip().startswith(b"{") else encode_with_sentencepiece
    bos, ids = encode([text, "\n"] if rule["newline"] == "separate" else [text], file, rule)
    start = [bos] if rule.get("bos", True) else []
    excess = max(0, len(start) + len(ids) - rule["max_tokens"])
    return start + (ids[excess:] if rule.get("truncation") == "left" else ids[: len(ids) - excess])


def letterbox(picture: Image.Image, rule: Recipe) -> NDArray[np.float32]:
    size = rule["size"]
    ratio = max(picture.size) / size
    width, height = int(picture.width / ratio), int(picture.height / ratio)
    if rule["filter"] == "antialiased":
        pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR)) / 255
    else:  # PyTorch's, which blends the two nearest pixels at any scale
        pixels = np.asarray(picture) / 255
        for count in (height, width):
            at = np.clip((np.arange(count) + 0.5) * len(pixels) / count - 0.5, 0, len(pixels) - 1)
            share = (at % 1)[:, None, None]
            pixels = ((1 - share) * pixels[at.astype(int)] + share * pixels[np.ceil(at).astype(int)]).swapaxes(0, 1)
    top, left = ((size - side) // (2 if rule["alignment"] == "center" else 1) for side in (height, width))
    canvas = np.full((3, size, size), (rule["padding"] + 1) / 2, np.float32)
    canvas[:, top : top + height, left : left + width] = pixels.transpose(2, 0, 1)
    return canvas


def prepare(
    metadata: dict[str, str], shapes: dict[str, list[int]], task: str, joints: list[float], pictures: dict[str, Any]
) -> Arrays:
    """The inputs for one observation, with fresh noise. `shapes` has each input's, without the batch's axis."""
    recipe = json.loads(metadata["pirun.recipe"])
    if recipe["robot"] != "plain":
        raise ValueError(f"this example lacks the conversion for {recipe['robot']}")

    rule = recipe["state"]
    raw = np.pad(np.array(joints, float if recipe["float64"] else np.float32), (0, rule["padded_width"] - len(joints)))
    state = normalize(raw, rule["normalization"]).copy()
    if rule["padding"] == "after_normalizing":
        state[len(joints) :] = 0
    text = prompt_for(task, state, len(joints), recipe["prompt"])
    ids = tokenize(text, base64.b64decode(metadata["pirun.tokenizer"]), recipe["prompt"])
    (room,) = shapes["lang_tokens"]
    if len(ids) > room:
        raise ValueError(f"the prompt has {len(ids)} tokens, but the export has room for {room}")

    slots = {key: i for i, camera in enumerate(recipe["cameras"]) for key in [camera["name"], *camera["aliases"]]}
    if unknown := pictures.keys() - slots.keys() - set(recipe["ignored_cameras"]):
        raise ValueError(f"there is no camera {unknown.pop()}; the policy has {', '.join(slots)}")
    given = {slots[key]: pictures[key] for key in pictures.keys() - recipe["ignored_cameras"]}
    present = np.array([slot in given for slot in range(len(recipe["cameras"]))])
    if "image_masks" not in shapes and not present.all():
        raise ValueError("a camera is missing, but the export has no image_masks")

    feed: Arrays = {
        "lang_tokens": np.array(ids + [0] * (room - len(ids)), np.int64),
        "lang_masks": np.arange(room) < len(ids),
        "noise": np.random.default_rng().standard_normal(shapes["noise"], np.float32),
        "image_masks": present,
        "state": state.astype(np.float32),
        "robot_state": raw[: sum(part["width"] for part in rule["parts"])].astype(np.float32),
        # Zeros turn real-time chunking off.
        "action_prefix": np.zeros(shapes["noise"], np.float32),
        "delay": np.zeros((), np.int64),
        "prefix_weights": np.zeros(recipe["actions"]["horizon"], np.float32),
        "max_guidance": np.array(recipe["sampling"]["rtc_guidance"], np.float32),
    }
    for slot in range(len(present)):
        blank = np.zeros(shapes[f"image{slot}"], np.float32)
        feed[f"image{slot}"] = letterbox(given[slot].convert("RGB"), recipe["images"]) if present[slot] else blank
    return {name: values[None] for name, values in feed.items() if name in shapes}


# ---- One graph, in either runtime. A size that is not fixed is None. ----


class OnnxRuntimeGraph:
    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        import onnxruntime

        self.session = onnxruntime.InferenceSession(path, **{"providers": ["CPUExecutionProvider"], **settings})
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        self.inputs = {
            port.name: [size if isinstance(size, int) else None for size in port.shape]
            for port in self.session.get_inputs() + self.session.get_overridable_initializers()
        }

    def run(self, feed: Arrays) -> Arrays:
        results = self.session.run(None, {name: feed[name] for name in self.inputs})
        return {port.name: values for port, values in zip(self.session.get_outputs(), results, strict=True)}


class OpenVinoGraph:
    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        import openvino

        core = openvino.Core()
        model = core.read_model(path)
        noted = model.get_rt_info()["framework"] if model.has_rt_info("framework") else {}
        self.metadata: dict[str, str] = {key: noted[key].astype(str) for key in noted.keys()}  # noqa: SIM118
        self.inputs = {
            port.any_name: [size.get_length() if size.is_static else None for size in port.partial_shape]
            for port in model.inputs
        }
        # OpenVINO keeps a float32 copy of each 16-bit weight, unless its cast has this mark, which ONNX cannot carry.
        for node in model.get_ops():
            if node.get_type_name() == "Convert" and node.input_value(0).get_node().get_type_name() == "Constant":
                node.get_rt_info()["decompression_0"] = ""
        self.compiled = core.compile_model(model, "CPU", settings)

    def run(self, feed: Arrays) -> Arrays:
        results = self.compiled({name: feed[name] for name in self.inputs})
        return {port.any_name: values for port, values in results.items()}


RUNTIMES: dict[str, Any] = {"onnxruntime": OnnxRuntimeGraph, "openvino": OpenVinoGraph}


# ---- A whole or split export ----


class Export:
    def __init__(self, path: str | Path, runtime: str = "onnxruntime", **settings: Any) -> None:
        """`settings` go to the runtime."""
        path = Path(path)
        self.graph = RUNTIMES[runtime](path, settings)
        if "pirun.export" not in self.graph.metadata:
            raise ValueError(f"{path} is no export of pirun's; of a split one, name the file without .step")
        if json.loads(self.graph.metadata["pirun.export"])["format"] < 2 and runtime == "openvino":
            raise ValueError(f"{path} has format 1, for which OpenVINO gives wrong actions; export it again")
        self.recipe = json.loads(self.graph.metadata["pirun.recipe"])
        self.step_graph: Any = None
        if "pirun.pair" in self.graph.metadata:
            self.step_graph = RUNTIMES[runtime](path.with_suffix(".step" + path.suffix), settings)
            if self.step_graph.metadata.get("pirun.pair") != self.graph.metadata["pirun.pair"]:
                raise ValueError(f"the step graph beside {path} is of another export")
        self.inputs = self.graph.inputs | (self.step_graph.inputs if self.step_graph else {})

    def prepare(self, task: str, joints: list[float], pictures: dict[str, Any]) -> Arrays:
        """For a fixed batch, each place gets the one observation."""
        shapes = {name: shape[1:] for name, shape in self.inputs.items()}
        feed = prepare(self.graph.metadata, shapes, task, joints, pictures)
        return {name: values.repeat(self.inputs[name][0] or 1, axis=0) for name, values in feed.items()}

    def run(self, feed: Arrays, steps: int | None = None) -> Arrays:
        """Gives `actions` and `normalized_actions`. Only a split export can take another number of steps."""
        if not self.step_graph:
            if steps is not None:
                raise ValueError("the number of steps is fixed in a whole export; export it with --split")
            return dict(self.graph.run(feed))
        steps = self.recipe["sampling"]["steps"] if steps is None else steps
        most = json.loads(self.graph.metadata["pirun.export"])["max_steps"]
        if not 1 <= steps <= most:
            raise ValueError(f"the export can take 1 to {most} steps")
        feed = feed | self.graph.run(feed) | {"steps": np.array([steps], np.int64)}
        for step in range(steps):
            results: Arrays = self.step_graph.run(feed | {"step": np.array([step], np.int64)})
            feed["noise"] = results["normalized_actions"]
        return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("task")
    parser.add_argument("--state", required=True, metavar="V,V,...", help="in robot units")
    parser.add_argument("--image", action="append", required=True, metavar="KEY=FILE")
    parser.add_argument("--noise", metavar="FILE.npy")
    parser.add_argument("--steps", type=int, help="for a split export; by default the policy's own")
    parser.add_argument("--runtime", choices=RUNTIMES, default="onnxruntime")
    args = parser.parse_args()

    export = Export(args.model, args.runtime)
    pictures = {key: Image.open(file) for key, file in (pair.split("=", 1) for pair in args.image)}
    feed = export.prepare(args.task, [float(value) for value in args.state.split(",")], pictures)
    if args.noise:
        feed["noise"][:] = np.load(args.noise)
    print(json.dumps(export.run(feed, args.steps)["actions"][0].tolist()))


if __name__ == "__main__":
    main()
