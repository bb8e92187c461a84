"""Run OBA's ablations on `tiny_gemma`, and print the tables of docs/diffusion-gemma.md.

Counts and accuracy come from batched runs on all items; times from a smaller run at batch 1.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tabulate import tabulate

from dllm_bench.config.resolve import resolve_runs
from dllm_bench.metrics.comparison import compare, fitted_alpha
from dllm_bench.metrics.intervals import bootstrap, wilson
from dllm_bench.metrics.promotion import block_diagnostics
from dllm_bench.metrics.totals import RunData, rate, speed
from dllm_bench.runs.folder import RunFolder
from dllm_bench.runs.jsonl import Line
from dllm_bench.runs.plan import plan_runs
from dllm_bench.runs.runner import execute_all

ROWS = {
    "Native": "decoder=vanilla",
    "Native, double canvas": "decoder=vanilla decoder.canvas_length=32",
    "OBA, tokens": "decoder=oba decoder.promote=tokens",
    "OBA, + signal": "decoder=oba decoder.promote=signal",
    "OBA, + time (full)": "decoder=oba",
    "OBA, no warm-up signal": "decoder=oba decoder.warm_up_signal=false",
    "OBA, dense mask": "decoder=oba decoder.mask=dense",
    "FlowBlock, window 2": "decoder=flowblock",
    "FlowBlock, window 3": "decoder=flowblock decoder.window=3",
    "FlowBlock, window 4": "decoder=flowblock decoder.window=4",
}
COUNTED = "seed=0,1,2 limit=200 batch_size=50"
TIMED_ITEMS = 24
BLOCK_COLUMNS = (
    *("passes_per_block", "live_1", "live_2", "live_3", "live_4", "promoted_final_on_entry"),
    *("promoted_final", "fresh_final", "promoted_survival", "fresh_survival"),
)
Pairs = list[tuple[Line, Line]]  # an item under a row's decoder, and under the native one


def run(overrides: str, output: Path) -> list[RunData]:
    common = ["model=tiny_gemma", "trace_items=0", f"output_dir={output}"]
    plans = plan_runs(resolve_runs([*common, *overrides.split()], multirun=True))
    for failure in execute_all(plans).values():
        raise failure
    return [RunData.read(RunFolder(plan.path), [job.id for job in plan.jobs]) for plan in plans]


def graded(runs: list[RunData]) -> list[Line]:
    """Every seed's samples with their verdicts, in an order that all rows share."""
    return [
        each.samples[verdict["id"]] | verdict
        for each in runs
        for verdict in sorted(each.verdicts, key=lambda line: line["id"])
    ]


def split(statistic: Callable[[list[Line], list[Line]], float | None], pairs: Pairs) -> float:
    value = statistic([ours for ours, _ in pairs], [native for _, native in pairs])
    return float("nan") if value is None else value


def estimate(
    pairs: Pairs, statistic: Callable[[list[Line], list[Line]], float | None], digits: int = 2
) -> str:
    values = split(statistic, pairs), *bootstrap(pairs, partial(split, statistic))
    if values[0] != values[0]:
        return ""
    return "{:.{digits}f} [{:.{digits}f}, {:.{digits}f}]".format(*values, digits=digits)


def relative(top: str, bottom: str, ours: list[Line], native: list[Line]) -> float:
    return (rate(ours, top, bottom) or 0) / (rate(native, top, bottom) or 1)


def counted_row(pairs: Pairs, overlaps: bool) -> dict[str, str]:
    right = sum(ours["correct"] for ours, _ in pairs)
    accuracy = (100 * each for each in (right / len(pairs), *wilson(right, len(pairs))))
    return {
        "Accuracy": "{:.1f} [{:.1f}, {:.1f}]".format(*accuracy),
        "Against native": estimate(
            pairs,
            lambda a, b: (
                100 * sum(x["correct"] - y["correct"] for x, y in zip(a, b, strict=True)) / len(a)
            ),
            1,
        ),
        "TPF": estimate(pairs, lambda ours, _: rate(ours, "answer_tokens", "passes")),
        "α": estimate(pairs, lambda a, b: relative("answer_tokens", "passes", a, b) - 1),
        "Fitted α": estimate(pairs, fitted_alpha) if overlaps else "",
    }


def timed_row(ours: RunData, native: RunData) -> dict[str, object]:
    pairs = list(zip(graded([ours]), graded([native]), strict=True))
    compared = compare(ours, native)
    return {
        "Decode TPS": round(speed(ours)["decode_tps"]),
        "r": estimate(pairs, partial(relative, "decode_seconds", "passes")),
        "α − (r − 1)": compared["break_even_margin"],
        "Predicted speed-up": compared["predicted_speedup"],
        "Measured": estimate(pairs, partial(relative, "answer_tokens", "decode_seconds")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("results/runs/oba-ablation"))
    output = parser.parse_args().output
    counted = {name: graded(run(f"{row} {COUNTED}", output)) for name, row in ROWS.items()}
    # A few items under each decoder in turn, so that a drift in the machine's speed hits all.
    for limit in range(4, TIMED_ITEMS + 1, 4):
        timed = {name: run(f"{row} limit={limit}", output)[0] for name, row in ROWS.items()}
    tables: list[list[dict[str, object]]] = [[], [], []]
    for name, samples in counted.items():
        pairs = list(zip(samples, counted["Native"], strict=True))
        diagnostics = block_diagnostics(samples)
        tables[0].append({"": name, **counted_row(pairs, not name.startswith("Native"))})
        tables[1].append({"": name, **timed_row(timed[name], timed["Native"])})
        tables[2].append({"": name, **{key: diagnostics[key] for key in BLOCK_COLUMNS}})
    for table, number_format in zip(tables, (".2f", ".2f", ".1f"), strict=True):
        print(tabulate(table, headers="keys", tablefmt="github", floatfmt=number_format), "\n")
    print("Timed on:", *timed["Native"].devices)


if __name__ == "__main__":
    main()
