"""The training loop of the tiny models, and the initial embeddings of their number tokens."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from scripts.tiny_training.muon import Muon

MUON_RATE = 0.01
ADAM_RATE = 0.004
WARM_UP_STEPS = 100
DECAY_SHARE = 0.5
REPORT_EVERY = 250
PERIODS = (2.0, 3.0, 5.0, 8.0, 16.0, 50.0)


@torch.no_grad()
def place_numbers(table: Tensor, values: dict[int, int], noise: float, scale: float) -> None:
    """Embed numbers on circles, where adding is a rotation. From noise, sums take hours."""
    ids = list(values)
    numbers = torch.tensor(list(values.values()))
    angles = 2 * torch.pi * numbers[:, None] / torch.tensor(PERIODS)
    circles = torch.cat([angles.cos(), angles.sin()], dim=1)
    directions = torch.randn(circles.shape[1], table.shape[1])
    table[ids] = noise * table[ids] + scale * circles @ directions


def optimise(
    network: nn.Module,
    layers: nn.Module,
    next_loss: Callable[[], Tensor],
    save: Callable[[], None],
    steps: int,
) -> None:
    """Muon for the matrices of `layers`, and AdamW for the rest."""
    matrices = {weight for weight in layers.parameters() if weight.ndim == 2}
    muon = Muon(matrices, weight_decay=0.05)
    adam = torch.optim.AdamW(
        [weight for weight in network.parameters() if weight not in matrices], betas=(0.9, 0.98)
    )
    started = time.monotonic()
    losses = []
    for step in range(1, steps + 1):
        warm_up = step / WARM_UP_STEPS
        decay = (steps + 1 - step) / (DECAY_SHARE * steps)
        rate_share = min(warm_up, 1.0, decay)
        loss = next_loss()
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        muon.step(MUON_RATE * rate_share)
        adam.param_groups[0]["lr"] = ADAM_RATE * rate_share
        adam.step()
        losses.append(loss.item())
        if step % REPORT_EVERY == 0 or step == steps:
            minutes = (time.monotonic() - started) / 60
            print(f"step {step}/{steps}  loss {np.mean(losses):.4f}  {minutes:.1f} min", flush=True)
            losses.clear()
            save()
