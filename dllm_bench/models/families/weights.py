"""Streams safetensors shards into a network, one tensor at a time."""

from itertools import accumulate, groupby
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from dllm_bench.errors import CheckpointError
from dllm_bench.models.families.formats import Layout, checkpoint_tensors
from dllm_bench.models.networks.transformer import Transformer

PLAIN_FLOATS = {"F16", "BF16", "F32", "F64"}
MAPPED_SHARE = 1 / 256  # of the weights; a shard is opened anew after this much is read


def stored_tensors(shard: Path) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Each tensor's dtype and shape. Reading the header also detects a truncated file."""
    try:
        with safe_open(shard, "pt") as file:
            parts = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            return {name: (part.get_dtype(), (*part.get_shape(),)) for name, part in parts.items()}
    except (SafetensorError, OSError) as error:
        raise CheckpointError(
            f"{shard} is truncated or damaged ({error}). Download or copy it again."
        ) from None


def empty_network(layout: Layout, dtype: torch.dtype) -> Transformer:
    """The network on the meta device, where it takes no memory."""
    with torch.device("meta"):
        return Transformer(layout.architecture).in_precision(dtype).requires_grad_(False).eval()


def match_tensors(layout: Layout, shards: list[Path]) -> dict[str, Path]:
    """The shard of each tensor, once names and shapes are known to fit the config exactly."""
    wanted = checkpoint_tensors(empty_network(layout, torch.float32), layout.format)
    found: dict[str, Path] = {}
    for shard in shards:
        for name, (dtype, shape) in stored_tensors(shard).items():
            if name not in wanted:
                raise CheckpointError(f"{shard} holds {name}, which its config has no place for.")
            if name in found:
                raise CheckpointError(f"{name} is in both {found[name]} and {shard}.")
            if shape != wanted[name].shape:
                raise CheckpointError(
                    f"{name} in {shard} has shape {shape}; "
                    f"its config implies {tuple(wanted[name].shape)}."
                )
            if dtype not in PLAIN_FLOATS:
                raise CheckpointError(f"{name} is {dtype}; quantised weights are not supported.")
            found[name] = shard
    missing = sorted(wanted.keys() - found.keys())
    if missing:
        raise CheckpointError(
            f"{shards[0].parent} lacks {len(missing)} of its config's tensors, e.g. {missing[0]}."
        )
    return found


def load_transformer(
    layout: Layout, shards: list[Path], device: torch.device, dtype: torch.dtype
) -> Transformer:
    locations = match_tensors(layout, shards)
    network = empty_network(layout, dtype).to_empty(device=device)
    views = checkpoint_tensors(network, layout.format)
    # The pages of an open shard stay mapped, and would add up. But opening it for each of a
    # mixture's thousands of small tensors would parse its header as often.
    stretch = MAPPED_SHARE * sum(view.numel() for view in views.values())
    ends = dict(zip(locations, accumulate(views[name].numel() for name in locations), strict=True))
    stretches = groupby(locations, lambda name: (locations[name], ends[name] // stretch))
    for (shard, _), names in stretches:
        with safe_open(shard, "pt") as file:
            for name in names:
                views[name].copy_(file.get_tensor(name))
    return network
