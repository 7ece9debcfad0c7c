"""The demo's simulator (apps/demo/sim.h) for Python. Needs NumPy and a C compiler."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

JOINT_NAMES = ["shoulder", "elbow"]
JOINTS = len(JOINT_NAMES)
BLOCKS = 4
CAMERA_SIZE = 48
STEPS = 64
FIRST_TRAINING_SEED = 2**32  # `pirun demo` takes only smaller seeds
CAMERA_KEY = "observation.images.table"
STATE_KEY = "observation.state"


@functools.cache
def _library() -> ctypes.CDLL:
    root = Path(__file__).resolve().parent.parent
    sources = [root / "apps/demo/sim.c", root / "apps/draw/canvas.c"]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = ["-O2", "-ffp-contract=off", "-shared", "-fPIC", f"-I{root / 'src'}", f"-I{root / 'apps'}"]
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/sim.so"
        subprocess.run([*compiler, *flags, *sources, "-lm", "-o", path], check=True)
        library = ctypes.CDLL(path)
    library.sim_block_name.restype = ctypes.c_char_p
    return library


class Sim(ctypes.Structure):
    """The world at the start of the episode that `pirun demo --seed SEED` plays first."""

    _fields_ = (
        ("joints", ctypes.c_double * JOINTS),
        ("blocks", ctypes.c_double * 2 * BLOCKS),
        ("target", ctypes.c_int),
    )

    def __init__(self, seed: int) -> None:
        super().__init__()
        _library().sim_reset(ctypes.byref(self), ctypes.c_uint64(seed))

    def target_name(self) -> str:
        return str(_library().sim_block_name(self.target).decode())

    def prompt(self) -> str:
        return f"reach the {self.target_name()} block"

    def state(self) -> NDArray[np.float64]:
        return np.array(self.joints)

    def camera(self) -> NDArray[np.uint8]:
        pixels = np.empty((CAMERA_SIZE, CAMERA_SIZE, 3), np.uint8)
        _library().sim_camera(ctypes.byref(self), ctypes.c_void_p(pixels.ctypes.data))
        return pixels

    def step(self, command: ArrayLike) -> None:
        _library().sim_step(ctypes.byref(self), (ctypes.c_float * JOINTS)(*np.asarray(command)))

    def succeeded(self) -> bool:
        return bool(_library().sim_touched(ctypes.byref(self)) == self.target)

    def solve(self) -> NDArray[np.float64]:
        """The pose that reaches the target. Only demonstrations may use it."""
        joints = (ctypes.c_double * JOINTS)()
        _library().sim_solve(ctypes.byref(self), self.target, joints)
        return np.array(joints)
