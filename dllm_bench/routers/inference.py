"""Trained routers as functions of host arrays. LBS and LPS serve a pass's items in one call.

LBS reads the model's embeddings, and runs on its device. The others are too small to be worth the
launches and the wait, so they run on the host and stay off the device's clock.
"""

from typing import cast

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from dllm_bench.engine.arrays import Flags, Floats, Integers, split_like
from dllm_bench.engine.batched import Batched
from dllm_bench.engine.masked.prediction import Prediction
from dllm_bench.models.devices.hardware import to_device
from dllm_bench.models.flops import RouterFlops
from dllm_bench.models.model import MaskedModel
from dllm_bench.routers.features import block_confidences, lps_features, normalised
from dllm_bench.routers.host_lps import HostLps
from dllm_bench.routers.networks import BlockSelector, PositionSelector
from dllm_bench.routers.packed_lbs import PackedLbs
from dllm_bench.routers.published_filter import PublishedFilter
from dllm_bench.routers.storage import StoredRouter


def probabilities(logits: Tensor) -> Floats:
    return logits.sigmoid().cpu().numpy().astype(np.float64)


def block_selector(router: StoredRouter, model: MaskedModel) -> Batched[Floats]:
    """LBS: from the prediction for all masks, how ready each is to join the next block."""
    loaded = cast(BlockSelector, router.load().to(model.device))
    network = PackedLbs(loaded)
    flops = RouterFlops(loaded)
    table = model.network.token_embeddings()

    def readiness(items: list[tuple[Prediction]]) -> list[Floats]:
        predictions = [masks for (masks,) in items]
        entropy = np.concatenate([masks.entropy for masks in predictions])
        scaled = normalised(entropy, model.card.vocabulary).astype(np.float32)
        tokens = np.concatenate([masks.tokens for masks in predictions])
        lengths = [len(masks) for masks in predictions]
        with model.clock.on_device():
            embeddings = table.index_select(0, to_device(tokens, model.device)).float()
            logits = network(to_device(scaled, model.device), embeddings, lengths)
        return split_like(probabilities(logits), predictions)

    return Batched(readiness, lambda masks: flops(len(masks)))


def position_selector(
    router: StoredRouter, model: MaskedModel, threshold: float | None
) -> Batched[Flags]:
    """LPS: from the prediction for a block's open positions and the block, which are final."""
    loaded = cast(PositionSelector, router.load())
    network = HostLps(loaded)
    flops = RouterFlops(loaded)
    cutoff = router.header["calibration"]["threshold"] if threshold is None else threshold

    def is_final(items: list[tuple[Prediction, Integers]]) -> list[Flags]:
        features = [lps_features(masks, block, model.card.vocabulary) for masks, block in items]
        lengths = [len(rows) for rows in features]
        logits = network(np.concatenate(features, dtype=np.float32), lengths)
        return split_like(expit(logits).astype(np.float64) > cutoff, features)

    return Batched(is_final, lambda masks, block: flops(len(masks)))


def confidence_filter(router: StoredRouter | PublishedFilter, padding: float) -> Batched[Floats]:
    """Learn2PD's filter: from the prediction for a whole block, how sure each position is."""
    network = router.load()
    flops = RouterFlops(network)
    size = router.header["block_length"]

    def acceptance(block: Prediction) -> Floats:
        confidences = block_confidences(block, size, padding).astype(np.float32)
        return probabilities(network(torch.from_numpy(confidences)))[: len(block)]

    # The filter reads a whole block as one row.
    return Batched(lambda items: [acceptance(block) for (block,) in items], lambda block: flops(1))
