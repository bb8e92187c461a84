"""The summary table: a row for each run, from stored runs alone."""

import json
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.errors import StorageError
from dllm_bench.metrics import totals
from dllm_bench.metrics.comparison import compare, find_baseline
from dllm_bench.metrics.dynamics import curves, dynamics
from dllm_bench.metrics.promotion import block_diagnostics
from dllm_bench.metrics.totals import RunData
from dllm_bench.runs.folder import TRACES, RunFolder, find_runs
from dllm_bench.runs.jsonl import replace_file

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
""".split()  # noqa: SIM905


def describe(run: RunFolder) -> dict[str, Any]:
    manifest = run.manifest
    conditions = manifest["identity"]["conditions"]
    options = []
    for key, value in manifest["changed"].items():
        if key in IN_OTHER_COLUMNS:
            continue
        text = value if isinstance(value, str) and value.isprintable() else json.dumps(value)
        short = text if len(text) <= LONGEST_OPTION else f"...{text[-LONGEST_OPTION:]}"
        options.append(f"{key}={short}")
    return {
        **manifest["names"],
        **{key: conditions[key] for key in ("stop_at_eos", "gen_length", "seed", "dtype")},
        "options": " ".join(options),
        "timed": manifest["identity"]["timed"],
        "source": manifest["config"]["model"]["source"],
        "data": manifest["config"]["task"].get("data") or manifest["config"]["task"].get("hub"),
        "run": run.path.name,
    }


def summary_row(
    run: RunFolder, others: list[RunFolder], only: Collection[str] | None = None
) -> dict[str, Any]:
    """`others` may hold its baseline; `only` narrows the row to some items."""
    data = RunData.read(run, only)
    row = describe(run) | totals.quality(data) | totals.speed(data) | dynamics(data.traces)
    row |= block_diagnostics(data.samples.values())
    if baseline := find_baseline(run, others):
        row |= {"baseline": baseline.path.name} | compare(data, RunData.read(baseline, only))
    return totals.scores(data) | row


def to_frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    further = sorted({name for row in rows for name in row} - set(COLUMNS))
    frame = pd.DataFrame(rows, columns=COLUMNS + further)
    return frame.astype({"paired_n": "Int64", "flip_pairs": "Int64"})


def readable_runs(root: Path) -> tuple[list[RunFolder], int]:
    """The runs below `root` that open, and how many do not."""
    found, readable = find_runs(root), []
    for run in found:
        try:
            run.manifest  # noqa: B018
        except StorageError as error:
            logger.warning("Left out: %s", error)
        else:
            readable.append(run)
    return readable, len(found) - len(readable)


def write_summary(root: Path, runs: list[RunFolder]) -> pd.DataFrame:
    frame = to_frame([summary_row(run, runs) for run in runs])
    frame = frame.sort_values(["model", "task", "decoder", "options", "seed"], ignore_index=True)
    stages = [
        {"run": run.path.name} | row for run in runs for row in curves([*run.read(TRACES).values()])
    ]
    write_csv(root / "summary.csv", frame)
    write_csv(root / "curves.csv", pd.DataFrame(stages, columns=CURVE_COLUMNS))
    return frame


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    try:
        replace_file(path, frame.to_csv(index=False).encode())
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from None
