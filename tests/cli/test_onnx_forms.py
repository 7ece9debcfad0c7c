"""Split exports, batches, and 16-bit weights and arithmetic."""

import shutil

import numpy as np
import pytest
import run_onnx
from harness import CASES, FULL, TOLERANCE, Checkpoint, action_error, cases, find_case
from harness.exports import actions_of, example_feed
from onnx.reference import ReferenceEvaluator

import onnx
from onnx import TensorProto, numpy_helper

PI05 = find_case("lerobot-pi05/native")
SAMPLE = cases("lerobot-pi0/resize", "lerobot-pi05/rtc-exp", "opentau-pi05/prefix_delay", "openpi-pi0-aloha/missing*")
SAMPLE += cases("lerobot07-pi05-prefix/delay8-steps4", "smolvla-variants/*-camera*")
EXPORTABLE = [case for case in CASES if not case.has_memory]


def step_file(path):
    return path.with_suffix(".step.onnx")


@pytest.mark.parametrize("form", ["--split", "--batch=2", "--split --batch=dynamic"])
@pytest.mark.parametrize("case", EXPORTABLE if FULL else SAMPLE, ids=str)
def test_each_form_gives_upstreams_actions(pirun, exports, case, form):
    actions = actions_of(pirun, exports(case, *form.split()), *case.observation_flags(), "--allow=all")
    assert case.error(actions) <= TOLERANCE


# ---- Split ----


@pytest.mark.parametrize("name", ["lerobot-pi05/rtc-exp", "openpi-pi05-libero/native", "smolvla-so101/native"])
def test_the_caller_picks_the_steps(pirun, exports, name):
    case = find_case(name)
    path = exports(case, "--split")
    for steps in ["--steps=1", "--steps=7", "--steps=50"]:
        exported = actions_of(pirun, path, *case.observation_flags(), steps, "--allow=all")
        assert action_error(exported, actions_of(pirun, case.checkpoint, *case.flags(), steps)) <= TOLERANCE
    pirun.refuses("inspect", path, "--steps=51", saying=["up to 50", "pirun export"], status=2)


def test_the_example_picks_the_steps_and_a_step_that_does_not_exist_gives_nan(pirun, exports):
    export = run_onnx.Export(exports(PI05, "--split"))
    feed = example_feed(export, PI05)
    assert PI05.error(export.run(feed)["actions"][0]) <= TOLERANCE
    native = actions_of(pirun, PI05.checkpoint, *PI05.flags(), "--steps=3")
    assert action_error(export.run(feed, 3)["actions"][0], native) <= TOLERANCE
    feed |= export.graph.run(feed)
    for step, steps in [(3, 3), (-1, 3), (0, 0), (0, 51), (0, 2**40)]:
        results = export.step_graph.run(feed | {"step": np.array([step]), "steps": np.array([steps])})
        assert np.isnan(results["actions"]).all()


def test_the_expert_appears_once(exports):
    def uses_of_expert(path):
        onnx.checker.check_model(path, full_check=True)
        return sum("gemma_expert.model.layers.0.mlp.up_proj" in " ".join(n.input) for n in onnx.load(path).graph.node)

    split = exports(PI05, "--split")
    assert [uses_of_expert(path) for path in (exports(PI05), split, step_file(split))] == [10, 0, 1]


def test_a_pair_is_kept_together(pirun, exports, tmp_path):
    ours, other = exports(PI05, "--split"), exports(PI05, "--split", "--max-tokens=199")
    path = shutil.copy(ours, tmp_path / "renamed.onnx")
    pirun.refuses("inspect", path, saying=["renamed.step.onnx", "keep its files together"])
    shutil.copy(step_file(other), step_file(path))
    pirun.refuses("inspect", path, saying="of another export")
    with pytest.raises(ValueError, match="of another export"):
        run_onnx.Export(path)
    shutil.copy(step_file(ours), step_file(path))
    assert "prefix_cache" in pirun.succeeds("inspect", path).stdout
    pirun.refuses("inspect", step_file(path), saying="without .step")


def test_each_graph_has_its_own_data_file(pirun, tmp_path):
    summary = pirun.json(
        "export", PI05.checkpoint, *PI05.model_flags(), "--split", "--external-data", "--output=a.onnx"
    )
    files = ["a.onnx", "a.step.onnx", *summary["data_files"], *summary["step"]["data_files"]]
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(files) and len(files) == 4
    assert PI05.error(actions_of(pirun, "a.onnx", *PI05.observation_flags())) <= TOLERANCE
    pirun.succeeds("export", PI05.checkpoint, *PI05.model_flags(), "--output=a.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["a.onnx"]


# ---- 16 bits ----


def matrices_of(path):
    graph = onnx.load(path).graph
    narrow = {node.input[0] for node in graph.node if node.op_type in ("Cast", "Gather")}
    wide = {node.input[1] for node in graph.node if node.op_type == "Gemm"}
    return {t.name: t for t in graph.initializer if t.name in narrow | wide and t.name.endswith(".weight")}


@pytest.mark.parametrize(("name", "kind"), [("f16", TensorProto.FLOAT16), ("bf16", TensorProto.BFLOAT16)])
def test_narrow_weights_are_the_wide_ones_rounded(pirun, exports, name, kind):
    path = exports(PI05, f"--weights={name}")
    onnx.checker.check_model(path, full_check=True)
    wide, narrow = matrices_of(exports(PI05)), matrices_of(path)
    assert narrow.keys() == wide.keys() and any("embed_tokens" in key for key in narrow)
    for key, tensor in narrow.items():
        rounded = numpy_helper.to_array(wide[key]).astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
        assert tensor.data_type == kind and tensor.raw_data == rounded.tobytes()
    assert (
        TOLERANCE < PI05.error(actions_of(pirun, path, *PI05.observation_flags())) < {"f16": 4e-3, "bf16": 3e-2}[name]
    )
    assert pirun.json("inspect", path)["onnx"]["weights"] == name


def test_a_weight_that_does_not_fit_is_refused_and_harms_no_earlier_export(pirun, tmp_path):
    checkpoint = Checkpoint.copy(PI05.checkpoint, tmp_path / "copy")
    with checkpoint.edit_tensors() as tensors:
        (name,) = (name for name in tensors if name.endswith("action_out_proj.weight"))
        tensors[name] = np.full_like(tensors[name], 65536)
    words = ["export", checkpoint, *PI05.model_flags(), "--split", "--output=out/a.onnx"]
    pirun.succeeds(*words, "--weights=bf16")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    pirun.refuses(*words, "--weights=f16", saying=["action_out_proj.weight has the value 65536", "--weights bf16"])
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def in_float16(model):
    """Every float of the graph, as a runtime that computes in float16 would have it."""
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(np.float16(numpy_helper.to_array(tensor)), tensor.name))
    for node in model.graph.node:
        if node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT:
            node.attribute[0].i = TensorProto.FLOAT16
    return ReferenceEvaluator(model)


def test_masks_and_norms_survive_float16_with_values_in_the_thousands(pirun, tmp_path):
    """Trained decoders have such values, and their squares are past float16's 65,504."""
    checkpoint = Checkpoint.copy(pirun.json("inspect", "demo")["model"], tmp_path / "copy")
    with checkpoint.edit_tensors() as tensors:
        (name,) = (name for name in tensors if name.endswith("multi_modal_projector.linear.bias"))
        tensors[name] = tensors[name] + np.float32(np.arange(len(tensors[name])) == 5) * 3000
    pirun.succeeds("export", checkpoint, "--steps=2", "--output=a.onnx")
    export = run_onnx.Export(tmp_path / "a.onnx")
    feed = export.prepare("reach the red block", [0.5, 1.5], {"table": run_onnx.Image.new("RGB", (48, 48), "navy")})
    feed["noise"] = np.random.default_rng(0).standard_normal(feed["noise"].shape, np.float32)
    narrow = {name: np.float16(values) if values.dtype == np.float32 else values for name, values in feed.items()}
    (actions,) = in_float16(onnx.load(tmp_path / "a.onnx")).run(["actions"], narrow)
    assert actions.dtype == np.float16
    assert action_error(np.float32(actions[0]), export.run(feed)["actions"][0]) < 5e-3
