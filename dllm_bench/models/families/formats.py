"""How LLaDA's and Dream's config keys and tensor names map onto our transformer."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from dllm_bench.errors import CheckpointError
from dllm_bench.models.families import config_keys
from dllm_bench.models.networks.architecture import Architecture
from dllm_bench.models.networks.transformer import Transformer


@dataclass(frozen=True)
class Format:
    shift: int  # position i is read from output i - shift
    end_tokens: tuple[str, ...]
    implemented: dict[str, tuple[Any, ...]]  # config keys that may hold only these values
    outer_names: dict[str, str]
    layer_prefix: str
    layer_names: dict[str, str]
    mask_token: str | None = None  # its text, if the config has no id for it
    block_length: int | None = None  # of a block-causal model's attention, unless it names one
    qkv_bias: bool = False  # this and the next are for families whose config does not say
    head_norms: bool = False
    can_think: bool = True  # whether to use a chat template's switch for thinking
    own_keys: tuple[str, ...] = ()  # config keys that the family's file reads, or that are inert

    def weight_name(self, module: str) -> str:
        return f"{self.outer_names[module]}.weight"


LLADA = Format(
    shift=0,
    end_tokens=("<|endoftext|>", "<|eot_id|>"),
    implemented={
        "activation_type": ("silu",),
        "alibi": (False,),
        "attention_layer_norm": (False,),
        "bias_for_layer_norm": (False, None),
        "block_group_size": (1,),
        "block_type": ("llama",),
        "include_bias": (False,),
        "input_emb_norm": (False,),
        "layer_norm_type": ("rms",),
        "layer_norm_with_affine": (True,),
        "multi_query_attention": (None, False),
        "rope": (True,),
        "rope_full_precision": (True,),
        "scale_logits": (False,),
        "sliding_window": (None,),
        "weight_tying": (False,),
    },
    outer_names={
        "embedding": "model.transformer.wte",
        "norm": "model.transformer.ln_f",
        "head": "model.transformer.ff_out",
    },
    layer_prefix="model.transformer.blocks",
    layer_names={
        "attention_norm": "attn_norm",
        "query": "q_proj",
        "key": "k_proj",
        "value": "v_proj",
        "attention_out": "attn_out",
        "ffn_norm": "ff_norm",
        "gate": "ff_proj",
        "up": "up_proj",
        "down": "ff_out",
    },
)

DREAM = Format(
    shift=1,
    end_tokens=("<|endoftext|>", "<|im_end|>"),
    implemented={"tie_word_embeddings": (False,)},
    outer_names={"embedding": "model.embed_tokens", "norm": "model.norm", "head": "lm_head"},
    layer_prefix="model.layers",
    layer_names={
        "attention_norm": "input_layernorm",
        "query": "self_attn.q_proj",
        "key": "self_attn.k_proj",
        "value": "self_attn.v_proj",
        "attention_out": "self_attn.o_proj",
        "ffn_norm": "post_attention_layernorm",
        "gate": "mlp.gate_proj",
        "up": "mlp.up_proj",
        "down": "mlp.down_proj",
    },
    qkv_bias=True,
)

FORMATS = {"llada": LLADA, "dream": DREAM}


@dataclass(frozen=True)
class Layout:
    """A parsed config.json."""

    format: Format
    architecture: Architecture
    mask_id: int | None  # None: that of the format's mask token
    context_length: int
    unknown_keys: tuple[str, ...] = ()


def llama_architecture(config: dict[str, Any], format: Format) -> Architecture:
    """From the keys that transformers gives a Llama, and that Dream has too."""
    number = partial(config_keys.number, config)
    return Architecture(
        vocabulary=number("vocab_size"),
        width=number("hidden_size"),
        layers=number("num_hidden_layers"),
        heads=number("num_attention_heads"),
        kv_heads=number("num_key_value_heads", "num_attention_heads"),
        ffn_width=number("intermediate_size"),
        qkv_bias=format.qkv_bias,
        rope_theta=number("rope_theta"),
        norm_eps=number("rms_norm_eps"),
        head_norms=format.head_norms,
    )


def read_mask(config: dict[str, Any], shape: Architecture) -> int:
    mask_id = config_keys.number(config, "mask_token_id", least=0)
    if mask_id >= shape.vocabulary:
        raise CheckpointError(f"config.json: mask_token_id={mask_id} is outside the vocabulary.")
    return mask_id


def read_layout(config: dict[str, Any]) -> Layout:
    """Read a LLaDA or Dream config, refusing by name any value that we do not implement."""
    format = FORMATS.get(str(config.get("model_type")).lower())
    if format is None:
        raise CheckpointError(f"model_type={config.get('model_type')!r} is not LLaDA or Dream.")
    config_keys.check_dense(config)
    implemented = config_keys.IMPLEMENTED_IN_BOTH | format.implemented
    config_keys.check_values(config, implemented)
    config = config_keys.with_rope_theta(config)
    number = partial(config_keys.number, config)
    if format is LLADA:
        architecture = Architecture(
            vocabulary=number("embedding_size", "vocab_size"),
            width=number("d_model"),
            layers=number("n_layers"),
            heads=number("n_heads"),
            kv_heads=number("n_kv_heads", "n_heads"),
            ffn_width=config.get("mlp_hidden_size") or number("mlp_ratio") * number("d_model"),
            qkv_bias=bool(config.get("include_qkv_bias")),
            rope_theta=number("rope_theta"),
            norm_eps=number("rms_norm_eps"),
        )
    else:
        architecture = llama_architecture(config, format)
    config_keys.check_heads(architecture)
    implied = config_keys.implied_values(architecture)
    config_keys.check_values(config, implied)
    mask_id = read_mask(config, architecture)
    context_key = "max_sequence_length" if format is LLADA else "max_position_embeddings"
    unknown = config_keys.unknown_keys(config, {*implemented, *implied})
    return Layout(format, architecture, mask_id, number(context_key), tuple(unknown))


def checkpoint_tensors(network: Transformer, format: Format) -> dict[str, Tensor]:
    """Each tensor name of a checkpoint, with the view of our (fused) parameters that holds it."""
    shape = network.shape
    kv_width = shape.kv_heads * shape.head_width
    fused = {
        "qkv": {"query": shape.heads * shape.head_width, "key": kv_width, "value": kv_width},
        "gate_up": {"gate": shape.ffn_width, "up": shape.ffn_width},
    }
    views = {}
    for path, parameter in network.named_parameters():
        if ".mixture." in path:
            continue
        *owner, module, kind = path.split(".")
        if not owner:
            views[f"{format.outer_names[module]}.{kind}"] = parameter.data
            continue
        sizes = {module: len(parameter)} if module in format.layer_names else fused[module]
        for part, view in zip(sizes, parameter.data.split(list(sizes.values())), strict=True):
            views[f"{format.layer_prefix}.{owner[1]}.{format.layer_names[part]}.{kind}"] = view
    for layer in network.layers[shape.experts.first_layer :] if shape.experts else ():
        prefix = f"{format.layer_prefix}.{layer.index}.{format.layer_names['mixture']}"
        views |= {f"{prefix}.{name}": view for name, view in layer.mixture_tensors().items()}
    return views
