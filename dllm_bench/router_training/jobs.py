"""The fitting of one router, as a job that any worker can do beside its loaded model."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dllm_bench.errors import first_line
from dllm_bench.models.devices.hardware import is_out_of_memory
from dllm_bench.router_training import objectives
from dllm_bench.router_training.examples import TEST, VALIDATION
from dllm_bench.router_training.fitting import Fit
from dllm_bench.router_training.generation import Examples
from dllm_bench.router_training.settings import RouterSettings
from dllm_bench.router_training.shards import CPU, Batch, batches
from dllm_bench.routers.networks import NETWORKS

logger = logging.getLogger(__name__)
LPS_DECAY = 0.97


def fitting_device(model_device: torch.device) -> torch.device:
    """The model's GPU. On a cluster, this machine may have none."""
    return model_device if model_device.type == "cuda" and torch.cuda.is_available() else CPU


def has_no_room(error: RuntimeError) -> bool:
    """The GPU is full, or it is one that only a single process may use."""
    return is_out_of_memory(error) or "busy or unavailable" in str(error)


@dataclass(frozen=True)
class Fitted:
    network: nn.Module  # on the CPU
    header: dict[str, Any]  # what its file says of the fitting


@dataclass(frozen=True)
class FittingJob:
    kind: str
    settings: RouterSettings
    examples: Examples
    embeddings: Tensor | None  # the model's, for LBS
    length: int
    seed: int
    work: Path
    seconds: float  # a fitting that takes longer is cut short, and its router is provisional
    model_device: torch.device

    def __call__(self) -> Fitted:
        """The model stays loaded on the same GPU, and may leave too little room.

        The fitting then moves to the CPU, where it continues from the last whole epoch.
        """
        fit = {"lbs": self._fit_lbs, "lps": self._fit_lps, "learn2pd": self._fit_filter}[self.kind]
        device = fitting_device(self.model_device)
        if device != CPU:
            try:
                return fit(device)
            except RuntimeError as error:
                if not has_no_room(error):
                    raise
                message = "%s cannot be fitted on %s (%s), so it is fitted on the CPU."
                logger.warning(message, self.kind, device, first_line(error))
            finally:
                with suppress(RuntimeError):
                    torch.cuda.empty_cache()
        return fit(CPU)

    def _fit_lbs(self, device: torch.device) -> Fitted:
        assert self.embeddings is not None
        settings = self.settings
        embeddings = self.embeddings.to(device)
        losses = partial(objectives.lbs_losses, embeddings)
        validation = self._batches(VALIDATION, settings.lbs_batch_size, device)
        fit = Fit(
            "lbs",
            losses,
            lambda network: (objectives.mean_loss(losses, network, validation()),),
            self.examples.shards,
            settings.lbs_epochs,
            settings.lbs_batch_size,
            settings.lbs_learning_rate,
            warm_up_losses=partial(objectives.lbs_warm_up_losses, embeddings),
            warm_up_steps=settings.lbs_warm_up_steps,
        )
        return self._run(fit, {"model_width": embeddings.shape[1], "length": self.length}, device)

    def _fit_lps(self, device: torch.device) -> Fitted:
        settings = self.settings
        size = settings.lps_batch_size
        validation = self._batches(VALIDATION, size, device)
        test = self._batches(TEST, size, device)

        def calibration(network: nn.Module) -> dict[str, Any]:
            return objectives.calibrate(network, validation(), settings.false_positive_rate)

        def miss_rate_and_loss(network: nn.Module) -> tuple[float, ...]:
            loss = objectives.mean_loss(objectives.lps_losses, network, validation())
            return 1 - calibration(network)["validation_recall"], loss

        def calibrated_and_tested(network: nn.Module) -> dict[str, Any]:
            found = calibration(network)
            thresholds = np.array([found["threshold"]])
            rates = objectives.recall_and_false_positives(network, test(), thresholds)
            [recall], [false_positives] = rates
            return found | {"test_recall": recall, "test_false_positives": false_positives}

        fit = Fit(
            "lps",
            objectives.lps_losses,
            miss_rate_and_loss,
            self.examples.shards,
            settings.lps_epochs,
            size,
            settings.lps_learning_rate,
            LPS_DECAY,
            settings.lps_patience,
        )
        return self._run(fit, {}, device, calibrated_and_tested)

    def _fit_filter(self, device: torch.device) -> Fitted:
        settings = self.settings
        losses = objectives.filter_losses
        size = settings.filter_batch_size
        unread = ("features",)
        validation = partial(self._batches(VALIDATION, size, device), without=unread)
        fit = Fit(
            "learn2pd",
            losses,
            lambda network: (objectives.mean_loss(losses, network, validation()),),
            self.examples.shards,
            settings.filter_epochs,
            size,
            settings.filter_learning_rate,
            patience=settings.filter_patience,
            unread=unread,
        )
        return self._run(fit, {"block_length": settings.block_length}, device)

    def _batches(
        self, split: int, size: int, device: torch.device
    ) -> Callable[..., Iterator[Batch]]:
        return partial(batches, self.examples.shards, split, size, device=device)

    def _state_file(self) -> Path:
        """A fitting on more examples starts afresh, and so ends as it would have in one go."""
        parts = [self.kind]
        if self.examples.published:
            parts.append("published")
        if self.examples.share < 1:
            parts.append(str(self.examples.prompts))
        return self.work / f"{'-'.join(parts)}.state"

    def _run(
        self,
        fit: Fit,
        sizes: dict[str, int],
        device: torch.device,
        calibrate: Callable[[nn.Module], dict[str, Any]] | None = None,
    ) -> Fitted:
        torch.manual_seed(self.seed)
        network = NETWORKS[self.kind](**sizes).to(device)
        scores = fit.run(network, self._state_file(), self.seed, self.seconds)
        header: dict[str, Any] = {
            "sizes": sizes,
            "calibration": calibrate(network) if calibrate else None,
            "fitted_on": device.type,
            "epochs": len(scores) - 1,
            "validation_loss": {"untrained": scores[0][-1], "trained": min(scores[1:])[-1]},
            "warm_up_steps": fit.warm_up_steps,
        }
        if self.examples.share < 1 or not fit.is_finished(scores):
            header["provisional"] = self.examples.share
        return Fitted(network.cpu(), header)
