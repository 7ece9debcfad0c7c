#!/usr/bin/env python3
"""Run one of pirun's exports with plain ONNX Runtime, preparing the inputs from the recipe that the file carries.

    pip install onnxruntime numpy pillow sentencepiece tokenizers
    run_onnx.py policy.onnx "pick up the cube" --state=0,28,-6,52,-52,18 --image front=a.png --image wrist=b.png

It leaves out pirun's checks, Aloha's conversion of the state, and real-time chunking. docs/onnx.md has the inputs.
"""

import argparse
import base64
import json
import os
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

Recipe = dict[str, Any]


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


def encode(texts: list[str], file: bytes, rule: Recipe) -> tuple[int, list[int]]:
    """The id of BOS, and those of the texts."""
    if file.lstrip().startswith(b"{"):
        from tokenizers import Tokenizer, pre_tokenizers

        fast = Tokenizer.from_buffer(file)
        fast.no_padding()
        fast.no_truncation()
        fast.encode_special_tokens = not rule["special_tokens"]
        if not rule.get("split_digits", True):
            fast.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        return fast.token_to_id("<bos>"), [i for t in texts for i in fast.encode(t, add_special_tokens=False).ids]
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
    canvas = np.full((1, 3, size, size), (rule["padding"] + 1) / 2, np.float32)
    canvas[0, :, top : top + height, left : left + width] = pixels.transpose(2, 0, 1)
    return canvas


def prepare(session: Any, task: str, joints: list[float], pictures: dict[str, Image.Image]) -> dict[str, NDArray[Any]]:
    """The session's inputs for one observation, with fresh noise."""
    metadata = session.get_modelmeta().custom_metadata_map
    recipe = json.loads(metadata["pirun.recipe"])
    shapes = {port.name: port.shape for port in session.get_inputs() + session.get_overridable_initializers()}
    if recipe["robot"] != "plain":
        raise ValueError(f"this example lacks the conversion for {recipe['robot']}")

    rule = recipe["state"]
    raw = np.pad(np.array(joints, float if recipe["float64"] else np.float32), (0, rule["padded_width"] - len(joints)))
    state = normalize(raw, rule["normalization"]).copy()
    if rule["padding"] == "after_normalizing":
        state[len(joints) :] = 0
    text = prompt_for(task, state, len(joints), recipe["prompt"])
    ids = tokenize(text, base64.b64decode(metadata["pirun.tokenizer"]), recipe["prompt"])
    room = shapes["lang_tokens"][1]
    if len(ids) > room:
        raise ValueError(f"the prompt has {len(ids)} tokens, but the export has room for {room}")

    feed: dict[str, NDArray[Any]] = {
        "lang_tokens": np.array([ids + [0] * (room - len(ids))], np.int64),
        "lang_masks": np.arange(room)[None] < len(ids),
        "noise": np.random.default_rng().standard_normal(shapes["noise"], np.float32),
        "image_masks": np.zeros(shapes["image_masks"], bool),
    }
    if "delay" in [port.name for port in session.get_inputs()]:  # --require-inputs; zeros turn real-time chunking off
        unused = shapes.keys() & {"action_prefix", "delay", "prefix_weights", "max_guidance"}
        feed |= {name: np.zeros(shapes[name], np.int64 if name == "delay" else np.float32) for name in unused}
    for name, values in (("state", state), ("robot_state", raw)):
        if name in shapes:
            feed[name] = values[None, : shapes[name][1]].astype(np.float32)
    slots = {key: i for i, camera in enumerate(recipe["cameras"]) for key in [camera["name"], *camera["aliases"]]}
    feed |= {f"image{i}": np.zeros(shapes[f"image{i}"], np.float32) for i in slots.values()}
    for key in pictures.keys() - recipe["ignored_cameras"]:
        feed[f"image{slots[key]}"] = letterbox(pictures[key].convert("RGB"), recipe["images"])
        feed["image_masks"][0, slots[key]] = True
    return feed


def open_session(path: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # it would warn about each optional input
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("task")
    parser.add_argument("--state", required=True, metavar="V,V,...", help="in robot units")
    parser.add_argument("--image", action="append", required=True, metavar="KEY=FILE")
    parser.add_argument("--noise", metavar="FILE.npy")
    args = parser.parse_args()

    session = open_session(args.model)
    pictures: dict[str, Image.Image] = {key: Image.open(file) for key, file in (i.split("=", 1) for i in args.image)}
    feed = prepare(session, args.task, [float(value) for value in args.state.split(",")], pictures)
    if args.noise:
        feed["noise"] = np.load(args.noise).astype(np.float32).reshape(feed["noise"].shape)
    (actions,) = session.run(["actions"], feed)
    print(json.dumps(actions[0].tolist()))


if __name__ == "__main__":
    main()
