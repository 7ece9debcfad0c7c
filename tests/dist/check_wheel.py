"""Runs `demo`, `eval` and `serve` of the pirun that this Python has installed, with its extras `eval` and `remote`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pirun
from pirun.remote import RemotePolicy

PROGRAM = Path(sys.executable).with_name("pirun")
OBSERVATION = {
    "table": np.arange(48 * 48 * 3).astype(np.uint8).reshape(48, 48, 3),
    "state": [0.5, 1.5],
    "prompt": "red",
}


def result_of(*words):
    return json.loads(subprocess.run([PROGRAM, *words, "--json"], stdout=subprocess.PIPE, check=True).stdout)


def served_actions():
    command = [PROGRAM, "serve", "demo", "--device=cpu", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with RemotePolicy(server.stdout.readline().split()[-1]) as remote:
                return remote.infer(OBSERVATION, seed=0)["actions"]
        finally:
            server.terminate()


assert Path(pirun.__file__).is_relative_to(sys.prefix), f"{pirun.__file__} is not an installed package"
assert result_of("demo", "--episodes=5")["success_rate"] == 1

evaluation = result_of("eval", "demo", "demo", "--every=8", "--report=report.html")
assert evaluation["share"] < evaluation["hold_still"]["share"] / 4 and not evaluation["findings"]

with pirun.Policy("demo", device="cpu") as policy:
    np.testing.assert_allclose(served_actions(), policy.infer(OBSERVATION, seed=0)["actions"], atol=1e-5)
print(f"pirun {pirun.__version__}: demo, eval and serve work")
