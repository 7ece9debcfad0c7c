"""Exports in plain OpenVINO, which reports its use unless it has no network; so it runs in a network namespace."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import run_onnx
from harness import CASES, FULL, ROOT, TOKENIZER_JSON, action_error, cases, find_case
from harness.exports import example_feed

import onnx

WITHIN = 6e-2  # of upstream's float32, as OpenVINO computes in bfloat16 where the CPU has that
NEWEST_TOKENIZERS = ROOT / "build/venv/newest-tokenizers"
SPLIT = ["--split", "--weights=bf16"]


def offline(*words, path=()):
    if not find_spec("openvino"):
        pytest.skip("OpenVINO is not installed")
    if subprocess.run("unshare -rn true", shell=True, capture_output=True, check=False).returncode != 0:
        pytest.skip("this system allows no network namespace")
    folders = os.pathsep.join(map(str, [*path, ROOT / "examples", ROOT / "demo"]))
    command = ["unshare", "-rn", sys.executable, *words]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folders}))


def in_openvino(model, arithmetic, work):
    result = offline(ROOT / "tests/onnx/run_in_openvino.py", model, arithmetic, str(work))
    if "skipped" in result:
        pytest.skip(result["skipped"])
    return result


@pytest.mark.parametrize(("flags", "arithmetic"), [([], "default"), ([], "bf16"), (SPLIT, "default")], ids=str)
def test_the_demo_wins(pirun, tmp_path, flags, arithmetic):
    pirun.succeeds("export", "demo", "--output=demo.onnx", *flags)
    assert in_openvino(tmp_path / "demo.onnx", arithmetic, 30)["wins"] >= 29


PLAIN = [case for case in CASES if not (case.chunking_flags() or case.has_memory or "aloha" in case.name)]
ONE_OF_EACH_SET = list({case.checkpoint: case for case in reversed(PLAIN)}.values())
SAMPLE = cases("lerobot-pi0/native", "lerobot-pi05-relative/native", "smolvla-so101/native")


@pytest.mark.parametrize(("flags", "arithmetic"), [([], "default"), (SPLIT, "bf16")], ids=["whole", "split"])
@pytest.mark.parametrize("case", ONE_OF_EACH_SET if FULL else SAMPLE, ids=str)
def test_a_tiny_checkpoint_is_near_upstream_and_its_inputs_keep_their_names(exports, tmp_path, case, flags, arithmetic):
    path = exports(case, *flags)
    np.savez(tmp_path / "feed.npz", **example_feed(run_onnx.Export(path), case))
    result = in_openvino(path, arithmetic, tmp_path / "feed.npz")
    assert case.error(np.array(result["actions"][0])) <= WITHIN
    files = [path, path.with_suffix(".step.onnx")] if flags else [path]
    assert result["names"] == [[port.name] for file in files for port in onnx.load(file).graph.input]


def test_a_batch_with_a_masked_camera_and_both_kinds_of_chunking(exports, tmp_path):
    case = find_case("lerobot07-pi05-prefix/native")
    path = exports(case, "--split", "--batch=dynamic", "--weights=f16")
    export = run_onnx.Export(path)
    feed = {name: values.repeat(4, axis=0) for name, values in example_feed(export, case).items()}
    feed["image_masks"][1, 0] = False
    feed["action_prefix"][2:] = np.random.default_rng(0).uniform(-1, 1, feed["action_prefix"].shape[1:])
    feed["delay"][2] = 3
    feed["prefix_weights"][3, :5], feed["max_guidance"][3] = 1, 10
    np.savez(tmp_path / "feed.npz", **feed)
    expected = export.run(feed)["actions"]
    got = np.array(in_openvino(path, "default", tmp_path / "feed.npz")["actions"])
    assert all(action_error(*pair) <= WITHIN for pair in zip(got, expected, strict=True))
    assert all(action_error(other, expected[0]) > WITHIN for other in expected[1:])


@pytest.mark.parametrize(
    ("name", "runtime", "flags"),
    [("lerobot-pi05/native", "onnxruntime", []), ("smolvla-so101/native", "openvino", ["--split"])],
)
def test_the_example_runs_with_the_newest_tokenizers(pirun, tmp_path, name, runtime, flags):
    """The other tests keep the version of `tokenizers` that upstream uses."""
    if not NEWEST_TOKENIZERS.is_dir():
        pytest.skip("`make test` installs the newest tokenizers")
    case = find_case(name)
    pirun.succeeds("export", case.checkpoint, *case.model_flags(TOKENIZER_JSON), "--output=policy.onnx", *flags)
    words = [flag for flag in case.observation_flags() if not flag.startswith("--prompt")]
    words += [tmp_path / "policy.onnx", case.data["prompt"], f"--runtime={runtime}"]
    assert case.error(np.array(offline(run_onnx.__file__, *words, path=[NEWEST_TOKENIZERS]))) <= WITHIN


PLAIN_CALLS = """
import json, sys, numpy, openvino
compiled = openvino.Core().compile_model(sys.argv[1], "CPU")
feed = dict(numpy.load(sys.argv[2]))
feeds = [feed] + [feed | {name: numpy.zeros_like(feed[name])} for name in ("image_masks", "lang_masks")]
print(json.dumps([compiled.create_infer_request().infer(given)["actions"][0].tolist() for given in feeds]))
"""


def test_without_the_example_narrow_weights_work_and_an_empty_mask_gives_nan(exports, tmp_path):
    case = find_case("lerobot-pi05/native")
    path = exports(case, "--weights=bf16")
    np.savez(tmp_path / "feed.npz", **example_feed(run_onnx.Export(path), case))
    actions, *masked = np.array(offline("-c", PLAIN_CALLS, path, tmp_path / "feed.npz"))
    assert case.error(actions) <= WITHIN and np.isnan(masked).all()
