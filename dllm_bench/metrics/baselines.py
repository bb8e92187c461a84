"""Finds the stored run that another run is compared with."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from dllm_bench.config.values import SAMPLING_KEYS
from dllm_bench.errors import ConfigError
from dllm_bench.hashing import digest
from dllm_bench.metrics.likeness import (
    OTHER_MODEL,
    Aspect,
    decoder_options,
    items_seed,
    model_of,
    unlike_keys,
    unlike_sampling,
    why_unlike,
)
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.timing import took_turns
from dllm_bench.store.folder import RunFolder

RUNS_IN_MEMORY = 8


def decoder_changes(run: RunFolder) -> dict[str, Any]:
    changed = run.manifest["changed"]
    return {key: value for key, value in changed.items() if key.startswith("decoder.")}


def conditions_key(run: RunFolder) -> str:
    """Two protocols that set the same values give the same answers, so the name is left out."""
    return digest(run.manifest["identity"]["conditions"] | {"protocol": None})


def protocol_of(run: RunFolder) -> str:
    return run.manifest["names"]["protocol"]


def decoder_presets(protocol: str, names: dict[str, str]) -> dict[str, Any]:
    """The decoder options that a protocol's file sets for this model, task and decoder."""
    # Imported late, because most reports never need Hydra.
    from dllm_bench.config.compose import group_config
    from dllm_bench.config.presets import preset_values

    configs = {"model": {}, "task": {}, "protocol": group_config("protocol", protocol)}
    values = preset_values(configs, {"judge": ""} | names | {"protocol": protocol})
    return {key: value for key, value in values.items() if key.startswith("decoder.")}


def can_stand_in(other: RunFolder, run: RunFolder) -> bool:
    """Whether `other` has the options that the protocol of `run` would give its decoder."""
    names = other.manifest["names"]
    try:
        return decoder_presets(protocol_of(other), names) == decoder_presets(
            protocol_of(run), names
        )
    except ConfigError:
        # A user's protocol file may be absent, which leaves the options that both runs stored.
        ours, theirs = (side.manifest["identity"]["decoder_options"] for side in (run, other))
        return all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys() - {"_target_"})


def decoder_of(run: RunFolder) -> str:
    return run.manifest["names"]["decoder"]


def has_settings_of(run: RunFolder, baseline: RunFolder) -> bool:
    """Whether `run` samples as `baseline` does, and has every option that was changed there."""
    options = decoder_options(run.manifest)
    has_changes = decoder_changes(baseline).items() <= options.items()
    return has_changes and not unlike_sampling(run.manifest, baseline.manifest)


def count_unlike_options(run: RunFolder, other: RunFolder) -> int:
    ours = decoder_options(run.manifest)
    theirs = decoder_options(other.manifest)
    return sum(ours[key] != theirs[key] for key in ours.keys() & theirs.keys())


def meant_to_differ(run: RunFolder, baseline: RunFolder | None) -> list[str]:
    """What the likeness function is to ignore between a run and the baseline that it was given."""
    is_other_model = baseline is not None and model_of(run.manifest) != model_of(baseline.manifest)
    return [OTHER_MODEL] if is_other_model else []


def baseline_names(run: RunFolder) -> dict[str, str]:
    """The model, decoder and task of the run's baseline."""
    names = run.manifest["names"]
    own = {"model": names["model"], "decoder": run.manifest["config"]["baseline"]}
    return (run.manifest.get("other_baseline") or own) | {"task": names["task"]}


def seeds_of(run: RunFolder) -> tuple[int, int]:
    return run.manifest["config"]["seed"], items_seed(run.manifest)


class Baselines:
    """Finds each run's baseline among some runs: the baseline decoder with the same settings.

    It is on the run's own model, unless the run was given a `baseline_model`.
    """

    def __init__(self, runs: Iterable[RunFolder]) -> None:
        self._runs = list(runs)
        self._by_conditions: defaultdict[str, list[RunFolder]] = defaultdict(list)
        for run in self._runs:
            self._by_conditions[conditions_key(run)].append(run)
        self._read = lru_cache(RUNS_IN_MEMORY)(RunData.read)
        self._is_baseline = cache(self._serves_as_baseline)
        self.of = cache(self._find)

    def nearest(self, run: RunFolder) -> RunFolder | None:
        """For a run with no baseline: the run whose difference from it tells the user why."""
        found = self._named_as_baseline(run)
        if run in found:
            return None

        def distance(other: RunFolder) -> int:
            is_other_seed = run.manifest["config"]["seed"] != other.manifest["config"]["seed"]
            differences = unlike_keys(run.manifest, other.manifest, meant_to_differ(run, other))
            return len(differences) + is_other_seed

        return min(found, key=distance, default=None)

    def on_own_model(self, run: RunFolder) -> RunFolder | None:
        """A baseline under the run's own protocol, or else an equal one under another's name."""
        candidates = [
            other
            for other in self._by_conditions[conditions_key(run)]
            if decoder_of(other) == run.manifest["config"]["baseline"]
            and has_settings_of(run, other)
            and (decoder_of(other) != decoder_of(run) or self._is_baseline(other))
            and (protocol_of(other) == protocol_of(run) or can_stand_in(other, run))
        ]
        return self._best(run, candidates)

    def _find(self, run: RunFolder) -> RunFolder | None:
        if "imported" in run.manifest:
            return self._find_for_import(run)
        if not run.manifest.get("other_baseline"):
            return self.on_own_model(run)
        candidates = [
            other
            for other in self._named_as_baseline(run)
            if seeds_of(other) == seeds_of(run)
            and not unlike_keys(run.manifest, other.manifest, [OTHER_MODEL])
            and decoder_changes(other).keys() <= set(SAMPLING_KEYS)
        ]
        return self._best(run, candidates)

    def _named_as_baseline(self, run: RunFolder) -> list[RunFolder]:
        wanted = baseline_names(run).items()
        return [other for other in self._runs if wanted <= other.manifest["names"].items()]

    def _best(self, run: RunFolder, candidates: list[RunFolder]) -> RunFolder | None:
        if len(candidates) == 1:
            return candidates[0]
        return max(candidates, key=lambda other: self._preference(run, other), default=None)

    def _find_for_import(self, run: RunFolder) -> RunFolder | None:
        """The newest run that has the baseline's name, and the same model, items and seed."""
        config = run.manifest["config"]
        candidates = [
            other
            for other in self._runs
            if decoder_of(other) == config["baseline"]
            and other.manifest["config"]["seed"] == config["seed"]
            and not decoder_changes(other)
            and not unlike_keys(run.manifest, other.manifest)
        ]
        return max(candidates, key=lambda other: other.manifest["created"], default=None)

    def _serves_as_baseline(self, run: RunFolder) -> bool:
        """False for a setting of the baseline decoder's own knob, which is a method of its own."""
        if decoder_changes(run).keys() <= set(SAMPLING_KEYS):
            return True
        alike = self._by_conditions[conditions_key(run)]
        return any(decoder_of(o) != decoder_of(run) and has_settings_of(o, run) for o in alike)

    def _preference(self, run: RunFolder, other: RunFolder) -> tuple[Any, ...]:
        ours = self._read(run)
        theirs = self._read(other)
        ignoring = meant_to_differ(run, other)
        return (
            other.path == run.path,
            protocol_of(other) == protocol_of(run),
            -count_unlike_options(run, other),
            theirs.is_timed == ours.is_timed,
            theirs.asked_batch_size == ours.asked_batch_size,
            why_unlike(ours, theirs, Aspect.TIMES, ignoring) is None,
            took_turns(ours, theirs),
            theirs.device == ours.device,
            why_unlike(ours, theirs, Aspect.SCORES, ignoring) is None,
            other.path.parent == run.path.parent,
            other.manifest["hardware"] == run.manifest["hardware"],
            other.manifest["created"],
        )
