"""Fits one router, saving after each epoch so that a kill costs at most one."""

import io
import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch
from torch import nn

from dllm_bench.hashing import seed_from
from dllm_bench.progress import Progress
from dllm_bench.router_training.examples import TRAIN
from dllm_bench.router_training.objectives import Loss
from dllm_bench.router_training.shards import batches
from dllm_bench.store.jsonl import replace_file

WEIGHT_DECAY = 0.01
MAX_GRADIENT_NORM = 1.0


def steps_taken(optimiser: torch.optim.Optimizer) -> int:
    """Read from Adam's state, so that the count survives a restart."""
    return next((int(state["step"]) for state in optimiser.state.values()), 0)


@dataclass(frozen=True)
class Fit:
    name: str
    losses: Loss
    validate: Callable[[nn.Module], tuple[float, ...]]  # lower is better; later values break ties
    shards: list[Path]
    epochs: int
    batch_size: int
    learning_rate: float
    decay: float = 1.0  # multiplies the learning rate after each epoch
    patience: int | None = None
    warm_up_losses: Loss | None = None  # take the place of `losses` in the first steps
    warm_up_steps: int = 0
    unread: tuple[str, ...] = ()  # columns to leave on disk, since reading takes much of an epoch

    def run(
        self, network: nn.Module, state_file: Path, seed: int, seconds: float = math.inf
    ) -> list[tuple[float, ...]]:
        """Leaves `network` at its best epoch. Returns the validation scores, untrained first.

        It stops at the end of the epoch in which `seconds` have passed.
        """
        deadline = monotonic() + seconds
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY)
        state: dict[str, Any] = {"scores": []}
        if state_file.exists():
            state = torch.load(state_file, "cpu", weights_only=True)
            network.load_state_dict(state["network"])
            optimiser.load_state_dict(state["optimiser"])
        scores = state["scores"]
        if not scores:
            scores.append(self.validate(network.eval()))
        finished = len(scores) - 1
        with Progress(f"training {self.name}", self.epochs, finished, unit="epoch") as progress:
            for epoch in range(finished, self.epochs):
                if self.is_finished(scores):
                    break
                optimiser.param_groups[0]["lr"] = self.learning_rate * self.decay**epoch
                self._epoch(network, optimiser, seed_from(seed, self.name, epoch) % 2**63)
                scores.append(self.validate(network.eval()))
                if scores[-1] == min(scores[1:]):
                    state["best"] = deepcopy(network.state_dict())
                state |= {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
                content = io.BytesIO()
                torch.save(state, content)
                replace_file(state_file, content.getvalue())
                progress.advance()
                if monotonic() >= deadline:
                    break
        network.load_state_dict(state["best"])
        return scores

    def is_finished(self, scores: list[tuple[float, ...]]) -> bool:
        trained = scores[1:]
        since_best = len(trained) - 1 - trained.index(min(trained)) if trained else 0
        has_stalled = self.patience is not None and since_best >= self.patience
        return has_stalled or len(trained) >= self.epochs

    def _epoch(self, network: nn.Module, optimiser: torch.optim.Optimizer, seed: int) -> None:
        torch.manual_seed(seed)
        network.train()
        random = np.random.default_rng(seed)
        device = next(network.parameters()).device
        for batch in batches(self.shards, TRAIN, self.batch_size, random, device, self.unread):
            optimiser.zero_grad()
            is_early = steps_taken(optimiser) < self.warm_up_steps
            losses = self.warm_up_losses if self.warm_up_losses and is_early else self.losses
            losses(network, batch).mean().backward()
            nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
            optimiser.step()
