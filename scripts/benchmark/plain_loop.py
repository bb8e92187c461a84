"""The baseline: a decoding loop written the way the field writes it.

One sequence, separate projections, logits and a softmax at every position, and no early stop.
"""

import torch
from torch import Tensor
from torch.nn import functional

from dllm_bench.models.networks.transformer import Transformer


def rms_norm(hidden: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = hidden.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(hidden.dtype)


def all_logits(network: Transformer, tokens: Tensor) -> Tensor:
    """`network` must have its plain layers."""
    shape = network.shape
    size = network.shape.head_width
    steps = torch.arange(0, size, 2, device=tokens.device) / size
    angles = torch.outer(torch.arange(len(tokens), device=tokens.device), shape.rope_theta**-steps)
    cos, sin = angles.repeat(1, 2).cos(), angles.repeat(1, 2).sin()

    def rotated(heads: Tensor) -> Tensor:
        wide = heads.float()
        first, second = wide.chunk(2, dim=-1)
        return (wide * cos + torch.cat([-second, first], dim=-1) * sin).to(heads.dtype)

    hidden = network.embedding(tokens)
    widths = [shape.width, *[shape.kv_heads * size] * 2]
    for layer in network.layers:
        normed = rms_norm(hidden, layer.attention_norm.weight, shape.norm_eps)
        biases = layer.qkv.bias.split(widths) if shape.qkv_bias else [None] * 3
        queries, keys, values = (
            functional.linear(normed, weight, bias).view(1, len(tokens), -1, size).transpose(1, 2)
            for weight, bias in zip(layer.qkv.weight.split(widths), biases, strict=True)
        )
        mixed = functional.scaled_dot_product_attention(
            rotated(queries), rotated(keys), values, enable_gqa=shape.kv_heads != shape.heads
        )
        hidden = hidden + layer.attention_out(mixed.transpose(1, 2).reshape(len(tokens), -1))
        normed = rms_norm(hidden, layer.ffn_norm.weight, shape.norm_eps)
        gate, up = (functional.linear(normed, weight) for weight in layer.gate_up.weight.chunk(2))
        hidden = hidden + layer.down(functional.silu(gate) * up)
    return network.head(rms_norm(hidden, network.norm.weight, shape.norm_eps))


@torch.inference_mode()
def plain_decode(
    network: Transformer,
    prompt: list[int],
    mask_id: int,
    gen_length: int,
    block_length: int,
    per_pass: int = 1,
    threshold: float = float("inf"),
) -> list[int]:
    """Each pass commits the block's `per_pass` most confident, and any that reach `threshold`."""
    tokens = torch.tensor(prompt + [mask_id] * gen_length, device=network.embedding.weight.device)
    for start in range(len(prompt), len(tokens), block_length):
        block = slice(start, start + block_length)
        is_masked = tokens[block] == mask_id
        while is_masked.any():
            logits = all_logits(network, tokens)
            logits[:, mask_id] = -torch.inf
            top = logits.argmax(dim=-1)
            confidence = logits.softmax(dim=-1).gather(1, top[:, None])[block, 0]
            confidence = confidence.where(is_masked, -1.0)
            chosen = confidence >= threshold
            chosen[confidence.topk(per_pass).indices] = True
            tokens[block] = torch.where(chosen & is_masked, top[block], tokens[block])
            is_masked = tokens[block] == mask_id
    return tokens[len(prompt) :].tolist()
