"""The observations that the benchmark gives to every runtime, and how their answers are measured."""

import json
import resource
import statistics
import struct
import sys
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensor_file
from numpy.typing import NDArray

# With a random checkpoint's tokenizer this makes 43 tokens, given a state of 16 digits, as is usual for six joints.
PROMPT = "put the red cube in the blue bowl"
SMOLVLA_PROMPT = "pick up the red cube and put it in the bowl"  # 12 tokens, with its newline
FIXED_STATE = (0.3, -0.5, 0.1, 0.7, -0.4, 0.2)  # normalised


@dataclass
class Observation:
    prompt: str
    state: NDArray[np.float32]
    frames: dict[str, NDArray[np.uint8]]
    noise: NDArray[np.float32]

    def save(self, folder: Path) -> list[str]:
        """Write the files, and return the flags that give this observation to `pirun infer`."""
        np.save(folder / "noise.npy", self.noise)
        state = ",".join(map(repr, self.state.tolist()))
        flags = [f"--prompt={self.prompt}", f"--state={state}", f"--noise={folder / 'noise.npy'}"]
        for i, (key, frame) in enumerate(self.frames.items()):
            (folder / f"{i}.png").write_bytes(png(frame))
            flags.append(f"--image={key}={folder / f'{i}.png'}")
        return flags


def png_chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def png(frame: NDArray[np.uint8]) -> bytes:
    header = struct.pack(">IIBBBBB", frame.shape[1], frame.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in frame), 1)
    return b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", header) + png_chunk(b"IDAT", rows) + png_chunk(b"IEND", b"")


def scene(rng: np.random.Generator, width: int, height: int) -> NDArray[np.uint8]:
    """Coloured blocks under a little sensor noise."""
    blocks = rng.integers(0, 224, (6, 8, 3), np.uint8)
    picture = blocks[np.arange(height) * 6 // height][:, np.arange(width) * 8 // width]
    return np.asarray(picture + rng.integers(0, 32, picture.shape, np.uint8), np.uint8)


def read_statistics(checkpoint: Path) -> dict[str, NDArray[Any]]:
    stored = tensor_file.index(next(checkpoint.glob("policy_preprocessor_step_*normalizer*.safetensors")))
    return {name: tensor.read() for name, tensor in stored.items()}


def state_range(checkpoint: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    """The states that are -1 and 1 once normalised."""
    of_state = {name.removeprefix("observation.state."): values for name, values in read_statistics(checkpoint).items()}
    if "q01" in of_state:
        return of_state["q01"], of_state["q99"]
    return of_state["mean"] - of_state["std"], of_state["mean"] + of_state["std"]


def observe(checkpoint: Path, seed: int, width: int = 640, height: int = 480) -> Observation:
    """An observation for a LeRobot checkpoint. Seed 0 has the fixed state."""
    config = json.loads((checkpoint / "config.json").read_text())
    low, high = state_range(checkpoint)
    rng = np.random.default_rng(seed)
    normalized = rng.uniform(-0.8, 0.8, len(low)) if seed else np.resize(FIXED_STATE, len(low))
    cameras = [key for key, feature in config["input_features"].items() if feature["type"] == "VISUAL"]
    return Observation(
        SMOLVLA_PROMPT if config["type"] == "smolvla" else PROMPT,
        np.asarray(low + (normalized + 1) / 2 * (high - low), np.float32),
        {key: scene(rng, width, height) for key in cameras if "empty_camera" not in key},
        rng.standard_normal((config["chunk_size"], config["max_action_dim"]), np.float32),
    )


def median_ms(infer: Callable[[Any], object], requests: list[Any]) -> float:
    times = []
    for request in requests:
        start = time.perf_counter()
        infer(request)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def peak_memory_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def action_error(got: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest, over the columns, of max|got - expected| / max(1, max|expected|)."""
    if got.shape != expected.shape or not np.isfinite(got).all():
        raise ValueError(f"expected finite actions of shape {expected.shape}, got shape {got.shape}")
    difference = np.abs(np.asarray(got, np.float64) - expected).max(axis=0)
    return float((difference / np.maximum(1, np.abs(expected).max(axis=0))).max())
