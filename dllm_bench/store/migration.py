"""Turns what format version 1 stored into format 2, as it is read. No folder moves.

Two releases wrote version 1. The files of claims, frontiers and routers still have that version.
"""

import re
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from dllm_bench.hashing import digest
from dllm_bench.store.jsonl import Line

Manifest = dict[str, Any]
OPENED_TOGETHER_SECONDS = 2
FIRST_RELEASE = "the first release"
SECOND_RELEASE = "0.1.0"
ADDED_TO_MANIFEST: Manifest = {"data_revision": None, "display": {}, "sources": []}
ADDED_TO_SAMPLE = {"stalled_seconds": 0.0, "candidates": 0, "shadows": 0, "remasked": 0, "edits": 0}
# A decoder's config holds these too, but they change no answer of a model that is not uniform.
PATH_OPTIONS = {"routers", "filter"}
UNIFORM_OPTIONS = {
    *("canvas_length", "max_denoising_steps", "t_min", "t_max", "entropy_bound"),
    *("stability_threshold", "confidence_threshold", "promote", "warm_up_signal", "mask"),
}
# The options that the first release lacked, with the values that do what it did.
LACKED_OPTIONS: dict[str, dict[str, Any]] = {
    "dllm_bench.decoders.learn2pd.Learn2Pd": {"predict_end": False},
    "dllm_bench.decoders.adablock.AdaBlock": {
        "delimiter_ids": None,
        "refresh_commits": "threshold",
    },
}
DEPARTURES = {
    "this is the tiny scale": "tiny_scale",
    "the model is substituted": "substituted_model",
}
# The `routers.*` keys that the first release lacked. At their defaults, a recipe's id omits them.
LACKED_ROUTER_KEYS = {"lbs_warm_up_steps", "published_answers"}


def upgraded_manifest(manifest: Manifest) -> Manifest:
    identity = manifest["identity"] | {"decoder_options": every_decoder_option(manifest)}
    upgraded = ADDED_TO_MANIFEST | manifest | {"format_version": 2, "identity": identity}
    # The code of a user's task was not hashed, so it stays unknown until the run is resumed.
    if manifest["config"]["task"]["_target_"].startswith("dllm_bench."):
        upgraded.setdefault("task_code", None)
    return upgraded


def every_decoder_option(manifest: Manifest) -> dict[str, Any]:
    """Version 1 left some options out of the identity while they had their defaults."""
    options = manifest["identity"]["decoder_options"]
    if "canvas_length" in options:  # a decoder of uniform-state models, which lost none
        return options
    config = manifest["config"]["decoder"]
    applied = {key: config[key] for key in config if key not in PATH_OPTIONS | UNIFORM_OPTIONS}
    return LACKED_OPTIONS.get(options["_target_"], {}) | applied | options


def upgraded_grid(grid: dict[str, Any]) -> dict[str, Any]:
    """A cell's departures were sentences among its other reasons."""
    cells = []
    for cell in map(dict, grid["cells"]):
        reasons = cell.get("unlike", [])
        cell["departures"] = [DEPARTURES[reason] for reason in reasons if reason in DEPARTURES]
        cell["unlike"] = [reason for reason in reasons if reason not in DEPARTURES]
        cells.append(cell)
    return grid | {"format_version": 2, "cells": cells}


def upgraded_sample(sample: Line) -> Line:
    """Lines are judged one by one, since a resumed run holds lines of both formats."""
    if "release" in sample:
        return sample
    is_second_release = "timing_id" in sample or "candidates" in sample
    release = SECOND_RELEASE if is_second_release else FIRST_RELEASE
    return ADDED_TO_SAMPLE | sample | {"release": release}


def with_ended(sample: Line, gen_length: int) -> Line:
    """Without `ended`, an answer is taken to have ended unless it fills all that was written."""
    if "answer_tokens" not in sample:  # an imported answer
        return sample
    ended = sample["answer_tokens"] < min(gen_length, sample["committed_tokens"])
    return {"ended": ended} | sample


def took_turns_without_ids(manifests: list[Manifest]) -> bool:
    """The first release gave its turns no id, so it is judged by when the runs began."""
    times = [datetime.fromisoformat(manifest["created"]) for manifest in manifests]
    return (max(times) - min(times)).total_seconds() <= OPENED_TOGETHER_SECONDS


def is_replayable(arrays: Collection[str]) -> bool:
    """The first release's earliest traces lack the text of their tokens."""
    return {"token_ids", "answer_tokens", "text", "piece_ids", "pieces"} <= set(arrays)


def shared_frontier_files(root: Path) -> list[Path]:
    """The second release kept all the frontiers of a folder in one file of the same form."""
    return sorted(root.rglob("frontier.json"))


def upgraded_error(error: Line) -> Line:
    """Only its message told whether the decoder was at fault."""
    by_decoder = error.get("error", "").startswith("The decoder ")
    return {"by_decoder": by_decoder, "traceback": None} | error


def upgraded_verdict(
    verdict: Line, stamp: Line, settings: dict[str, Any], row: Line, text: str
) -> Line:
    """Gives a verdict without `grading` the `stamp`, if that stamp's grading made it.

    Version 1 had one hash, `of`, for the grading options, the row and the answer together. So
    only a caller that knows the options can tell. Any other verdict is returned as it is.
    """
    if "grading" in verdict:
        return verdict
    old_stamp = {
        "grader": stamp["grader"],
        "grader_version": stamp["grader_version"],
        "of": digest(settings, row, text)[:16],
    }
    return verdict | stamp if old_stamp.items() <= verdict.items() else verdict


class Checkpoint(Protocol):
    @property
    def revision(self) -> str: ...

    @property
    def hub_id(self) -> str | None: ...

    @property
    def adapter(self) -> object: ...

    @property
    def has_unused_index(self) -> bool: ...

    @property
    def files_hash(self) -> str: ...

    @property
    def equal_commits(self) -> list[str]: ...

    def matches(self, source: str, revision: str | None = None) -> bool: ...


def earlier_revisions(checkpoint: Checkpoint) -> list[str]:
    """What the first release called this content: a hub commit, or a hash of a folder."""
    if checkpoint.adapter or checkpoint.has_unused_index:
        return []  # that release ran other weights than we do
    return checkpoint.equal_commits if checkpoint.hub_id else [checkpoint.files_hash]


def earlier_fingerprints(checkpoint: Checkpoint, extra_conditions: dict[str, Any]) -> list[str]:
    """The first release had none of the extra conditions, so a model with one is another model."""
    return [] if extra_conditions else earlier_revisions(checkpoint)


def is_collapsed_lbs(header: dict[str, Any], min_gain: float) -> bool:
    """The first release's LBS had no warm-up, and may select nothing, with a loss of 0."""
    is_early_lbs = header.get("kind") == "lbs" and "warm_up_steps" not in header
    return is_early_lbs and header.get("validation_loss", {}).get("trained", 0) > -min_gain


def ran_checkpoint(manifest: Manifest, checkpoint: Checkpoint) -> bool:
    """The first release named a model by its hub commit, or by another hash of its folder."""
    if manifest.get("model_content"):
        return manifest["model_content"] == checkpoint.revision
    revision = manifest["identity"]["conditions"]["model_revision"]
    if revision in earlier_revisions(checkpoint):
        return True
    is_commit = re.fullmatch("[0-9a-f]{40}", revision) is not None
    return is_commit and checkpoint.matches(manifest["config"]["model"]["source"], revision)


def renamed_conditions(stored: list[Manifest], planned: Manifest) -> dict[str, Any]:
    """The conditions that these runs, which share theirs, would have if they were planned today.

    Only a plan can tell what they are on this machine. `planned` has its identity and config.
    """
    conditions = stored[0]["identity"]["conditions"]
    wanted = planned["identity"]["conditions"]
    renamed = {}

    # On a GPU, `model.kernels=auto` meant the plain kernels in the first release.
    was_auto = any(run["config"]["model"]["kernels"] == "auto" for run in stored)
    is_auto = planned["config"]["model"]["kernels"] == "auto"
    if was_auto and is_auto and (conditions["kernels"], wanted["kernels"]) == ("plain", "static"):
        renamed["kernels"] = "static"

    # The first resume records the code of a user's task, so that any later edit is noticed.
    code = wanted.get("task_code")
    target = planned["config"]["task"]["_target_"]
    of_this_class = [run for run in stored if run["config"]["task"]["_target_"] == target]
    is_unedited = all(run.get("task_code", code) == code for run in of_this_class)
    if code and "task_code" not in conditions and of_this_class and is_unedited:
        renamed["task_code"] = code
    return renamed
