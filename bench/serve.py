#!/usr/bin/env python3
"""Time what `pirun serve` adds to a request, and how soon it answers /healthz and pings during inference.

Flags that are not listed here go to the server.
"""

import argparse
import contextlib
import http.client
import json
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import workload
from openpi_client import msgpack_numpy
from websockets.sync.client import connect
from websockets.sync.connection import Connection

ROOT = Path(__file__).resolve().parent.parent
ALLOW_RANDOM_ACTIONS = ["--allow", "action-range"]  # random weights give some that the guard would refuse


@contextlib.contextmanager
def serving(command: list[str]) -> Iterator[int]:
    with subprocess.Popen([*command, "--port=0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            announced = server.stdout.readline() if server.stdout else ""
            if not announced:
                raise SystemExit("the server did not start")
            yield int(announced.rpartition(":")[2])
        finally:
            server.terminate()


@contextlib.contextmanager
def watching(port: int) -> Iterator[None]:
    """Keeps the live page open in headless Chromium."""
    from playwright.sync_api import sync_playwright

    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline]).new_page()
        page.goto(f"http://127.0.0.1:{port}/")
        page.get_by_text("Waiting for a request").wait_for()
        time.sleep(2)  # until the browser has finished starting
        yield
        page.locator("canvas").first.wait_for()  # so it really showed frames


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1e3 * (time.perf_counter() - start)


def summary(times: list[float]) -> dict[str, float]:
    figures = np.percentile(times, [50, 99, 100]).round(2).tolist()
    return {"count": len(times), **dict(zip(["median_ms", "p99_ms", "max_ms"], figures, strict=True))}


def added_time(client: Connection, message: bytes, pause_ms: float = 0) -> float:
    """The round trip less the time inside pirun_infer, so the client's masking and the kernel's work count too."""
    if pause_ms:
        time.sleep(pause_ms / 1e3)
    start = time.perf_counter()
    client.send(message)
    reply = client.recv()
    whole = 1e3 * (time.perf_counter() - start)
    if isinstance(reply, str):
        raise SystemExit(reply)
    return whole - float(msgpack_numpy.unpackb(reply)["policy_timing"]["infer_ms"])


def check_health(port: int) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/healthz")
        if connection.getresponse().read() != b"OK\n":
            raise SystemExit("/healthz failed")


def probe_during_inference(client: Connection, port: int, message: bytes) -> dict[str, Any]:
    health: list[float] = []
    pings: list[float] = []
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(milliseconds, lambda: added_time(client, message))
        while not (health and request.done()):
            health.append(milliseconds(lambda: check_health(port)))
            pings.append(milliseconds(lambda: client.ping().wait()))
            time.sleep(0.02)
    return {"request_ms": round(request.result(), 1), "healthz": summary(health), "ping": summary(pings)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a LeRobot checkpoint, as from random_checkpoint.py")
    parser.add_argument("--runs", type=int, default=500, help="requests to time; with 0, only the probes are timed")
    parser.add_argument("--pause", type=float, default=0, help="milliseconds from a reply to the next request")
    parser.add_argument("--browser", action="store_true", help="keep the live page open meanwhile")
    parser.add_argument("--pirun", default=str(ROOT / "build/pirun"))
    args, flags = parser.parse_known_args()
    seen = workload.observe(args.checkpoint, 0, 224, 224)
    message = msgpack_numpy.packb({**seen.frames, "observation.state": seen.state, "prompt": seen.prompt})
    report: dict[str, Any] = {"message_bytes": len(message)}
    with (
        serving([args.pirun, "serve", str(args.checkpoint), *ALLOW_RANDOM_ACTIONS, *flags]) as port,
        connect(f"ws://127.0.0.1:{port}", compression=None, max_size=None, proxy=None) as client,
        watching(port) if args.browser else contextlib.nullcontext(),
    ):
        client.recv()
        if args.runs > 0:
            report["added"] = summary([added_time(client, message, args.pause) for _ in range(args.runs)])
        report["during_inference"] = probe_during_inference(client, port, message)
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
