#!/usr/bin/env python3
"""Time one of pirun's ONNX exports in OpenVINO, or first give it 8-bit weights. compare.py runs the first.

    run_openvino.py time policy.onnx CHECKPOINT --threads 2
    run_openvino.py convert policy.onnx int8.xml

Only the network is timed: frames are resized and the prompt is tokenized beforehand, which favours OpenVINO.
Do not ask for bf16 on a CPU that lacks it: OpenVINO then emulates it, many times more slowly than f32.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import workload
from PIL import Image

os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}  # or both would report their use
sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
import openvino
import run_onnx


def convert(args: argparse.Namespace) -> None:
    import nncf

    for suffix in ["", ".step"]:
        source = args.export.with_suffix(suffix + ".onnx")
        if source.exists():
            model = nncf.compress_weights(openvino.Core().read_model(source))
            openvino.save_model(model, args.model.with_suffix(suffix + ".xml"), compress_to_fp16=True)


def prepare(export: run_onnx.Export, observation: workload.Observation) -> dict[str, Any]:
    pictures = {key: Image.fromarray(frame) for key, frame in observation.frames.items()}
    feed = export.prepare(observation.prompt, observation.state.tolist(), pictures)
    return feed | {"noise": observation.noise[None]}


def measure(args: argparse.Namespace) -> None:
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": args.threads}
    if args.arithmetic:
        settings["INFERENCE_PRECISION_HINT"] = args.arithmetic
    start = time.perf_counter()
    export = run_onnx.Export(args.model, "openvino", **settings)
    load_ms = 1e3 * (time.perf_counter() - start)

    def infer(feed: dict[str, Any]) -> Any:
        return export.run(feed)["actions"][0]

    first, *others = (prepare(export, workload.observe(args.checkpoint, seed)) for seed in range(1 + args.runs))
    arithmetic = export.graph.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    result = {
        "actions": infer(first).tolist(),  # this is also the warm-up
        "token_ids": first["lang_tokens"][first["lang_masks"]].tolist(),
        "median_ms": workload.median_ms(infer, others),
        "device": {
            "name": "cpu",
            "description": f"OpenVINO {openvino.__version__}, {arithmetic}, {args.threads} threads",
        },
        "load_ms": load_ms,
        "peak_memory_bytes": workload.peak_memory_bytes(),
    }
    json.dump(result, sys.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    converting = commands.add_parser("convert")
    converting.add_argument("export", type=Path)
    converting.add_argument("model", type=Path, help="the .xml file to write")
    converting.set_defaults(run=convert)
    timing = commands.add_parser("time")
    timing.add_argument("model", type=Path)
    timing.add_argument("checkpoint", type=Path)
    timing.add_argument("--arithmetic", choices=("f32", "bf16"), help="by default OpenVINO's choice for this CPU")
    timing.add_argument("--runs", type=int, default=2)
    timing.add_argument("--threads", type=int, required=True)
    timing.set_defaults(run=measure)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
