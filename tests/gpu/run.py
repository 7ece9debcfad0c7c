#!/usr/bin/env python3
"""Run the conformance cases and the full-size benchmark on this machine's GPUs. It needs NumPy, and no network."""

import argparse
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "bench"), str(ROOT / "tests/cli")]

import numpy as np  # noqa: E402
import random_checkpoint  # noqa: E402
import workload  # noqa: E402
from harness import TOLERANCE, Checkpoint, Pirun, cases  # noqa: E402

MODES = ["none", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
TOLERANCES = {"f32": TOLERANCE, "bf16": 2e-2}
FULL_SIZE_TOLERANCES = {"f32": 1e-3, "bf16": 6e-2}  # LeRobot's own bfloat16 is up to 6e-2 from its float32


def choose_devices(pirun, names):
    listing = pirun.json("devices")
    for absent in listing["unavailable"]:
        print(f"{absent['backend']} is not tested: {absent['reason']}")
    devices = {device["name"]: device for device in listing["devices"]}
    if unknown := set(names or ()) - set(devices):
        sys.exit(f"there is no {', '.join(unknown)}; choose from {', '.join(devices)}")
    first_of_each = {
        name.split(":")[0]: device for name, device in reversed(devices.items()) if device["kind"] == "gpu"
    }
    return [devices[name] for name in names] if names else list(first_of_each.values())[::-1]


def precisions(device):
    return [name for name in TOLERANCES if name in device["capabilities"]]


def require_no_fallback(done):
    """--strict covers the others."""
    assert "capturing a CUDA graph failed" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def check_case(pirun, flags, tolerance, case):
    try:
        return case.error(require_no_fallback(case.check(pirun, *flags, tolerance=tolerance))["actions"])
    except AssertionError as failure:
        print(f"FAILED {case} {' '.join(flags)}: {failure}")
        return np.inf


def conform(pirun, device, args):
    """Returns how many failed."""
    failed = 0
    for precision in precisions(device):
        for mode in args.mode or (MODES if precision == "f32" else ["none", "max-autotune"]):
            flags = [f"--device={device['name']}", f"--precision={precision}", f"--compile-mode={mode}", "--strict"]
            with ThreadPoolExecutor(args.jobs) as pool:
                errors = np.array(list(pool.map(partial(check_case, pirun, flags, TOLERANCES[precision]), args.cases)))
            passed = int(np.isfinite(errors).sum())
            print(f"{device['name']} {precision} {mode}: {passed} of {len(errors)} pass, error {errors.max():.1e}")
            failed += len(errors) - passed
    return failed


def benchmark(pirun, devices, args):
    """Returns how many disagree with the CPU."""
    model = Checkpoint.random(pirun.folder / "model", random_checkpoint.SIZES[args.size], dtype="BF16")
    infer = ["infer", model, *model.observe(0, 640, 480).save(pirun.folder)]
    bench = [
        "bench",
        model,
        f"--prompt={workload.PROMPT}",
        f"--runs={args.runs}",
        "--warmup=2",
        "--no-stages",
        "--json",
    ]
    expected = np.array(pirun.json(*infer, "--device=cpu", "--precision=f32", "--compile-mode=default")["actions"])
    failed = 0
    print("\n| Device | Precision | ms per chunk | Error against the CPU |\n|---|---|---|---|")
    for device in devices:
        for precision in precisions(device):
            flags = [f"--device={device['name']}", f"--precision={precision}", "--strict"]
            try:
                error = workload.action_error(np.array(pirun.json(*infer, *flags)["actions"]), expected)
                assert error <= FULL_SIZE_TOLERANCES[precision], f"the error is {error:.1e}"
                result = f"{require_no_fallback(pirun.succeeds(*bench, *flags))['median_ms']:.1f} | {error:.1e}"
            except AssertionError as failure:
                failed += 1
                result = f"FAILED | {' '.join(str(failure).split())}"
            print(f"| {device['name']} ({device['description']}) | {precision} | {result} |")
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", help="such as cuda:1; by default each back end's first GPU")
    parser.add_argument("--mode", action="append", choices=MODES)
    parser.add_argument("--cases", type=cases, default="*", help="a pattern such as 'lerobot-pi05/*'")
    parser.add_argument("--size", choices=random_checkpoint.SIZES, default="full", help="of the benchmark's model")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=min(4, os.cpu_count() or 1), help="cases to run at once")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="pirun-gpu-") as folder:
        pirun = Pirun(Path(folder))
        devices = choose_devices(pirun, args.device)
        if not devices:
            sys.exit("there is no GPU to test; `pirun devices` lists what is here")
        failed = sum(conform(pirun, device, args) for device in devices) + benchmark(pirun, devices, args)
    sys.exit(f"{failed} failed" if failed else 0)


if __name__ == "__main__":
    main()
