#!/usr/bin/env python3
"""Measure each precision's error on a checkpoint from make_smolvla.py, on photographs, against LeRobot in float32.

The error is the root mean square of the difference over that of the reference, at four places in the network. The exit
status is 1 unless f32's actions are within the tolerance, auto is closer than LeRobot's bfloat16 at every place, and
int8 is within twice that.
"""

import argparse
import contextlib
import ctypes
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pirun
import run_lerobot
import skimage
import torch
import workload
from numpy.typing import NDArray
from pirun import _library, _wire

PLACES = {"vision.output": "Connector", "language.keys": "Last K", "language.values": "Last V", "actions": "Actions"}
SCENES = [  # from scikit-image's sample photographs
    (workload.SMOLVLA_PROMPT, ("coffee", "chelsea")),
    ("Pick up the cup and put it down on the saucer, 10 cm to the left.", ("astronaut", "coffee")),
    ("open the top drawer", ("rocket", "astronaut")),
]
Values = dict[str, NDArray[Any]]


def photograph(name: str) -> NDArray[np.uint8]:
    resized = skimage.transform.resize(getattr(skimage.data, name)(), (480, 640), preserve_range=True)
    return np.asarray(np.rint(resized), np.uint8)


def observations(checkpoint: Path) -> list[workload.Observation]:
    found = []
    for seed, (prompt, names) in enumerate(SCENES):
        made_up = workload.observe(checkpoint, seed)
        frames = dict(zip(made_up.frames, map(photograph, names), strict=True))
        found.append(replace(made_up, prompt=prompt, frames=frames))
    return found


def trace_lerobot(runner: run_lerobot.Runner, observation: workload.Observation) -> Values:
    model = runner.policy.model
    images: list[torch.Tensor] = []
    connector = model.vlm_with_expert.get_vlm_model().connector
    with (
        connector.register_forward_hook(lambda _module, _inputs, output: images.append(output[0])),
        mock.patch.object(model, "denoise_step", wraps=model.denoise_step) as step,
    ):
        actions = runner.infer(observation)["actions"]
    present = step.call_args.kwargs["prefix_pad_masks"][0]
    cache = step.call_args.kwargs["past_key_values"].layers[-1]
    rows = torch.cat(images).float()

    def heads_side_by_side(cached: torch.Tensor) -> NDArray[Any]:
        return np.asarray(cached[0].transpose(0, 1).flatten(1)[present].float())

    return {
        "vision.output": np.asarray(rows * rows.shape[1] ** 0.5),
        "language.keys": heads_side_by_side(cache.keys),
        "language.values": heads_side_by_side(cache.values),
        "actions": np.array(actions),
    }


INT, FLOATS = ctypes.c_int, ctypes.POINTER(ctypes.c_float)
WatchFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, FLOATS, INT, INT, ctypes.c_size_t)


def trace_pirun(policy: pirun.Policy, observation: workload.Observation) -> Values:
    """The Python package does not offer pirun_context_open_watched, so this goes under it."""
    values: Values = {}

    def watch(_user: object, name: bytes, data: Any, rows: int, cols: int, stride: int) -> None:
        if name.decode() in PLACES:
            values[name.decode()] = np.array([data[row * stride : row * stride + cols] for row in range(rows)])

    callback = WatchFunction(watch)
    open_watched = _library.library.pirun_context_open_watched
    open_watched.argtypes = [ctypes.c_void_p, WatchFunction, *[ctypes.c_void_p] * 2, ctypes.POINTER(_library.Failure)]
    context = _library.create(open_watched, policy._handle.pointer, callback, None)
    message = {"prompt": observation.prompt, "state": observation.state, "noise": observation.noise}
    (reply,) = policy._requests.answer(context, [(_wire.pack(message | observation.frames), _library.Sender())])
    _library.library.pirun_context_close(context)
    return values | {"actions": reply["actions"]}


def relative_errors(traces: list[Values], reference: list[Values], checkpoint: Path) -> dict[str, float]:
    """Actions are normalised first, or a joint's mean would hide its error."""
    statistics = workload.read_statistics(checkpoint)
    mean, deviation = statistics["action.mean"], statistics["action.std"]
    errors = {}
    for place in PLACES:
        got, expected = (np.concatenate([trace[place] for trace in side]) for side in (traces, reference))
        if place == "actions":
            got, expected = (got - mean) / deviation, (expected - mean) / deviation
        errors[place] = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
    return errors


def trace_all(checkpoint: Path, precisions: list[str], bf16_device: str) -> dict[str, list[Values]]:
    scenes = observations(checkpoint)
    traces = {}
    for dtype in ("float32", "bfloat16"):
        with contextlib.redirect_stdout(sys.stderr):
            runner = run_lerobot.Runner(checkpoint, dtype)
        traces[f"LeRobot {dtype}"] = [trace_lerobot(runner, scene) for scene in scenes]
    for precision in precisions:
        device = bf16_device if precision == "bf16" else "cpu"
        try:
            with pirun.Policy(
                checkpoint, device=device, compile_mode="default", precision=precision, strict=True
            ) as policy:
                traces[precision] = [trace_pirun(policy, scene) for scene in scenes]
        except pirun.UnsupportedError as problem:
            print(f"{precision} is left out: {problem}", file=sys.stderr)
    return traces


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--precision", action="append", help="besides f32 and auto; may be repeated")
    parser.add_argument("--bf16-device", default="cpu", help="for a processor that lacks that precision")
    parser.add_argument("--tolerance", type=float, default=1e-3, help="for f32, as in compare.py")
    args = parser.parse_args()

    precisions = ["f32", "auto", *(args.precision or ["bf16", "int8", "int8,vision=int8"])]
    traces = trace_all(args.checkpoint, precisions, args.bf16_device)
    reference = traces.pop("LeRobot float32")
    errors, worst = {}, {}
    print(f"| | {' | '.join(PLACES.values())} | Worst action |\n|{'---|' * (len(PLACES) + 2)}")
    for name, ours in traces.items():
        errors[name] = relative_errors(ours, reference, args.checkpoint)
        worst[name] = max(
            workload.action_error(a["actions"], b["actions"]) for a, b in zip(ours, reference, strict=True)
        )
        percentages = " | ".join(f"{100 * error:.3g} %" for error in errors[name].values())
        print(f"| {name} | {percentages} | {worst[name]:.1e} |")
    limits = {name: times for name, times in (("auto", 1), ("int8", 2)) if name in errors}
    close = all(
        errors[name][at] < times * errors["LeRobot bfloat16"][at] for name, times in limits.items() for at in PLACES
    )
    return 0 if worst["f32"] <= args.tolerance and close else 1


if __name__ == "__main__":
    sys.exit(main())
