"""The summary table: a row for each run, from stored runs alone."""

import json
import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.errors import StorageError
from dllm_bench.metrics import totals
from dllm_bench.metrics.baselines import Baselines
from dllm_bench.metrics.comparison import Pair
from dllm_bench.metrics.dynamics import curves, dynamics
from dllm_bench.metrics.estimates import further_scores, interval_columns, score_estimate
from dllm_bench.metrics.promotion import block_diagnostics
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.timing import stall_counts
from dllm_bench.report import remarks
from dllm_bench.report.files import csv_text, write_file
from dllm_bench.report.versions import version_tags
from dllm_bench.store.folder import RunFolder, find_runs

logger = logging.getLogger(__name__)
LONGEST_OPTION = 40
IN_OTHER_COLUMNS = ("model.device", "model.dtype", "task.data")
CURVE_COLUMNS = ["run", "completion", "passes", "flip_rate", "entropy", "tokens_per_pass"]
# Always present, in this order; the graders' further scores follow.
COLUMNS = """
    model decoder task options n accuracy tpf tps speedup throughput flip_rate alpha alpha_fit r
    break_even_margin stop_at_eos status graded errors error_rate empty_rate cut_off_rate
    unparsed_rate tpf_serving tpf_canvas decode_tps latency_ratio flip_rate_canvas flip_pairs
    flip_scope answer_tokens passes protocol gen_length seed timed dtype device source data grader
    baseline paired_n run coherence creativity
    decode_speedup predicted_speedup break_even_margin_fit passes_full passes_refresh passes_cached
    passes_denoise passes_prefill passes_append blocks passes_per_block live_1 live_2 live_3 live_4
    promoted_final promoted_final_on_entry fresh_final promoted_survival fresh_survival
    flip_rate_overall delay delay_1 delay_3 delay_5 delay_10 decoder_overhead
    accuracy_low accuracy_high accuracy_change accuracy_change_low accuracy_change_high mcnemar_p
    speedup_low speedup_high kernels folder side_by_side retimed_items stalled_items
    pass_clock outside_device r_clock r_wall positions_per_token candidates shadows remasked edits
    batch_size release timed_n paired_timed_n undecoded decoder_errors after_gap label version
    created notes
""".split()  # noqa: SIM905


def option_text(key: str, value: Any) -> str:
    text = value if isinstance(value, str) and value.isprintable() else json.dumps(value)
    return f"{key}={text if len(text) <= LONGEST_OPTION else f'...{text[-LONGEST_OPTION:]}'}"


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
    }


def paired_columns(pair: Pair) -> dict[str, Any]:
    columns = pair.columns()
    if pair.baseline is pair.run:
        return columns
    change, p = pair.score_change()
    columns |= interval_columns("accuracy_change", change)
    columns |= interval_columns("speedup", pair.timed_rate("answer_tokens", "seconds"))
    return columns | {"mcnemar_p": p}


def summary_row(
    run: RunFolder, data: RunData, pair: Pair | None, nearest: RunFolder | None = None
) -> dict[str, Any]:
    """`nearest` is a run of the baseline decoder that is too unlike to be this run's baseline."""
    row = describe(run) | totals.quality(data) | totals.speed(data)
    row |= interval_columns("accuracy", score_estimate(data))
    row |= dynamics(list(data.traces.values()))
    row |= block_diagnostics(data.samples.values()) | stall_counts(data)
    # A run that an earlier release began may go on with other kernels than its identity names.
    kernels = {timing["kernels"] for timing in data.timings.values() if "kernels" in timing}
    row["kernels"] = " + ".join(sorted(kernels)) or row["kernels"]
    notes = remarks.about_items(data) + remarks.about_timings(data)
    if pair:
        row |= paired_columns(pair)
        if pair.baseline is not data:
            baseline = pair.baseline.manifest["names"]["decoder"]
            notes += remarks.about_likeness(remarks.reasons_unlike(pair, pair), baseline)
            notes += remarks.about_turns(pair)
    elif nearest:
        notes += remarks.about_missing_baseline(data, RunData.read(nearest))
    return further_scores(data) | row | {"notes": " ".join(notes)}


def summary_rows(
    runs: list[RunFolder], others: list[RunFolder], only: dict[Path, list[str]] | None = None
) -> list[dict[str, Any]]:
    """`others` may hold the baselines; `only` narrows a run to some items.

    Only a few runs are in memory at once.
    """
    baselines, by_baseline = Baselines(others), defaultdict(list)
    for run in runs:
        by_baseline[baselines.of(run)].append(run)
    rows, versions = {}, version_tags(runs)
    for baseline, compared in by_baseline.items():
        theirs = RunData.read(baseline) if baseline else None
        for run in compared:
            is_read = run == baseline and not only
            data = theirs if theirs and is_read else RunData.read(run, (only or {}).get(run.path))
            pair = Pair(data, data if run == baseline else theirs) if theirs else None
            row = summary_row(run, data, pair, None if pair else baselines.nearest(run))
            row["baseline"] = baseline.path.name if baseline else None
            rows[run] = row | {"version": versions.get(run, "")}
    return [rows[run] for run in runs]


def to_frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    further = sorted({name for row in rows for name in row} - set(COLUMNS))
    frame = pd.DataFrame(rows, columns=COLUMNS + further)
    return frame.astype(dict.fromkeys(("paired_n", "paired_timed_n", "flip_pairs"), "Int64"))


def readable_runs(root: Path) -> tuple[list[RunFolder], int]:
    """The readable runs below `root`, and the number of unreadable ones."""
    found, readable = find_runs(root), []
    for run in found:
        try:
            run.manifest  # noqa: B018
        except StorageError as error:
            logger.warning("Left out of the report: %s", error)
        else:
            readable.append(run)
    return readable, len(found) - len(readable)


def folder_of(run: RunFolder, root: Path) -> str:
    return run.path.relative_to(root).parent.as_posix()


def summary_frame(root: Path, runs: list[RunFolder]) -> pd.DataFrame:
    """Its index holds each row's place in `runs`."""
    frame = to_frame(summary_rows(runs, runs))
    frame["folder"] = [folder_of(run, root) for run in runs]
    return frame.sort_values(
        ["model", "task", "decoder", "options", "batch_size", "seed", "created"]
    )


def write_summary(root: Path, runs: list[RunFolder]) -> pd.DataFrame:
    frame = summary_frame(root, runs).reset_index(drop=True)
    stages = [
        {"run": run.path.name} | row
        for run in runs
        for row in curves(list(RunData.read(run).traces.values()))
    ]
    write_file(root / "summary.csv", csv_text(frame))
    write_file(root / "curves.csv", csv_text(pd.DataFrame(stages, columns=CURVE_COLUMNS)))
    return frame
