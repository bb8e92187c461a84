"""Run OBA's ablations on `tiny_gemma`, and print the tables of docs/diffusion-gemma.md.

Counts and accuracy come from batched runs on all items; times from a smaller run at batch 1.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tabulate import tabulate

from dllm_bench.config.resolve import resolve_runs
from dllm_bench.engine.loop import Engine
from dllm_bench.metrics.comparison import fitted_alpha
from dllm_bench.metrics.intervals import bootstrap, wilson
from dllm_bench.metrics.promotion import block_diagnostics
from dllm_bench.metrics.totals import RunData, rate
from dllm_bench.models.hardware import devices_name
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
TIMED_ITEMS = 80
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
    if math.isnan(values[0]):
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


def timed() -> dict[str, list[Line]]:
    """Each item under every decoder in turn, so that a drift in the machine's speed hits all."""
    common = ["model=tiny_gemma", f"limit={TIMED_ITEMS}"]
    plans = plan_runs([resolve_runs([*common, *row.split()])[0] for row in ROWS.values()])
    model, jobs = plans[0].loader.load(), plans[0].jobs
    engines = [Engine(model, plan.spec.decoder, plan.spec.settings) for plan in plans]
    for engine in engines:
        engine.warm_up(jobs[0])
    by_item = [[vars(next(engine.run([job]))[1]) for engine in engines] for job in jobs]
    print("Timed on:", devices_name(model.devices))
    return dict(zip(ROWS, map(list, zip(*by_item, strict=True)), strict=True))


def timed_row(pairs: Pairs, overlaps: bool) -> dict[str, object]:
    r = partial(relative, "decode_seconds", "passes")
    tpf_ratio = split(partial(relative, "answer_tokens", "passes"), pairs)
    return {
        "Decode TPS": round(rate([a for a, _ in pairs], "answer_tokens", "decode_seconds") or 0),
        "r": estimate(pairs, r),
        "α − (r − 1)": tpf_ratio - split(r, pairs),
        "Predicted": (1 + split(fitted_alpha, pairs)) / split(r, pairs) if overlaps else None,
        "Measured": estimate(pairs, partial(relative, "answer_tokens", "decode_seconds")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("results/runs/oba-ablation"))
    output = parser.parse_args().output
    counted = {name: graded(run(f"{row} {COUNTED}", output)) for name, row in ROWS.items()}
    times = timed()
    tables: list[list[dict[str, object]]] = [[], [], []]
    for name, samples in counted.items():
        pairs = list(zip(samples, counted["Native"], strict=True))
        timed_pairs = list(zip(times[name], times["Native"], strict=True))
        overlaps = not name.startswith("Native")
        diagnostics = block_diagnostics(samples)
        tables[0].append({"": name, **counted_row(pairs, overlaps)})
        tables[1].append({"": name, **timed_row(timed_pairs, overlaps)})
        tables[2].append({"": name, **{key: diagnostics[key] for key in BLOCK_COLUMNS}})
    for table, number_format in zip(tables, (".2f", ".2f", ".1f"), strict=True):
        print(tabulate(table, headers="keys", tablefmt="github", floatfmt=number_format), "\n")


if __name__ == "__main__":
    main()
