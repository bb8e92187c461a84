"""The transformer's layers for an autoregressive model in fp32 on an x86 CPU.

A pass over a few tokens is bound by reading the weights. So each matrix is stored as panels of a
few outputs, which a thread reads from end to end.
"""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from dllm_bench.models.networks.layer import Layer
from dllm_bench.models.networks.onednn import PairedLayer, paired_rows
from dllm_bench.models.networks.transformer import Transformer

PANEL = 32  # outputs
MAX_BAG_ROWS = 2  # with more, a matrix product is faster


def is_usable(dtype: torch.dtype) -> bool:
    """Only torch's x86 builds, which are those with MKL, have the fast kernels."""
    return dtype == torch.float32 and torch.backends.mkl.is_available()


@cache
def bags(panels: int, inputs: int, rows: int) -> tuple[Tensor, Tensor]:
    """The indices and offsets that make one bag of each panel, for each row."""
    lines = torch.arange(panels * inputs, dtype=torch.int32).view(panels, 1, inputs)
    indices = lines.repeat(1, rows, 1).flatten()
    return indices, torch.arange(0, len(indices) + 1, inputs, dtype=torch.int32)


class PanelProduct(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self._outputs, inputs = weight.shape
        padded = functional.pad(weight.detach(), (0, 0, 0, -self._outputs % PANEL))
        self.panels = padded.view(-1, PANEL, inputs).mT.contiguous()
        self._lines = self.panels.view(-1, PANEL)
        self._bias = None if bias is None else bias.detach()

    def forward(self, rows: Tensor) -> Tensor:
        count, inputs = rows.shape
        panels = self.panels.shape[0]
        for_each_panel = rows.expand(panels, count, inputs)
        if count > MAX_BAG_ROWS:
            by_panel = torch.bmm(for_each_panel, self.panels)
        else:
            # A row's product is a weighted sum of a panel's lines. The kernel for that reads at the
            # memory's speed, while MKL's product of a matrix and a vector uses one thread on AMD.
            indices, offsets = bags(panels, inputs, count)
            by_panel = functional.embedding_bag(
                indices,
                self._lines,
                offsets,
                mode="sum",
                per_sample_weights=for_each_panel.reshape(-1),
                include_last_offset=True,
            )
        if count > 1:
            by_panel = by_panel.view(panels, count, PANEL).transpose(0, 1)
        product = by_panel.reshape(count, -1)
        if self._outputs % PANEL:
            product = product[:, : self._outputs]
        return product if self._bias is None else product.add_(self._bias)


class PanelEmbedding(nn.Module):
    """Reads the embeddings from a tied output layer's panels, so that they are stored once."""

    def __init__(self, head: PanelProduct, vocabulary: int) -> None:
        super().__init__()
        self._panels = head.panels
        self._vocabulary = vocabulary

    @property
    def weight(self) -> Tensor:
        return self.forward(torch.arange(self._vocabulary))

    def forward(self, tokens: Tensor) -> Tensor:
        return self._panels[tokens // PANEL, :, tokens % PANEL]


class PanelLayer(PairedLayer):
    def __init__(self, plain: Layer) -> None:
        super().__init__(plain)
        bias = paired_rows(plain.qkv.bias, plain.shape) if plain.shape.qkv_bias else None
        self.qkv = PanelProduct(paired_rows(plain.qkv.weight, plain.shape), bias)
        self._out = PanelProduct(plain.attention_out.weight)
        self._gate_up = PanelProduct(plain.gate_up.weight)
        self._down = PanelProduct(plain.down.weight)

    def feed_forward(self, hidden: Tensor, mixed: Tensor) -> Tensor:
        hidden = self._out.forward(mixed).add_(hidden)
        gate, up = self._gate_up.forward(self.normalised(hidden, self.ffn_norm)).chunk(2, dim=1)
        return self._down.forward(functional.silu(gate).mul_(up)).add_(hidden)


def pack(network: Transformer) -> None:
    """In place and a layer at a time, so that the weights are never held twice."""
    for index in range(len(network.layers)):
        network.layers[index] = PanelLayer(network.layers[index])
    network.head = PanelProduct(network.head.weight)
    if network.shape.tied_head:
        network.embedding = PanelEmbedding(network.head, network.shape.vocabulary)
