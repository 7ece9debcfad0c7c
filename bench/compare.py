#!/usr/bin/env python3
"""Run pirun, LeRobot and OpenVINO in turn on a checkpoint from random_checkpoint.py or make_smolvla.py.

It compares their speed, memory and actions.

    bench/random_checkpoint.py full-bf16
    bench/compare.py full-bf16 --lerobot venv/bin/python --config "--precision f32" --config "--device opencl"

A machine's speed drifts, so each round runs every contender once, in a process of its own, and ratios are taken within
a round. Errors are against the first contender: LeRobot in its first --dtype or, without --lerobot, the first --config.
Speed-ups are over the fastest peer, or without peers over that first contender.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensor_file
import workload

HERE = Path(__file__).resolve().parent


@dataclass
class Contender:
    name: str
    bench: list[str]
    infer: list[str] | None = None  # None for a peer, whose timing also gives its actions
    rounds: list[dict[str, Any]] = field(default_factory=list)
    answer: dict[str, Any] = field(default_factory=dict)


def call(command: list[str]) -> dict[str, Any]:
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(f"exit status {done.returncode} from: {shlex.join(command)}")
    return dict(json.loads(done.stdout))


def warm_disk_cache(checkpoint: Path, contender: Contender) -> None:
    """The last contender's memory may have pushed the weights out."""
    if export := next((Path(word) for word in contender.bench if word.endswith((".onnx", ".xml"))), None):
        spans = [(path, 0, path.stat().st_size) for path in export.parent.glob(f"{export.stem}.*")]
    else:
        tensors = tensor_file.index(checkpoint / "model.safetensors")
        spans = [(t.path, t.offset, t.size) for name, t in tensors.items() if ".lm_head." not in name]
    for path, offset, size in spans:
        with path.open("rb") as file:
            file.seek(offset)
            for left in range(size, 0, -(1 << 20)):
                file.read(min(left, 1 << 20))


def contenders(args: argparse.Namespace, prompt: str, observation_flags: list[str]) -> list[Contender]:
    model, runs, threads = str(args.checkpoint), f"--runs={args.runs}", f"--threads={args.threads}"
    found = []
    for dtype in (args.dtype or ["float32"]) if args.lerobot else []:
        command = [args.lerobot, str(HERE / "run_lerobot.py"), model, "--dtype", *shlex.split(dtype), runs, threads]
        found.append(Contender(f"LeRobot {dtype}", [*command, f"--device={args.lerobot_device}"]))
    for config in args.config or ["--precision auto"]:
        words = shlex.split(config)
        program = words.pop(0) if words and os.path.isfile(words[0]) and os.access(words[0], os.X_OK) else args.pirun
        chosen = words if words and not words[0].startswith("-") else [model, *words]
        common = [threads, "--json", *chosen]
        bench = [program, "bench", runs, "--warmup=1", f"--prompt={prompt}", *common]
        bench += ["--no-stages"] if args.no_stages else []
        found.append(Contender(f"pirun {config}", bench, [program, "infer", *observation_flags, *common]))
    for converted in args.openvino_model or []:
        file, *flags = shlex.split(converted)
        command = [args.openvino, str(HERE / "run_openvino.py"), "time", file, model, *flags, runs, threads]
        found.append(Contender(f"OpenVINO {converted}", command))
    return found


def measure(entrants: list[Contender], args: argparse.Namespace) -> None:
    for contender in entrants:
        if contender.infer:  # first, since this also fills pirun's tuning cache
            contender.answer = call(contender.infer)
    for number in range(args.rounds):
        for contender in entrants[:: -1 if number % 2 else 1]:  # so that a steady drift favours nobody
            warm_disk_cache(args.checkpoint, contender)
            result = call(contender.bench)
            contender.rounds.append(result)
            contender.answer = contender.answer or result
            print(f"round {number + 1}: {contender.name}: {result['median_ms']:.1f} ms", file=sys.stderr)


def median_ms(contender: Contender) -> float:
    return float(statistics.median(r["median_ms"] for r in contender.rounds))


def summarize(contender: Contender, baseline: Contender, rival: Contender) -> dict[str, Any]:
    rounds = contender.rounds
    ratios = [theirs["median_ms"] / ours["median_ms"] for ours, theirs in zip(rounds, rival.rounds, strict=True)]
    return {
        "name": contender.name,
        "device": rounds[0]["device"]["description"],
        "median_ms": median_ms(contender),
        "round_ms": [r["median_ms"] for r in rounds],
        "speedup": statistics.median(ratios),
        "speedups": ratios,
        "stage_ms": {
            stage: statistics.median(r["stages"][stage]["median_ms"] for r in rounds)
            for stage in rounds[0].get("stages", {})
        },
        "load_ms": statistics.median(r["load_ms"] for r in rounds),
        "peak_memory_bytes": max(r["peak_memory_bytes"] for r in rounds),
        "tokens": len(contender.answer["token_ids"]),
        "same_tokens": contender.answer["token_ids"] == baseline.answer["token_ids"],
        "error": workload.action_error(np.array(contender.answer["actions"]), np.array(baseline.answer["actions"])),
    }


def print_table(results: list[dict[str, Any]]) -> None:
    print("| | ms per chunk | Speed-up (range) | Load, s | Peak memory, GB | Error |\n|---|---|---|---|---|---|")
    for r in results:
        speedup = f"{r['speedup']:.2f} ({min(r['speedups']):.2f} to {max(r['speedups']):.2f})"
        print(
            f"| {r['name']} | {r['median_ms']:.1f} | {speedup} | {r['load_ms'] / 1e3:.1f} "
            f"| {r['peak_memory_bytes'] / 1e9:.2f} | {r['error']:.1e} |"
        )
    print()
    for r in results:
        stages = "".join(f"; {stage} {ms:.0f} ms" for stage, ms in r["stage_ms"].items())
        print(f"{r['name']}: {r['device']}; {r['tokens']} tokens{stages}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--pirun", default=str(HERE.parent / "build/pirun"))
    parser.add_argument("--lerobot", metavar="PYTHON", help="an interpreter that has LeRobot 0.7.1")
    parser.add_argument(
        "--dtype", action="append", help="LeRobot's: float32 or bfloat16, then maybe --compile; repeatable"
    )
    parser.add_argument("--lerobot-device", default="cpu", help="PyTorch's name for it, such as cuda")
    parser.add_argument("--openvino", metavar="PYTHON", default=sys.executable, help="an interpreter that has OpenVINO")
    parser.add_argument("--openvino-model", action="append", help="from run_openvino.py, and flags; may be repeated")
    parser.add_argument(
        "--config", action="append", help="pirun's flags, after any other PROGRAM and MODEL; repeatable"
    )
    parser.add_argument("--no-stages", action="store_true", help="time pirun as a whole, which is faster on a GPU")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=2, help="timed calls in each round, after one to warm up")
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser.add_argument("--threads", type=int, default=processors, help="for every contender")
    parser.add_argument("--tolerance", type=float, help="fail if actions differ from the first contender's by more")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if min(args.rounds, args.runs) < 1:
        parser.error("--rounds and --runs must be at least 1")

    observation = workload.observe(args.checkpoint, seed=0)
    with tempfile.TemporaryDirectory() as scratch:
        entrants = contenders(args, observation.prompt, observation.save(Path(scratch)))
        measure(entrants, args)
    rival = min((contender for contender in entrants if not contender.infer), key=median_ms, default=entrants[0])
    results = [summarize(contender, entrants[0], rival) for contender in entrants]
    tuning = {k: v for k, v in os.environ.items() if k.startswith(("OPENBLAS_", "MKL_", "OMP_", "ATEN_", "ONEDNN_"))}
    if args.json:
        print(json.dumps({"results": results, "speedups_over": rival.name, "environment": tuning}, indent=2))
    else:
        print_table(results)
        print(f"Speed-ups are over {rival.name}, and errors against {entrants[0].name}.")
        print("Variables that may steer PyTorch or NumPy:", " ".join(f"{k}={v}" for k, v in tuning.items()) or "none")
    limit = float("inf") if args.tolerance is None else args.tolerance
    wrong = [r["name"] for r in results if not r["same_tokens"] or r["error"] > limit]
    if wrong:
        print(f"tokens or actions differ from the first contender's: {', '.join(wrong)}", file=sys.stderr)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
