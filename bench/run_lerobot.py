#!/usr/bin/env python3
"""Time LeRobot on a checkpoint, and print JSON like that of `pirun bench`. compare.py runs this.

LeRobot's own from_pretrained holds π0.5's weights twice, and carries on with random ones if loading fails. So that
policy is built without weights, loses its two unused heads, and is then given the file's tensors one by one. That
lowers its load time and peak memory below what its users see, and leaves its speed as it is. SmolVLA loads as usual.
"""

import argparse
import json
import re
import sys
import time
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import tensor_file
import torch
import workload
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference
from random_checkpoint import EXPERT, LANGUAGE, PALIGEMMA

VISION = f"{PALIGEMMA}.model.vision_tower"
Tensors = dict[str, tensor_file.Stored]


def index_weights(checkpoint: Path) -> Tensors:
    """By the names of LeRobot's parameters. It reads the vision tower's with or without `vision_model`."""
    tensors = tensor_file.index(checkpoint / "model.safetensors")
    return {name.replace(f"{VISION}.vision_model.", f"{VISION}."): stored for name, stored in tensors.items()}


def count_layers(tensors: Tensors, prefix: str) -> int:
    return len({name.removeprefix(prefix).split(".")[0] for name in tensors if name.startswith(prefix)})


def sized_like(tensors: Tensors, module: Any, config: Any) -> Any:
    """LeRobot fixes its sizes in code. This takes them from the file, which at full size changes nothing."""
    paligemma, expert = module.PaliGemmaForConditionalGenerationWithPiGemma, module.PiGemmaForCausalLM

    def gemma_config(variant: str) -> Any:
        tower = LANGUAGE if variant == config.paligemma_variant else f"{EXPERT}.model"
        mlp, width = tensors[f"{tower}.layers.0.mlp.up_proj.weight"].shape
        head = tensors[f"{tower}.layers.0.self_attn.k_proj.weight"].shape[0]
        return module.GemmaConfig(width, count_layers(tensors, f"{tower}.layers."), mlp, 8, 1, head)

    def sized_paligemma(config: Any) -> Any:
        vision, text = config.vision_config, config.text_config
        vision.intermediate_size, vision.hidden_size = tensors[f"{VISION}.encoder.layers.0.mlp.fc1.weight"].shape
        vision.num_hidden_layers = count_layers(tensors, f"{VISION}.encoder.layers.")
        vision.patch_size = tensors[f"{VISION}.embeddings.patch_embedding.weight"].shape[-1]
        text.vocab_size, vision.projection_dim = tensors[f"{LANGUAGE}.embed_tokens.weight"].shape
        return paligemma(config=config)

    def sized_expert(config: Any) -> Any:
        if head := tensors.get(f"{EXPERT}.lm_head.weight"):
            config.vocab_size = head.shape[0]
        return expert(config=config)

    return mock.patch.multiple(
        module,
        get_gemma_config=gemma_config,
        PaliGemmaForConditionalGenerationWithPiGemma=sized_paligemma,
        PiGemmaForCausalLM=sized_expert,
    )


def build_empty_policy(tensors: Tensors, config: Any) -> Any:
    """A policy of these tensors' sizes, whose parameters take no memory until they are assigned."""
    policy_class = get_policy_class(config.type)
    # Only parameters go to the meta device: buffers such as RoPE's frequencies are in no file, and must be real.
    on_meta = torch.nn.modules.module.register_module_parameter_registration_hook(
        lambda _module, _name, value: torch.nn.Parameter(value.to("meta"), requires_grad=False)
    )
    convert = torch.nn.Module.to

    def convert_without_moving(module: Any, *_device: Any, dtype: Any = None, **_keywords: Any) -> Any:
        return convert(module, dtype=dtype) if dtype else module

    with (
        on_meta,
        sized_like(tensors, import_module(policy_class.__module__), config),
        mock.patch.object(torch.nn.Module, "to", convert_without_moving),
    ):
        return policy_class(config)


def load_policy(checkpoint: Path, config: Any) -> Any:
    tensors = index_weights(checkpoint)
    policy = build_empty_policy(tensors, config)
    policy.model.paligemma_with_expert.paligemma.lm_head = None
    policy.model.paligemma_with_expert.gemma_expert.lm_head = None
    empty = policy.state_dict()  # in bfloat16, LeRobot keeps the vision tower and the norms in float32
    weights = {
        name: torch.from_numpy(stored.read()).to(empty[name].dtype, copy=True)
        for name, stored in sorted(tensors.items(), key=lambda item: -item[1].size)  # the largest while there is room
        if ".lm_head." not in name
    }
    policy.load_state_dict(weights, strict=True, assign=True)
    return policy.eval()


def load_smolvla(checkpoint: Path, config: Any, dtype: str) -> Any:
    """LeRobot has no setting for its type: it comes in bfloat16, with a few small layers in float32."""
    policy = get_policy_class(config.type).from_pretrained(checkpoint, config=config, strict=True)
    return policy.float() if dtype == "float32" else policy


class Runner:
    def __init__(self, checkpoint: Path, dtype: str = "float32", device: str = "cpu", compiled: bool = False) -> None:
        config = PreTrainedConfig.from_pretrained(checkpoint)
        config.device, config.compile_model = device, compiled
        if config.type == "smolvla":
            self.policy = load_smolvla(checkpoint, config, dtype)
        else:
            config.dtype = getattr(torch, dtype)
            self.policy = load_policy(checkpoint, config)
        self.device = torch.device(device)
        self.policy.to(self.device)
        self.before, self.after = make_pre_post_processors(
            config, str(checkpoint), preprocessor_overrides={"device_processor": {"device": device}}
        )

    def infer(self, observation: workload.Observation) -> dict[str, Any]:
        """Reading the actions back waits for a GPU, so the caller's clock covers all of its work."""
        with torch.inference_mode():
            raw = {"observation.state": observation.state, **observation.frames}
            batch = self.before(prepare_observation_for_inference(raw, self.device, observation.prompt))
            noise = torch.from_numpy(observation.noise)[None].to(self.device)
            chunk = self.policy.predict_action_chunk(batch, noise=noise)
            ids = batch["observation.language.tokens"][batch["observation.language.attention_mask"]]
            return {"actions": self.after(chunk)[0].tolist(), "token_ids": ids.tolist()}


def describe(device: Any) -> str:
    versions = f"LeRobot {version('lerobot')}, torch {torch.__version__}"
    if device.type == "cuda":
        return f"{versions}, {torch.cuda.get_device_name(device)}"
    blas = "/".join(re.findall(r"BLAS_INFO=(\w+)", torch.__config__.show()))
    return f"{versions}, {torch.backends.cpu.get_cpu_capability()}, BLAS {blas}, {torch.get_num_threads()} threads"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--device", default="cpu", help="PyTorch's name for it, such as cuda")
    parser.add_argument("--compile", action="store_true", help="LeRobot's compile_model, which uses torch.compile")
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("this PyTorch finds no GPU; check nvidia-smi, and that PyTorch is a build for CUDA")
    torch.set_num_threads(args.threads)
    output, sys.stdout = sys.stdout, sys.stderr  # LeRobot prints as it goes

    start = time.perf_counter()
    runner = Runner(args.checkpoint, args.dtype, args.device, args.compile)
    load_ms = 1e3 * (time.perf_counter() - start)
    result = runner.infer(workload.observe(args.checkpoint, seed=0))  # this is also the warm-up
    median_ms = workload.median_ms(
        runner.infer, [workload.observe(args.checkpoint, 1 + run) for run in range(args.runs)]
    )

    result |= {
        "device": {"name": args.device, "description": describe(runner.device)},
        "median_ms": median_ms,
        "load_ms": load_ms,
        "peak_memory_bytes": workload.peak_memory_bytes(),
    }
    json.dump(result, output)


if __name__ == "__main__":
    main()
