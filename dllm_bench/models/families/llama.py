"""Reads the config of a Llama, Qwen2 or Qwen3 network, which several families are built on."""

from dataclasses import replace
from typing import Any

from dllm_bench.errors import CheckpointError
from dllm_bench.models.families import config_keys
from dllm_bench.models.families.formats import DREAM, Format, Layout, llama_architecture, read_mask
from dllm_bench.models.networks.architecture import RopeScaling

# Dream is a Qwen2 network, and has kept its tensor names.
QWEN2 = replace(DREAM, implemented={"tie_word_embeddings": (False, True)})
LLAMA = replace(QWEN2, qkv_bias=False)
QWEN3 = replace(
    LLAMA,
    head_norms=True,
    layer_names=LLAMA.layer_names
    | {"query_norm": "self_attn.q_norm", "key_norm": "self_attn.k_norm"},
)
# What transformers assumes for a key that is left out, as `rope_theta` is in Llama 2's config.
DEFAULTS = {"rope_theta": 10_000.0, "rms_norm_eps": 1e-6}
QWEN3_HEAD_WIDTH = 128
LLAMA3_KEYS = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")


def split_rope_scaling(config: dict[str, Any]) -> tuple[dict[str, Any], RopeScaling | None]:
    """The config without Llama 3's scaling of RoPE, and that scaling."""
    scaling = None
    for key in config_keys.ROPE_SECTIONS:
        rope = config.get(key)
        if not isinstance(rope, dict):
            continue
        rope_type = rope.get("rope_type", rope.get("type", "default"))
        if rope_type == "default":
            continue
        if rope_type != "llama3":
            raise CheckpointError(
                f"config.json has {key}={rope!r}; only the default RoPE and llama3 are implemented."
            )
        factor, low, high, context = (config_keys.number(rope, name) for name in LLAMA3_KEYS)
        if high <= low:
            raise CheckpointError(
                f"config.json: {key} needs a high_freq_factor above its low_freq_factor."
            )
        scaling = RopeScaling(factor, low, high, context)
        unscaled = {name: rope[name] for name in rope.keys() - {*LLAMA3_KEYS, "rope_type", "type"}}
        config = config | {key: unscaled}
    return config, scaling


def read_llama(config: dict[str, Any], format: Format) -> Layout:
    """Refuses by name any value that we do not implement."""
    config_keys.check_dense(config)
    implemented = config_keys.IMPLEMENTED_IN_BOTH | format.implemented
    config_keys.check_values(config, implemented)
    config, rope_scaling = split_rope_scaling(config)
    config = DEFAULTS | config_keys.with_rope_theta(config)
    head_width = QWEN3_HEAD_WIDTH if format.head_norms else None
    if config.get("head_dim") is not None:
        head_width = config_keys.count(config, "head_dim")
    shape = replace(
        llama_architecture(config, format),
        head_dim=head_width,
        tied_head=bool(config.get("tie_word_embeddings")),
        rope_scaling=rope_scaling,
    )
    config_keys.check_heads(shape)
    implied = config_keys.implied_values(shape)
    config_keys.check_values(config, implied)
    unknown = config_keys.unknown_keys(config, {*implemented, *implied, *format.own_keys})
    has_mask_id = format.mask_token and config.get("mask_token_id") is not None
    mask_id = read_mask(config, shape) if has_mask_id else None
    context_length = config_keys.count(config, "max_position_embeddings")
    return Layout(format, shape, mask_id, context_length, tuple(unknown))
