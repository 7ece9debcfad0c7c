"""An ONNX file as MODEL."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from harness import CASES, FIXTURES, FULL, ROOT, TOLERANCE, Checkpoint, action_error, cases, find_case
from harness.exports import RUNTIME, actions_of, metadata_of, recorded_feed

import onnx

PI05 = find_case("lerobot-pi05/native")
OPENTAU = find_case("opentau-pi05/native")
THEIRS = FIXTURES / "opentau-pi05/onnx"
(LIBRARY,) = RUNTIME.glob("capi/libonnxruntime.*")


SAMPLE = cases("*/missing*", "*/rtc-exp", "*/rtc-ones-short", "*/prefix_delay", "*/steps1*", "*-jax/resize")
SAMPLE += cases("smolvla-variants/*-camera*", "smolvla-variants-self/truncated")


@pytest.mark.parametrize("case", [case for case in (CASES if FULL else SAMPLE) if not case.has_memory], ids=str)
def test_case(pirun, exports, case):
    result = pirun.json("infer", exports(case), *case.observation_flags(), "--strict", "--allow=all")
    assert result["token_ids"] == case.data["token_ids"]
    assert case.error(result["actions"]) <= TOLERANCE


@pytest.mark.parametrize("flags", [[], ["--delay=4", "--rtc"]], ids=["plain", "rtc"])
def test_the_demos_episodes_succeed_through_an_export(pirun, flags):
    pirun.succeeds("export", "demo", "--output=demo.onnx")
    common = ["--episodes=5", "--no-animation", "--threads=1", *flags]
    exported, native = pirun.json("demo", "demo.onnx", *common), pirun.json("demo", *common)
    assert exported["successes"] == 5
    for joins, jumps in native["jump_degrees"].items():
        assert exported["jump_degrees"][joins] == pytest.approx(jumps, abs=0.01)


def test_inspect_and_bench(pirun, exports):
    description = pirun.json("inspect", exports(PI05), "--threads=1")
    assert description["recipe"] == pirun.json("inspect", PI05.checkpoint)["recipe"]
    assert (description["family"], description["framework"]) == ("pi0.5", "LeRobot")
    assert description["onnx"]["providers"] == ["CPUExecutionProvider"]
    assert description["device"]["description"].endswith("CPUExecutionProvider, 1 thread")
    assert "lang_tokens" in pirun.succeeds("inspect", exports(PI05)).stdout
    assert pirun.json("bench", exports(PI05), "--runs=2")["median_ms"] > 0


def test_a_default_prompt_may_be_given_later(pirun, exports):
    flags = [*PI05.observation_flags(prompt=None), f"--default-prompt={PI05.data['prompt']}"]
    assert PI05.error(actions_of(pirun, exports(PI05), *flags)) <= TOLERANCE


# ---- Flags ----


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        (["--steps=5"], "--steps cannot change"),
        (["--raw"], "--raw cannot change"),
        (["--recipe=r.json"], "--recipe cannot change"),
        (["--base=."], "--base cannot change"),
        (["--statistics-set=0"], "--statistics-set cannot change"),
        (["--precision=int8"], "--precision does not apply"),
        (["--device=cuda"], "choose with --provider"),
        (["--compile-mode=none", "--strict"], "--compile-mode does not apply"),
        (["--provider=gpu"], 'no provider "gpu"'),
        (["--provider=,"], "--provider is empty"),
        (["--provider=cpu,cuda"], "put cpu last"),
        (["--provider=cuda", "--provider-option=device_id"], "KEY=VALUE"),
        (["--provider=tensorrt,cuda", "--provider-option=device_id=1"], "say which provider"),
        (["--provider=cuda", "--provider-option=qnn:a=1"], "does not name it"),
        (["--provider=cpu", "--provider-option=a=1"], "takes no options"),
        (["--provider=cuda", "--provider-option=enable_cuda_graph=1"], "fixed device addresses"),
    ],
)
def test_flags_that_cannot_apply_are_refused(pirun, exports, flags, saying):
    pirun.refuses("infer", exports(PI05), *PI05.observation_flags(), *flags, saying=saying, status=2)


def test_harmless_flags_get_a_warning(pirun, exports):
    done = pirun.succeeds("infer", exports(PI05), *PI05.flags(), "--compile-mode=none", "--device=cpu")
    assert "--tokenizer is ignored" in done.stderr and "--compile-mode" in done.stderr


def test_checkpoints_take_no_provider_and_exports_are_not_exported(pirun, exports):
    pirun.refuses("infer", PI05.checkpoint, *PI05.flags(), "--provider=cuda", saying="only to an ONNX", status=2)
    pirun.refuses("export", exports(PI05), "--output=a.onnx", saying="already an ONNX model", status=2)


# ---- The library and its providers ----


@pytest.fixture
def nowhere(pirun, exports):
    """Variables under which no ONNX Runtime is found."""
    env = dict.fromkeys(["PIRUN_ONNXRUNTIME", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH", "PATH"])
    if pirun.json("inspect", exports(PI05), env=env)["device"]["name"] != "none":
        pytest.skip("this system has its own ONNX Runtime")
    return env


def test_a_missing_library_is_explained(pirun, exports, nowhere, tmp_path):
    command = ["infer", exports(PI05), *PI05.observation_flags()]
    pirun.refuses(*command, env=nowhere, saying=["not found", "pip install onnxruntime"])
    pirun.refuses(*command, "--onnxruntime", tmp_path, saying=["is not at", "pip install onnxruntime"])
    pirun.refuses(*command, "--onnxruntime", PI05.checkpoint / "config.json", saying="config.json")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PIRUN_ONNXRUNTIME", "{}/lib/python3.12/site-packages/onnxruntime/capi/" + LIBRARY.name),
        ("PIRUN_ONNXRUNTIME", "{}"),
        ("VIRTUAL_ENV", "{}"),
        ("CONDA_PREFIX", "{}"),
        ("PATH", ".::{}/bin"),
        ("PYTHONPATH", "{}/lib/python3.12/site-packages"),
        ("HOME", "{}/.."),
    ],
)
def test_pips_package_is_found(pirun, exports, nowhere, tmp_path, variable, value):
    prefix = tmp_path / "odd [name]/.local"
    for folder in ("bin", "lib/python3.12/site-packages"):
        (prefix / folder).mkdir(parents=True)
    (prefix / "lib/python3.12/site-packages/onnxruntime").symlink_to(RUNTIME)
    description = pirun.json("inspect", exports(PI05), env=nowhere | {variable: value.format(prefix)})
    assert description["onnx"]["library"].startswith(str(prefix))


@pytest.mark.parametrize("names", ["cuda", "CUDAExecutionProvider,CPUExecutionProvider", "TensorRT, openvino"])
def test_an_unavailable_provider_warns_or_fails(pirun, exports, names):
    command = ["infer", exports(PI05), *PI05.observation_flags(), f"--provider={names}"]
    done = pirun.succeeds(*command, "--json")
    assert "falling back from the provider" in done.stderr
    assert PI05.error(json.loads(done.stdout)["actions"]) <= TOLERANCE
    pirun.refuses(*command, "--strict", saying=["--strict", "has only", "CPUExecutionProvider"])


def told(done):
    return [line.removeprefix("mock: ") for line in done.stderr.splitlines() if line.startswith("mock: ")]


def test_providers_get_their_options_in_order(pirun, exports, with_providers):
    options = ["--provider-option=coreml:MLComputeUnits=ALL", "--provider-option=CUDAExecutionProvider:cache=c:/a=b"]
    done = pirun.succeeds("inspect", exports(PI05), "--provider=coreml,cuda", *options, "--json", env=with_providers)
    assert told(done) == [
        "telemetry off",
        "ModelFormat MLProgram",
        "MLComputeUnits ALL",
        "CoreML",
        "cache c:/a=b",
        "CUDA",
    ]
    assert json.loads(done.stdout)["onnx"]["providers"] == [f"{n}ExecutionProvider" for n in ("CoreML", "CUDA", "CPU")]


@pytest.fixture
def with_defaults(exports, tmp_path):
    """An export whose inputs have defaults, as those of format 1 may."""
    model = onnx.load(exports(PI05))
    for port in model.graph.input:
        if port.name in ("action_prefix", "delay", "image_masks", "prefix_weights", "max_guidance"):
            kind = port.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            default = np.full([dim.dim_value for dim in kind.shape.dim], port.name == "image_masks", dtype)
            model.graph.initializer.append(onnx.numpy_helper.from_array(default, port.name))
    onnx.save(model, tmp_path / "defaults.onnx")
    return tmp_path / "defaults.onnx"


def test_the_default_is_the_best_provider_that_works(pirun, exports, with_defaults, with_providers):
    def chosen(model, **env):
        return pirun.json("inspect", model, env=with_providers | env)["device"]["name"]

    assert chosen(exports(PI05)) == "cuda"
    assert chosen(exports(PI05), MOCK_FAIL="CUDA") == "coreml"
    assert chosen(with_defaults, MOCK_FAIL="CUDA") == "cpu"


@pytest.mark.parametrize("name", ["missing-camera", "rtc-exp"])
def test_optional_inputs_are_not_trusted_to_a_provider_that_compiles(
    pirun, exports, with_defaults, with_providers, name
):
    """OpenVINO's takes their defaults, whatever it is given."""
    case = find_case(f"lerobot-pi05/{name}")
    flags = [*case.observation_flags(), "--provider=coreml", "--allow=missing-camera"]
    pirun.refuses("infer", with_defaults, *flags, env=with_providers, saying="with all inputs")
    assert case.error(actions_of(pirun, exports(case), *flags, env=with_providers)) <= TOLERANCE


def test_a_provider_that_fails_at_loading_falls_back(pirun, exports, with_providers):
    env = with_providers | {"MOCK_FAIL": "session"}
    done = pirun.succeeds("bench", exports(PI05), "--runs=1", "--json", env=env)
    assert json.loads(done.stdout)["device"]["name"] == "cpu"
    assert "falling back from the provider cuda" in done.stderr and "no device" in done.stderr
    pirun.refuses("bench", exports(PI05), "--strict", env=env, saying="no device")


def test_the_next_provider_is_tried_before_the_cpu(pirun, exports, with_providers):
    env = with_providers | {"MOCK_FAIL": "CoreML session"}
    done = pirun.succeeds("bench", exports(PI05), "--provider=coreml,cuda", "--runs=1", "--json", env=env)
    assert json.loads(done.stdout)["device"]["name"] == "cuda"
    assert "falling back from the provider coreml" in done.stderr


# ---- Damaged and edited files ----


def test_an_exports_folder_leads_to_its_file(pirun, exports, tmp_path):
    (tmp_path / "moved").mkdir()
    shutil.copy(exports(PI05), tmp_path / "moved/policy.onnx")
    pirun.refuses("inspect", "moved", saying="name its file, moved/policy.onnx")


def test_damaged_files_are_named(pirun, tmp_path):
    summary = pirun.json("export", PI05.checkpoint, *PI05.model_flags(), "--output=a.onnx", "--external-data")
    model, data = tmp_path / "a.onnx", tmp_path / summary["data_files"][0]
    os.truncate(data, 5000)
    pirun.refuses("inspect", model, saying=[data.name, "cut off"])
    data.unlink()
    pirun.refuses("inspect", model, saying=[data.name, "keep the two together"])
    for size in (model.stat().st_size - 1, 1000, 0):
        os.truncate(model, size)
        pirun.refuses("inspect", model, saying=["a.onnx", "damaged or cut off"])
    pirun.refuses("inspect", "absent.onnx", saying="absent.onnx")


@pytest.mark.parametrize(
    ("key", "old", "new", "saying"),
    [
        ("pirun.export", '"format": 2', '"format": 3', "update pirun"),
        ("pirun.export", None, None, "removed its metadata"),
        ("pirun.recipe", None, None, "has lost"),
        ("pirun.recipe", '"size": 224', '"size": 112', "image0 is float32 [1, 3, 224, 224]"),
        ("pirun.tokenizer", "A", "?", "base64"),
    ],
)
def test_edited_metadata_is_checked(pirun, exports, tmp_path, key, old, new, saying):
    model = onnx.load(exports(PI05))
    metadata = metadata_of(model)
    value = metadata.pop(key)
    onnx.helper.set_model_props(model, metadata | ({key: value.replace(old, new)} if old else {}))
    onnx.save(model, tmp_path / "a.onnx")
    pirun.refuses("inspect", "a.onnx", saying=saying)


def test_a_copy_without_the_optional_inputs_refuses_what_needs_them(pirun, with_defaults, tmp_path):
    model = onnx.load(with_defaults)
    for port in [p for p in model.graph.input if p.name in {tensor.name for tensor in model.graph.initializer}]:
        model.graph.input.remove(port)
    onnx.save(model, tmp_path / "a.onnx")
    assert PI05.error(actions_of(pirun, "a.onnx", *PI05.observation_flags())) <= TOLERANCE
    for name, saying in [("missing-camera", "no image_masks"), ("rtc-exp", "guided real-time chunking")]:
        flags = find_case(f"lerobot-pi05/{name}").observation_flags()
        pirun.refuses("infer", "a.onnx", *flags, "--allow=missing-camera", saying=saying)


# ---- OpenTau's own exports ----


@pytest.mark.parametrize(("name", "task"), [("plain", "native"), ("delay", "prefix_delay")])
def test_opentaus_export_gives_its_recorded_actions(pirun, tmp_path, name, task):
    case = find_case(f"opentau-pi05/{task}")
    feed, expected = recorded_feed(THEIRS, name)
    files = json.loads((THEIRS / f"{name}.json").read_text())["inputs"]
    images = {f"camera{i}": THEIRS / files[f"image{i}"] for i in range(2)}
    flags = case.flags(images=images, noise=THEIRS / files["noise"])
    result = pirun.json("infer", THEIRS / "model_cpu.onnx", "--base", case.checkpoint, *flags)
    assert result["token_ids"] == feed["lang_tokens"][feed["lang_masks"]].tolist()
    assert action_error(np.array(result["actions"]), expected) <= TOLERANCE


@pytest.fixture
def beside(tmp_path):
    checkpoint = Checkpoint.copy(OPENTAU.checkpoint, tmp_path / "copy")
    for name in ("model_cpu.onnx", "model.onnx.data"):
        shutil.copyfile(THEIRS / name, checkpoint / name)
    return checkpoint


def test_opentaus_export_finds_its_checkpoint_and_gets_its_deltas_back(pirun, beside):
    with beside.edit_json("config.json") as config:
        config["delta_action_state_map"] = {"1": 2}
    actions = actions_of(pirun, beside / "model_cpu.onnx", *OPENTAU.flags())
    actions[:, 1] -= OPENTAU.data["state"][2]
    assert OPENTAU.error(actions) <= TOLERANCE


def test_what_opentaus_export_cannot_do_is_refused(pirun, beside):
    model = beside / "model_cpu.onnx"
    pirun.refuses("infer", model, *find_case("opentau-pi05/missing_camera").flags(), saying="required camera")
    pirun.refuses("infer", model, *OPENTAU.flags(), "--statistics-set=1", saying="cannot change", status=2)
    pirun.refuses("infer", THEIRS / "model_cpu.onnx", *OPENTAU.flags(), saying="--base")
    pirun.refuses("infer", model, *OPENTAU.flags(), "--base", PI05.checkpoint, saying="LeRobot saved")
    with beside.edit_json("config.json") as config:
        config["max_delay"] = 0
    pirun.refuses("infer", model, *find_case("opentau-pi05/prefix_delay").flags(), saying="guided")
    with beside.edit_json("config.json") as config:
        config["chunk_size"] = config["n_action_steps"] = 8
    pirun.refuses("infer", model, *OPENTAU.flags(), saying=["does not fit", "noise is float32 [1, 9, 11]"])


def test_the_float64_cosine_is_explained(pirun):
    """tests/requirements.txt has a version of ONNX Runtime that lacks it."""
    command = ["infer", THEIRS / "model.onnx", "--base", OPENTAU.checkpoint, *OPENTAU.flags()]
    pirun.refuses(*command, saying=["Cos", "float64", "pirun export"])


def test_the_products_benchmark_times_both_types():
    command = [sys.executable, ROOT / "bench/onnx_products.py", "3x64x32", "--seconds=0", "--json"]
    rates = json.loads(subprocess.check_output(command))["gflops"]["3x64x32"]
    assert rates["float32"] > 0 and rates["int8"] > 0
