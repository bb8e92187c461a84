"""The sizes and options that tell one of our transformers from another."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Experts:
    count: int
    width: int
    shared: int  # every token goes through this many further experts
    per_token: int
    groups: int
    groups_per_token: int
    scale: float  # the sum of the chosen experts' weights
    first_layer: int  # the layers before it are dense


@dataclass(frozen=True)
class RopeScaling:
    """Llama 3's: slow channels turn `factor` times slower, and fast ones keep their speed."""

    factor: float
    low_freq_factor: float  # a slow channel makes fewer turns than this in the original context
    high_freq_factor: float  # a fast one makes more than this
    original_context: int

    def scaled(self, frequencies: Tensor) -> Tensor:
        turns = frequencies * (self.original_context / math.tau)
        band = self.high_freq_factor - self.low_freq_factor
        fastness = ((turns - self.low_freq_factor) / band).clamp(0, 1)
        return torch.lerp(frequencies / self.factor, frequencies, fastness)


@dataclass(frozen=True)
class Architecture:
    vocabulary: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    ffn_width: int
    qkv_bias: bool
    rope_theta: float
    norm_eps: float
    head_dim: int | None = None  # None: the heads share the width
    rotary_dim: int | None = None  # None: all channels of a head rotate
    head_norms: bool = False  # an RMS norm on each query and key head
    experts: Experts | None = None
    tied_head: bool = False  # the output layer is the embedding matrix
    rope_scaling: RopeScaling | None = None

    @property
    def head_width(self) -> int:
        return self.head_dim or self.width // self.heads

    @property
    def rotary_width(self) -> int:
        return self.rotary_dim or self.head_width
