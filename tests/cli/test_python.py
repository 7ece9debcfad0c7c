"""The Python package: policies, observations, errors, threads and the action queue."""

import copy
import ctypes
import logging
import subprocess
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import CASES, FULL, ROOT, TOKENIZER_MODEL, TOLERANCE, Checkpoint, cases, find_case, manual
from harness.hub import Hub, files_of
from harness.package import open_case, pirun, python
from harness.server import Server, case_message, demo_message
from PIL import Image
from pirun import _library
from pirun.remote import RemotePolicy

SAMPLE = cases("lerobot-pi05/rtc-*", "*/native", "opentau-pi05/prefix_delay")
FRAME = demo_message()["table"]


@pytest.fixture(scope="module")
def demo():
    with pirun.Policy("demo", device="cpu", threads=1, steps=2) as policy:
        yield policy


def actions(policy, **changes):
    return policy.infer(demo_message(**changes))["actions"]


@pytest.mark.parametrize("case", CASES if FULL else SAMPLE, ids=str)
def test_the_actions_are_upstreams(case):
    with open_case(case) as policy:
        (state, *_) = policy.description["recipe"]["state"]["parts"]
        assert case.error(policy.infer(case_message(case, state["name"]))["actions"]) <= TOLERANCE


def test_an_onnx_file_is_a_policy_too(exports):
    case = find_case("lerobot-pi05/native")
    with pirun.Policy(exports(case), onnxruntime=sysconfig.get_path("platlib")) as policy:
        assert case.error(policy.infer(case_message(case))["actions"]) <= TOLERANCE


def test_keywords_and_nested_maps():
    case = find_case("lerobot-pi05/rtc-exp")
    message = case_message(case)
    images = {name: message.pop(f"observation.images.{name}") for name in ("front", "wrist")}
    observation = {"observation": {"images": images, "state": message.pop("observation.state").tolist()}}
    observation["task"] = message.pop("prompt")
    assert case.error(open_case(case).infer(observation, **message)["actions"]) <= TOLERANCE


def test_the_result_and_the_attributes(demo):
    result = demo.infer(demo_message())
    assert result["actions"].dtype == np.float32
    assert result["actions"].shape == (demo.horizon, demo.action_width) == (16, 2)
    assert result["policy_timing"]["infer_ms"] > 0
    assert demo.metadata == {}
    assert demo.description["recipe"] == pirun.inspect("demo", steps=2)["recipe"]
    assert "cpu" in [device["name"] for device in pirun.devices()["devices"]]
    assert f'"{pirun.__version__}"' in (ROOT / "include/pirun.h").read_text()
    assert not np.array_equal(actions(demo, seed=...), actions(demo, seed=...))
    demo.reset()
    assert np.array_equal(actions(demo), result["actions"])


def test_metadata_is_the_recipes(tmp_path):
    (tmp_path / "recipe.json").write_text('{"metadata": {"reset_pose": [0, 1.5]}}')
    assert pirun.Policy("demo", recipe=tmp_path / "recipe.json").metadata == {"reset_pose": [0, 1.5]}


VARIATIONS = {
    "planes": {"table": FRAME.transpose(2, 0, 1).copy()},
    "a transposed view": {"table": FRAME.transpose(2, 0, 1)},
    "a batch of floats": {"table": (FRAME.transpose(2, 0, 1) / np.float32(255))[None]},
    "big-endian doubles": {"table": (FRAME / 255).astype(">f8")},
    "reversed channels": {"table": FRAME[..., ::-1].copy()[..., ::-1]},
    "a crop": {"table": np.pad(FRAME, [(1, 2), (3, 4), (0, 1)])[1:-2, 3:-4, :3]},
    "columns first": {"table": np.asfortranarray(FRAME)},
    "OpenCV's": {"table": FRAME[..., ::-1], "channel_order": "bgr"},
    "Pillow's": {"table": Image.fromarray(FRAME)},
    "a strided state": {"state": np.float32([0.5, 9, 1.5, 9])[::2]},
    "a batch of lists": {"state": [[0.5, 1.5]], "prompt": ["reach the red block"]},
    "NumPy's scalars": {"prompt": np.array("reach the red block"), "seed": np.int64(0)},
    "other keys": {"depth": np.zeros((48, 48, 1)), "time": 3.5, 7: None, "task": "unused", "previous": None},
    "no rows left": {"previous": np.zeros((0, 2)), "delay": 0},
}


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "YCbCr", "HSV"])
def test_a_pillow_image_is_converted_to_rgb(demo, mode):
    image = Image.fromarray(FRAME).convert(mode)
    assert np.array_equal(actions(demo, table=image), actions(demo, table=np.asarray(image.convert("RGB"))))


def test_a_pillow_image_is_turned_upright(demo):
    image = Image.fromarray(np.rot90(FRAME))
    image.getexif()[0x0112] = 6
    assert np.array_equal(actions(demo, table=image), actions(demo))


@pytest.mark.parametrize("name", VARIATIONS)
def test_ordinary_variations_give_the_same_actions(demo, name):
    assert np.abs(demo.infer(demo_message() | VARIATIONS[name])["actions"] - actions(demo)).max() < 1e-5


LOOP = {}
LOOP["again"] = LOOP


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"wrist": FRAME}, 'unknown camera "wrist".*expected observation.images.table'),
        ({"more": {"wrist": Image.fromarray(FRAME)}}, 'unknown camera "more/wrist"'),
        ({"observation.images.table": FRAME}, "given twice"),
        ({"table": None}, "at least one camera"),
        ({"table": FRAME[..., 0]}, r"table: its shape is \[48, 48\]"),
        ({"table": np.stack([FRAME, FRAME])}, "table: its shape"),
        ({"table": FRAME.astype(np.int64)}, "table: its dtype is int64"),
        ({"table": FRAME * 1.0}, "divide by 255"),
        ({"table": FRAME[:0]}, "48 x 0 pixels"),
        ({"state": [1, 2, 3]}, "3 values"),
        ({"state": [0.5, np.nan]}, "must be finite"),
        ({"state": ["0.5", "1"]}, "state: expected a number"),
        ({"state": np.zeros((2, 2))}, "one row"),
        ({"prompt": ...}, "prompt"),
        ({"prompt": "a\0b"}, "prompt: it has a NUL"),
        ({"prompt": 3}, "prompt: expected a string"),
        ({"inference_delay": 2}, "inference_delay is not read"),
        ({"seed": -1}, "seed: expected a whole number"),
        ({"seed": ..., "noise": np.zeros((2, 16))}, "not rows of 2"),
        ({"noise": np.zeros((16, 2))}, "only one"),
        ({"previous": np.zeros((4, 3))}, "previous: .* not rows of 2"),
        ({"previous": None, "delay": 2**32}, "delay: expected a whole number"),
        ({"delay": 2}, "no effect without previous"),
        ({"played": 2}, "only a server"),
        ({"rtc_schedule": "cubic"}, "linear, exp"),
        ({"rtc_guidance": 0}, "above 0"),
        (LOOP, "nested"),
    ],
)
def test_a_bad_observation_is_refused(demo, changes, saying):
    with pytest.raises(pirun.RequestError, match=saying):
        actions(demo, **changes)


def test_failures_have_their_classes(tmp_path, demo):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        pirun.Policy(tmp_path / "absent")
    (tmp_path / "file").touch()
    with pytest.raises(pirun.BadFileError):
        pirun.Policy(tmp_path / "file")
    for settings in {"compile_mode": "fastest"}, {"devise": "cpu"}, {"options": {"fuse": 1}}, {"steps": 2.5}:
        with pytest.raises(pirun.ArgumentError):
            pirun.Policy("demo", **settings)
    with pytest.raises(TypeError, match="pickled"):
        copy.deepcopy(demo)


def test_settings_reach_the_library():
    policy = pirun.Policy(
        "demo", compile_mode="none", strict=True, steps=np.int64(3), options={"epilogue_fusion": True}
    )
    assert policy.description["compile_mode"] == "none"
    assert policy.description["options"]["epilogue_fusion"] == "true"
    assert policy.description["recipe"]["sampling"]["steps"] == 3


def test_warnings_go_to_logging(caplog, capfd):
    actions(pirun.Policy("demo"), state=[5, 1.5])
    assert [r.name for r in caplog.records if r.levelno == logging.WARNING] == ["pirun"]
    assert capfd.readouterr() == ("", "")


def test_a_rename_map_that_swaps_cameras_is_pointed_out(tmp_path, caplog):
    case, front, wrist = find_case("lerobot-pi05/native"), "observation.images.front", "observation.images.wrist"
    swapped = Checkpoint.copy(case.checkpoint, tmp_path / "swapped")
    with swapped.edit_json("policy_preprocessor.json") as pipeline:
        pipeline["steps"][0]["config"]["rename_map"] = {front: wrist, wrist: front}
    message = case_message(case)
    message[front], message[wrist] = message[wrist], message[front]
    assert case.error(open_case(case, tmp_path / "swapped").infer(message)["actions"]) <= TOLERANCE
    assert "do not rename it again" in caplog.text


def test_threads_share_a_policy(demo):
    expected = [actions(demo, seed=seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(lambda seed: actions(demo, seed=seed), range(24))), expected)


def test_a_policy_outlives_the_calls_that_are_using_it():
    """The library's warning holds one thread inside the call while another uses and closes the policy."""
    policy, inside, proceed = pirun.Policy("demo"), threading.Event(), threading.Event()

    def hold(_record):
        inside.set()
        proceed.wait()

    logging.getLogger("pirun").addFilter(hold)
    with ThreadPoolExecutor(1) as pool:
        try:
            held = pool.submit(actions, policy, state=[5, 1.5])
            inside.wait()
            expected = policy.infer(demo_message(state=[5, 1.5]), dry_run=True)["actions"]
            policy.close()
        finally:
            proceed.set()
            logging.getLogger("pirun").removeFilter(hold)
        assert np.array_equal(held.result(), expected)
    with pytest.raises(pirun.ArgumentError, match="closed"):
        actions(policy)


def test_a_fork_is_refused_and_an_open_queue_lets_python_exit():
    python("""
import os, sys, numpy, pirun
policy = pirun.Policy("demo")
observation = {"table": numpy.zeros((48, 48, 3), "uint8"), "state": [5, 0.9], "prompt": "reach"}
if os.fork() == 0:
    try:
        policy.infer(observation)
    except pirun.ArgumentError:
        sys.exit(7)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
queue = policy.action_queue()
queue.tick(observation)
assert not {"torch", "websockets"} & set(sys.modules)
""")


@pytest.mark.parametrize("call", ["policy.infer(observation)", "policy.action_queue().tick(observation)"])
def test_ctrl_c_is_not_lost_in_the_librarys_call_to_the_logger(call):
    python(f"""
import logging, os, signal, numpy, pirun
policy = pirun.Policy("demo")
observation = dict(table=numpy.zeros((48, 48, 3), "uint8"), state=[5, 1.5], prompt="red")
logging.getLogger("pirun").addFilter(lambda record: signal.raise_signal(signal.SIGINT))
try:
    {call}
except KeyboardInterrupt:
    os._exit(0)
os._exit(1)
""")


def test_ctrl_c_during_the_network_is_not_lost_in_a_later_warning():
    python("""
import os, signal, time, numpy, pirun
policy = pirun.Policy("demo", steps=200, compile_mode="none", options={"cpu.kernels": "scalar"})
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    policy.infer(dict(table=numpy.zeros((48, 48, 3), "uint8"), state=[0.5, 1.5], prompt="red"))
    time.sleep(1)
except KeyboardInterrupt:
    os._exit(0)
os._exit(1)
""")


def test_a_policy_opens_after_a_fork_although_the_parent_used_opencl():
    if not any(device["name"].startswith("opencl") for device in pirun.devices()["devices"]):
        pytest.skip("there is no OpenCL device")
    python("""
import os, signal, pirun
pirun.Policy("demo", device="opencl", compile_mode="default").close()
if os.fork() == 0:
    signal.alarm(300)
    assert pirun.Policy("demo").description["device"]["name"] == "cpu"
    try:
        pirun.Policy("demo", device="opencl", strict=True)
    except pirun.Error as error:
        os._exit(0 if "fork" in str(error) else 1)
    os._exit(1)
assert os.wait()[1] == 0
""")


def test_the_bindings_have_the_headers_layout(tmp_path):
    names = {"pirun_error": "Failure", "pirun_request": "Request", "pirun_warning": "GuardWarning"}
    names |= {"pirun_history": "History", "pirun_answer": "Answer", "sender": "Sender", "buffer": "Buffer"}
    names |= {"pirun_queue_options": "QueueOptions", "pirun_queue_report": "Report", "exchange": "Exchange"}
    names |= {"pirun_state": "State"}
    facts = [f"PIRUN_NO_ACTION == {_library.NO_ACTION}", f"PIRUN_SERVER_ERROR == {_library.SERVER_ERROR}"]
    for name, struct in ((name, getattr(_library, ours)) for name, ours in names.items()):
        facts.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        facts += [f"offsetof({name}, {field}) == {getattr(struct, field).offset}" for field, _ in struct._fields_]
    checks = "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    (tmp_path / "a.c").write_text('#include "python/bridge.h"\n' + checks)
    folders = [f"-I{ROOT / folder}" for folder in ("include", "src", "apps")]
    libraries = subprocess.check_output(["pkg-config", "--cflags", "libcjson"], text=True).split()
    assert subprocess.run(["cc", "-fsyntax-only", *folders, *libraries, tmp_path / "a.c"]).returncode == 0


def test_hub_names_and_tokenizers_are_downloaded(monkeypatch):
    case, hub = find_case("lerobot-pi05/native"), Hub()
    try:
        hub.publish("someone/arm", files_of(case.checkpoint))
        hub.publish("google/paligemma-3b-pt-224", {"tokenizer.model": TOKENIZER_MODEL.read_bytes()})
        with pytest.raises(pirun.NotFoundError, match="HF_HUB_OFFLINE"):
            pirun.Policy("someone/arm")
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.delenv("HF_HUB_OFFLINE")
        assert case.error(pirun.Policy("someone/arm").infer(case_message(case))["actions"]) <= TOLERANCE
        with pytest.raises(pirun.NotFoundError, match="no public repository someone/else"):
            pirun.Policy("someone/else")
    finally:
        hub.close()


def test_a_remote_policy_is_used_as_a_local_one(tmp_path, demo):
    with Server(tmp_path, "demo", "--steps=2", "--device=cpu", env={"PIRUN_API_KEY": "made-up"}) as server:
        with pytest.raises(pirun.ServerError, match="PIRUN_API_KEY"):
            RemotePolicy(server.address["url"])
        with RemotePolicy(server.address["url"], api_key="made-up") as remote:
            assert remote.description["recipe"] == demo.description["recipe"]
            with pytest.raises(pirun.ServerError, match="unknown camera"):
                actions(remote, wrist=FRAME)
            first = actions(remote)
            second = remote.infer(demo_message(), played=4, delay=2)["actions"]
            assert np.allclose(first, actions(demo), atol=1e-5)
            assert np.allclose(second, actions(demo, previous=first[4:], delay=2), atol=1e-5)
    with pytest.raises(pirun.ServerError, match="no answer"):
        actions(remote)


@pytest.mark.parametrize("in_child", ["assert numpy.array_equal(ask(2), second)", "remote.close()"])
def test_a_forked_process_leaves_its_parents_connection_alone(tmp_path, in_child):
    with Server(tmp_path, "demo", "--steps=2", "--threads=1") as server:
        python(f"""
import os, numpy, pirun.remote
remote = pirun.remote.RemotePolicy("ws://127.0.0.1:{server.port}")
def ask(seed):
    return remote.infer(dict(table=numpy.zeros((8, 8, 3), "uint8"), state=[0, 1], prompt="red", seed=seed))["actions"]
first, second = ask(1), ask(2)
if os.fork() == 0:
    {in_child}
    os._exit(0)
assert os.wait()[1] == 0
assert numpy.array_equal(ask(1), first)
""")


def test_the_manuals_examples_run(tmp_path):
    examples = manual.examples("docs/python.md", "python")
    assert len(examples) >= 4
    with Server(tmp_path, "demo") as server:
        code = "\n".join(examples).replace("ws://localhost:8000", server.address["url"])
        assert "(16, 2)" in python(code, stdout=subprocess.PIPE, text=True).stdout
