#!/usr/bin/env python3
"""Time batches of several sizes in turn on one policy, and print the throughput of each against single requests'.

    PYTHONPATH=python PIRUN_NATIVE_DIR=build bench/batches.py full-bf16 --precision int8

The checkpoint is one from random_checkpoint.py.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import pirun
import workload

FEWEST_CHUNKS = 4  # in a timing, so that a small batch sees as much of the machine's drift as it can afford


def request_for(checkpoint: Path, seed: int) -> dict[str, Any]:
    observation = workload.observe(checkpoint, seed=seed)
    return {**observation.frames, "observation.state": observation.state, "prompt": observation.prompt}


def seconds_per_chunk(policy: pirun.Policy, requests: list[dict[str, Any]]) -> float:
    calls = max(1, FEWEST_CHUNKS // len(requests))
    start = time.perf_counter()
    for _ in range(calls):
        for result in policy.infer_batch(requests):
            if isinstance(result, pirun.Error):
                raise result
    return (time.perf_counter() - start) / calls / len(requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 4, 16], help="the first is the baseline")
    parser.add_argument("--rounds", type=int, default=2, help="after one request to warm up")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    requests = [request_for(args.checkpoint, seed) for seed in range(max(args.sizes))]
    times: dict[int, list[float]] = {size: [] for size in args.sizes}
    with pirun.Policy(args.checkpoint, device=args.device, precision=args.precision, max_batch=len(requests)) as policy:
        policy.infer(requests[0])
        for number in range(args.rounds):
            for size in args.sizes[:: -1 if number % 2 else 1]:
                times[size].append(seconds_per_chunk(policy, requests[:size]))

    print("| Batch | Chunks a minute | Times the first (range) |\n|---|---|---|")
    for size, own in times.items():
        ratios = [first / mine for mine, first in zip(own, times[args.sizes[0]], strict=True)]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {size} | {60 / statistics.median(own):.2f} | {spread} |")


if __name__ == "__main__":
    main()
