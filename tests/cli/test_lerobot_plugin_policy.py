"""The plugin's policy class, called directly, for what the timing of a rollout cannot pin down."""

import json
import logging

import numpy as np
import pytest
from harness import TOLERANCE, Checkpoint, action_error, cases, find_case
from harness.lerobot_tools import CAMERA, SEED, TOKENIZER, Lab, pirun, runner_for
from harness.server import Server, case_message

# isort: split
import torch
from lerobot.configs import RTCAttentionSchedule
from lerobot.inference import FeatureSpec, ObservationSnapshot
from lerobot.policies import RTCConfig
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference
from lerobot_policy_pirun import ConfigError, PirunConfig
from lerobot_policy_pirun.modeling_pirun import PirunPolicy

SO100 = find_case("lerobot07-pi05/native")
PREFIX = find_case("lerobot07-pi05-prefix/native")
RELATIVE = find_case("lerobot-pi05-relative/native")
SMOLVLA = find_case("lerobot07-smolvla/native")
OPENTAU = find_case("opentau-pi05/prefix_delay")

GUIDED = RTCConfig(execution_horizon=12, max_guidance_weight=5.0, prefix_attention_schedule=RTCAttentionSchedule.EXP)
TRAINED = RTCConfig(mode="trained")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return Lab(tmp_path, monkeypatch)


def settings_of(case):
    return dict(flag.removeprefix("--").split("=", 1) for flag in case.model_flags())


def open_plugin(case, rtc=None, **settings):
    config = PirunConfig(model=str(case.checkpoint), settings=settings_of(case) | settings)
    config.rtc_config = rtc
    return PirunPolicy(config)


def features_of(case):
    """A case's observation as a robot with LeRobot would deliver it."""
    message = case_message(case)
    features = {key if key.startswith(CAMERA) else CAMERA + key: message[key].copy() for key in case.data["images"]}
    state = case.data["state"]
    parts = state.values() if isinstance(state, dict) else [state]
    return features | {"observation.state": np.float32(np.hstack(list(parts)))}


def batch_of(case):
    return prepare_observation_for_inference(features_of(case), torch.device("cpu"), case.data.get("prompt"))


def noise_of(case):
    return torch.from_numpy(case.array("noise"))[None]


# A policy with a memory gives no lone chunk; test_lerobot_plugin_memory.py has it.
@pytest.mark.parametrize("case", [c for c in cases("*/native", "*/already-renamed") if not c.has_memory], ids=str)
def test_every_frameworks_checkpoint_gives_its_own_actions(case):
    policy = open_plugin(case)
    before, after = make_pre_post_processors(policy.config, case.checkpoint)  # not the checkpoint's own pipelines
    assert not policy.state_dict()
    chunk = after(policy.predict_action_chunk(before(batch_of(case)), noise_of(case)))
    assert case.error(chunk[0]) <= TOLERANCE


def test_a_server_takes_a_state_in_parts(tmp_path):
    case = find_case("openpi-pi05-droid/native")
    with Server(tmp_path, case.checkpoint, *case.model_flags()) as server:
        policy = PirunPolicy(PirunConfig(server=server.address["url"]))
        chunk = policy.predict_action_chunk(batch_of(case), noise_of(case))
    assert case.error(chunk[0]) <= TOLERANCE


@pytest.mark.parametrize("rows", [20, 4, 0])
@pytest.mark.parametrize(
    ("case", "rtc"),
    [(SO100, GUIDED), (RELATIVE, GUIDED), (PREFIX, GUIDED), (PREFIX, TRAINED), (SMOLVLA, GUIDED)],
    ids=lambda value: getattr(value, "mode", None) or str(value),
)
def test_a_chunk_continues_as_in_lerobot_however_few_rows_are_left(lab, case, rtc, rows):
    mode = f"rtc_{rtc.mode}"
    first = features_of(case)
    state = first["observation.state"] * np.float32(1.05)
    state[4] = first["observation.state"][4]  # RELATIVE's never moved in training; see docs/lerobot.md
    moved = first | {"observation.state": state}

    def second_chunk(runner):
        torch.manual_seed(SEED)
        chunk = runner.predict(ObservationSnapshot(first, 0, case.data["prompt"]), mode=mode)
        return runner.predict(
            ObservationSnapshot(moved, 1, case.data["prompt"]),
            mode=mode,
            inference_delay=min(3, rows),
            model_continuation=chunk.model_actions[50 - rows :],
            canonical_continuation=chunk.canonical_actions[50 - rows :],
        ).canonical_actions.numpy()

    ours = open_plugin(case, rtc)
    got = second_chunk(runner_for(case, ours, make_pre_post_processors(ours.config), mode))
    assert action_error(got, second_chunk(lab.own_runner(case, mode, rtc))) <= TOLERANCE


def test_opentaus_trained_prefix_is_continued():
    previous = torch.from_numpy(OPENTAU.array("action_prefix"))
    chunk = open_plugin(OPENTAU, TRAINED).predict_action_chunk(
        batch_of(OPENTAU), noise_of(OPENTAU), inference_delay=OPENTAU.data["delay"], prev_chunk_left_over=previous
    )
    assert OPENTAU.error(chunk[0]) <= TOLERANCE


def test_a_chunk_may_be_shorter_than_the_default_execution_horizon():
    policy = open_plugin(OPENTAU, RTCConfig())
    whole_chunk = torch.from_numpy(OPENTAU.array("actions"))
    filled_up = torch.cat([whole_chunk, whole_chunk[-1:]])
    assert len(filled_up) == RTCConfig().execution_horizon
    expected, got = (
        policy.predict_action_chunk(batch_of(OPENTAU), noise_of(OPENTAU), 2, rows) for rows in (whole_chunk, filled_up)
    )
    assert torch.equal(got, expected)


def test_a_delay_past_the_execution_horizon_is_held_to_the_old_chunk():
    policy = open_plugin(SO100, GUIDED)

    def continued(rows):
        (chunk,) = policy.predict_action_chunk(batch_of(SO100), noise_of(SO100))
        return policy.predict_action_chunk(batch_of(SO100), -noise_of(SO100), 15, chunk[5 : 5 + rows])

    assert torch.equal(continued(GUIDED.execution_horizon), continued(15))


def batch_of_states(case, factors):
    """The case's observation several times, each with its state multiplied by a factor."""
    single = batch_of(case)
    batch = {key: torch.cat([value] * len(factors)) for key, value in single.items() if key.startswith("observation")}
    batch["observation.state"] *= torch.tensor(factors)[:, None]
    return batch | {"task": [single["task"]] * len(factors)}


def test_each_robot_of_a_batch_continues_its_own_chunk():
    policy = open_plugin(SO100, GUIDED, device="cpu", max_batch=2)
    factors = [1.0, 0.9, 0.8]
    noise = torch.cat([noise_of(SO100) * factor for factor in factors])
    previous = policy.predict_action_chunk(batch_of_states(SO100, factors), noise)[:, 5:17]
    together = policy.predict_action_chunk(batch_of_states(SO100, factors), -noise, 3, previous)
    for index, factor in enumerate(factors):
        alone = policy.predict_action_chunk(batch_of_states(SO100, [factor]), -noise[index, None], 3, previous[index])
        assert torch.equal(together[index], alone[0])


def test_a_failed_robot_ends_the_batch_and_is_named():
    with pytest.raises(pirun.RequestError, match=r"robot 1: .*finite"):
        open_plugin(SO100, max_batch=3).predict_action_chunk(batch_of_states(SO100, [1.0, np.nan, 1.0]))


@pytest.mark.parametrize(("settings", "notes"), [({}, 1), ({"max_batch": 1}, 0)], ids=str)
def test_max_batch_is_suggested_once_unless_it_is_set(caplog, settings, notes):
    policy = open_plugin(SO100, **settings)
    with caplog.at_level(logging.INFO, "pirun"):
        for _ in range(2):
            policy.predict_action_chunk(batch_of_states(SO100, [1.0, 0.9]))
    assert caplog.text.count("max_batch") == notes


def test_a_batchs_further_connections_must_reach_the_same_policy(tmp_path):
    flags = [SO100.checkpoint, *SO100.model_flags(), "--max-batch=2"]
    with Server(tmp_path, *flags) as server:
        policy = PirunPolicy(PirunConfig(server=server.address["url"]))
    with (
        Server(tmp_path, *flags, "--steps=3", f"--port={server.port}"),
        pytest.raises(pirun.ServerError, match="restore the server, or start again"),
    ):
        policy.predict_action_chunk(batch_of_states(SO100, [1.0, 0.9]))


def test_previous_rows_without_rtc_are_refused():
    with pytest.raises(ValueError, match="no effect"):
        open_plugin(SO100).predict_action_chunk(batch_of(SO100), prev_chunk_left_over=torch.zeros(10, 6))


def test_only_the_servers_warm_up_may_have_a_state_far_out_of_range(tmp_path, caplog):
    recipe = tmp_path / "far-from-zero.json"
    recipe.write_text(json.dumps({"state": {"normalization": {"low": [100] * 6, "high": [110] * 6}}}))
    policy = open_plugin(SO100, recipe=recipe, allow="action-range")
    zeros = {key: torch.zeros_like(value) for key, value in batch_of(SO100).items() if key.startswith("observation")}
    caplog.clear()
    policy.predict_action_chunk(zeros | {"task": ["warmup"]})
    assert not caplog.records
    with pytest.raises(ValueError, match="shoulder_pan"):
        policy.predict_action_chunk(zeros | {"task": ["pick up the cube"]})


@pytest.mark.parametrize(
    ("feature", "saying"),
    [
        (FeatureSpec(CAMERA + "top", (48, 64, 3), "uint8", "rgb", (), "test"), "no use for"),
        (FeatureSpec("observation.effort", (6,), "float32", "tensor", (), "test"), "no use for"),
        (FeatureSpec(CAMERA + "front", (48, 64, 3), "uint8", "rgb", (), "test"), "lack observation.state"),
        (FeatureSpec("observation.state", (6,), "float32", "tensor", ["gripper.pos", *"abcde"], "test"), "column 0"),
    ],
)
def test_a_servers_features_must_fit_the_policy(feature, saying):
    with pytest.raises(ValueError, match=saying):
        open_plugin(SO100).validate_chunk_input_features((feature,))


def test_repeated_settings_and_compile_options_reach_pirun():
    policy = open_plugin(SO100, option=["max_autotune=false", "shape_padding=false"], steps=[3, 4], preprocessing=0.4)
    description = policy.runner.description
    assert description["options"]["max_autotune"] == description["options"]["shape_padding"] == "false"
    assert description["recipe"]["sampling"]["steps"] == 4
    assert description["recipe"]["images"]["padding"] == -3


def test_a_model_that_changes_during_the_start_is_refused(tmp_path):
    copy = Checkpoint.copy(SO100.checkpoint, tmp_path / "copy")
    config = PirunConfig(model=str(copy), settings={"tokenizer": TOKENIZER})
    with copy.edit_json("config.json") as saved:
        saved["chunk_size"] = 40
    with pytest.raises(ValueError, match="changed while"):
        PirunPolicy(config)


@pytest.mark.parametrize("field", [{"settings": {"device": "cpu"}}, {"pretrained_revision": "v2"}], ids=str)
def test_what_only_a_model_can_use_is_refused_with_a_server(field):
    with pytest.raises(ConfigError, match="no effect on a server"):
        PirunConfig(server="ws://127.0.0.1:1", **field)
