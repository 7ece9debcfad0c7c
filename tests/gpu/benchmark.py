"""Times policies with random weights, and compares their actions with the CPU's."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import workload
from harness import ROOT
from limits import LimitedPirun, run_until
from report import Report

WRITERS = {"pi0.5": "random_checkpoint.py", "smolvla": "random_smolvla.py"}
FULL_SIZE_BYTES = {"pi0.5": 7.8e9, "smolvla": 0.9e9}
TOLERANCES = {"f32": 1e-3, "bf16": 6e-2, "int16": 1e-2}  # LeRobot's own bfloat16 is up to 6e-2 from its float32
REFERENCE = ["--device=cpu", "--precision=f32", "--compile-mode=none"]
FEWEST_RUNS, MOST_RUNS = 2, 20
BENCH_SECONDS = 30  # a slow device gets as many runs as fit in this

# A full-size command may take this many times as long as a conformance case.
GPU_PATIENCE, CPU_PATIENCE = 2, 10

TABLE_HEAD = "| Policy | Device | Precision | ms per chunk | Error against the CPU |\n|---|---|---|---|---|"


class Model:
    """A checkpoint with random weights, an observation for it, and the CPU's answer to that."""

    def __init__(self, pirun: LimitedPirun, report: Report, family: str, size: str) -> None:
        self.pirun = pirun.with_timeout_times(CPU_PATIENCE)
        self.gpu_pirun = pirun.with_timeout_times(GPU_PATIENCE)
        self.report = report
        self.family = family
        self.size = size
        self.name = family if size == "full" else f"{family} ({size})"
        self.folder: Path = pirun.folder / family
        self.prompt = ""
        self.observation: list[str] = []  # empty until the checkpoint is written
        self.answer: dict[str, Any] | None = None

    def write(self) -> None:
        """In a process of its own, which the deadline can stop."""
        command = [sys.executable, "-B", ROOT / "bench" / WRITERS[self.family], self.folder, f"--size={self.size}"]
        with self.report.step(f"{self.name} checkpoint"):
            done = run_until(self.pirun.deadline, self.pirun.timeout, command, stderr=subprocess.PIPE)
            assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr[-300:]}"
            observation = workload.observe(self.folder, seed=0)
            self.prompt, self.observation = observation.prompt, observation.save(self.folder)
            self.report.progress(f"{self.name} checkpoint: written")

    def expected(self) -> dict[str, Any]:
        if self.answer is None:
            self.answer = self.pirun.json("infer", self.folder, *self.observation, *REFERENCE)
        return self.answer


def describe(result: dict[str, Any]) -> str:
    """The result of `pirun bench`."""
    call = result.get("typical_call", {})  # only CUDA has it
    facts = [
        f"{result['median_ms']:.2f} ms per chunk",
        f"{result['min_ms']:.2f} to {result['max_ms']:.2f} in {result['runs']} runs",
        f"{result['workload']['median_tokens']:g} tokens",
        f"loaded in {result['load_ms'] / 1e3:.1f} s",
        *(f"{key} {call[key]}" for key in ("launches", "traffic_bytes") if call),
        *(f"{stage} {times['median_ms']:.2f} ms" for stage, times in result["stages"].items()),
    ]
    return ", ".join(facts)


@dataclass
class Timing:
    """One model on one device in one precision. The steps are apart so that the caller can order them."""

    model: Model
    device: dict[str, Any]
    precision: str
    mode: str
    runs: int | None  # None fits them to the time that there is
    answer: dict[str, Any] | None = None
    first_call_seconds: float = 0.0
    milliseconds: str = "not timed"
    error: str = "not checked"

    def __post_init__(self) -> None:
        device, model = self.device["name"], self.model
        self.name = f"{model.name} {device} {self.precision}"
        self.flags = [f"--device={device}", f"--precision={self.precision}", f"--compile-mode={self.mode}", "--strict"]
        self.report = model.report
        self.pirun = model.gpu_pirun if self.device["kind"] == "gpu" else model.pirun

    def runs_that_fit(self) -> int:
        if self.device["name"].startswith("cuda"):  # its first call is mostly the capture of graphs
            return MOST_RUNS
        seconds = max(0, min(BENCH_SECONDS, self.pirun.deadline.left() / 8))
        return min(max(int(seconds / self.first_call_seconds), FEWEST_RUNS), MOST_RUNS)

    def bench(self, *flags: str) -> dict[str, Any]:
        runs = self.runs or self.runs_that_fit()
        flags += (f"--prompt={self.model.prompt}", f"--runs={runs}", f"--warmup={2 if runs >= MOST_RUNS else 1}")
        return self.pirun.json("bench", self.model.folder, *self.flags, *flags)

    def measure(self) -> None:
        """A single call comes first. It gives the actions, starts the tuning, and shows how many runs will fit."""
        with self.report.step(f"{self.name} timing"):
            self.pirun.deadline.check()
            assert self.model.observation, "its checkpoint could not be written"
            start = time.monotonic()
            self.answer = self.pirun.json("infer", self.model.folder, *self.model.observation, *self.flags)
            self.first_call_seconds = sum(self.answer["stage_ms"].values()) / 1e3
            self.report.progress(f"{self.name}: loaded and ran once in {time.monotonic() - start:.1f} s")
            result = self.bench("--no-stages")
            self.milliseconds = f"{result['median_ms']:.2f}"
            self.report.progress(f"{self.name} timing: {describe(result)}")

    def check(self) -> None:
        if self.answer is None:
            return
        with self.report.step(f"{self.name} against the CPU"):
            expected = self.model.expected()
            self.error = "FAILED"
            assert self.answer["token_ids"] == expected["token_ids"], "the tokens differ"
            error = workload.action_error(np.array(self.answer["actions"], float), np.array(expected["actions"]))
            tolerance = TOLERANCES[self.precision]
            assert error <= tolerance, f"the error is {error:.1e}, and at most {tolerance:.0e} is allowed"
            self.error = f"{error:.1e}"
            self.report.succeed(f"{self.name} against the CPU", error)

    def check_consistency(self, batch: int) -> None:
        """A race between a GPU's threads, or something left over from an earlier call, shows only here."""
        if self.answer is None:
            return
        name = f"{self.name} repeated" if batch == 1 else f"{self.name} in a batch of {batch}"
        with self.report.step(name):
            result = self.bench("--no-stages", "--check", f"--batch={batch}")
            repeated, alone = result["repeat_difference"], result["alone_difference"]
            allowed = 0 if batch == 1 else TOLERANCES[self.precision]
            assert repeated == 0, f"the same call gives actions that differ by {repeated:.1e}"
            assert alone <= allowed, f"an observation alone in a fresh context differs by {alone:.1e}"
            self.report.progress(f"{name}: {result['chunks_per_second']:.4g} chunks a second")
            self.report.succeed(name, alone)

    def measure_stages(self) -> None:
        """Apart from the headline, as waiting for each stage slows a GPU."""
        if self.answer is None:
            return
        with self.report.step(f"{self.name} by stage"):
            self.report.progress(f"{self.name} by stage: {describe(self.bench())}")

    def row(self) -> str:
        device = f"{self.device['name']} ({self.device['description']})"
        return f"| {self.model.name} | {device} | {self.precision} | {self.milliseconds} | {self.error} |"
