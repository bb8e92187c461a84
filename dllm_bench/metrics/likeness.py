"""Decides whether two runs may be compared: they must be alike in all but what is compared."""

import json
from collections.abc import Collection
from enum import Enum, auto
from typing import Any

from dllm_bench.config.values import SAMPLING_KEYS
from dllm_bench.metrics.run_data import RunData, Setup
from dllm_bench.metrics.timing import had_to_leave_graphs, ran_in_graphs, setups_of, took_turns

# The conditions whose values are hashes, which would tell a reader nothing.
HASHED = {
    "model_revision": "the model's weights",
    "data_hash": "the task's data",
    "task_code": "the task's code",
    "engine_code": "the engine's code",
}
OTHER_MODEL = "model"  # among the options that are meant to differ, it lets two models be compared
# What two models' runs must share, besides the task's options. The rest is each model's own.
SHARED_BY_MODELS = {
    *("task", "data_hash", "task_code", "gen_length"),
    *("engine_code", "dtype", "device_type"),
}
LONGEST_VALUE = 40
OUTSIDE_GRAPHS = (
    "The requests of {} could not run in CUDA graphs, and those of {} did. So their times are not "
    "comparable, while their FLOPs are."
)
REGRADE = "Run `dllm-bench regrade` on their folder, so that one grader scores all the answers."
REJUDGE = "Run `dllm-bench regrade` with judge.model=NAME, so that one model judges them all."


class Aspect(Enum):
    """What is compared. Scores and times need more in common than counts do."""

    COUNTS = auto()
    SCORES = auto()
    TIMES = auto()


def why_unlike(
    run: RunData, other: RunData, aspect: Aspect, ignoring: Collection[str] = ()
) -> str | None:
    """None if the two may be compared. Otherwise a sentence or two that name the difference.

    `ignoring` holds the options that are meant to differ, such as the knob of a frontier.
    """
    differences = unlike_settings(run, other, ignoring)
    if differences:
        return f"They differ in {' and '.join(differences)}."
    # Each model has its own tokens for a prompt.
    if model_of(run.manifest) == model_of(other.manifest) and have_other_prompts(run, other):
        return "Their prompts differ. Run both again with one command."
    if aspect is Aspect.SCORES:
        return unlike_grading(run, other)
    return unlike_timing(run, other) if aspect is Aspect.TIMES else None


def model_of(manifest: dict[str, Any]) -> str:
    return manifest["identity"]["conditions"]["model"]


def items_seed(manifest: dict[str, Any]) -> int:
    conditions = manifest["identity"]["conditions"]
    return conditions.get("data_seed", conditions["seed"])


def has_full_batch(manifest: dict[str, Any]) -> bool:
    return "full_batch" in manifest["identity"]


def flat_conditions(manifest: dict[str, Any]) -> dict[str, Any]:
    """The conditions of a run's identity as one flat dict, without the seeds."""
    conditions = dict(manifest["identity"]["conditions"])
    options = {f"task.{key}": value for key, value in conditions.pop("task_options").items()}
    return {key: value for key, value in (conditions | options).items() if not key.endswith("seed")}


def decoder_options(manifest: dict[str, Any]) -> dict[str, Any]:
    options = manifest["config"]["decoder"].items()
    return {f"decoder.{name}": value for name, value in options if name != "_target_"}


def unlike_sampling(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """The sampling options that the user set otherwise for one of two manifests."""
    ours = decoder_options(first)
    theirs = decoder_options(second)
    changed = first["changed"] | second["changed"]
    shared = [key for key in SAMPLING_KEYS if key in changed and key in ours and key in theirs]
    return [key for key in shared if ours[key] != theirs[key]]


def difference_text(key: str, ours: Any, theirs: Any) -> str:
    if key in HASHED:
        return HASHED[key]
    first, second = (
        value if isinstance(value, str) else json.dumps(value) for value in (ours, theirs)
    )
    name = key.removeprefix("decoder.")
    if max(len(first), len(second)) > LONGEST_VALUE or not (first + second).isprintable():
        return name
    return f"{name} ({first} against {second})"


def unlike_keys(
    first: dict[str, Any], second: dict[str, Any], ignoring: Collection[str] = ()
) -> list[str]:
    """The conditions and sampling options in which two manifests differ, besides the seeds."""
    ours = flat_conditions(first)
    theirs = flat_conditions(second)
    if "imported" in first or "imported" in second:  # nothing else is known of its answers
        known = [key for key in ("model", "task", "data_hash") if key not in ignoring]
        return [key for key in known if ours[key] != theirs[key]]
    # Two protocols that set the same values give the same answers.
    keys = [key for key in ours | theirs if key != "protocol" and ours.get(key) != theirs.get(key)]
    if OTHER_MODEL in ignoring and model_of(first) != model_of(second):
        keys = [key for key in keys if key in SHARED_BY_MODELS or key.startswith("task.")]
    return [key for key in keys + unlike_sampling(first, second) if key not in ignoring]


def unlike_settings(run: RunData, other: RunData, ignoring: Collection[str] = ()) -> list[str]:
    keys = unlike_keys(run.manifest, other.manifest, ignoring)
    ours = flat_conditions(run.manifest) | decoder_options(run.manifest)
    theirs = flat_conditions(other.manifest) | decoder_options(other.manifest)
    differences = [difference_text(key, ours.get(key), theirs.get(key)) for key in keys]
    if set(run.seeds).isdisjoint(other.seeds):
        differences.append(difference_text("seed", run.seeds[0], other.seeds[0]))
    elif model_of(run.manifest) != model_of(other.manifest) and run.seeds[0] == other.seeds[0]:
        # It draws the shots too. On one model, the prompts' tokens would show the difference.
        seeds = [items_seed(side.manifest) for side in (run, other)]
        if seeds[0] != seeds[1]:
            differences.append(difference_text("data_seed", *seeds))
    return differences


def have_other_prompts(run: RunData, other: RunData) -> bool:
    if "imported" in run.manifest or "imported" in other.manifest:
        return False
    keys = run.samples.keys() & other.samples.keys()
    return any(run.samples[key]["prompt_hash"] != other.samples[key]["prompt_hash"] for key in keys)


def graders_of(run: RunData) -> set[str]:
    return {f"{line['grader']} v{line['grader_version']}" for line in run.verdicts.values()}


def verdict_values(run: RunData, field: str) -> set[str]:
    """Without the verdicts that lack the field."""
    return {line[field] for line in run.verdicts.values() if line.get(field)}


def judges_of(run: RunData) -> set[str]:
    """The models that really answered, which a service may choose itself."""
    return verdict_values(run, "judge_model")


def grading_options(run: RunData) -> str:
    """What the config says of the grading, for verdicts that were stored without its hash."""
    task = run.manifest["config"]["task"]
    judge = task.get("judge") or {}
    options = [task.get("grader"), task.get("stop"), judge.get("base_url"), judge.get("model")]
    return json.dumps(options)


def unlike_grading(*runs: RunData) -> str | None:
    """Given one run, it says whether that run's own verdicts can be averaged."""
    graded = [run for run in runs if run.verdicts]
    graders = {grader for run in graded for grader in graders_of(run)}
    if len(graders) > 1:
        return f"The graders differ ({' and '.join(sorted(graders))}). {REGRADE}"
    judges = {judge for run in graded for judge in judges_of(run)}
    if len(judges) > 1:
        return f"The judges differ ({' and '.join(sorted(judges))}). {REJUDGE}"
    hashes = [verdict_values(run, "grading") for run in graded]
    gradings = set[str]().union(*hashes)
    options = set() if all(hashes) else {grading_options(run) for run in graded}
    if len(gradings) > 1 or len(options) > 1:
        return f"The grader's options or code differ. {REGRADE}"
    return None


def setup_differences(ours: Setup, theirs: Setup) -> str:
    names = ("devices", "releases", "batch sizes")
    pairs = zip(names, ours, theirs, strict=True)
    return " and ".join(f"different {name} ({a} against {b})" for name, a, b in pairs if a != b)


def unlike_graphs(run: RunData, other: RunData) -> str | None:
    """One such answer rules all out, since the others would be no fair sample."""
    if run is other:
        return None
    for outside, inside in ((run, other), (other, run)):
        if had_to_leave_graphs(outside) and any(map(ran_in_graphs, inside.timings.values())):
            decoders = (side.manifest["names"]["decoder"] for side in (outside, inside))
            return OUTSIDE_GRAPHS.format(*decoders)
    return None


def unlike_timing(run: RunData, other: RunData) -> str | None:
    are_full = has_full_batch(run.manifest) and has_full_batch(other.manifest)
    if not (are_full or (run.is_timed and other.is_timed)):
        return "Times are compared only between runs that decode one item at a time."
    if not run.setup or not other.setup:
        return None
    reason = unlike_graphs(run, other)
    if reason:
        return reason
    if len(setups_of([run, other])) == 1 or took_turns(run, other):
        return None
    return (
        f"They were timed with {setup_differences(run.setup, other.setup)}. Run both with one "
        "command, which times them in turn."
    )
