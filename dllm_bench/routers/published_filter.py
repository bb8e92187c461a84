"""Reads Learn2PD's filter in the form in which its authors publish it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dllm_bench.errors import CheckpointError, ConfigError, first_line
from dllm_bench.hashing import hash_files
from dllm_bench.routers.networks import ConfidenceFilter

LAYERS = {"linear1": "layers.0", "linear2": "layers.2"}


@dataclass(frozen=True)
class PublishedFilter:
    content_hash: str
    header: dict[str, Any]
    network: nn.Module

    @classmethod
    def open(cls, file: str, block_length: int) -> "PublishedFilter":
        path = Path(file).expanduser()
        if not path.is_file():
            raise ConfigError(f"decoder.filter={file} is not a file.")
        try:
            stored = torch.load(path, "cpu", weights_only=True)
            weights = {
                f"{ours}.{part}": stored[f"{theirs}.{part}"]
                for theirs, ours in LAYERS.items()
                for part in ("weight", "bias")
            }
            width, size = weights["layers.0.weight"].shape
            network = ConfidenceFilter(size, width)
            network.load_state_dict(weights)
        except Exception as error:  # unpickling a wrong file can raise anything
            raise CheckpointError(
                f"decoder.filter={file} is not a Learn2PD filter: a torch file with a weight and "
                f"a bias for linear1 and linear2 ({first_line(error)})."
            ) from None
        if size != block_length:
            raise ConfigError(
                f"decoder.filter={file} is for blocks of {size}, and decoder.block_length is "
                f"{block_length}."
            )
        return cls(hash_files([path]), {"block_length": size}, network.requires_grad_(False))

    def load(self) -> nn.Module:
        return self.network
