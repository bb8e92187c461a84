"""Each router's loss and validation score, and LPS's calibration."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from dllm_bench.router_training.shards import Batch

THRESHOLDS = np.linspace(0.8, 0.9999, 250)
NEGATIVE_WEIGHT = 2.0
Loss = Callable[[nn.Module, Batch], Tensor]  # one value for each real position


def lbs_logits(embeddings: Tensor, network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    """LBS's logits, and the cost of selecting each position: the frozen model's loss minus 1."""
    longest = int(batch["is_real"].sum(dim=1).max())
    entropy, top, loss, is_real = (
        batch[key][:, :longest] for key in ("entropy", "top", "loss", "is_real")
    )
    return network(entropy, embeddings[top].float(), ~is_real)[is_real], loss[is_real] - 1


def lbs_losses(embeddings: Tensor, network: nn.Module, batch: Batch) -> Tensor:
    """Their mean is mean(s * CE) - mean(s): selecting pays where the model's loss is below 1."""
    logits, cost = lbs_logits(embeddings, network, batch)
    return logits.sigmoid() * cost


def lbs_warm_up_losses(embeddings: Tensor, network: nn.Module, batch: Batch) -> Tensor:
    """Favours the same selections as `lbs_losses`, but keeps its gradient where it is wrong.

    From random weights, `lbs_losses` first moves all logits the same way. The sigmoid then
    saturates, and the router is left selecting every position or none.
    """
    logits, cost = lbs_logits(embeddings, network, batch)
    is_ready = (cost < 0).float()
    return binary_cross_entropy_with_logits(logits, is_ready, cost.abs(), reduction="none")


def constant_lbs_loss(batches: Iterable[Batch]) -> float:
    """The loss of selecting every position or none, whichever is lower."""
    cost = mean_loss(lambda _, batch: batch["loss"][batch["is_real"]] - 1, nn.Identity(), batches)
    return min(0.0, cost)


def open_rows(batch: Batch) -> Tensor:
    """Which of LPS's input rows are real: a block's masked positions come first, then padding."""
    is_open = batch["is_open"]
    return torch.arange(is_open.shape[1], device=is_open.device) < is_open.sum(dim=1, keepdim=True)


def lps_logits(network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    is_real = open_rows(batch)
    return network(batch["features"], ~is_real)[is_real], batch["is_final"][is_real]


def lps_losses(network: nn.Module, batch: Batch) -> Tensor:
    logits, is_final = lps_logits(network, batch)
    weights = torch.where(is_final, 1.0, NEGATIVE_WEIGHT)
    return binary_cross_entropy_with_logits(logits, is_final.float(), weights, reduction="none")


def filter_losses(network: nn.Module, batch: Batch) -> Tensor:
    logits = network(batch["confidences"])[batch["is_open"]]
    is_final = batch["is_final"][open_rows(batch)]
    return binary_cross_entropy_with_logits(logits, is_final.float(), reduction="none")


@torch.no_grad()
def mean_loss(losses: Loss, network: nn.Module, batches: Iterable[Batch]) -> float:
    total = 0.0
    count = 0
    for batch in batches:
        values = losses(network, batch)
        total += float(values.sum())
        count += len(values)
    return total / count


@torch.no_grad()
def recall_and_false_positives(
    network: nn.Module, batches: Iterable[Batch], thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """At each threshold. False positives are counted as a share of all negatives."""
    # The first row counts the positives, and the second the negatives.
    above = np.zeros((2, len(thresholds)))
    totals = np.zeros((2, 1))
    for logits, is_final in (lps_logits(network, batch) for batch in batches):
        for label, rows in enumerate((is_final, ~is_final)):
            above[label] += (logits[rows].sigmoid().cpu().numpy()[:, None] > thresholds).sum(axis=0)
            totals[label] += int(rows.sum())
    recall, false_positives = above / np.maximum(totals, 1)
    return recall, false_positives


def calibrate(network: nn.Module, batches: Iterable[Batch], allowed: float) -> dict[str, Any]:
    """The lowest threshold within the allowed false positives. At 1, LPS accepts nothing."""
    thresholds = np.append(THRESHOLDS, 1.0)
    recall, false_positives = recall_and_false_positives(network, batches, thresholds)
    best = int(np.flatnonzero(false_positives <= allowed)[0])
    return {
        "threshold": float(thresholds[best]),
        "validation_recall": float(recall[best]),
        "validation_false_positives": float(false_positives[best]),
    }
