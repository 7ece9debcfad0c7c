"""`pirun serve` as openpi's unmodified client sees it."""

import importlib.util
import itertools
import json
from pathlib import Path

import msgpack
import numpy as np
import pytest
from harness import CASES, FIXTURES, TOKENIZER_MODEL, TOLERANCE, find_case
from harness.server import BINARY, Server, case_message, demo_message, pack, serve_case, unpack
from openpi_client.action_chunk_broker import ActionChunkBroker
from PIL import Image
from sim import CAMERA_KEY, STATE_KEY, STEPS, Sim

WIRE = FIXTURES / "openpi-pi05-libero/wire"


def server_of(case):
    return (str(case.checkpoint), *case.model_flags())


GROUPS = [list(group) for _, group in itertools.groupby(sorted(CASES, key=server_of), key=server_of)]


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: str(group[0]))
def test_the_client_gets_upstreams_actions(tmp_path, group):
    with serve_case(tmp_path, group[0]) as server, server.openpi() as client:
        state_key = json.loads(server.get("/describe").text)["recipe"]["state"]["parts"][0]["name"]
        assert "warning: state" not in server.log, "the warm-up used up a warning that is given only once"
        for case in group:
            actions = client.infer(case_message(case, state_key))["actions"]
            assert actions.dtype == np.float64
            assert case.error(actions) <= TOLERANCE, case


def without_numbers(reply):
    """The bytes of a reply, with zeros for its actions and times, and without what pirun adds."""
    fields = msgpack.unpackb(reply)
    assert msgpack.packb(fields) == reply
    fields = {name: value for name, value in fields.items() if name not in ("warnings", "fingerprint")}
    fields["server_timing"].pop("wait_ms", None)
    fields["actions"][b"data"] = bytes(len(fields["actions"][b"data"]))
    for name in ("policy_timing", "server_timing"):
        assert all(isinstance(value, float) and value > 0 for value in fields[name].values())
        fields[name] = dict.fromkeys(fields[name], 0.0)
    return msgpack.packb(fields)


def test_the_recorded_request_is_answered_in_the_recorded_form(tmp_path):
    case, request = find_case("openpi-pi05-libero/native"), (WIRE / "request.msgpack").read_bytes()
    with serve_case(tmp_path, case) as server, server.connect() as wire:
        assert wire.greeting == (WIRE / "metadata.msgpack").read_bytes()
        for name in ("response.msgpack", "response-second.msgpack"):
            wire.send(request)
            assert without_numbers(wire.expect(BINARY)) == without_numbers((WIRE / name).read_bytes())
        assert case.error(wire.ask(unpack(request) | {"noise": case.array("noise")})["actions"]) <= TOLERANCE


def test_aloha_sends_nested_planar_images_and_gets_its_reset_pose(tmp_path):
    case = next(case for case in CASES if case.name.startswith("openpi-pi0-aloha/"))
    message = case_message(case, "state")
    images = {key.split("/")[-1]: message.pop(key).transpose(2, 0, 1) for key in case.data["images"]}
    flags = ["--preset=pi0_aloha", f"--tokenizer={TOKENIZER_MODEL}"]
    with Server(tmp_path, case.checkpoint, *flags) as server, server.connect() as wire:
        assert wire.greeting == pack({"reset_pose": [0, -1.5, 1.5, 0, 0, 0]})
    with serve_case(tmp_path, case) as server, server.openpi() as client:
        reply = client.infer(message | {"images": images | {"cam_low": images["cam_high"]}})
        assert case.error(reply["actions"]) <= TOLERANCE
        with pytest.raises(RuntimeError, match=r"unknown camera .images/cam_left.; expected .*cam_left_wrist"):
            client.infer(message | {"images": images | {"cam_left": images["cam_high"]}})


def test_serve_policys_command_line_and_the_chunk_broker(tmp_path):
    case = find_case("openpi-pi05-libero/native")
    message = case_message(case, "observation/state") | {"id": np.int64(7)}
    flags = ["--default_prompt", message.pop("prompt"), f"--tokenizer={TOKENIZER_MODEL}", "policy:checkpoint"]
    flags += ["--policy.config=pi05_libero", f"--policy.dir={case.checkpoint}"]
    with Server(tmp_path, *flags) as server, server.openpi() as client:
        broker = ActionChunkBroker(client, action_horizon=10)
        steps = [broker.infer(message) for _ in range(10)]
    assert case.error([step["actions"] for step in steps]) <= TOLERANCE
    assert [step["id"] for step in steps] == [7] * 10


@pytest.mark.parametrize("delay", [0, 3])
def test_the_demo_arm_reaches_its_blocks(tmp_path, delay):
    """Asks every 8 steps. With a delay the old chunk plays on meanwhile, and steers the new one."""
    with Server(tmp_path, "demo") as server:
        for seed in range(4):
            world, last = Sim(seed), None
            with server.openpi() as client:
                for step in range(0, STEPS, 8):
                    message = {CAMERA_KEY: world.camera(), STATE_KEY: world.state(), "task": world.prompt()}
                    late = delay if step else 0
                    message |= {"played": 8, "delay": late} if late else {}
                    chunk = client.infer(message | {"seed": seed * STEPS + step})["actions"]
                    for row in range(8):
                        world.step(last[8 + row] if row < late else chunk[row])
                    last = chunk
            assert world.succeeded(), f"episode {seed}"


def test_an_onnx_file_is_served(pirun, tmp_path):
    case = find_case("lerobot-pi05/native")
    pirun.succeeds("export", case.checkpoint, *case.model_flags(), "--output=policy.onnx")
    runtime = {"PIRUN_ONNXRUNTIME": str(Path(importlib.util.find_spec("onnxruntime").origin).parent / "capi")}
    with Server(tmp_path, "policy.onnx", env=runtime) as server, server.openpi() as client:
        assert case.error(client.infer(case_message(case))["actions"]) <= TOLERANCE


def test_the_warm_up_fits_an_export_with_no_token_to_spare(pirun, tmp_path):
    message = demo_message(prompt="red")
    Image.fromarray(message["table"]).save(tmp_path / "table.png")
    result = pirun.json("infer", "demo", "--prompt=red", "--state=0.5,1.5", "--image=table=table.png", "--seed=0")
    pirun.succeeds("export", "demo", "--output=policy.onnx", f"--max-tokens={len(result['token_ids'])}")
    with Server(tmp_path, "policy.onnx", "--threads=1") as server, server.openpi() as client:
        np.testing.assert_allclose(client.infer(message)["actions"], result["actions"], rtol=0, atol=1e-4)
