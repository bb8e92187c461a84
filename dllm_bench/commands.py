"""What each command does. Each returns its exit status, and imports only what it needs."""

import logging
from itertools import takewhile
from pathlib import Path

from tabulate import tabulate

from dllm_bench.config.groups import group_config, names_in
from dllm_bench.config.overrides import sweep_points
from dllm_bench.config.pairs import decoder_class, models_of
from dllm_bench.config.resolve import resolve_runs
from dllm_bench.errors import BenchError
from dllm_bench.runs.folder import MANIFEST, RunFolder

logger = logging.getLogger(__name__)


def run(overrides: list[str], multirun: bool) -> int:
    specs = resolve_runs(overrides, multirun)

    from dllm_bench.report.summary import readable_runs, summary_row, to_frame
    from dllm_bench.report.terminal import render
    from dllm_bench.runs.plan import plan_runs
    from dllm_bench.runs.runner import execute_all

    plans = plan_runs(specs)
    failures = execute_all(plans)
    stored = [
        each for each in plans if each.path not in failures and (each.path / MANIFEST).exists()
    ]
    if not stored:
        return 1
    roots = sorted({plan.path.parent for plan in stored})
    others = [each for root in roots for each in readable_runs(root)[0]]
    rows = [
        summary_row(RunFolder(plan.path), others, only=[job.id for job in plan.jobs])
        for plan in stored
    ]
    print(render(to_frame(rows)))
    for root in roots:
        logger.info("Stored in %s; `dllm-bench report %s` writes summary.csv.", root, root)
    if errors := sum(row["errors"] for row in rows):
        logger.error("%d items failed and have no score. The same command retries them.", errors)
    return int(bool(failures or errors))


def report(root: Path) -> int:
    from dllm_bench.report.summary import readable_runs, write_summary
    from dllm_bench.report.terminal import render

    runs, unreadable = readable_runs(root)
    if runs:
        print(render(write_summary(root, runs)))
        logger.info("Wrote %s", root / "summary.csv")
    return int(bool(unreadable))


def regrade(root: Path, overrides: list[str]) -> int:
    from dllm_bench.report.summary import readable_runs, write_summary
    from dllm_bench.report.terminal import render
    from dllm_bench.runs import regrading

    [values] = sweep_points(overrides, multirun=False)
    runs, failures = readable_runs(root)
    regrading.check_overrides(runs, values)
    for run, task in [(run, regrading.task_for(run, values)) for run in runs]:
        try:
            regrading.regrade(run, task)
        except BenchError as error:
            logger.error("%s was not graded: %s", run.path.name, error)
            failures += 1
    if not runs:
        return 1
    summary = write_summary(root, [RunFolder(run.path) for run in runs])
    print(render(summary))
    return int(bool(failures or (summary["graded"] < summary["n"]).any()))


def lm_eval(arguments: list[str]) -> int:
    from dllm_bench.bridges.lm_eval_tasks import require_lm_eval

    require_lm_eval()
    from dllm_bench.bridges.lm_eval_model import evaluate

    overrides = list(takewhile(lambda each: not each.startswith("-"), arguments))
    evaluate(overrides, arguments[len(overrides) :])
    return 0


def train_routers(overrides: list[str]) -> int:
    from dllm_bench.routers import training
    from dllm_bench.routers.recipe import plan_recipes

    routers = training.train_routers(plan_recipes(overrides))
    rows = [
        {key: each.header[key] for key in ("kind", "length", "prompts", "epochs")}
        | {f"{key} loss": value for key, value in each.header["validation_loss"].items()}
        | (each.header["calibration"] or {})
        for each in routers
    ]
    print(tabulate(rows, headers="keys", floatfmt=".4f"))
    folder = routers[0].path.parent
    is_elsewhere = any(each.lstrip("+").startswith("output_dir=") for each in overrides)
    logger.info("Stored in %s%s.", folder, f"; pass decoder.routers={folder}" * is_elsewhere)
    return 0


def check(overrides: list[str]) -> int:
    from dllm_bench.conformance import check_decoder

    findings = check_decoder(overrides)
    print(
        tabulate(
            [(name, f"FAILED: {fault}" if fault else "ok") for name, fault in findings.items()]
        )
    )
    return int(any(findings.values()))


def list_choices() -> int:
    models = {name: group_config("model", name) for name in names_in("model")}
    rows = [(name, config.get("kind"), config["source"]) for name, config in models.items()]
    print(tabulate(rows, headers=["model", "kind", "source"]), end="\n\n")
    rows = [
        (name, ", ".join(sorted(decoder.options_for(kind))), ", ".join(models_of((kind,))))
        for name, decoder in ((name, decoder_class(name)) for name in names_in("decoder"))
        for kind in decoder.model_kinds
    ]
    widths = [None, 50, 36]
    print(tabulate(rows, headers=["decoder", "options", "models"], maxcolwidths=widths), end="\n\n")
    for group in ("task", "suite", "protocol", "judge", "routers"):
        print(f"{group}: {', '.join(names_in(group))}")
    return 0
