"""Fast-dLLM v2 (arXiv 2509.26328): Qwen2's network, shifted, under a block-causal mask."""

from dataclasses import replace

from dllm_bench.models.families import config_keys
from dllm_bench.models.families.block_causal_reader import BlockCausalReader
from dllm_bench.models.families.llama import QWEN2, read_llama
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.spec import ModelSpec

FAST_DLLM_V2 = replace(
    QWEN2,
    shift=1,
    # generation_config.json also lists <|endoftext|>, but the authors' loops decode past it.
    end_tokens=("<|im_end|>",),
    mask_token="|<MASK>|",
    block_length=32,
    own_keys=("bd_size", "conplemenrary_mask"),  # the second, so spelt, concerns training
)


def reader(checkpoint: Checkpoint, spec: ModelSpec) -> BlockCausalReader:
    config = checkpoint.config
    layout = read_llama(config, FAST_DLLM_V2)
    return BlockCausalReader(checkpoint, spec, layout, config_keys.count(config, "bd_size"))
