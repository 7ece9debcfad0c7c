"""What `pirun export` writes, as other programs see it."""

import base64
import collections
import fcntl
import json
import re
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest
import run_onnx
from harness import (
    CASES,
    FIXTURES,
    FULL,
    PROGRAM,
    ROOT,
    TOKENIZER_JSON,
    TOKENIZER_MODEL,
    TOLERANCE,
    Checkpoint,
    Sizes,
    Tower,
    action_error,
    cases,
    find_case,
)
from harness.checkpoints import with_continuous_state
from harness.exports import actions_of, example_feed, metadata_of, recipe_of, recorded_feed
from PIL import Image

import onnx
from onnx import TensorProto, numpy_helper

PI05 = find_case("lerobot-pi05/native")
OPENTAU = find_case("opentau-pi05/native")
THEIRS = FIXTURES / "opentau-pi05/onnx/model.onnx"
KINDS = pytest.mark.parametrize("case", [case for case in cases("*/native") if not case.has_memory], ids=str)


def export_flags(case, output, *flags):
    return ["export", case.checkpoint, *case.model_flags(), "--output", output, *flags]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


# ---- The graph ----


@KINDS
def test_the_graph_is_valid_and_portable(exports, case):
    onnx.checker.check_model(exports(case), full_check=True)
    model = onnx.shape_inference.infer_shapes(onnx.load(exports(case)), strict_mode=True)
    graph = model.graph
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    assert not any(node.domain or node.op_type in ("If", "Loop", "Scan") for node in graph.node)
    values = [*graph.input, *graph.output, *graph.value_info]
    assert {name for node in graph.node for name in node.output} <= {value.name for value in values}
    for value in values:
        kind = value.type.tensor_type
        assert kind.elem_type in (TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
        assert len(kind.shape.dim) <= 4 and all(dim.dim_value > 0 for dim in kind.shape.dim)

    used = {name for node in graph.node for name in node.input}
    stored = graph.initializer
    assert not {tensor.name for tensor in stored} & {port.name for port in graph.input}, "an input is optional"
    assert {tensor.name for tensor in graph.initializer} <= used
    assert max(collections.Counter((t.data_type, *t.dims, t.raw_data) for t in stored).values()) == 1
    assert not any((np.abs(numpy_helper.to_array(tensor)) > np.finfo(np.float16).max).any() for tensor in stored)


@pytest.mark.parametrize("flags", [[], ["--split", "--batch=3"]], ids=["whole", "split"])
@KINDS
def test_the_manual_has_the_inputs_and_outputs(exports, case, flags):
    path = exports(case, *flags)
    model = onnx.load(path)
    graphs = [model.graph, onnx.load(path.with_suffix(".step.onnx")).graph] if flags else [model.graph]
    recipe = recipe_of(model)
    actions = recipe["actions"]
    sizes = {
        "B": 3 if flags else 1,
        "L": recipe["prompt"]["max_tokens"],
        "H": actions["horizon"],
        "D": actions["padded_width"],
        "A": actions["width"],
        "C": len(recipe["cameras"]),
        "S": recipe["images"]["size"],
        "P": recipe["state"]["padded_width"],
        "R": sum(part["width"] for part in recipe["state"]["parts"]),
    }
    present = {
        "always": True,
        "by default": True,
        "state row": json.loads(metadata_of(model)["pirun.export"])["family"] in ("pi0", "SmolVLA"),
        "deltas": max(actions["delta_from"] or [-1]) >= 0,
        "split": bool(flags),
    }
    if flags:
        _, sizes["M"], sizes["N"] = (dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim)
    manual = (ROOT / "docs/onnx.md").read_text()
    documented = set()
    for name, kind, shape, when in re.findall(r"^\| `(\w+)` \| (\w+) \| \[(.*?)\] \| (.*?) \|", manual, re.MULTILINE):
        names = [f"image{i}" for i in range(sizes["C"])] if name == "image0" else [name]
        if present[when]:
            documented |= {
                (each, kind, *(sizes.get(size) or int(size) for size in shape.split(", "))) for each in names
            }

    def describe(port):
        kind = port.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
        return port.name, dtype, *(dim.dim_value for dim in kind.shape.dim)

    assert {describe(port) for graph in graphs for port in [*graph.input, *graph.output]} == documented
    assert [port.name for port in graphs[-1].output] == ["actions", "normalized_actions"]
    keys = set(re.findall(r"^\| `(pirun\.\w+)`", manual, re.MULTILINE))
    assert keys - (set() if flags else {"pirun.pair"}) == set(metadata_of(model))


def test_it_carries_the_recipe_the_assumptions_and_the_tokenizer(pirun, exports):
    model = onnx.load(exports(OPENTAU))
    description = pirun.json("inspect", OPENTAU.checkpoint, *OPENTAU.model_flags())
    about = json.loads(metadata_of(model)["pirun.export"])
    assert recipe_of(model) == description["recipe"]
    assert (about["format"], len(about["assumptions"])) == (2, len(description["assumptions"]))
    assert pirun.json("inspect", exports(OPENTAU))["assumptions"] == description["assumptions"]  # both with flags
    assert base64.b64decode(metadata_of(model)["pirun.tokenizer"], validate=True) == TOKENIZER_MODEL.read_bytes()


# ---- From plain ONNX Runtime ----

WITHOUT_CHUNKING = [case for case in CASES if not (case.chunking_flags() or case.has_memory or "aloha" in case.name)]


@pytest.mark.parametrize("case", [c for c in WITHOUT_CHUNKING if FULL or "resize" in c.name], ids=str)
def test_the_example_gives_upstreams_actions(exports, case):
    export = run_onnx.Export(exports(case))
    feed = example_feed(export, case)
    assert feed["lang_tokens"][feed["lang_masks"]].tolist() == case.data["token_ids"]
    assert case.error(export.run(feed)["actions"][0]) <= TOLERANCE


def test_the_example_runs_as_a_program(pirun, tmp_path):
    pirun.succeeds("export", PI05.checkpoint, "--tokenizer", TOKENIZER_JSON, "--output=policy.onnx")
    flags = [flag for flag in PI05.observation_flags() if not flag.startswith("--prompt")]
    command = [sys.executable, run_onnx.__file__, tmp_path / "policy.onnx", PI05.data["prompt"], *flags]
    assert PI05.error(json.loads(subprocess.check_output(command))) <= TOLERANCE


def test_the_example_runs_an_export_of_format_1():
    case = find_case("lerobot07-pi05-prefix/delay8-steps4")
    export = run_onnx.Export(FIXTURES / "released/export-1.onnx")
    feed = example_feed(export, case)
    newer = run_onnx.Export(FIXTURES / "exports/format-2.onnx")
    assert action_error(export.run(feed)["actions"][0], newer.run(example_feed(newer, case))["actions"][0]) <= TOLERANCE


def test_actions_are_in_alohas_units(exports):
    case = find_case("openpi-pi0-aloha/native")
    export = run_onnx.Export(exports(case, "--inputs=none"))
    recipe = recipe_of(onnx.load(exports(case)))
    ids, room = case.data["token_ids"], recipe["prompt"]["max_tokens"]
    (joints,) = case.data["state"].values() if isinstance(case.data["state"], dict) else [case.data["state"]]
    state = np.array(joints) * np.tile([1, -1, -1, 1, 1, 1, 1], 2)
    position = 0.01844 + state[6::7] * (0.058 - 0.01844)
    angle = np.arcsin(np.clip((0.022**2 + position**2 - 0.036**2) / (2 * 0.022 * position), -1, 1))
    state[6::7] = (angle - 0.5476) / (1.6296 - 0.5476)
    feed = {
        "lang_tokens": np.array([ids + [0] * (room - len(ids))]),
        "lang_masks": np.arange(room)[None] < len(ids),
        "noise": case.array("noise")[None],
        "state": np.float32([np.pad(run_onnx.normalize(state, recipe["state"]["normalization"]), (0, 32 - 14))]),
        "robot_state": np.float32([joints]),
    }
    for i, camera in enumerate(recipe["cameras"]):
        (file,) = (file for key, file in case.data["images"].items() if key.endswith(camera["name"]))
        feed[f"image{i}"] = run_onnx.letterbox(Image.open(case.folder / file), recipe["images"])[None]
    assert case.error(export.run(feed)["actions"][0]) <= TOLERANCE


@pytest.mark.parametrize("name", ["plain", "delay"])
def test_code_for_opentaus_exports_can_feed_ours(exports, name):
    feed, expected = recorded_feed(FIXTURES / "opentau-pi05/onnx", name)
    feed["action_prefix"][0, feed["delay"][0] :] = np.nan  # these rows are ignored
    export = run_onnx.Export(exports(OPENTAU, "--inputs=opentau"))
    assert list(export.inputs) == [port.name for port in onnx.load(THEIRS, load_external_data=False).graph.input]
    assert action_error(export.run(feed)["actions"][0], expected) <= TOLERANCE


def test_opentaus_deltas_are_added_unless_its_own_inputs_are_asked_for(pirun, tmp_path):
    checkpoint = Checkpoint.copy(OPENTAU.checkpoint, tmp_path / "copy")
    with checkpoint.edit_json("config.json") as config:
        config["delta_action_state_map"] = {"0": 2, "3": 0}
    pirun.succeeds("export", checkpoint, *OPENTAU.model_flags(), "--output=a.onnx")
    export = run_onnx.Export(tmp_path / "a.onnx")
    feed = example_feed(export, OPENTAU)
    native = actions_of(pirun, checkpoint, *OPENTAU.flags())
    assert action_error(export.run(feed)["actions"][0], native) <= TOLERANCE

    done = pirun.succeeds("export", checkpoint, *OPENTAU.model_flags(), "--output=b.onnx", "--inputs=opentau")
    assert "without the input robot_state" in done.stderr
    assert OPENTAU.error(run_onnx.Export(tmp_path / "b.onnx").run(feed)["actions"][0]) <= TOLERANCE
    assert action_error(actions_of(pirun, "b.onnx", *OPENTAU.observation_flags()), native) <= TOLERANCE


@pytest.mark.parametrize("flags", [[], ["--inputs=opentau"]], ids=str)
def test_a_delay_alone_guides_its_rows(pirun, exports, tmp_path, flags):
    export = run_onnx.Export(exports(PI05, *flags))
    feed = example_feed(export, PI05)
    previous, normalized = export.run(feed | {"noise": -feed["noise"]}).values()
    np.save(tmp_path / "previous.npy", previous[0])
    normalized[:, :, previous.shape[2] :] = 0
    guided = export.run(feed | {"action_prefix": normalized, "delay": np.array([3])})["actions"][0]
    flags = ["--previous=previous.npy", "--delay=3", "--rtc-schedule=zeros"]
    assert action_error(guided, actions_of(pirun, PI05.checkpoint, *PI05.flags(), *flags)) <= TOLERANCE
    assert PI05.error(guided) > 100 * TOLERANCE


# ---- Choices ----


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        ("all", ["action_prefix", "delay", "image_masks", "prefix_weights", "max_guidance"]),
        ("none", []),
        ("OpenTau", ["action_prefix", "delay"]),
        ("noise, image0, image_masks", ["image_masks"]),
        ("prefix_weights", ["action_prefix", "delay", "prefix_weights", "max_guidance"]),
    ],
)
def test_inputs_are_left_out_and_what_needs_them_is_refused(pirun, exports, names, kept):
    path = exports(PI05, f"--inputs={names}")
    needed = {"lang_tokens", "lang_masks", "noise", "image0", "image1"}
    assert [port.name for port in onnx.load(path).graph.input if port.name not in needed] == kept
    assert PI05.error(actions_of(pirun, path, *PI05.observation_flags())) <= TOLERANCE
    for name, needs, saying in [
        ("missing-camera", "image_masks", "no image_masks"),
        ("rtc-exp", "max_guidance", "guided"),
    ]:
        case = find_case(f"lerobot-pi05/{name}")
        flags = [*case.observation_flags(), "--allow=missing-camera"]
        if needs in kept:
            assert case.error(actions_of(pirun, path, *flags)) <= TOLERANCE
        else:
            pirun.refuses("infer", path, *flags, saying=[saying, "pirun export"])


def test_the_state_that_deltas_need_is_never_left_out(pirun, tmp_path):
    case = find_case("lerobot-pi05-relative/native")
    assert "robot_state is kept" in pirun.succeeds(*export_flags(case, "a.onnx", "--inputs=none")).stderr
    export = run_onnx.Export(tmp_path / "a.onnx")
    assert case.error(export.run(example_feed(export, case))["actions"][0]) <= TOLERANCE


def test_a_shorter_prompt_changes_nothing_and_a_longer_one_is_refused(pirun, exports):
    count = len(PI05.data["token_ids"])
    path = exports(PI05, f"--max-tokens={count}")
    assert PI05.error(actions_of(pirun, path, *PI05.observation_flags())) <= TOLERANCE
    longer = PI05.observation_flags(prompt=PI05.data["prompt"] + " now")
    pirun.refuses("infer", path, *longer, saying=[f"room for {count}", "--max-tokens"])


def test_leaving_a_camera_out_is_the_same_as_masking_it(pirun):
    case = find_case("lerobot-pi05/missing-camera")
    done = pirun.succeeds(*export_flags(case, "a.onnx", "--cameras", ",".join(case.data["images"])))
    assert "although the policy was trained with it" in done.stderr
    assert case.error(actions_of(pirun, "a.onnx", *case.observation_flags())) <= TOLERANCE
    pirun.refuses("infer", "a.onnx", *PI05.observation_flags(), saying="unknown camera")


def test_spare_cameras_are_left_out_unless_asked_for(pirun, exports):
    case = find_case("lerobot-pi05-libero/native")
    cameras = pirun.json("inspect", case.checkpoint)["recipe"]["cameras"]
    usual, whole = (pirun.json("inspect", exports(case, *flags)) for flags in ([], ["--cameras=all"]))
    assert usual["recipe"]["cameras"] == [camera for camera in cameras if not camera["spare"]] != cameras
    assert "left out cameras" in usual["assumptions"][-1]
    assert whole["recipe"]["cameras"] == cameras
    assert case.error(actions_of(pirun, exports(case, "--cameras=all"), *case.observation_flags())) <= TOLERANCE


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ([], "--output FILE.onnx"),
        (["--output=a.bin"], "ends in .onnx"),
        (["--output=a.onnx", "--cameras=nose"], 'no camera "nose"'),
        (["--output=a.onnx", "--cameras=,"], "--cameras is empty"),
        (["--output=a.onnx", "--cameras=image"], "which the policy requires"),
        (["--output=a.onnx", "--max-tokens=2000"], "prompts end at"),
        (["--output=a.onnx", "--max-tokens=0"], "--max-tokens"),
        (["--output=a.onnx", "--inputs=masks"], "--inputs takes"),
        (["--output=a.onnx", "--inputs=image7"], "--inputs takes"),
        (["--output=a.onnx", "--inputs=,"], "--inputs is empty"),
        (["--output=a.onnx", "--inputs=opentau", "--rtc-mode=guided"], "leaves out prefix_weights"),
        (["--output=a.onnx", "--weights=int8"], "--weights takes f32, f16 or bf16"),
        (["--output=a.onnx", "--batch=0"], "--batch takes dynamic or a number"),
        (["--output=a.onnx", "--batch=129"], "--batch takes dynamic or a number"),
    ],
)
def test_wrong_usage(pirun, tmp_path, flags, saying):
    case = find_case("openpi-pi05-libero/native")
    pirun.refuses("export", case.checkpoint, *case.model_flags(), *flags, saying=saying, status=2)
    assert not contents(tmp_path)


# ---- The files ----


def test_external_data_is_aligned_and_survives_a_move(pirun, tmp_path):
    summary = pirun.json(*export_flags(PI05, "new/folder/a.onnx", "--external-data"))
    moved = (tmp_path / "new/folder").rename(tmp_path / "moved here")
    assert sorted(contents(moved)) == ["a.onnx", *summary["data_files"]]
    assert sum(map(len, contents(moved).values())) == summary["bytes"]
    onnx.checker.check_model(moved / "a.onnx", full_check=True)
    stored = onnx.load(moved / "a.onnx", load_external_data=False).graph.initializer
    offsets = [int(entry.value) for tensor in stored for entry in tensor.external_data if entry.key == "offset"]
    assert len(offsets) > 20 and all(offset % 4096 == 0 for offset in offsets)
    assert PI05.error(actions_of(pirun, moved / "a.onnx", *PI05.observation_flags())) <= TOLERANCE


def test_an_export_replaces_the_earlier_one_and_its_leftovers(pirun, tmp_path):
    pirun.succeeds(*export_flags(PI05, "a.onnx", "--external-data"))
    first = contents(tmp_path)
    pirun.succeeds(*export_flags(PI05, "a.onnx", "--external-data"))
    assert contents(tmp_path) == first

    others = ["a.onnx.data", f"b.onnx.{'0' * 16}.data", f"a.onnx.{'1' * 16}.partial"]
    for name in [*others, f"a.onnx.{'0' * 16}.partial", f"a.onnx.{'0' * 16}.data"]:
        (tmp_path / name).write_text("x")
    with (tmp_path / others[-1]).open() as in_use:
        fcntl.flock(in_use, fcntl.LOCK_EX)
        (data,) = pirun.json(*export_flags(OPENTAU, "a.onnx", "--external-data"))["data_files"]
        assert data not in first and set(contents(tmp_path)) == {"a.onnx", data, *others}
        pirun.succeeds(*export_flags(PI05, "a.onnx"))
        assert set(contents(tmp_path)) == {"a.onnx", *others}


@pytest.mark.parametrize("flags", [[], ["--external-data"]])
def test_a_failed_write_harms_nothing(pirun, tmp_path, flags):
    pirun.succeeds(*export_flags(OPENTAU, "a.onnx", *flags))
    before = contents(tmp_path)
    pirun.refuses(
        *export_flags(PI05, "a.onnx", *flags),
        saying=["cannot write", "nothing was changed"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert contents(tmp_path) == before


@pytest.mark.skipif(not shutil.which("strace"), reason="strace, which kills at a chosen system call, is absent")
@pytest.mark.parametrize(("call", "count"), [("write", 3), ("fsync", 2), ("rename", 1), ("rename", 2), ("unlink", 1)])
def test_a_kill_leaves_a_whole_export(pirun, tmp_path, call, count):
    pirun.succeeds(*export_flags(OPENTAU, "a.onnx", "--external-data"))
    before = contents(tmp_path)
    command = [PROGRAM, *export_flags(PI05, "a.onnx", "--external-data")]
    strace = ["strace", "-e", f"trace=/^{call}", "-e", f"inject=/^{call}:signal=KILL:when={count}"]
    done = subprocess.run([*strace, *command], cwd=tmp_path, capture_output=True, text=True, check=False)
    if "ptrace" in done.stderr.lower():
        pytest.skip("this system forbids tracing")
    assert "killed by SIGKILL" in done.stderr
    if call in ("write", "fsync"):
        assert {name: data for name, data in contents(tmp_path).items() if not name.endswith(".partial")} == before
    assert pirun.json("inspect", "a.onnx")["framework"] == ("LeRobot" if call == "unlink" else "OpenTau")
    (data,) = pirun.json(*command[1:])["data_files"]
    assert set(contents(tmp_path)) == {"a.onnx", data}


# ---- Other networks, against the native path ----


@pytest.mark.parametrize(("family", "dtype", "cameras"), [("pi05", "BF16", 1), ("pi0", "F16", 3)])
def test_ragged_sizes_and_a_token_table_of_several_pieces(pirun, tmp_path, family, dtype, cameras):
    sizes = Sizes(Tower(2, 48, 67), Tower(2, 37, 131), Tower(2, 22, 29), head=10, vocabulary=120_001, image=42)
    names = tuple(f"observation.images.c{i}" for i in range(cameras))
    settings = {"family": family, "dtype": dtype, "other_dtype": dtype, "cameras": names, "horizon": 7, "steps": 2}
    checkpoint = Checkpoint.random(tmp_path / "model", sizes, **settings)
    pirun.succeeds("export", checkpoint, "--output=a.onnx", "--preprocessing=0.4")  # whose bars are below black
    flags = checkpoint.observe(1).save(tmp_path)
    native = actions_of(pirun, checkpoint, *flags, "--preprocessing=0.4")
    assert action_error(actions_of(pirun, "a.onnx", *flags), native) <= TOLERANCE
    with checkpoint.edit_tensors() as tensors:
        (stored,) = (t for t in onnx.load(tmp_path / "a.onnx").graph.initializer if "embed_tokens" in t.name)
        (table,) = (values for name, values in tensors.items() if "embed_tokens" in name)
        assert np.array_equal(numpy_helper.to_array(stored), table)


def test_a_continuous_state_and_modality_embeddings(pirun, tmp_path):
    checkpoint = with_continuous_state(pirun, OPENTAU.checkpoint, tmp_path / "copy")
    pirun.succeeds("export", checkpoint, *OPENTAU.model_flags(), "--output=a.onnx")
    case = find_case("opentau-pi05/missing_camera")
    native = actions_of(pirun, checkpoint, *case.flags())
    exported = actions_of(pirun, "a.onnx", *case.observation_flags(), "--allow=missing-camera")
    assert action_error(exported, native) <= TOLERANCE
    theirs = FIXTURES / "opentau-pi05/onnx/model_cpu.onnx"
    pirun.refuses("infer", theirs, "--base", checkpoint, *OPENTAU.flags(), saying="continuous state")


def test_a_policy_with_a_memory_is_refused(pirun, tmp_path):
    pirun.refuses("export", find_case("lerobot07-pi05-mem/native").checkpoint, "--output=policy.onnx", saying="MEM")
    assert not list(tmp_path.iterdir())
