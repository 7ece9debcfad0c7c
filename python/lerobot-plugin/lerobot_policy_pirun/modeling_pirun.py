"""A policy with no parameters, which takes raw observations and gives actions in robot units."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from lerobot.policies import ChunkPolicySpec, ExecutionMode, PreTrainedPolicy, RTCConfig
from lerobot.utils.feature_spec import FeatureSpec

from ._chunking import Chunking
from ._history import NEEDS_EVERY_TICK, History
from ._inputs import STATE, Inputs, is_warm_up
from ._runners import LocalRunner, ServerRunner
from .configuration_pirun import PirunConfig


class PirunPolicy(PreTrainedPolicy):
    config_class = PirunConfig
    name = "pirun"

    def __init__(self, config: PirunConfig, **_: object) -> None:
        super().__init__(config)
        if config.compile_model:
            raise ValueError(
                "--use_torch_compile has no effect, as pirun compiles the policy itself; "
                "choose how with --policy.settings='{compile_mode: MODE}'"
            )
        self.runner = (
            ServerRunner(config.server) if config.server else LocalRunner(config.pinned_model, config.settings)
        )

        # The config looked at the policy earlier, and a Hub branch or a server can change in between.
        recipe = self.runner.description["recipe"]
        parts = ("cameras", "state", "actions", "sampling", "memory")
        if any(recipe.get(part) != config.recipe.get(part) for part in parts):
            raise ValueError(f"{config.server or config.model} changed while LeRobot was starting; start again")
        self.inputs = Inputs(recipe, sent_to_server=bool(config.server))
        self.chunking = Chunking(self.runner.description)
        memory = recipe.get("memory")
        self.history = History(memory) if memory and memory["frames"] > 1 else None

        # LeRobot finds the queue by this name, and empties it when the task changes.
        self._action_queue: deque[torch.Tensor] = deque()

        # lerobot-policy-server assigns its RTC settings before it builds the policy.
        if self.rtc_settings:
            self._refuse_chunks_with_memory()
            self.chunking.check(self.rtc_settings)

    @classmethod
    def from_pretrained(
        cls, pretrained_name_or_path: object, *, config: PirunConfig | None = None, **_: object
    ) -> "PirunPolicy":
        return cls(config or PirunConfig(model=str(pretrained_name_or_path)))

    @property
    def rtc_settings(self) -> RTCConfig | None:
        """None while real-time chunking is off."""
        settings = self.config.rtc_config
        return settings if settings and settings.enabled else None

    def _refuse_chunks_with_memory(self) -> None:
        if self.history:
            raise ValueError(NEEDS_EVERY_TICK)

    def init_rtc_processor(self) -> None:
        """lerobot-rollout calls this once it has assigned its RTC settings, and before it connects the robot."""
        if not self.rtc_settings:
            return
        self._refuse_chunks_with_memory()
        self.chunking.check(self.rtc_settings)
        if self.config.n_action_steps is not None:
            raise ValueError(
                "--policy.n_action_steps has no effect with real-time chunking, here or in --policy.path's folder; "
                "--inference.queue_threshold decides when the next chunk is asked for"
            )

    def supports_rtc(self) -> bool:
        return True  # init_rtc_processor checks the mode, and can name the cure

    def chunk_inference_spec(self) -> ChunkPolicySpec:
        self._refuse_chunks_with_memory()
        rtc_modes = [ExecutionMode(f"rtc_{mode}") for mode in self.chunking.modes]
        return ChunkPolicySpec(
            prediction_steps=self.config.chunk_size,
            execution_steps=self.config.play_rows,
            modes=(ExecutionMode.CHUNK, *rtc_modes),
            training_max_delay=self.config.rtc_training_max_delay,
        )

    def validate_chunk_input_features(self, features: Sequence[FeatureSpec]) -> None:
        self.inputs.check_served_features(features)

    def reset(self) -> None:
        self._action_queue.clear()
        if self.history:
            self.history.clear()

    def select_action(self, batch: Mapping[str, Any], noise: torch.Tensor | None = None) -> torch.Tensor:
        if self.history:
            self.history.record(self._observations(batch))
        if not self._action_queue:
            chunks = self._infer(batch, self._observations(batch), noise)
            self._action_queue.extend(chunks[:, : self.config.play_rows].unbind(1))
        return self._action_queue.popleft()

    def predict_action_chunk(
        self,
        batch: Mapping[str, Any],
        noise: torch.Tensor | None = None,
        inference_delay: int | None = None,
        prev_chunk_left_over: torch.Tensor | None = None,
        execution_horizon: int | None = None,
    ) -> torch.Tensor:
        self._refuse_chunks_with_memory()
        observations = self._observations(batch)
        if prev_chunk_left_over is None:
            return self._infer(batch, observations, noise)
        if not self.rtc_settings:
            raise ValueError("prev_chunk_left_over has no effect until config.rtc_config is set and enabled")
        for index, observation in enumerate(observations):
            previous = prev_chunk_left_over[index] if prev_chunk_left_over.ndim == 3 else prev_chunk_left_over
            observation |= self.chunking.request_fields(
                self.rtc_settings, previous.numpy(force=True), inference_delay or 0, execution_horizon
            )
        return self._infer(batch, observations, noise)

    def _observations(self, batch: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [self.inputs.observation(batch, index) for index in range(len(batch[STATE]))]

    def _infer(
        self, batch: Mapping[str, Any], observations: list[dict[str, Any]], noise: torch.Tensor | None
    ) -> torch.Tensor:
        states = batch[STATE]
        if noise is None:
            noise = self._draw_noise(len(states), states.device)
        for index, observation in enumerate(observations):
            observation["noise"] = noise[index].numpy(force=True)
            if self.history:
                observation["history"] = self.history.before_last(index)

        warming_up = all(is_warm_up(batch, index) for index in range(len(states)))
        chunks = self.runner.chunks(observations, warming_up)
        self.chunking.last_chunks = chunks
        return torch.from_numpy(np.stack(chunks)).to(states.device)

    def _draw_noise(self, batch_size: int, device: torch.device) -> torch.Tensor:
        """Draws what LeRobot's own policy would, so that the same seed gives the same actions."""
        actions = self.config.recipe["actions"]
        return torch.randn(batch_size, actions["horizon"], actions["padded_width"], dtype=torch.float32, device=device)

    def forward(self, *_: object) -> NoReturn:
        raise NotImplementedError("pirun only runs policies; train with --policy.type=pi05, pi0 or smolvla")

    get_optim_params = forward
