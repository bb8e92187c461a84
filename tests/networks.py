"""Small random transformers on each path, with no checkpoint."""

import pytest
import torch

from dllm_bench.models.networks import onednn, panels
from dllm_bench.models.networks.architecture import Architecture
from dllm_bench.models.networks.transformer import Transformer
from dllm_bench.models.static.masked import StaticTransformer

LLADA = Architecture(90, 32, 3, 2, 2, 40, qkv_bias=False, rope_theta=100.0, norm_eps=1e-5)
DREAM = Architecture(90, 32, 3, 4, 2, 40, qkv_bias=True, rope_theta=100.0, norm_eps=1e-5)
QWEN3 = Architecture(90, 24, 2, 6, 2, 40, False, 100.0, 1e-5, 8, head_norms=True, tied_head=True)


def random_network(shape, kernels="plain", device="cpu"):
    """Every path gets the same weights."""
    with torch.device("meta"):
        network = Transformer(shape).requires_grad_(False)
    random = torch.Generator().manual_seed(0)
    for weight in network.to_empty(device=device).parameters():
        weight.copy_(torch.normal(float(weight.ndim == 1), 0.25, weight.shape, generator=random))
    if kernels == "static":
        return StaticTransformer(network)
    if kernels != "plain":
        module = {"onednn": onednn, "panels": panels}[kernels]
        if not module.is_usable(torch.float32):
            pytest.skip(f"this CPU has no {kernels} kernels")
        module.pack(network)
    return network
