"""Checks every key of a config that our transformer runs, so that none is silently ignored."""

from typing import Any

from dllm_bench.errors import CheckpointError
from dllm_bench.models.networks.architecture import Architecture

OFF = (False, None)
EXPERT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
ROPE_SECTIONS = ("rope_parameters", "rope_scaling")
# Keys of related architectures, with the only values at which they leave ours unchanged.
IMPLEMENTED_IN_BOTH: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("quantization_config", "compression_config", "clip_qkv"), (None,)),
    **dict.fromkeys(("attn_logit_softcapping", "final_logit_softcapping"), (None,)),
    **dict.fromkeys(("attention_chunk_size", "per_layer_config"), (None,)),
    **dict.fromkeys(("num_experts_per_tok", "moe_intermediate_size"), (None, 0)),
    **dict.fromkeys(("hidden_act", "hidden_activation"), ("silu", "swish")),
    **dict.fromkeys(("mlp_bias", "use_bias", "lm_head_bias", "include_bias"), OFF),
    **dict.fromkeys(("use_qk_norm", "qk_norm", "qk_layernorm", "norm_head"), OFF),
    **dict.fromkeys(("is_causal", "is_decoder", "is_encoder_decoder", "add_cross_attention"), OFF),
    **dict.fromkeys(("alibi", "use_mrope", "use_sliding_window", "rope_interleaved"), OFF),
    **dict.fromkeys(("partial_rotary_factor", "rotary_pct", "logit_scale"), (1.0, None)),
    **dict.fromkeys(("embedding_multiplier", "residual_multiplier", "logits_scaling"), (1.0, None)),
}
READ_OR_INERT = {
    # These are read to build the architecture, to check it, or to find the end tokens.
    *("model_type", "vocab_size", "embedding_size", "d_model", "n_layers", "n_heads"),
    *("n_kv_heads", "mlp_hidden_size", "mlp_ratio", "include_qkv_bias", "intermediate_size"),
    *("rms_norm_eps", "rope_theta", "rope_parameters", "rope_scaling"),
    *("max_sequence_length", "max_position_embeddings", *EXPERT_KEYS),
    *("mask_token_id", "eos_token_id", "pad_token_id"),
    # These matter only when a feature that we refuse is switched on.
    *("alibi_bias_max", "attention_layer_norm_with_affine", "sliding_window", "max_window_layers"),
    # These concern training, storage or transformers' own interface.
    *("architectures", "auto_map", "transformers_version", "dtype", "torch_dtype", "precision"),
    *("attention_dropout", "embedding_dropout", "residual_dropout", "initializer_range"),
    *("init_cutoff_factor", "init_device", "init_fn", "init_std", "gradient_checkpointing"),
    *("bos_token_id", "use_cache", "flash_attention", "attn_implementation", "return_dict"),
    *("output_attentions", "output_hidden_states", "tokenizer_class", "sep_token_id"),
    *("id2label", "label2id", "name_or_path", "unsloth_version", "unsloth_fixed"),
}


def check_values(config: dict[str, Any], implemented: dict[str, tuple[Any, ...]]) -> None:
    for key, allowed in implemented.items():
        if key in config and config[key] not in allowed:
            raise CheckpointError(
                f"config.json has {key}={config[key]!r}; only {allowed[0]!r} is implemented."
            )


def number(config: dict[str, Any], *keys: str, least: float = 1e-30) -> Any:
    """The value of the first of `keys` that is set."""
    key = next((key for key in keys if config.get(key) is not None), keys[0])
    value = config.get(key)
    if not isinstance(value, int | float) or value < least:
        raise CheckpointError(f"config.json needs a positive number for {key}, not {value!r}.")
    return value


def count(config: dict[str, Any], key: str, least: int = 1) -> int:
    value = config.get(key)
    if type(value) is not int or value < least:
        raise CheckpointError(
            f"config.json needs a whole number of at least {least} for {key}, not {value!r}."
        )
    return value


def check_dense(config: dict[str, Any]) -> None:
    """LLaDA-MoE has LLaDA's model_type, and little else in common with it."""
    signs = [key for key in EXPERT_KEYS if config.get(key)]
    if "moe" in str(config.get("architectures")).lower():
        signs.append("architectures")
    if signs:
        raise CheckpointError(
            f"config.json has {signs[0]}={config[signs[0]]!r}. "
            "A mixture of experts, such as LLaDA-MoE, is not supported. Only LLaDA-2's is."
        )


def check_heads(shape: Architecture) -> None:
    has_whole_heads = shape.head_dim or shape.width % shape.heads == 0
    if not has_whole_heads or shape.head_width % 2 or shape.heads % shape.kv_heads:
        raise CheckpointError(
            f"config.json: {shape.heads} heads do not fit width {shape.width} "
            f"and {shape.kv_heads} key-value heads."
        )


def with_rope_theta(config: dict[str, Any], rotary_share: object = 1.0) -> dict[str, Any]:
    """transformers 5 moves `rope_theta` and `rope_scaling` into `rope_parameters`."""
    for key in ROPE_SECTIONS:
        rope = config.get(key)
        if not rope:
            continue
        plain = {"rope_type": "default", "type": "default", "partial_rotary_factor": rotary_share}
        if not isinstance(rope, dict) or any(
            name != "rope_theta" and value != plain.get(name) for name, value in rope.items()
        ):
            raise CheckpointError(
                f"config.json has {key}={rope!r}; only the default, unscaled RoPE is implemented."
            )
        theta = rope.get("rope_theta")
        if theta is None:
            continue
        if config.get("rope_theta") not in (None, theta):
            raise CheckpointError(
                f"config.json has rope_theta={config['rope_theta']!r}, but {theta!r} in {key}. "
                "Remove the one that the model was not trained with."
            )
        config = config | {"rope_theta": theta}
    return config


def implied_values(shape: Architecture) -> dict[str, tuple[Any, ...]]:
    """The only values that redundant keys may have, given the architecture."""
    implied = {
        "hidden_size": shape.width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "layer_types": ["full_attention"] * shape.layers,
        "rotary_dim": shape.rotary_width,
        **dict.fromkeys(("head_dim", "query_pre_attn_scalar"), shape.head_width),
        **dict.fromkeys(("attention_bias", "qkv_bias", "use_qkv_bias"), shape.qkv_bias),
    }
    return {key: (value, None) for key, value in implied.items()}


def unknown_keys(config: dict[str, Any], checked: set[str]) -> list[str]:
    """The keys that are set but that only a fine-tune's own code could interpret."""
    known = checked | READ_OR_INERT
    return sorted(key for key in config if config[key] and key not in known and key[:1] != "_")
