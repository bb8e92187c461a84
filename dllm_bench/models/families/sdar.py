"""SDAR (arXiv 2510.06303): Qwen3's network, unshifted, under a block-causal mask."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from dllm_bench.models.families import config_keys
from dllm_bench.models.families.block_causal_reader import BlockCausalReader
from dllm_bench.models.families.llama import QWEN3, read_llama
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.spec import ModelSpec

logger = logging.getLogger(__name__)
SDAR = replace(
    QWEN3,
    shift=0,
    end_tokens=("<|im_end|>", "<|endoftext|>"),
    mask_token="<|MASK|>",  # as tokenizer_config.json spells it; two other files say <MASK>
    block_length=4,
    # Its template is Qwen3's, in which switching thinking off would add an empty think block.
    can_think=False,
    own_keys=(
        *("block_size", "debug", "ep_size", "fuse_cross_entropy", "micro_forward"),
        *("skip_checkpoint", "use_deepep"),
    ),
)
BLOCK_SUFFIX = re.compile(r"-b([1-9]\d*)\b")  # as in SDAR-8B-Chat-b32


def block_length_in_name(checkpoint: Checkpoint) -> int | None:
    """From the model's own name, or from a folder above it that is named for SDAR."""
    path = Path(checkpoint.hub_id) if checkpoint.hub_id else checkpoint.folder.resolve()
    names = [path.name, *(parent.name for parent in path.parents if "sdar" in parent.name.lower())]
    found = BLOCK_SUFFIX.search("/".join(names))
    return int(found[1]) if found else None


def reader(checkpoint: Checkpoint, spec: ModelSpec) -> BlockCausalReader:
    """Only the authors' fine-tuning kit writes `block_size`; on the hub, only the name tells."""
    config = checkpoint.config
    layout = read_llama(config, SDAR)
    named = block_length_in_name(checkpoint.weights)
    block_length = named
    if config.get("block_size") is not None:
        block_length = config_keys.count(config, "block_size")
    if named not in (None, block_length) and not spec.block_length:
        logger.warning(
            "%s is named for blocks of %s, but runs with the block_size=%s of its config.json. "
            "Set model.block_length to choose.",
            *(spec.source, named, block_length),
        )
    return BlockCausalReader(checkpoint, spec, layout, block_length)
