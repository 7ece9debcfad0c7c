"""What LeRobot itself trains and saves gives LeRobot's actions through the command line, the server and the plugin."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest

pytest.importorskip("lerobot", reason="it needs LeRobot; run `make test-lerobot`")

import harness.package  # noqa: F401  (it tells the plugin where the library is)
import record_dataset
import save_with_lerobot
import torch
import workload
from harness import FIXTURES, ROOT, TINY, TOLERANCE, Checkpoint, action_error
from harness.server import Server
from lerobot.configs.policies import PreTrainedConfig
from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from lerobot.policies.rtc.relative import reanchor_relative_rtc_prefix
from lerobot.policies.smolvla.configuration_smolvla import SmolVLAConfig
from lerobot.policies.utils import prepare_observation_for_inference
from lerobot.processor import NormalizerProcessorStep, RelativeActionsProcessorStep
from lerobot.utils.import_utils import register_third_party_plugins
from peft import PeftConfig, PeftModel
from run_lerobot import Runner, index_weights, sized_like
from sim import CAMERA_KEY, JOINT_NAMES, JOINTS, STATE_KEY, Sim
from small_pi05 import HORIZON, small_sizes

DEMO = ROOT / "demo/checkpoint"
OTHER_CAMERA = "observation.images.overhead"


@dataclass
class Kind:
    """A way to fine-tune. `delta_from` has the state column that each action is relative to, or -1."""

    flags: list[str] = field(default_factory=list)
    absolute_base: bool = False
    camera: str = CAMERA_KEY
    delta_from: tuple[int, ...] = (0, 1)


KINDS = {
    "plain": Kind(),
    "absolute": Kind(absolute_base=True, delta_from=(-1, -1)),
    "relative": Kind(
        ["--policy.use_relative_actions=true", '--policy.relative_exclude_joints=["elbow"]'],
        absolute_base=True,
        delta_from=(0, -1),
    ),
    "prefix": Kind(["--policy.rtc_training_max_delay=4"]),
    "renamed": Kind([f"--rename_map={json.dumps({OTHER_CAMERA: CAMERA_KEY})}"], camera=OTHER_CAMERA),
    "lora": Kind(["--peft.method_type=LORA", "--peft.r=4", "--policy.optimizer_lr=1e-2"]),
}


def absolute_copy(folder):
    """The demo is relative already, whereas a published base is not."""
    copy = Checkpoint.copy(DEMO, folder)
    with copy.edit_json("config.json") as config:
        config["use_relative_actions"] = False
    for name in "policy_preprocessor.json", "policy_postprocessor.json":
        with copy.edit_json(name) as pipeline:
            (step,) = [step for step in pipeline["steps"] if step["registry_name"].endswith("_actions_processor")]
            step["config"]["enabled"] = False
    return folder


def record(folder, kind):
    record_dataset.record(folder, episodes=4, camera_key=kind.camera)
    absolute = [name for name, column in zip(JOINT_NAMES, kind.delta_from, strict=True) if column < 0]
    if absolute != JOINT_NAMES:
        record_dataset.make_statistics_relative(folder, absolute)
    return folder


def fine_tune(folder, kind):
    """Returns the run's folder. The rate is high, so that four steps move the actions far past the tolerance."""
    flags = [
        f"--policy.path={absolute_copy(folder / 'base') if kind.absolute_base else DEMO}",
        f"--dataset.repo_id={record_dataset.REPO_ID}",
        f"--dataset.root={record(folder / 'data', kind)}",
        f"--output_dir={folder / 'run'}",
        "--steps=4",
        "--save_freq=2",
        "--batch_size=4",
        "--num_workers=0",
        "--policy.optimizer_lr=1e-3",
        "--policy.push_to_hub=false",
        "--trackio.enable=false",
    ]
    done = subprocess.run(
        [sys.executable, ROOT / "demo/finetune.py", *flags, *kind.flags],
        cwd=DEMO,
        env=os.environ | {"HF_HOME": str(folder / "huggingface"), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert "All keys loaded successfully" in done.stdout, done.stdout  # or it has trained random weights
    return folder / "run"


def batch_of(observation):
    raw = {STATE_KEY: observation.state, **observation.frames}
    return prepare_observation_for_inference(raw, torch.device("cpu"), observation.prompt)


def predict(policy, pipelines, observation, **chunking):
    """The actions, and the batch that the policy got."""
    before, after = pipelines
    batch = before(batch_of(observation))
    chunk = policy.predict_action_chunk(batch, noise=torch.tensor(observation.noise)[None], **chunking)
    return after(chunk)[0].numpy(), batch


def token_ids(batch):
    return batch["observation.language.tokens"][batch["observation.language.attention_mask"]].tolist()


def reload(model, rtc_config=None):
    """As lerobot-rollout loads it."""
    config = PreTrainedConfig.from_pretrained(model)
    config.rtc_config = rtc_config
    weights = PeftConfig.from_pretrained(model).base_model_name_or_path if config.use_peft else model
    with small_sizes(DEMO):
        policy = get_policy_class(config.type).from_pretrained(weights, config=config)
    return PeftModel.from_pretrained(policy, model) if config.use_peft else policy


class Trained:
    """A training run, an observation, and LeRobot's answer to it."""

    def __init__(self, folder, kind):
        self.kind, self.run = kind, fine_tune(folder, kind)
        self.model = self.run / "checkpoints/000004/pretrained_model"
        world, noise = Sim(0), np.random.default_rng(0).standard_normal((HORIZON, JOINTS), np.float32)
        frames = {kind.camera: world.camera()}
        self.observation = workload.Observation(world.prompt(), np.float32(world.state()), frames, noise)
        self.policy = reload(self.model)
        self.pipelines = make_pre_post_processors(self.policy.config, self.model)
        self.actions, self.batch = predict(self.policy, self.pipelines, self.observation)


@pytest.fixture(scope="module", params=KINDS)
def trained(request, tmp_path_factory):
    return Trained(tmp_path_factory.mktemp(request.param), KINDS[request.param])


@pytest.fixture(params=["run", "pretrained_model"])
def model(request, trained):
    return trained.run if request.param == "run" else trained.model


@pytest.fixture
def check(record_property):
    """Requires LeRobot's actions. `pytest --junitxml` reports the errors."""

    def compare(actions, expected):
        error = action_error(np.asarray(actions), expected)
        record_property("error", error)
        assert error <= TOLERANCE

    return compare


def ask_server(server, observation):
    with server.openpi() as client:
        fields = {"prompt": observation.prompt, STATE_KEY: observation.state, "noise": observation.noise}
        return client.infer(fields | observation.frames)["actions"]


def ask_plugin(observation, **fields):
    register_third_party_plugins()
    config = PreTrainedConfig.get_choice_class("pirun")(**fields)
    return predict(get_policy_class("pirun")(config), make_pre_post_processors(config), observation)[0]


def test_training_has_moved_the_actions(trained):
    """Otherwise the base's weights, or a lost adapter, would pass the other tests."""
    untrained, _ = predict(reload(DEMO), trained.pipelines, trained.observation)
    assert action_error(untrained, trained.actions) > 10 * TOLERANCE


def test_it_runs_as_trained_on_the_tuned_kernels(pirun, trained, model):
    found = pirun.json("inspect", model, "--device=cpu", "--strict")
    assert found["compile_mode"] == "max-autotune"
    assert "scalar" not in found["device"]["description"]
    assert {operation["device"] for operation in found["placement"]} == {"cpu"}
    assert tuple(found["recipe"]["actions"]["delta_from"] or [-1] * JOINTS) == trained.kind.delta_from
    assert found["recipe"]["sampling"]["max_delay"] == trained.policy.config.rtc_training_max_delay


def test_the_command_line_needs_no_flags(pirun, tmp_path, trained, model, check):
    done = pirun.succeeds("infer", model, *trained.observation.save(tmp_path), "--json")
    result = json.loads(done.stdout)
    assert result["token_ids"] == token_ids(trained.batch)
    check(result["actions"], trained.actions)
    # It may say which of a run's checkpoints it took, and nothing else.
    assert [line for line in done.stderr.splitlines() if model != trained.run or "latest checkpoint" not in line] == []


def test_the_server(tmp_path, trained, model, check):
    with Server(tmp_path, model, "--compile-mode=max-autotune", "--strict") as server:
        check(ask_server(server, trained.observation), trained.actions)
        check(ask_plugin(trained.observation, server=server.address["url"]), trained.actions)


def test_the_plugin(trained, model, check):
    check(ask_plugin(trained.observation, model=str(model)), trained.actions)


@pytest.mark.parametrize("mode", ["guided", "trained"])
def test_real_time_chunking(pirun, tmp_path, trained, mode, check):
    previous = trained.actions[2:10] + np.float32(0.1)
    np.save(tmp_path / "previous.npy", previous)
    flags = [*trained.observation.save(tmp_path), "--previous=previous.npy", "--delay=3", f"--rtc-mode={mode}"]
    if mode == "trained" and not trained.policy.config.rtc_training_max_delay:
        pirun.refuses("infer", trained.run, *flags, saying="trained")
        return
    relative, normalizer = (
        next(step for step in trained.pipelines[0].steps if isinstance(step, kind))
        for kind in (RelativeActionsProcessorStep, NormalizerProcessorStep)
    )
    # Absolute actions are relative to a state of zeros.
    anchor = torch.tensor(trained.observation.state) * relative.enabled
    left = reanchor_relative_rtc_prefix(torch.tensor(previous), anchor, relative, normalizer, "cpu")
    policy = reload(trained.model, RTCConfig(mode=mode))
    expected, _ = predict(policy, trained.pipelines, trained.observation, prev_chunk_left_over=left, inference_delay=3)
    assert action_error(trained.actions, expected) > 10 * TOLERANCE
    check(pirun.json("infer", trained.run, *flags)["actions"], expected)


@pytest.mark.parametrize(("family", "dtype"), [("pi05", "BF16"), ("pi0", "F32")])
def test_the_benchmarks_checkpoint_and_baseline_are_lerobots_own(pirun, tmp_path, family, dtype, check):
    """The benchmark saves and loads by short cuts that spare memory. from_pretrained must give the same actions."""
    source, saved = Checkpoint.random(tmp_path / "source", TINY, family=family, dtype=dtype), tmp_path / "saved"
    save_with_lerobot.save(source.path, saved)
    observation = workload.observe(saved, seed=0)
    config = PreTrainedConfig.from_pretrained(saved)
    config.dtype = torch.float32
    policy_class = get_policy_class(family)
    with sized_like(index_weights(saved), sys.modules[policy_class.__module__], config):
        policy = policy_class.from_pretrained(saved, config=config)
    expected, batch = predict(policy, make_pre_post_processors(config, saved), observation)
    for result in Runner(saved).infer(observation), pirun.json("infer", saved, *observation.save(tmp_path)):
        assert result["token_ids"] == token_ids(batch)
        check(result["actions"], expected)


# ---- SmolVLA, with other sizes and settings than the fixtures have ----


def normalized_by(mode):
    return {"VISUAL": NormalizationMode.IDENTITY, "STATE": NormalizationMode(mode), "ACTION": NormalizationMode(mode)}


SMOLVLAS = {
    "every third layer": {"num_vlm_layers": 6, "self_attn_every_n_layers": 3, "expert_width_multiplier": 0.5},
    "half the layers": {"num_expert_layers": 2, "self_attn_every_n_layers": 4},
    "wide expert": {"attention_mode": "self_attn", "expert_width_multiplier": 1.5},
    "empty cameras": {"add_image_special_tokens": True, "empty_cameras": 2},
    "partial patches": {"resize_imgs_with_padding": (120, 120), "normalization_mapping": normalized_by("MIN_MAX")},
    "large pictures": {"resize_imgs_with_padding": (280, 280), "normalization_mapping": normalized_by("QUANTILES")},
    "short chunk": {"chunk_size": 7, "n_action_steps": 3, "max_state_dim": 14, "max_action_dim": 17, "num_steps": 3},
}


def save_smolvla(folder, **settings):
    """For 14 joints. Returns the policy and its pipelines."""
    joints = 14
    features = {
        STATE_KEY: PolicyFeature(FeatureType.STATE, (joints,)),
        **{key: PolicyFeature(FeatureType.VISUAL, (3, 48, 64)) for key in (CAMERA_KEY, OTHER_CAMERA)},
    }
    config = SmolVLAConfig(
        input_features=features,
        output_features={"action": PolicyFeature(FeatureType.ACTION, (joints,))},
        vlm_model_name=str(FIXTURES / "smolvla-so101/checkpoint/backbone"),
        device="cpu",
        **{"num_vlm_layers": 4, "resize_imgs_with_padding": (224, 224), **settings},
    )
    torch.manual_seed(0)
    policy = get_policy_class("smolvla")(config).eval()
    for weights in policy.parameters():
        if weights.ndim > 1:  # transformers starts them so small that the pictures would hardly count
            weights.data.normal_(std=weights[0].numel() ** -0.5)
    mean, std = 10 * torch.randn(joints), 5 + 20 * torch.rand(joints)
    spreads = {"mean": 0, "min": -3, "max": 4, "q01": -2, "q99": 2.5}
    statistics = {"std": std, **{kind: mean + spread * std for kind, spread in spreads.items()}}
    pipelines = make_pre_post_processors(config, dataset_stats={STATE_KEY: statistics, "action": statistics})
    for part in policy, *pipelines:
        part.save_pretrained(folder)
    return policy, pipelines


@pytest.mark.parametrize("name", SMOLVLAS)
def test_a_smolvla(pirun, tmp_path, name, check):
    saved = tmp_path / "saved"
    policy, pipelines = save_smolvla(saved, **SMOLVLAS[name])
    observation = workload.observe(saved, seed=1, width=97, height=61)
    expected, batch = predict(policy, pipelines, observation)
    result = pirun.json("infer", saved, *observation.save(tmp_path))
    assert result["token_ids"] == token_ids(batch)
    check(result["actions"], expected)


def test_an_adapter_on_every_layer_of_a_smolvla(pirun, tmp_path, check):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    policy, pipelines = save_smolvla(base)
    observation = workload.observe(base, seed=1, width=97, height=61)
    untrained, _ = predict(policy, pipelines, observation)
    policy.config.pretrained_path = base
    adapted = policy.wrap_with_peft(peft_cli_overrides={"method_type": "LORA", "r": 4, "target_modules": "all-linear"})
    for weights in adapted.parameters():
        if weights.requires_grad:
            weights.data.normal_(std=0.1)
    for part in adapted, policy.config, *pipelines:
        part.save_pretrained(adapter)
    expected, _ = predict(adapted, pipelines, observation)
    assert action_error(untrained, expected) > 10 * TOLERANCE
    check(pirun.json("infer", adapter, *observation.save(tmp_path))["actions"], expected)
