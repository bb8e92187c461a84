"""All that a decoder may import. The built-in decoders use nothing else of the package.

docs/own-decoder.md describes it. Importing it does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dllm_bench.engine.arrays import Flags, Floats, Integers
from dllm_bench.engine.batched import Batched
from dllm_bench.engine.block_causal.canvas import BlockCausalCanvas
from dllm_bench.engine.block_causal.decoder import BlockCausalDecoder
from dllm_bench.engine.by_kind import by_kind
from dllm_bench.engine.decoder import (
    FROM_CHECKPOINT,
    BaseDecoder,
    BlockDecoder,
    BlockDecoding,
    Decoder,
    Decoding,
)
from dllm_bench.engine.masked.canvas import Canvas
from dllm_bench.engine.masked.device_rows import DeviceRows
from dllm_bench.engine.masked.layer_options import Attention, Recompute
from dllm_bench.engine.masked.prediction import Prediction
from dllm_bench.engine.masked.request import BlindShadows, Request, Tokens
from dllm_bench.engine.uniform.canvas import Block, BlockCanvas, BlockPrediction, Denoising
from dllm_bench.errors import ConfigError

if TYPE_CHECKING:
    from dllm_bench.engine.masked.attention import AttentionWeights, Layers
    from dllm_bench.models.card import ModelCard
    from dllm_bench.models.model import MaskedModel
    from dllm_bench.routers.inference import block_selector, confidence_filter, position_selector
    from dllm_bench.routers.published_filter import PublishedFilter
    from dllm_bench.routers.storage import find_router

__all__ = [
    "FROM_CHECKPOINT",
    "Attention",
    "AttentionWeights",
    "BaseDecoder",
    "Batched",
    "BlindShadows",
    "Block",
    "BlockCanvas",
    "BlockCausalCanvas",
    "BlockCausalDecoder",
    "BlockDecoder",
    "BlockDecoding",
    "BlockPrediction",
    "Canvas",
    "ConfigError",
    "Decoder",
    "Decoding",
    "Denoising",
    "DeviceRows",
    "Flags",
    "Floats",
    "Integers",
    "Layers",
    "MaskedModel",
    "ModelCard",
    "Prediction",
    "PublishedFilter",
    "Recompute",
    "Request",
    "Tokens",
    "block_selector",
    "by_kind",
    "confidence_filter",
    "find_router",
    "position_selector",
]
# These need torch, so they are imported on first use.
LATE = {
    "AttentionWeights": "engine.masked.attention",
    "Layers": "engine.masked.attention",
    "ModelCard": "models.card",
    "MaskedModel": "models.model",
    "PublishedFilter": "routers.published_filter",
    "find_router": "routers.storage",
    **dict.fromkeys(
        ("block_selector", "confidence_filter", "position_selector"), "routers.inference"
    ),
}


def __getattr__(name: str) -> Any:
    if name not in LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"dllm_bench.{LATE[name]}"), name)
