"""Random-weight models in the real checkpoints' shapes. Their answers mean nothing."""

from dataclasses import replace
from typing import Any

import torch

from dllm_bench.api import load_model
from dllm_bench.models.card import AutoregressiveCard
from dllm_bench.models.model import BlockCausalModel, MaskedModel, UniformModel
from dllm_bench.models.networks import onednn
from dllm_bench.models.networks.architecture import Architecture
from dllm_bench.models.networks.transformer import Transformer

LLADA = Architecture(126_464, 4096, 32, 32, 32, 12_288, False, rope_theta=5e5, norm_eps=1e-5)
DREAM = Architecture(152_064, 3584, 28, 28, 4, 18_944, True, rope_theta=1e6, norm_eps=1e-6)
QWEN = DREAM  # Dream-7B is Qwen2.5-7B, trained further
EIGHTH = replace(LLADA, vocabulary=15_808, width=512, heads=4, kv_heads=4, ffn_width=1536)
GEMMA_CANVAS = 256
GEMMA_VOCABULARY = 262_144
GEMMA_TEXT = {
    "vocab_size": GEMMA_VOCABULARY,
    "hidden_size": 2816,
    "intermediate_size": 2112,
    "moe_intermediate_size": 704,
    "num_experts": 128,
    "top_k_experts": 8,
    "num_hidden_layers": 30,
    "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 5,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_global_key_value_heads": 2,
    "head_dim": 256,
    "global_head_dim": 512,
    "sliding_window": 1024,
}


def random_network(shape: Architecture, device: torch.device, dtype: torch.dtype) -> Transformer:
    with torch.device("meta"):
        network = Transformer(shape).to(dtype).requires_grad_(False)
    random = torch.Generator(device).manual_seed(0)
    for weight in network.to_empty(device=device).parameters():
        weight.normal_(float(weight.ndim == 1), 0.02, generator=random)
    return network


def random_masked(
    shape: Architecture, device: torch.device, dtype: torch.dtype, kernels: str = "auto"
) -> MaskedModel:
    """With the tiny model's tokenizer, mask and end tokens."""
    tiny = load_model("tiny_masked", "cpu")
    assert isinstance(tiny, MaskedModel)
    network = random_network(shape, device, dtype)
    if kernels == "auto" and device.type == "cpu" and onednn.is_usable(dtype):
        onednn.pack(network)
    card = replace(tiny.card, vocabulary=shape.vocabulary, shift=int(shape == DREAM))
    return MaskedModel(card, (device,), dtype, network)


def random_autoregressive(
    shape: Architecture, device: torch.device, dtype: torch.dtype
) -> BlockCausalModel:
    """On the plain path, with the tiny model's tokenizer and end tokens."""
    tiny = load_model("tiny_masked", "cpu").card
    card = AutoregressiveCard(tiny.checkpoint, tiny.codec, shape.vocabulary, tiny.end_ids, 32_768)
    return BlockCausalModel(card, (device,), dtype, random_network(shape, device, dtype))


def gemma_config(**changes: Any) -> Any:
    from dllm_bench.models.families.gemma_reader import text_only_config

    stored = {"model_type": "diffusion_gemma", "canvas_length": GEMMA_CANVAS}
    return text_only_config(stored | {"text_config": GEMMA_TEXT | changes})


def empty_gemma(config: Any) -> Any:
    """In bf16 on the meta device, where it takes no memory."""
    from transformers import DiffusionGemmaForBlockDiffusion

    from dllm_bench.models.families.gemma_reader import experts_implementation

    experts = experts_implementation(torch.bfloat16)
    with torch.device("meta"):
        return DiffusionGemmaForBlockDiffusion._from_config(
            config, dtype=torch.bfloat16, experts_implementation=experts
        )


def allocate(module: Any, device: torch.device) -> None:
    """Gives an empty module random weights. Those that its two stacks share are allocated once.

    Building on the device, or `to_empty`, would allocate both stacks, and so twice the memory.
    """
    allocated: dict[torch.Tensor, torch.nn.Parameter] = {}
    for part in module.modules():
        for name, weight in list(part.named_parameters(recurse=False)):
            if weight not in allocated:
                allocated[weight] = torch.nn.Parameter(torch.empty_like(weight, device=device))
            setattr(part, name, allocated[weight])
        for name, buffer in list(part.named_buffers(recurse=False)):
            # Ones, since transformers does not initialise the encoder's `layer_scalar`.
            setattr(part, name, torch.ones_like(buffer, device=device))
    module.initialize_weights()


def random_gemma(device: torch.device, config: Any) -> UniformModel:
    from dllm_bench.models.networks.gemma_network import GemmaNetwork

    tiny = load_model("tiny_gemma", "cpu")
    assert isinstance(tiny, UniformModel)
    torch.manual_seed(0)
    module = empty_gemma(config)
    allocate(module, device)
    module.generation_config = tiny.network.module.generation_config
    sampler = tiny.card.sampler | {"canvas_length": config.canvas_length}
    card = replace(tiny.card, vocabulary=config.text_config.vocab_size, sampler=sampler)
    return UniformModel(
        card, (device,), torch.bfloat16, GemmaNetwork(module.eval().requires_grad_(False))
    )
