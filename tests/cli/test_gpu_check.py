"""tests/gpu/run.py, which is `make test-gpu` and the archive's pirun-check, on tiny policies."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from harness import FULL, PROGRAM, ROOT, SANITIZED
from harness.cuda import emulated, needs_double

pytestmark = pytest.mark.skipif(SANITIZED, reason="it adds no C code to what the other tests run")

SCRIPT = [sys.executable, ROOT / "tests/gpu/run.py", "--size=tiny", "--runs=1", "--mode=default"]
ON_CPU = ["--device=cpu", "--cases=lerobot-pi05/r*s*", "--policy=smolvla"]  # resize, rtc-ones-short and rtc-zeros


@pytest.fixture
def check(tmp_path):
    """Runs the script, and requires that its file has what it printed."""

    def run(*flags, env=None):
        variables = os.environ | {name: str(value) for name, value in (env or {}).items()}
        results = tmp_path / "results.txt"
        command = [*SCRIPT, f"--results={results}", *flags]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600, check=False)
        assert done.stdout == (results.read_text() if results.exists() else "")
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture
def faulty(tmp_path):
    """The `env` for a pirun that first runs a shell command, if its arguments match that command's pattern."""

    def make(faults):
        branches = "".join(f"{pattern}) {command} ;;\n" for pattern, command in faults.items())
        program = tmp_path / "pirun"
        program.write_text(f'#!/bin/sh\nreal="{PROGRAM}"\ncase "$*" in\n{branches}esac\nexec "$real" "$@"\n')
        program.chmod(0o755)
        return {"PIRUN": program}

    return make


def editing(statement):
    """A fault that changes pirun's JSON, `r`."""
    code = f"import json, sys; r = json.load(sys.stdin); {statement}; print(json.dumps(r))"
    return f'"$real" "$@" | "{sys.executable}" -c \'{code}\'; exit'


@needs_double
def test_a_gpu_is_checked_in_its_default_precision_first(check):
    done = check("--device=cuda", "--cases=lerobot-pi05/missing-camera", "--policy=pi0.5", env=emulated())
    assert done.returncode == 0, done.stdout
    assert re.match(r"pirun \d.*\n.*\ncuda:0: Emulated GPU 0; .*13\.0", done.stdout)
    assert re.findall(r"cuda:0 (\w+) default: 1 of 1 pass", done.stdout) == ["bf16", "f32"]
    rows = re.findall(r"\| cuda:0 \(Emulated GPU 0\) \| (\w+) \| [\d.]+ \| \d\.\de-\d+ \|", done.stdout)
    assert rows == ["bf16", "f32"]
    assert re.search(r"bf16 repeated: .*0\.0e\+00", done.stdout) and "bf16 in a batch of 3: " in done.stdout
    assert re.search(r"bf16 timing: .* launches [1-9]\d*, traffic_bytes [1-9]\d*,", done.stdout)


@needs_double
def test_a_gpu_that_cannot_be_used_fails(check):
    done = check("--device=cuda:0", "--cases=lerobot-pi05/missing-camera", env=emulated("fail=cublasLtCreate"))
    assert done.returncode == 1
    assert done.stdout.count("0 of 1 pass") == 2 and done.stdout.count("| not timed | not checked |") == 4
    assert "\n0 passed" in done.stdout and "cublasLtCreate" in done.stdout


@needs_double
@pytest.mark.skipif(not FULL, reason="it is slow; make test-full runs it")
def test_a_gpu_whose_calls_do_not_repeat_fails(check, faulty):
    env = emulated() | faulty({"bench*--check*--batch=1*": editing('r["repeat_difference"] = 1e-7')})
    done = check("--device=cuda", "--cases=lerobot-pi05/missing-camera", "--policy=pi0.5", env=env)
    assert (done.returncode, done.stderr) == (1, "1 failed\n"), done.stdout
    assert "repeated: FAILED: the same call gives actions that differ by 1.0e-07" in done.stdout


def test_a_hang_a_crash_and_wrong_actions_each_cost_one_result(check, faulty):
    faults = {
        "*rtc-zeros*precision=f32*": "exec sleep 600",
        "*rtc-ones*precision=f32*": "kill -SEGV $$",
        "infer*/smolvla/*precision=f32*mode=default*": editing('r["actions"][7][2] += 1'),
    }
    done = check(*ON_CPU, "--timeout=4", env=faulty(faults))
    assert (done.returncode, done.stderr) == (1, "3 failed\n"), done.stdout
    assert "rtc-zeros: FAILED: no answer in 4 s" in done.stdout
    assert "rtc-ones-short: FAILED: exit status -11" in done.stdout
    assert "cpu f32 default: 1 of 3 pass" in done.stdout
    assert re.search(r"\| f32 \| [\d.]+ \| FAILED \|", done.stdout)


def test_the_time_limit_ends_the_run_and_what_was_left_is_named(check, faulty):
    start = time.monotonic()
    done = check(*ON_CPU, "--time-limit=5", env=faulty({"bench*": "exec sleep 600"}))
    assert time.monotonic() - start < 60
    assert done.returncode == 0, done.stdout
    assert "No time for smolvla (tiny) cpu f32 timing" in done.stdout and "FAILED" not in done.stdout


def test_results_are_written_as_they_come_and_a_signal_leaves_nothing_behind(faulty, tmp_path):
    (tmp_path / "temporary").mkdir()
    env = os.environ | faulty({"bench*": "exec sleep 600"}) | {"TMPDIR": tmp_path / "temporary"}
    with subprocess.Popen([*SCRIPT, *ON_CPU], cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if "ran once" in line)
        (results,) = tmp_path.glob("pirun-check-*.txt")
        so_far = results.read_text()
        process.send_signal(signal.SIGTERM)
        rest = process.communicate(timeout=60)[0]
    assert "3 of 3 pass" in so_far
    assert process.returncode == 1 and "stopped by SIGTERM" in rest
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize(
    ("flags", "env", "saying"),
    [
        (["--device=tpu"], {}, "there is no tpu; choose from"),
        (["--cases=nothing"], {}, "no case matches nothing"),
        (["--jobs=0"], {}, "above 0"),
        (["--results=/no/such/file"], {}, "name another file with --results"),
        (["--device=cpu"], {"PYTHONOPTIMIZE": 1}, "unset PYTHONOPTIMIZE"),
    ],
)
def test_bad_input_is_refused(check, flags, env, saying):
    done = check(*flags, env=env)
    assert done.returncode != 0 and saying in done.stdout + done.stderr


def test_without_a_gpu_nothing_passes(check, faulty):
    listing = {"devices": [], "unavailable": [{"backend": "cuda", "reason": "no driver"}]}
    done = check(env=faulty({"devices*": f"echo '{json.dumps(listing)}'; exit"}))
    assert done.returncode == 1
    assert "cuda is not tested: no driver" in done.stdout and "pass --device cpu" in done.stdout
