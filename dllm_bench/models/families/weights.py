"""Streams safetensors shards into a network, one tensor at a time."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate, groupby
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from dllm_bench.errors import CheckpointError
from dllm_bench.models.families.formats import Layout, checkpoint_tensors
from dllm_bench.models.networks.transformer import Transformer

PLAIN_FLOATS = {"F16", "BF16", "F32", "F64"}
MAPPED_SHARE = 1 / 256  # of the weights; a shard is opened anew after this much is read
ROPE_TABLE = ".rotary_emb.inv_freq"  # older Llama checkpoints store it; the config implies it
Header = tuple[str, tuple[int, ...]]  # a tensor's dtype and shape


def stored_tensors(shard: Path) -> dict[str, Header]:
    """Reading the header also detects a truncated file."""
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


def check_stored(file: Path, stored: dict[str, Header], places: Mapping[str, Tensor]) -> None:
    """Each tensor of a checkpoint or an adapter must have a place of its shape in the model."""
    for name, (dtype, shape) in stored.items():
        if name not in places:
            raise CheckpointError(f"{file} holds {name}, which its config has no place for.")
        if shape != places[name].shape:
            raise CheckpointError(
                f"{name} in {file} has shape {shape}; "
                f"its config implies {tuple(places[name].shape)}."
            )
        if dtype not in PLAIN_FLOATS:
            raise CheckpointError(f"{name} is {dtype}; quantised weights are not supported.")


def check_complete(source: Path, stored: Iterable[str], needed: Iterable[str]) -> None:
    missing = sorted(set(needed) - set(stored))
    if missing:
        raise CheckpointError(
            f"{source} lacks {len(missing)} of its config's tensors, e.g. {missing[0]}."
        )


def untied(layout: Layout) -> Layout:
    return replace(layout, architecture=replace(layout.architecture, tied_head=False))


def tied_names(layout: Layout) -> list[str]:
    """The two names of a tied matrix. A checkpoint may store it under either, or under both."""
    if not layout.architecture.tied_head:
        return []
    return [layout.format.weight_name("embedding"), layout.format.weight_name("head")]


def match_tensors(layout: Layout, shards: list[Path]) -> dict[str, Path]:
    """The shard of each tensor, once names and shapes are known to fit the config exactly."""
    wanted = checkpoint_tensors(empty_network(untied(layout), torch.float32), layout.format)
    found: dict[str, Path] = {}
    for shard in shards:
        stored = stored_tensors(shard)
        stored = {name: stored[name] for name in stored if not name.endswith(ROPE_TABLE)}
        check_stored(shard, stored, wanted)
        repeated = sorted(stored.keys() & found.keys())
        if repeated:
            raise CheckpointError(f"{repeated[0]} is in both {found[repeated[0]]} and {shard}.")
        found |= dict.fromkeys(stored, shard)
    tied = tied_names(layout)
    optional = tied if found.keys() & tied else []
    check_complete(shards[0].parent, found, wanted.keys() - optional)
    return found


def read_tensor(name: str, shard: Path) -> Tensor:
    with safe_open(shard, "pt") as file:
        return file.get_tensor(name)


def load_transformer(
    layout: Layout,
    shards: list[Path],
    device: torch.device,
    dtype: torch.dtype,
    untie: bool = False,
) -> Transformer:
    """`untie` gives a tied model a head of its own, which starts as a copy of its embeddings."""
    locations = match_tensors(layout, shards)
    tied = tied_names(layout)
    stored = [name for name in tied if name in locations]
    # As in transformers, a stored head that differs from the embeddings beats the config.
    if len(stored) == 2 and not untie:
        untie = not torch.equal(*(read_tensor(name, locations[name]) for name in stored))
    network = empty_network(untied(layout) if untie else layout, dtype).to_empty(device=device)
    views = checkpoint_tensors(network, layout.format)
    for name in tied:
        views.setdefault(name, views[tied[0]])
    # The pages of an open shard stay mapped, and would add up. But opening it for each of a
    # mixture's thousands of small tensors would parse its header as often.
    stretch = MAPPED_SHARE * sum(view.numel() for view in views.values())
    ends = dict(zip(locations, accumulate(views[name].numel() for name in locations), strict=True))
    stretches = groupby(locations, lambda name: (locations[name], ends[name] // stretch))
    for (shard, _), names in stretches:
        with safe_open(shard, "pt") as file:
            for name in names:
                views[name].copy_(file.get_tensor(name))
    for name in set(tied) - set(stored):
        views[name].copy_(views[stored[0]])
    return network
