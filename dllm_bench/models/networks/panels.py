"""The transformer's layers for an autoregressive model in fp32 on an x86 CPU.

A pass over a few tokens is bound by reading the weights. So each matrix is stored as panels of a
few outputs, each of which lies in one piece for one thread to read.
"""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from dllm_bench.models.networks.layer import Layer
from dllm_bench.models.networks.onednn import PairedLayer, paired_rows
from dllm_bench.models.networks.transformer import Transformer

PANEL = 32  # outputs
STREAMS = 4  # stretches of a panel that are read in turn, so that the CPU prefetches them all
MAX_BAG_ROWS = 4  # with more, a matrix product is faster


def is_usable(dtype: torch.dtype) -> bool:
    """Only torch's x86 builds, which are those with MKL, have the fast kernels."""
    return dtype == torch.float32 and torch.backends.mkl.is_available()


@cache
def bags(panels: int, rows: int, inputs: int) -> tuple[Tensor, Tensor, Tensor]:
    """The order of a panel's lines, and the indices and offsets of a bag for each panel and row."""
    stretch = -(-inputs // STREAMS)
    order = (torch.arange(inputs) % stretch).argsort(stable=True)
    lines = inputs * torch.arange(panels)[:, None] + order
    indices = lines.repeat(1, rows).flatten().int()
    return order, indices, torch.arange(0, len(indices) + 1, inputs, dtype=torch.int32)


def side_by_side(by_panel: Tensor) -> Tensor:
    """From (panels, rows, outputs of a panel) to (rows, outputs)."""
    return by_panel.transpose(0, 1).flatten(1)


class PanelProduct(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self._outputs, inputs = weight.shape
        padded = functional.pad(weight.detach(), (0, 0, 0, -self._outputs % PANEL))
        self.panels = padded.view(-1, PANEL, inputs).mT.contiguous()
        self._lines = self.panels.view(-1, PANEL)
        self._bias = None if bias is None else bias.detach()

    def forward(self, rows: Tensor) -> Tensor:
        count = rows.shape[0]
        if count == 1:
            product = self._weighted_sums(rows).view(1, -1)
        elif count <= MAX_BAG_ROWS:
            product = side_by_side(self._weighted_sums(rows).view(-1, count, PANEL))
        else:
            product = side_by_side(rows.expand(len(self.panels), -1, -1).bmm(self.panels))
        if self._outputs % PANEL:
            product = product[:, : self._outputs]
        return product if self._bias is None else product.add_(self._bias)

    def _weighted_sums(self, rows: Tensor) -> Tensor:
        """A row's product with a panel is a weighted sum of the panel's lines.

        The kernel for that reads at the memory's speed on every thread, while MKL's product of a
        matrix and a vector uses one thread on AMD's processors.
        """
        panels = self.panels.shape[0]
        order, indices, offsets = bags(panels, *rows.shape)
        weights = rows.index_select(1, order).expand(panels, -1, -1).flatten()
        return torch.embedding_bag(
            self._lines, indices, offsets, per_sample_weights=weights, include_last_offset=True
        )[0]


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
    """In a one-token pass, every call of an operator costs time, so there are few.

    A norm's gains, and the root of its width, are part of the product that follows it.
    """

    def __init__(self, plain: Layer) -> None:
        super().__init__(plain)
        shape = plain.shape
        root = shape.width**0.5
        self._least_length = torch.tensor(root * shape.norm_eps**0.5)
        qkv = paired_rows(plain.qkv.weight, shape) * (root * plain.attention_norm.weight)
        bias = paired_rows(plain.qkv.bias, shape) if shape.qkv_bias else None
        self.qkv = PanelProduct(qkv, bias)
        self._out = PanelProduct(plain.attention_out.weight)
        self._gate_up = PanelProduct(plain.gate_up.weight * (root * plain.ffn_norm.weight))
        self._down = PanelProduct(plain.down.weight)

    def normalised(self, hidden: Tensor, norm: nn.RMSNorm) -> Tensor:
        length = torch.linalg.vector_norm(hidden, dim=1, keepdim=True)
        return hidden / length.hypot_(self._least_length)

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
