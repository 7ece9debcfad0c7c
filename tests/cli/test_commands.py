"""What infer, inspect, bench and devices print and write."""

import json
import os
import pty
import resource
import subprocess
import sys

import numpy as np
import pytest
import workload
from harness import PROGRAM, ROOT, TOKENIZER_MODEL, TOLERANCE, Checkpoint, cases, find_case

CASE = find_case("lerobot-pi05/native")
INFER = ["infer", CASE.checkpoint, *CASE.flags()]
BENCH = ["bench", CASE.checkpoint, *CASE.model_flags()]
ONE_OF_EACH_SET = list({case.checkpoint: case for case in cases("lerobot-*", "open*", "smolvla-*", "*-mem/*")}.values())


def test_infer_prints_a_table(pirun):
    header, *rows = pirun.succeeds(*INFER).stdout.splitlines()
    assert header.split() == ["step", *Checkpoint(CASE.checkpoint).json("config.json")["action_feature_names"]]
    assert {len(row) for row in rows} == {len(header)}
    table = np.loadtxt(rows)
    assert table[:, 0].tolist() == list(range(50))
    assert CASE.error(table[:, 1:]) < TOLERANCE


def test_the_output_file_and_the_json_hold_the_same_floats(pirun, tmp_path):
    assert pirun.succeeds(*INFER, "--output=a.npy").stdout == ""
    saved = np.load(tmp_path / "a.npy")
    assert saved.dtype == np.float32
    assert np.array_equal(saved, np.float32(pirun.json(*INFER)["actions"]))


def test_a_failure_leaves_the_earlier_output(pirun, tmp_path):
    (tmp_path / "a.npy").write_bytes(b"earlier")
    pirun.refuses(*INFER, "--output=a.npy", "--image=side=absent.png", saying="absent.png")
    no_room = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))}
    pirun.refuses(*INFER, "--output=a.npy", saying="cannot write", **no_room)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.npy": b"earlier"}


def test_an_unwritable_output_is_noticed_before_loading(pirun):
    pirun.refuses("infer", "absent", "--output=no/such/a.npy", saying="cannot write no/such/a.npy")


def test_a_seed_repeats_the_noise_and_no_seed_does_not(pirun):
    def actions(*flags):
        return json.dumps(pirun.json("infer", CASE.checkpoint, *CASE.flags(noise=None), *flags)["actions"])

    assert actions("--seed=0") == actions("--seed=0")
    assert len({actions("--seed=0"), actions(f"--seed={2**64 - 1}"), actions(), actions()}) == 4


def test_inspect_tells_what_the_policy_expects(pirun):
    case = find_case("lerobot-pi05-relative/native")
    text = " ".join(pirun.succeeds("inspect", case.checkpoint).stdout.split())
    description = pirun.json("inspect", case.checkpoint)
    config = Checkpoint(case.checkpoint).json("config.json")
    expected = [*config["input_features"], *config["action_feature_names"], f"{config['chunk_size']} rows of 12 values"]
    expected += ["for the weights", "mostly", "always", "added to state", "not found; give --tokenizer"]
    expected += [" ".join(sentence.split()) for sentence in description["assumptions"]]
    expected += [f"{name}={value}" for name, value in description["options"].items()]
    expected += [f"{item['operation']} {item['count']} on {item['device']}" for item in description["placement"]]
    assert [phrase for phrase in expected if phrase not in text] == []


def test_inspect_passes_no_escape_codes_from_a_file_to_the_terminal(pirun, tmp_path):
    done = pirun.run("inspect", Checkpoint.random(tmp_path / "model", cameras=("front\x1b[2J",)))
    assert "front" in done.stdout + done.stderr and "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize("case", ONE_OF_EACH_SET, ids=str)
def test_a_written_recipe_gives_the_same_policy(pirun, tmp_path, case):
    pirun.succeeds("inspect", case.checkpoint, *case.model_flags(), "--write-recipe=recipe.json")
    assert json.loads((tmp_path / "recipe.json").read_text())["version"] == 1
    case.check(pirun, "--recipe=recipe.json")


@pytest.mark.parametrize("case", ONE_OF_EACH_SET, ids=str)
def test_bench_makes_up_observations_that_fit(pirun, case):
    done = pirun.succeeds("bench", case.checkpoint, *case.model_flags(), "--runs=2", "--warmup=0", "--json")
    assert json.loads(done.stdout)["median_ms"] > 0
    assert "range" not in done.stderr and "camera" not in done.stderr


def test_bench_reports_stages_and_tails(pirun):
    result = pirun.json(*BENCH, "--runs=3")
    assert list(result["stages"]) == ["prepare", "vision", "prefix", "denoise", "finish"]
    for times in [result, *result["stages"].values()]:
        assert 0 <= times["min_ms"] <= times["median_ms"] <= times["p90_ms"] <= times["p99_ms"] <= times["max_ms"]
    assert sum(stage["min_ms"] for stage in result["stages"].values()) <= result["min_ms"] + 0.01  # rounding
    assert result["runs"] == 3 and result["load_ms"] > 0 and result["peak_memory_bytes"] > 1e6
    table = pirun.succeeds(*BENCH, "--runs=1", "--no-stages").stdout
    assert [line.split()[0] for line in table.splitlines()[-4:]] == ["prepare", "network", "finish", "total"]


def test_bench_takes_the_workload_from_its_flags(pirun):
    def workload_of(*flags):
        return pirun.json(*BENCH, "--runs=1", "--warmup=0", *flags)["workload"]

    usual = workload_of()
    assert (len(usual["cameras"]), usual["frame_width"], usual["frame_height"]) == (2, 640, 480)
    chosen = workload_of("--cameras=observation.images.wrist", "--frame-size=33x21", "--prompt=cube")
    assert (chosen["cameras"], chosen["frame_width"], chosen["frame_height"]) == (["observation.images.wrist"], 33, 21)
    assert chosen["median_tokens"] < usual["median_tokens"]
    assert workload_of("--cameras=1")["cameras"] == ["observation.images.front"]
    pirun.refuses(*BENCH, "--cameras=3", saying="1 to 2", status=2)
    pirun.refuses(*BENCH, "--cameras=side", saying="side")


def test_bench_can_check_that_calls_repeat(pirun):
    assert "repeat_difference" not in pirun.json("bench", "demo", "--runs=1")
    found = pirun.json("bench", "demo", "--device=cpu", "--runs=2", "--check")
    assert (found["repeat_difference"], found["alone_difference"]) == (0, 0)


def test_bench_reports_the_throughput_of_batches(pirun):
    for flags, batch, max_batch in ([], 1, 1), (["--batch=3"], 3, 3), (["--batch=2", "--max-batch=5"], 2, 5):
        result = pirun.json(*BENCH, "--runs=2", *flags)
        assert (result["workload"]["batch"], result["max_batch"]) == (batch, max_batch)
        assert 1e3 * batch / result["chunks_per_second"] == pytest.approx(result["median_ms"], abs=0.001)  # rounding
        assert result["workload"]["median_tokens"] > 30  # a mean over the batch, so fewer requests would lower it
    assert "chunks a second; a batch of 3 takes" in pirun.succeeds(*BENCH, "--runs=1", "--batch=3").stdout


def test_inspect_takes_the_size_of_batches(pirun):
    assert pirun.json("inspect", CASE.checkpoint, "--max-batch=4")["max_batch"] == 4


def test_devices_lists_the_cpu(pirun):
    listed = pirun.json("devices")
    names = [device["name"] for device in listed["devices"]] + [item["backend"] for item in listed["unavailable"]]
    assert "cpu" in names
    assert [line.split()[0] for line in pirun.succeeds("devices").stdout.splitlines() if line[0] != " "] == names


def test_progress_shows_on_a_terminal_only(pirun):
    """The run on the terminal would last for hours; it is ended once its bar has been seen."""
    assert "\r" not in pirun.succeeds(*BENCH, "--runs=10").stderr
    ours, theirs = pty.openpty()
    command = [PROGRAM, *BENCH, "--runs=1000000"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        seen = b""
        try:
            while b"\rTiming [" not in seen and (more := os.read(ours, 4096)):
                seen += more
        finally:
            process.kill()
            os.close(ours)
    assert b"\rTiming [" in seen


def test_the_benchmark_scripts(tmp_path):
    def script(name, *args):
        return subprocess.run([sys.executable, ROOT / "bench" / name, *args], capture_output=True, text=True)

    assert script("random_checkpoint.py", tmp_path, "--size=tiny").returncode == 0
    common = [tmp_path, f"--pirun={PROGRAM}", "--rounds=2", "--runs=1", "--tolerance=1e-4", "--config=--device cpu"]
    done = script("compare.py", *common, f"--config=--compile-mode none --tokenizer '{TOKENIZER_MODEL}'", "--json")
    assert done.returncode == 0, done.stderr
    baseline, other = json.loads(done.stdout)["results"]
    assert (baseline["speedups"], baseline["error"], other["tokens"]) == ([1, 1], 0, 43)
    assert script("compare.py", *common, "--config=--steps 2").returncode == 1


def test_the_measure_of_error_is_by_column():
    expected = np.array([[100.0, 0.1], [-200.0, 0.2]])
    assert workload.action_error(expected + np.array([[2, 0], [0, 0.005]]), expected) == pytest.approx(0.01)
