"""Runs an export in plain OpenVINO, for tests/cli/test_openvino.py, and prints JSON.

run_in_openvino.py MODEL.onnx default|bf16 FEED.npz     one call
run_in_openvino.py MODEL.onnx default|bf16 EPISODES     the demo's simulator
"""

import json
import sys

import numpy as np
import openvino
import run_onnx
from PIL import Image
from sim import CAMERA_KEY, STEPS, Sim

PLAYED_ROWS = 8


def wins(export, seed):
    world = Sim(seed)
    noise = np.random.default_rng(seed)
    for _ in range(STEPS // PLAYED_ROWS):
        feed = export.prepare(world.prompt(), world.state().tolist(), {CAMERA_KEY: Image.fromarray(world.camera())})
        feed["noise"] = noise.standard_normal(feed["noise"].shape, np.float32)
        for action in export.run(feed)["actions"][0, :PLAYED_ROWS]:
            world.step(action)
    return world.succeeded()


def run(path, arithmetic, work):
    if arithmetic == "bf16" and "BF16" not in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return {"skipped": "this CPU has no bfloat16 instructions"}
    export = run_onnx.Export(
        path, "openvino", **({} if arithmetic == "default" else {"INFERENCE_PRECISION_HINT": arithmetic})
    )
    if work.isdigit():
        return {"wins": sum(wins(export, seed) for seed in range(int(work)))}
    graphs = [graph.compiled for graph in (export.graph, export.step_graph) if graph]
    return {
        "actions": export.run(dict(np.load(work)))["actions"].tolist(),
        "names": [sorted(port.names) for graph in graphs for port in graph.inputs],
    }


if __name__ == "__main__":
    print(json.dumps(run(*sys.argv[1:])))
