"""Trains the demo policy on scripted demonstrations: python demo/train.py FOLDER

Needs lerobot[pi]==0.7.1 and a C compiler.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from language import BINS, draw_phrasing, save_tokenizer
from sim import BLOCKS, CAMERA_KEY, CAMERA_SIZE, FIRST_TRAINING_SEED, JOINTS, STATE_KEY, STEPS, Sim
from small_pi05 import HORIZON, PATCH, PLAYED_ROWS, WIDTH, Agent, observe, without_padding
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

BATCH = 32
DRAWS = 2  # of noise and time, for each prefix
FIRST_VALIDATION_SEED = 2**31

Batch = dict[str, Any]


def demonstrate(rng: np.random.Generator, count: int) -> tuple[Batch, Batch]:
    """Moments from demonstrations, and the facts behind them that the policy is not shown."""
    worlds = [Sim(int(seed)) for seed in rng.integers(FIRST_TRAINING_SEED, 2**63, count)]
    goals = np.stack([world.solve() for world in worlds])
    starts = np.stack([world.state() for world in worlds])
    # Anywhere on the way, often near its end, and pushed off it, so that the policy learns to recover.
    remaining = np.clip(rng.uniform(-0.3, 1.4, (count, 1)), 0, 1)
    joints = goals + remaining * (starts - goals) + rng.normal(0, 0.08, goals.shape)
    for world, pose in zip(worlds, joints, strict=True):
        world.joints[:] = pose

    # Like people, demonstrations differ: each joint has its own top speed. Two chunks can so disagree.
    speeds = rng.uniform(0.04, 0.1, goals.shape)
    rows = []
    for _ in range(HORIZON):
        joints = joints + speeds * np.tanh(0.25 * (goals - joints) / speeds)
        rows.append(joints)

    phrasing = draw_phrasing(rng)  # one for the batch, so that no row is padded
    names = [world.target_name().title() if rng.random() < 0.1 else world.target_name() for world in worlds]
    batch = observe(worlds, [phrasing.format(name) for name in names])
    batch["action"] = torch.from_numpy(np.stack(rows, 1)).float()
    facts = {
        "blocks": torch.from_numpy(np.stack([np.array(world.blocks) for world in worlds])).float(),
        "way": torch.from_numpy(goals).float() - batch[STATE_KEY],
        "goal": torch.from_numpy(goals).float() - torch.tensor([0.8, 1.6]),
    }
    return batch, facts


def measure_statistics(rng: np.random.Generator) -> dict[str, dict[str, Tensor]]:
    batch, _ = demonstrate(rng, 10000)
    state = batch[STATE_KEY]
    moves = (batch["action"] - state[:, None]).flatten(0, 1)
    return {
        key: {"q01": values.quantile(0.01, 0), "q99": values.quantile(0.99, 0)}
        for key, values in ((STATE_KEY, state), ("action", moves))
    }


class SmoothBins(nn.Module):
    """While training, makes the embedding of a state bin a smooth function of its number."""

    def __init__(self, ids: list[int]) -> None:
        super().__init__()
        self.ids = torch.tensor(ids)
        x = torch.linspace(-1, 1, len(ids))[:, None]
        self.basis = torch.cat([x**0, 1.5 * x, x**2, torch.sin(3 * x) / 2, torch.cos(3 * x) / 2], 1)
        self.mix = nn.Parameter(torch.randn(self.basis.shape[1], WIDTH) * 0.6 / WIDTH**0.5)

    def forward(self, table: Tensor) -> Tensor:
        return table.index_copy(0, self.ids, self.basis @ self.mix)


class Hints(nn.Module):
    """Heads that ask the prefix where things are. They stand in for pre-training, and are thrown away."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Linear(WIDTH, BLOCKS * 3)
        self.pose = nn.Linear(WIDTH, 2 * JOINTS)

    def forward(self, patches: Tensor, last_token: Tensor, facts: Batch) -> Tensor:
        votes = self.blocks(patches).unflatten(-1, (BLOCKS, 3))
        scores, places = votes[..., 0], votes[..., 1:]
        side = CAMERA_SIZE // PATCH
        x, y = facts["blocks"].unbind(-1)
        finding = functional.cross_entropy(scores, ((1 - y) * side).long() * side + (x * side).long())
        placing = functional.l1_loss((scores.softmax(1)[..., None] * places).sum(1), 4 * facts["blocks"] - 2)
        pose = self.pose(functional.rms_norm(last_token, (WIDTH,)))
        return 0.05 * finding + 0.3 * placing + functional.l1_loss(pose, torch.cat([facts["way"], facts["goal"]], 1))


def initialise(model: nn.Module) -> None:
    """The defaults suit widths in the thousands."""
    for name, weight in model.named_parameters():
        if name.endswith("dense.bias"):
            nn.init.zeros_(weight)
            nn.init.constant_(weight[2 * WIDTH :], 0.5)  # open the gates
        elif name.endswith("dense.weight"):
            nn.init.zeros_(weight)
        elif "position_embedding" in name:
            nn.init.normal_(weight, std=0.3)
        elif weight.ndim > 1:
            damping = 0.5 if any(part in name for part in ("o_proj", "down_proj", "out_proj", "fc2")) else 1
            nn.init.normal_(weight, std=damping / weight[0].numel() ** 0.5)


def losses(model: Any, hints: Hints, batch: Batch, facts: Batch) -> tuple[Tensor, Tensor]:
    """LeRobot's flow-matching loss, with the prefix run once for several draws, and the hints' loss."""
    present = torch.ones(BATCH, dtype=torch.bool)
    tokens, mask = batch["observation.language.tokens"], batch["observation.language.attention_mask"]
    prefix, valid, _ = model.embed_prefix([2 * batch[CAMERA_KEY] - 1], [present], tokens, mask)
    output = model.paligemma_with_expert.paligemma.model.language_model(
        inputs_embeds=prefix,
        attention_mask=torch.zeros(BATCH, 1, prefix.shape[1], prefix.shape[1]),
        use_cache=True,
        output_hidden_states=True,
    )
    output.past_key_values.batch_repeat_interleave(DRAWS)
    actions = batch["action"].repeat_interleave(DRAWS, 0)
    noise, times = model.sample_noise(actions.shape, "cpu"), model.sample_time(len(actions), "cpu")
    noisy = torch.lerp(actions, noise, times[:, None, None])
    velocity = model.denoise_step(valid.repeat_interleave(DRAWS, 0), output.past_key_values, noisy, times)
    # The expert reads nothing later than the input of the last layer.
    hint = hints(prefix[:, : -tokens.shape[1]], output.hidden_states[-2][:, -1], facts)
    return functional.mse_loss(velocity, noise - actions), hint


def make_optimisers(model: nn.Module, hints: Hints) -> list[torch.optim.Optimizer]:
    """Muon for the transformers' matrices, Adam for the rest."""
    matrices: list[Tensor] = []
    others: list[Tensor] = list(hints.parameters())
    for name, weight in model.named_parameters():
        (matrices if weight.ndim == 2 and ".layers." in name and "dense" not in name else others).append(weight)
    return [
        torch.optim.Muon(matrices, lr=3e-3, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, lr=2e-3, betas=(0.9, 0.98), fused=True),
    ]


def success_rate(agent: Agent, episodes: int = 50) -> float:
    worlds = [Sim(FIRST_VALIDATION_SEED + episode) for episode in range(episodes)]
    for _ in range(STEPS // PLAYED_ROWS):
        chunks = agent.predict(observe(worlds, [world.prompt() for world in worlds]))
        for world, chunk in zip(worlds, chunks.numpy(), strict=True):
            for row in chunk[:PLAYED_ROWS]:
                world.step(row)
    return sum(world.succeeded() for world in worlds) / episodes


def train(agent: Agent, rng: np.random.Generator, steps: int) -> None:
    model, hints = agent.policy.model, Hints()
    optimisers = make_optimisers(model, hints)
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 50, 1, 1.4 * (1 - step / steps)))
        for optimiser in optimisers
    ]
    recent = []
    for step in range(1, steps + 1):
        batch, facts = demonstrate(rng, BATCH)
        flow, hint = losses(model, hints, without_padding(agent.before(batch)), facts)
        (flow + 0.3 * hint).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        recent.append((flow.item(), hint.item()))
        if step % max(steps // 10, 1) == 0:
            flow_mean, hint_mean = np.mean(recent, 0)
            recent.clear()
            report = f"flow {flow_mean:.4f}, hints {hint_mean:.3f}, success {success_rate(agent):.0%}"
            print(f"step {step}: {report}, {time.process_time():.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to save the checkpoint")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(arguments.seed)
    rng = np.random.default_rng(arguments.seed)

    vocabulary = save_tokenizer(folder / "tokenizer")
    agent = Agent.create(folder, measure_statistics(rng))
    initialise(agent.policy.model)
    paligemma = agent.policy.model.paligemma_with_expert.paligemma
    embedding = paligemma.model.language_model.embed_tokens
    parametrize.register_parametrization(embedding, "weight", SmoothBins([vocabulary[piece] for piece in BINS]))
    train(agent, rng, arguments.steps)
    parametrize.remove_parametrizations(embedding, "weight")
    # Some versions of LeRobot load the head as the embedding.
    paligemma.lm_head.weight = nn.Parameter(embedding.weight.detach().clone())
    agent.save(folder)


if __name__ == "__main__":
    main()
