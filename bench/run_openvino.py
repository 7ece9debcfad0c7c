#!/usr/bin/env python3
"""Convert one of pirun's ONNX exports for OpenVINO, or time the result. compare.py runs the second.

    run_openvino.py convert policy.onnx int8.xml --weights int8
    run_openvino.py time int8.xml CHECKPOINT --threads 2

Only the network is timed: frames are resized and the prompt is tokenized beforehand, which favours OpenVINO.
Do not ask for bf16 on a CPU that lacks it: OpenVINO then emulates it, many times more slowly than f32.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import workload
from PIL import Image

os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}  # or both would report their use
sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
import openvino
import run_onnx

import onnx


def convert(args: argparse.Namespace) -> None:
    model = openvino.Core().read_model(args.export)
    if args.weights == "int8":
        import nncf

        model = nncf.compress_weights(model)
    openvino.save_model(model, args.model, compress_to_fp16=True)
    export = onnx.load(args.export, load_external_data=False)
    facts = {
        "metadata": {entry.key: entry.value for entry in export.metadata_props},
        "shapes": {port.name: [d.dim_value for d in port.type.tensor_type.shape.dim] for port in export.graph.input},
    }
    args.model.with_suffix(".json").write_text(json.dumps(facts))


def prepare(model: Path, observation: workload.Observation) -> dict[str, Any]:
    """The example prepares the inputs. It asks an ONNX Runtime session what `convert` noted."""
    facts = json.loads(model.with_suffix(".json").read_text())
    session = SimpleNamespace(
        get_modelmeta=lambda: SimpleNamespace(custom_metadata_map=facts["metadata"]),
        get_inputs=list,
        get_overridable_initializers=lambda: [SimpleNamespace(name=n, shape=s) for n, s in facts["shapes"].items()],
    )
    pictures = {key: Image.fromarray(frame) for key, frame in observation.frames.items()}
    feed = run_onnx.prepare(session, observation.prompt, observation.state.tolist(), pictures)
    return feed | {"noise": observation.noise[None]}


def measure(args: argparse.Namespace) -> None:
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": args.threads}
    if args.arithmetic:
        settings["INFERENCE_PRECISION_HINT"] = args.arithmetic
    start = time.perf_counter()
    compiled = openvino.Core().compile_model(args.model, "CPU", settings)
    load_ms = 1e3 * (time.perf_counter() - start)
    names = {name for port in compiled.inputs for name in port.get_names()}  # optional inputs have become constants

    def infer(feed: dict[str, Any]) -> Any:
        return compiled({name: value for name, value in feed.items() if name in names})[0][0]

    first, *others = (prepare(args.model, workload.observe(args.checkpoint, seed)) for seed in range(1 + args.runs))
    arithmetic = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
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
    converting.add_argument("--weights", choices=("f16", "int8"), default="f16")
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
