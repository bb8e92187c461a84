"""The rows of the summary: every measure of each run, with its conditions and its totals."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from dllm_bench.metrics import remarks, totals
from dllm_bench.metrics.baselines import Baselines, meant_to_differ
from dllm_bench.metrics.definitions import MEASURES, applies_to
from dllm_bench.metrics.intervals import interval_columns, interval_names
from dllm_bench.metrics.paired import Pairing, timing_facts
from dllm_bench.metrics.recorded import recorded_means, with_recorded
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.scores import CORRECT, JUDGED, further_scores
from dllm_bench.metrics.versions import version_tags
from dllm_bench.store.folder import RunFolder
from dllm_bench.words import option_text

IN_OTHER_COLUMNS = ("model.device", "model.dtype", "task.data")
FACT_COLUMNS = """
    coherence creativity mcnemar_p
    status graded errors error_rate undecoded decoder_errors after_gap
    answer_tokens passes passes_full passes_refresh passes_cached passes_denoise passes_prefill
    passes_append blocks candidates shadows remasked edits flip_pairs flip_scope
    protocol gen_length stop_at_eos seed dtype kernels source data grader
    timed timed_n batch_size device release pass_clock outside_device retimed_items stalled_items
    baseline baseline_model paired_n paired_timed_n side_by_side r_clock
    run folder label version created imported provisional notes
""".split()  # noqa: SIM905
MEASURE_COLUMNS = [measure.column for measure in MEASURES.values()]
INTERVAL_COLUMNS = [name for column in MEASURE_COLUMNS for name in interval_names(column)]
# These are always present. The graders' further scores follow them.
COLUMNS = ["model", "decoder", "task", "options", "n"]
COLUMNS += MEASURE_COLUMNS + FACT_COLUMNS + INTERVAL_COLUMNS
# The columns of the items, as `load_results` gives them.
OF_RUN = ["model", "decoder", "task", "options", "protocol", "seed", "run"]
OF_SAMPLE = ["text", "answer_tokens", "passes", "seconds", "flops"]
ITEM_COLUMNS = [*OF_RUN, "folder", "id", "prompt", "correct", "extracted", *OF_SAMPLE]
ITEM_COLUMNS += ["tpf", "error", "counted"]
# No value that a decoder records may take one of these names, which the terminal's headings join.
RESERVED = {*COLUMNS, *ITEM_COLUMNS, *(measure.words for measure in MEASURES.values())}


def folder_of(run: RunFolder, root: Path) -> str:
    return run.path.relative_to(root).parent.as_posix()


def label_of(run: RunFolder) -> str:
    """What the decoder's file calls it, or else that file's name."""
    return run.manifest.get("display", {}).get("label") or run.manifest["names"]["decoder"]


def describe(run: RunFolder) -> dict[str, Any]:
    manifest = run.manifest
    conditions = manifest["identity"]["conditions"]
    changed = manifest["changed"].items()
    options = [option_text(key, value) for key, value in changed if key not in IN_OTHER_COLUMNS]
    return {
        **manifest["names"],
        **{key: conditions[key] for key in ("stop_at_eos", "gen_length", "seed", "dtype")},
        "kernels": conditions.get("kernels"),
        "options": " ".join(options),
        "timed": manifest["identity"]["timed"],
        "source": manifest["config"]["model"]["source"],
        "data": manifest["config"]["task"].get("data") or manifest["config"]["task"].get("hub"),
        "run": run.path.name,
        "label": label_of(run),
        "created": manifest["created"],
        "imported": "imported" in manifest,
        "provisional": manifest.get("provisional"),
    }


def measure_columns(pairing: Pairing, score: str) -> dict[str, float | None]:
    columns: dict[str, float | None] = {}
    for measure in MEASURES.values():
        found = pairing.measure_if_possible(measure, score) if applies_to(measure, score) else None
        if found:
            columns |= interval_columns(measure.column, found.contrast.estimate)
    return columns


def summary_row(
    run: RunFolder, pairing: Pairing, nearest: RunFolder | None = None
) -> dict[str, Any]:
    """`nearest` is a run of the baseline decoder that is too unlike to be this run's baseline."""
    data = pairing.run
    scores = further_scores(data)
    row: dict[str, Any] = scores | describe(run)
    row |= totals.item_totals(data) | totals.work_totals(data) | totals.trace_totals(data)
    row |= totals.timing_conditions(data) | timing_facts(pairing)
    row |= measure_columns(pairing, CORRECT)
    if JUDGED[0] in scores:
        row |= measure_columns(pairing, JUDGED[0])
    row["paired_n"] = len(pairing.keys) or None
    row["mcnemar_p"] = pairing.mcnemar_p()
    # A run may be resumed with other kernels than its identity names.
    kernels = {timing["kernels"] for timing in data.timings.values() if "kernels" in timing}
    row["kernels"] = " + ".join(sorted(kernels)) or row["kernels"]

    notes = remarks.about_items(data) + remarks.about_timings(data)
    if pairing.baseline and not pairing.is_baseline:
        baseline = pairing.baseline.manifest["names"]["decoder"]
        notes += remarks.about_likeness(remarks.reasons_unlike(pairing, pairing), baseline)
        notes += remarks.about_turns(pairing)
        notes += remarks.about_own_timings(pairing)
    elif nearest:
        notes += remarks.about_missing_baseline(data, RunData.read(nearest))
    return row | {"notes": " ".join(notes)}


def summary_rows(
    runs: list[RunFolder], others: list[RunFolder], only: dict[Path, list[str]] | None = None
) -> list[dict[str, Any]]:
    """`others` may hold the baselines; `only` narrows a run to some items.

    Only a few runs are in memory at once.
    """
    baselines = Baselines(others)
    by_baseline = defaultdict(list)
    for run in runs:
        by_baseline[baselines.of(run)].append(run)
    versions = version_tags(runs)
    rows = {}
    recorded = {}
    for baseline, compared in by_baseline.items():
        baseline_data = RunData.read(baseline) if baseline else None
        for run in compared:
            data = RunData.read(run, (only or {}).get(run.path))
            ignoring = meant_to_differ(run, baseline)
            pairing = Pairing(data, data if run == baseline else baseline_data, ignoring)
            row = summary_row(run, pairing, None if baseline else baselines.nearest(run))
            row["baseline"] = baseline.path.name if baseline else None
            row["baseline_model"] = (
                baseline.manifest["names"]["model"] if baseline and ignoring else None
            )
            row["version"] = versions.get(run, "")
            rows[run] = row
            recorded[run] = recorded_means(data)
    return with_recorded([(rows[run], recorded[run]) for run in runs], RESERVED)
