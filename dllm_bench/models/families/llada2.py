"""How LLaDA-2's config keys and tensor names map onto our transformer."""

from typing import Any

from dllm_bench.errors import CheckpointError
from dllm_bench.models.families import config_keys
from dllm_bench.models.families.block_causal_reader import BlockCausalReader
from dllm_bench.models.families.formats import Format, Layout
from dllm_bench.models.networks.architecture import Architecture, Experts
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.spec import ModelSpec

MODEL_TYPE = "llada2_moe"
LLADA2 = Format(
    shift=0,
    end_tokens=("<|endoftext|>",),
    mask_token="<|mask|>",
    block_length=32,
    implemented={
        "hidden_act": ("silu",),
        "moe_router_enable_expert_bias": (True,),
        "norm_head": (False,),
        "norm_softmax": (False,),
        "norm_topk_prob": (True,),
        "rope_scaling": (None,),
        "router_dtype": ("fp32",),
        "score_function": ("sigmoid",),
        "tie_word_embeddings": (False,),
        "use_bias": (False,),
        "use_qk_norm": (True,),
        "use_qkv_bias": (False,),
        "use_rmsnorm": (True,),
        "use_sliding_window": (False,),
        "using_split_qkv_in_self_attention": (False,),
    },
    outer_names={"embedding": "model.word_embeddings", "norm": "model.norm", "head": "lm_head"},
    layer_prefix="model.layers",
    layer_names={
        "attention_norm": "input_layernorm",
        "qkv": "attention.query_key_value",
        "query_norm": "attention.query_layernorm",
        "key_norm": "attention.key_layernorm",
        "attention_out": "attention.dense",
        "ffn_norm": "post_attention_layernorm",
        "gate": "mlp.gate_proj",
        "up": "mlp.up_proj",
        "down": "mlp.down_proj",
        "mixture": "mlp",
    },
)
SWITCH_PREFIXES = ("norm_", "use_", "using_")
SIZE_KEYS = {
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"),
    *("head_dim", "rotary_dim", "partial_rotary_factor", "first_k_dense_replace"),
    *("moe_intermediate_size", "num_experts_per_tok", "num_shared_experts"),
    *("n_group", "topk_group", "routed_scaling_factor"),
}
TRAINING_KEYS = {"output_dropout", "output_router_logits"}


def check_switches(config: dict[str, Any], implemented: dict[str, tuple[Any, ...]]) -> None:
    """A switch that the published config lacks would turn on something that we lack too."""
    switches = {key for key in config if key.startswith(SWITCH_PREFIXES)} - {"use_cache"}
    config_keys.check_values(config, dict.fromkeys(sorted(switches), config_keys.OFF) | implemented)


def read_experts(config: dict[str, Any]) -> Experts:
    experts = Experts(
        count=config_keys.count(config, "num_experts"),
        width=config_keys.count(config, "moe_intermediate_size"),
        shared=config_keys.count(config, "num_shared_experts"),
        per_token=config_keys.count(config, "num_experts_per_tok"),
        groups=config_keys.count(config, "n_group"),
        groups_per_token=config_keys.count(config, "topk_group"),
        scale=float(config_keys.number(config, "routed_scaling_factor")),
        first_layer=config_keys.count(config, "first_k_dense_replace", least=0),
    )
    group_size, spare = divmod(experts.count, experts.groups)
    if spare or group_size < 2:
        raise CheckpointError(
            f"config.json: n_group={experts.groups} does not divide num_experts={experts.count} "
            "into equal groups of two or more."
        )
    if experts.groups_per_token > experts.groups:
        raise CheckpointError(
            f"config.json: topk_group={experts.groups_per_token} is above n_group={experts.groups}."
        )
    # With one expert, the makers' code does not normalise its weight, and the stock module does.
    max_experts = experts.groups_per_token * group_size
    if not 2 <= experts.per_token <= max_experts:
        raise CheckpointError(
            f"config.json has num_experts_per_tok={experts.per_token}; "
            f"only 2 to {max_experts}, the experts in topk_group groups, are implemented."
        )
    return experts


def read_architecture(config: dict[str, Any]) -> Architecture:
    width = config_keys.count(config, "hidden_size")
    heads = config_keys.count(config, "num_attention_heads")
    head_width = width // heads
    if config.get("head_dim") is not None:
        head_width = config_keys.count(config, "head_dim")
    share = config_keys.number(config, "partial_rotary_factor")
    if share > 1 or head_width * share % 2:
        raise CheckpointError(
            f"config.json: partial_rotary_factor={share} does not give an even number of a "
            f"head's {head_width} channels."
        )
    shape = Architecture(
        vocabulary=config_keys.count(config, "vocab_size"),
        width=width,
        layers=config_keys.count(config, "num_hidden_layers"),
        heads=heads,
        kv_heads=config_keys.count(config, "num_key_value_heads"),
        ffn_width=config_keys.count(config, "intermediate_size"),
        qkv_bias=False,
        rope_theta=config_keys.number(config, "rope_theta"),
        norm_eps=config_keys.number(config, "rms_norm_eps"),
        head_dim=head_width,
        rotary_dim=int(head_width * share),
        head_norms=True,
        experts=read_experts(config),
    )
    if shape.heads % shape.kv_heads:
        raise CheckpointError(
            f"config.json: num_key_value_heads={shape.kv_heads} does not divide "
            f"num_attention_heads={shape.heads}."
        )
    return shape


def read_llada2(config: dict[str, Any]) -> Layout:
    """Read a LLaDA-2 config, refusing by name any value that we do not implement."""
    related = config_keys.IMPLEMENTED_IN_BOTH
    implemented = {key: related[key] for key in related if key not in SIZE_KEYS}
    implemented |= LLADA2.implemented
    check_switches(config, implemented)
    config = config_keys.with_rope_theta(config, config.get("partial_rotary_factor"))
    shape = read_architecture(config)
    implied = config_keys.implied_values(shape)
    config_keys.check_values(config, implied)
    unknown = config_keys.unknown_keys(config, {*implemented, *implied, *SIZE_KEYS, *TRAINING_KEYS})
    context_length = config_keys.count(config, "max_position_embeddings")
    return Layout(LLADA2, shape, None, context_length, tuple(unknown))


def reader(checkpoint: Checkpoint, spec: ModelSpec) -> BlockCausalReader:
    return BlockCausalReader(checkpoint, spec, read_llada2(checkpoint.config))
