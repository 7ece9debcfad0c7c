#!/usr/bin/env python3
"""Run the conformance cases and the full-size benchmarks on this machine's GPUs. It needs NumPy, and no network.

The most useful results come first, and each is written as it comes. The exit status is 1 if anything failed.
"""

import argparse
import math
import os
import platform
import shutil
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / folder) for folder in ("tests/gpu", "tests/cli", "bench")]

import benchmark  # noqa: E402
import conformance  # noqa: E402
import harness  # noqa: E402
import random_checkpoint  # noqa: E402
from limits import Deadline, LimitedPirun  # noqa: E402
from report import Report, open_results  # noqa: E402

MODES = ["max-autotune", "none", "default", "reduce-overhead", "max-autotune-no-cudagraphs"]
BATCHES = [1, 3]  # the larger products of three requests take other kernels than those of one
QUICK_SECONDS = 170  # which leaves ten of three minutes for cleaning up
QUICK_TIMEOUT, SWEEP_TIMEOUT = 45, 180

Device = dict[str, Any]  # an entry of `pirun devices --json`


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def matching_cases(pattern: str) -> list[harness.Case]:
    try:
        return harness.cases(pattern)
    except AssertionError:
        raise argparse.ArgumentTypeError(f"no case matches {pattern}; one is named {harness.CASES[0]}") from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=os.environ.get("PIRUN_CHECK_NAME"), description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="take a sample of the cases, and end within three minutes")
    add("--device", action="append", help="such as cuda:1 or cpu; repeatable; by default each back end's first GPU")
    add("--mode", action="append", choices=MODES, help="of the cases; repeatable; the first is also the benchmarks'")
    add("--cases", type=matching_cases, help="a pattern such as 'lerobot-pi05/*'")
    add("--policy", action="append", choices=benchmark.WRITERS, help="to benchmark; by default both")
    add("--size", choices=random_checkpoint.SIZES, default="full", help="of the benchmarks' policies")
    add("--runs", type=positive, help=f"timed calls; by default {benchmark.MOST_RUNS}, or fewer on a slow device")
    add("--jobs", type=positive, default=min(4, os.cpu_count() or 1), help="cases to run at once")
    add("--time-limit", type=positive, metavar="SECONDS", help="for the whole run")
    timeouts = f"by default {SWEEP_TIMEOUT}, or {QUICK_TIMEOUT} with --quick"
    add("--timeout", type=positive, metavar="SECONDS", help=f"after which a case counts as hung; {timeouts}")
    add("--results", type=Path, metavar="FILE", help="by default pirun-check-DATE-TIME.txt")
    args = parser.parse_args()
    args.cases = args.cases or (list(map(harness.find_case, conformance.SAMPLE)) if args.quick else harness.CASES)
    args.policy = list(dict.fromkeys(args.policy or benchmark.WRITERS))
    args.time_limit = args.time_limit or (QUICK_SECONDS if args.quick else math.inf)
    args.timeout = args.timeout or (QUICK_TIMEOUT if args.quick else SWEEP_TIMEOUT)
    return args


def choose_devices(listing: dict[str, Any], names: list[str] | None) -> list[Device]:
    devices = {device["name"]: device for device in listing["devices"]}
    if not names:
        first_gpus = {}
        for name, device in devices.items():
            if device["kind"] == "gpu":
                first_gpus.setdefault(name.partition(":")[0], device)
        assert first_gpus, "there is no GPU to test; pass --device cpu for the CPU"
        return list(first_gpus.values())
    names = [f"{name}:0" if f"{name}:0" in devices else name for name in names]
    unknown = [name for name in names if name not in devices]
    assert not unknown, f"there is no {', '.join(unknown)}; choose from {', '.join(devices)}"
    return [devices[name] for name in dict.fromkeys(names)]


def introduce(pirun: LimitedPirun, report: Report, names: list[str] | None) -> list[Device]:
    """Says what this is run on, and returns the devices to test."""
    report.say(f"{pirun.succeeds('--version').stdout.strip()}, {time.strftime('%Y-%m-%d %H:%M %Z')}")
    report.say(f"{platform.platform()}, Python {platform.python_version()}")
    listing = pirun.json("devices")
    for device in listing["devices"]:
        facts = [device["description"], device["driver"], f"{device['memory_bytes'] / 1e9:.1f} GB"]
        report.say(f"{device['name']}: {'; '.join(filter(None, facts))}; {', '.join(device['capabilities'])}")
    for absent in listing["unavailable"]:
        report.say(f"{absent['backend']} is not tested: {absent['reason']}")
    devices = choose_devices(listing, names)
    report.say(f"Testing {', '.join(device['name'] for device in devices)}\n")
    return devices


def require_disk_space(folder: Path, args: argparse.Namespace) -> None:
    needed = sum(benchmark.FULL_SIZE_BYTES[name] for name in args.policy) if args.size == "full" else 0
    free = shutil.disk_usage(folder).free
    assert free >= needed, (
        f"the checkpoints need {needed / 1e9:.1f} GB, but {folder.parent} has {free / 1e9:.1f} GB free; "
        "set TMPDIR to a folder with room, or pass --size narrow"
    )


class Plan:
    """The order of the work. Nothing else runs beside a timing."""

    def __init__(self, pirun: LimitedPirun, report: Report, args: argparse.Namespace) -> None:
        self.pirun = pirun
        self.report = report
        self.args = args
        self.models = [benchmark.Model(pirun, report, family, args.size) for family in args.policy]
        self.timings: list[benchmark.Timing] = []

    def precisions(self, device: Device) -> list[str]:
        """The device's default comes first."""
        default = None
        with self.report.step(f"{device['name']} default precision"):
            flags = [f"--device={device['name']}", "--precision=auto"]
            default = self.pirun.json("inspect", "demo", *flags)["precision"]
        supported = [name for name in conformance.TOLERANCES if name in device["capabilities"]]
        return sorted(supported, key=lambda name: name != default)

    def modes(self, precision: str) -> list[str]:
        return self.args.mode or (MODES if precision == "f32" and not self.args.quick else MODES[:2])

    def conform(self, device: Device, precision: str, modes: list[str]) -> None:
        args = self.args
        for mode in modes:
            conformance.conform(self.pirun, self.report, args.cases, device["name"], precision, mode, args.jobs)

    def measure(self, device: Device, precision: str) -> list[benchmark.Timing]:
        mode = self.modes(precision)[0]
        timings = [benchmark.Timing(model, device, precision, mode, self.args.runs) for model in self.models]
        self.timings += timings
        for timing in timings:
            timing.measure()
        for timing in timings:
            timing.check()
        return timings

    def write_models(self) -> None:
        for model in self.models:
            model.write()

    def run(self, devices: list[Device]) -> None:
        writer = threading.Thread(target=self.write_models)
        writer.start()
        headlines = []
        for device in devices:
            default, *others = self.precisions(device)
            self.conform(device, default, self.modes(default)[:1])
            writer.join()
            headlines.append((device, default, others, self.measure(device, default)))
        for device, default, others, timings in headlines:
            for batch in BATCHES if device["kind"] == "gpu" else []:
                for timing in timings:
                    timing.check_consistency(batch)
            for precision in others:
                self.conform(device, precision, self.modes(precision))
            self.conform(device, default, self.modes(default)[1:])
            for timing in timings:
                timing.measure_stages()
            for precision in others:
                self.measure(device, precision)


def prepare_environment(folder: Path) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ.setdefault("PIRUN_CACHE_DIR", str(folder / "cache"))
    if sys.prefix != sys.base_prefix:  # pirun looks there for pip's CUDA libraries
        os.environ.setdefault("VIRTUAL_ENV", sys.prefix)


def stop_on_signals(deadline: Deadline, report: Report) -> None:
    """Start nothing more, so that the run ends with its summary and removes its checkpoints."""

    def stop(number: int, _frame: object) -> None:
        deadline.expire()
        report.failures.append(f"stopped by {signal.Signals(number).name}")

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)


def main() -> None:
    if not __debug__:
        sys.exit("the checks are assertions, which Python has been told to skip; unset PYTHONOPTIMIZE")
    args = parse_arguments()
    deadline = Deadline(args.time_limit)
    with open_results(args.results) as file, tempfile.TemporaryDirectory(prefix="pirun-check-") as folder:
        report = Report(file)
        stop_on_signals(deadline, report)
        prepare_environment(Path(folder))
        pirun = LimitedPirun(Path(folder), deadline, args.timeout)
        with report.step("start"):
            devices = introduce(pirun, report, args.device)
            require_disk_space(Path(folder), args)
        if report.failures or report.unfinished:
            sys.exit("nothing was tested")
        plan = Plan(pirun, report, args)
        plan.run(devices)
        report.say("\n".join(["", benchmark.TABLE_HEAD, *(timing.row() for timing in plan.timings), ""]))
        report.summarize()
    if report.failures:
        sys.exit(f"{len(report.failures)} failed")
    if not report.passed:
        sys.exit("there was no time to check anything; raise --time-limit")


if __name__ == "__main__":
    main()
