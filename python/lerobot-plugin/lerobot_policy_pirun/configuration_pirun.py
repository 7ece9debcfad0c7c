"""The flags of `--policy.type=pirun`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from lerobot.configs.policies import PreTrainedConfig
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies import RTCConfig

from ._inputs import Inputs, check_joint_order
from ._source import describe_model, describe_server

# pirun does all that the checkpoint's pipelines would do, so LeRobot gets these in their place. They only apply
# --rename_map and --device.
PIPELINES = Path(__file__).parent / "pipelines"

# Fields that would have no effect, each with what to do instead.
UNUSED_FIELDS = {
    "dtype": "use --policy.settings='{precision: bf16}'",
    "use_amp": "use --policy.settings='{precision: bf16}'",
    "use_peft": "pirun recognises an adapter by itself",
    "n_obs_steps": "the checkpoint decides what the policy sees",
    "trust_remote_code": "pirun runs no code from a checkpoint",
    "rtc_config": "use --inference.rtc.*, or --execution.rtc.* on lerobot-policy-server",
} | dict.fromkeys(["repo_id", "private", "tags", "license"], "it is for uploading a policy after training")


class ConfigError(Exception):
    """It is no ValueError, because LeRobot's flag parser drops the message of one."""


def _belongs_to_plugin(path: Path) -> bool:
    """True for the pipelines, and for a folder that holds this config and no checkpoint."""
    config = path / "config.json"
    return path == PIPELINES or (config.is_file() and json.loads(config.read_bytes()).get("type") == "pirun")


@PreTrainedConfig.register_subclass("pirun")
@dataclass
class PirunConfig(PreTrainedConfig):
    model: str | None = None  # a checkpoint's folder, an ONNX file or a Hub name
    server: str | None = None  # or the address of `pirun serve`, such as ws://HOST:8000
    settings: dict[str, Any] = field(default_factory=dict)  # pirun's, such as {device: opencl, precision: bf16}
    n_action_steps: int | None = None  # rows to play before asking again; by default the checkpoint's
    action_feature_names: list[str] | None = None  # the robot's joints, in the policy's order
    rtc_config: RTCConfig | None = None  # LeRobot assigns it
    device: str | None = "cpu"  # of LeRobot's tensors, not of the policy

    # Not a flag. lerobot-rollout sets it for --use_torch_compile, which lets the policy refuse that.
    compile_model = False

    def __post_init__(self) -> None:
        try:
            self._refuse_unused_fields()
            super().__post_init__()
            self._settle_source()
            self._read_recipe()
            self._settle_features()
            self._settle_joint_names()
            self._check_n_action_steps()
        except (TypeError, ValueError) as problem:
            raise ConfigError(str(problem)) from problem

    def _refuse_unused_fields(self) -> None:
        for name, advice in UNUSED_FIELDS.items():
            if getattr(self, name) != getattr(PirunConfig, name):
                raise ValueError(f"--policy.{name} has no effect on pirun, so leave it out; {advice}")

    def _settle_source(self) -> None:
        given: Path | None = self.pretrained_path
        if given and not _belongs_to_plugin(Path(given)):
            if self.model or self.server:
                raise ValueError("--policy.pretrained_path has no effect beside --policy.model or --policy.server")
            self.model = str(given)
        if bool(self.model) == bool(self.server):
            raise ValueError("give either --policy.model=CHECKPOINT or --policy.server=ws://HOST:8000")
        if self.server and self.settings:
            raise ValueError("--policy.settings has no effect on a server; give them to `pirun serve` as flags")
        if self.server and self.pretrained_revision:
            raise ValueError("--policy.pretrained_revision has no effect on a server; run `pirun serve NAME@REVISION`")
        self.pinned_model = f"{self.model}@{self.pretrained_revision}" if self.pretrained_revision else str(self.model)
        self.pretrained_path: Path = PIPELINES  # lerobot-rollout demands a path

    def _read_recipe(self) -> None:
        """LeRobot checks sizes and RTC limits against the config, before it builds the policy."""
        description = describe_server(self.server) if self.server else describe_model(self.pinned_model, self.settings)
        self.recipe: dict[str, Any] = description["recipe"]

    def _settle_features(self) -> None:
        outputs = {"action": PolicyFeature(FeatureType.ACTION, (self.recipe["actions"]["width"],))}
        given: dict[str, PolicyFeature] | None = self.output_features
        if given and given != outputs:
            raise ValueError(f"leave out --policy.output_features; the checkpoint's are {outputs}")
        self.output_features: dict[str, PolicyFeature] = outputs
        self.input_features: dict[str, PolicyFeature] = self.input_features or Inputs(self.recipe).features()

    def _settle_joint_names(self) -> None:
        actions = self.recipe["actions"]
        trained = actions["names"] or []
        given = self.action_feature_names
        if not given:
            self.action_feature_names = trained or None
            return
        if len(given) != actions["width"]:
            raise ValueError(f"action_feature_names has {len(given)} names, but the policy gives {actions['width']}")
        check_joint_order(given, trained, "action_feature_names")

    def _check_n_action_steps(self) -> None:
        if self.n_action_steps is not None and not 1 <= self.n_action_steps <= self.chunk_size:
            raise ValueError(f"n_action_steps must be from 1 to the chunk's {self.chunk_size} rows")

    @property
    def chunk_size(self) -> int:
        return int(self.recipe["actions"]["horizon"])

    @property
    def rtc_training_max_delay(self) -> int:
        return int(self.recipe["sampling"]["max_delay"])

    @property
    def play_rows(self) -> int:
        """How many rows of a chunk are played when real-time chunking is off."""
        return int(self.n_action_steps or self.recipe["actions"]["play_rows"] or self.chunk_size)

    @property
    def observation_delta_indices(self) -> None:
        return None

    action_delta_indices = reward_delta_indices = observation_delta_indices

    def validate_features(self) -> None:
        """pirun checks every observation against the checkpoint."""

    def get_optimizer_preset(self) -> NoReturn:
        raise NotImplementedError("pirun only runs policies; train with --policy.type=pi05, pi0 or smolvla")

    get_scheduler_preset = get_optimizer_preset
