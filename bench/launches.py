#!/usr/bin/env python3
"""Print how many launches a call of each full-size policy takes on CUDA, and how many bytes they read and write.

Nothing is run or timed, so the weights are left as holes in their files, and the CUDA double can stand in for a GPU:

    PIRUN_CUDA_LIBRARIES=build/tests/cuda bench/launches.py
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import random_checkpoint
import random_smolvla
from random_checkpoint import SIZES, Policy

POLICIES = ["pi05", "pi0", "smolvla"]
SETTINGS = {
    "bf16": ["--precision=bf16"],
    "bf16, a batch of 8": ["--precision=bf16", "--max-batch=8"],
    "f32": ["--precision=f32"],
    "f32, short of memory": ["--precision=f32", "--option=cuda.widen_at_load=false"],
}


def write_hollow(folder: Path, name: str) -> None:
    if name == "smolvla":
        random_smolvla.write_checkpoint(folder, random_smolvla.SIZES["full"], hollow=True)
    else:
        random_checkpoint.write_checkpoint(folder, Policy(SIZES["full"], name, dtype="BF16"), hollow=True)


def typical_call(program: Path, model: Path, flags: list[str]) -> Any:
    done = subprocess.run(
        [program, "inspect", model, "--json", "--strict", *flags], stdout=subprocess.PIPE, check=False
    )
    if done.returncode != 0:
        sys.exit(done.returncode)
    return json.loads(done.stdout)["typical_call"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pirun", type=Path, default=Path(__file__).resolve().parents[1] / "build/pirun")
    parser.add_argument("--gpu", type=int, default=0, help="the N of cuda:N")
    parser.add_argument("--policy", action="append", choices=POLICIES, help="by default all")
    parser.add_argument("--setting", action="append", choices=SETTINGS, help="by default all")
    args = parser.parse_args()
    print("| Policy | Setting | Launches | GB |\n|---|---|---|---|")
    for name in args.policy or POLICIES:
        with tempfile.TemporaryDirectory() as folder:
            write_hollow(Path(folder), name)
            for setting in args.setting or SETTINGS:
                call = typical_call(args.pirun, Path(folder), [f"--device=cuda:{args.gpu}", *SETTINGS[setting]])
                print(f"| {name} | {setting} | {call['launches']} | {call['traffic_bytes'] / 1e9:.1f} |", flush=True)


if __name__ == "__main__":
    main()
