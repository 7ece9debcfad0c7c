"""Runs `pirun serve` on a free port of loopback, and talks to it."""

import contextlib
import http.client
import json
import os
import signal
import socket
import struct
import subprocess
import time

import numpy as np
from openpi_client import msgpack_numpy
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from PIL import Image

from .cases import has_history, moments
from .manual import examples
from .program import PROGRAM

PATIENCE = 600  # seconds; only a fault waits this long
UNTUNED = ["--device=cpu", "--compile-mode=default"]  # the server is the same on any device, and starts sooner so
CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
pack, unpack = msgpack_numpy.packb, msgpack_numpy.unpackb


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def frame(payload, opcode=BINARY, final=True, announced=None):
    """A client's frame. Its mask is zero, which leaves the payload as it is."""
    size = len(payload) if announced is None else announced
    if size < 126:
        length = bytes([0x80 | size])
    else:
        length = struct.pack(">BH", 0xFE, size) if size < 65536 else struct.pack(">BQ", 0xFF, size)
    return bytes([final << 7 | opcode]) + length + bytes(4) + payload


class Wire:
    """A WebSocket client that reads and sends only when it is told to, and whatever it is told to."""

    def __init__(self, port, receive_buffer=None):
        self.socket = socket.socket()
        self.socket.settimeout(PATIENCE)
        if receive_buffer:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        self.socket.connect(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(
            b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
        )
        self.stream = self.socket.makefile("rb")
        status = self.stream.readline()
        assert b" 101 " in status, status
        while self.stream.readline().strip():
            pass
        self.greeting = self.expect(BINARY)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self, reset=False):
        if reset:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.stream.close()
        self.socket.close()

    def send(self, *messages):
        self.socket.sendall(b"".join(frame(m if isinstance(m, bytes) else pack(m)) for m in messages))

    def receive(self):
        """The next frame other than a ping, which is answered: its opcode and payload."""
        while True:
            first, size = self.stream.read(2)
            if size >= 126:
                size = int.from_bytes(self.stream.read(2 if size == 126 else 8), "big")
            payload = self.stream.read(size)
            if first & 0xF != PING:
                return first & 0xF, payload
            self.socket.sendall(frame(payload, PONG))

    def expect(self, opcode):
        got, payload = self.receive()
        assert got == opcode, f"opcode {got}, not {opcode}: {payload[:300]}"
        return payload

    def reply(self):
        return unpack(self.expect(BINARY))

    def ask(self, message):
        self.send(message)
        return self.reply()

    def close_code(self):
        return int.from_bytes(self.expect(CLOSE)[:2], "big")

    def error(self, code=1011):
        """The text of an error, which a close frame must follow."""
        message = self.expect(TEXT).decode()
        assert self.close_code() == code
        return message


class Endpoint:
    def get(self, path, headers=None, method="GET", source="127.0.0.1"):
        """The response, with its `text`. `source` is the address of this machine that the request comes from."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE, source_address=(source, 0))
        with contextlib.closing(connection):
            connection.request(method, path, headers=headers or {})
            response = connection.getresponse()
            response.text = response.read().decode(errors="replace")
            return response


class Server(Endpoint):
    """A context manager. On leaving it the server must stop cleanly, without a sanitizer's report."""

    def __init__(self, folder, *args, env=None, **options):
        self.log_path = folder / f"server-{time.monotonic_ns()}.log"
        variables = {name: value for name, value in os.environ.items() if name != "PIRUN_API_KEY"}
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [PROGRAM, "serve", "--port=0", "--json", *UNTUNED, *map(str, args)],
                cwd=folder,
                env={**variables, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                **options,
            )
        announced = ""
        while not announced.endswith("}\n"):
            line = self.process.stdout.readline()
            assert line, f"the server ended with status {self.process.wait()}:\n{self.log}"
            announced += line
        self.address = json.loads(announced)
        self.port = self.address["port"]

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.kill()
        elif self.process.returncode is None:
            self.process.terminate()
            self.wait()
        self.process.stdout.close()

    @property
    def log(self):
        return self.log_path.read_text()

    def wait(self):
        assert self.process.wait(PATIENCE) == 0, f"exit status {self.process.returncode}:\n{self.log}"
        assert "Sanitizer" not in self.log and "runtime error:" not in self.log, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def frozen(self):
        """What is sent meanwhile reaches the server all at once."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def connect(self, **options):
        return Wire(self.port, **options)

    @contextlib.contextmanager
    def openpi(self, **options):
        """openpi's own client, which has no method to close it."""
        client = WebsocketClientPolicy("127.0.0.1", self.port, **options)
        with contextlib.closing(client._ws):
            yield client

    def metrics(self):
        """By name, with labels and without `pirun_`."""
        samples = (line.rsplit(" ", 1) for line in self.get("/metrics").text.splitlines() if line[0] != "#")
        return {name.removeprefix("pirun_"): float(value) for name, value in samples}

    def wait_for(self, **metrics):
        wait_until(lambda: metrics.items() <= self.metrics().items())

    def refuses(self, message, *saying):
        with self.connect() as wire:
            wire.send(message)
            error = wire.error()
        for phrase in saying:
            assert phrase in error, f"{phrase!r} is not in the error: {error}"


def serve_case(folder, case, *flags, **options):
    return Server(folder, case.checkpoint, *case.model_flags(), *flags, **options)


def observation_of(case, state, images, state_key="observation.state"):
    """One of a case's moments."""
    frames = {key: np.asarray(Image.open(case.folder / file).convert("RGB")) for key, file in images.items()}
    states = state if isinstance(state, dict) else {state_key: state}
    return frames | {key: np.array(values) for key, values in states.items()}


def case_message(case, state_key="observation.state"):
    """A conformance case as a client would send it."""
    data = case.data
    *past, message = (observation_of(case, *moment, state_key) for moment in moments(data))
    if has_history(data):
        message["history"] = past
    message |= {"prompt": data.get("prompt"), "noise": case.array("noise")}
    if "action_prefix" in data:
        message |= {"previous": case.array("action_prefix"), "delay": data["delay"]}
    if rtc := case.options.get("rtc"):
        message |= {
            "previous": np.load(case.folder / rtc["prev_actions"]),
            "delay": rtc["inference_delay"],
            "rtc_horizon": rtc["execution_horizon"],
            "rtc_schedule": rtc["schedule"],
            "rtc_guidance": rtc["max_guidance_weight"],
        }
    return message


def demo_message(**changes):
    """A request for the demo policy. A change to ... leaves that field out."""
    image = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
    message = {"table": image, "state": np.array([0.5, 1.5]), "prompt": "reach the red block", "seed": 0, **changes}
    return {key: value for key, value in message.items() if value is not ...}


def example(containing):
    """The one Python example of docs/serving.md that has this text."""
    (block,) = (block for block in examples("docs/serving.md", "python") if containing in block)
    return block


def read_recording(path):
    """With the manual's own code."""
    names = {}
    exec(example("def read_recording"), names)
    header, *steps = names["read_recording"](path)
    return header, steps
