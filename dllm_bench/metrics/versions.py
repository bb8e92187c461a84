"""Tells apart the runs of a decoder whose code or routers were changed between them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from dllm_bench.hashing import digest
from dllm_bench.store.folder import RunFolder

Runs = list[RunFolder]


def grouped(runs: Iterable[RunFolder], key: Callable[[RunFolder], Hashable]) -> list[Runs]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def folder_tag(run: RunFolder) -> str:
    """The start of the hash that names the run's folder."""
    return f"#{run.path.name.rpartition('-')[2][:6]}"


def decoder_key(run: RunFolder) -> str:
    """Equal for the runs of one version of a decoder with the same options."""
    identity = run.manifest["identity"]
    parts = ("decoder", "decoder_options", "decoder_version", "decoder_code", "routers")
    return digest([identity[part] for part in parts])


def setting_key(run: RunFolder) -> str:
    """Equal for the runs that one command line gives, whatever the decoder's file held then."""
    manifest = run.manifest
    names = [manifest["names"][group] for group in ("model", "task", "decoder", "protocol")]
    return digest(names, manifest["changed"], manifest["config"]["gen_length"])


def age_words(count: int) -> list[str]:
    if count == 2:
        return ["older", "newer"]
    return ["oldest", *(f"version {rank} of {count}" for rank in range(2, count)), "newest"]


def version_tags(runs: Iterable[RunFolder]) -> dict[RunFolder, str]:
    """Such as "#3f9c2a (newer)". A run of a decoder that has only one version has no entry."""
    tags: dict[RunFolder, str] = {}
    oldest_first = sorted(runs, key=lambda run: run.manifest["created"])
    for alike in grouped(oldest_first, setting_key):
        versions = grouped(alike, decoder_key)
        if len(versions) > 1:
            for version, age in zip(versions, age_words(len(versions)), strict=True):
                tags |= {run: f"{folder_tag(run)} ({age})" for run in version}
    return tags
