"""Runs the conformance cases on a device, and compares its actions with upstream's."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness import TOLERANCE, Case
from limits import Deadline, LimitedPirun
from report import Report

TOLERANCES = {"f32": TOLERANCE, "bf16": 2e-2, "int16": 1e-2}

# Between them, these have every family and every kind of input.
SAMPLE = [
    "lerobot07-pi05/native",
    "lerobot07-smolvla/native",
    "lerobot07-pi0/missing-camera",
    "lerobot07-pi05/rtc-linear",
    "lerobot07-pi05-mem/three-frames",
    "lerobot07-pi05-prefix/delay5-resize",
    "openpi-pi05-libero/resize",
    "smolvla-variants/three-cameras",
]


def conform(
    pirun: LimitedPirun, report: Report, cases: list[Case], device: str, precision: str, mode: str, jobs: int
) -> None:
    name = f"{device} {precision} {mode}"
    flags = [f"--device={device}", f"--precision={precision}", f"--compile-mode={mode}", "--strict"]
    # On a slow device, or where every case hangs, this leaves time for the rest of the run.
    share = Deadline(pirun.deadline.left() / 4)
    errors = []

    def check(case: Case) -> None:
        if min(share.left(), pirun.deadline.left()) <= 0:
            report.unfinished.append(f"{name} cases")
            return
        with report.step(f"{name} {case}"):
            done = case.check(pirun, *flags, tolerance=TOLERANCES[precision])
            error = case.error(json.loads(done.stdout)["actions"])
            errors.append(error)
            report.succeed(f"{name} {case}", error)

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(check, cases))
    if errors or pirun.deadline.left() > 0:
        worst = f", worst error {max(errors):.1e}" if errors else ""
        report.progress(f"{name}: {len(errors)} of {len(cases)} pass{worst}")
