"""What each command does. Each returns its exit status, and imports only what it needs."""

import logging
from itertools import takewhile
from pathlib import Path

from tabulate import tabulate

from dllm_bench.config.groups import group_config, names_in
from dllm_bench.config.launch import split_launch, take
from dllm_bench.config.overrides import sweep_points
from dllm_bench.config.pairs import decoder_class, models_of
from dllm_bench.config.resolve import resolve_runs
from dllm_bench.errors import BenchError
from dllm_bench.runs.folder import RunFolder
from dllm_bench.runs.outcome import carry_out

logger = logging.getLogger(__name__)


def run(overrides: list[str], multirun: bool) -> int:
    hydra, given = take(overrides, "hydra")
    launch, overrides = split_launch(given)
    specs = resolve_runs(overrides, multirun)
    if hydra:
        from dllm_bench.runs.launcher import launch_jobs

        outcome = launch_jobs(specs, given, hydra)
        for failure in dict.fromkeys(outcome.failures):
            logger.error("A job failed: %s", failure)
    else:
        outcome = carry_out(specs, launch)
    if not outcome.stored:
        return 1

    from dllm_bench.report.summary import readable_runs, summary_rows, to_frame
    from dllm_bench.report.terminal import render
    from dllm_bench.report.tracking import Tracked, sweep_name, track

    roots = sorted({path.parent for path in outcome.stored})
    others = [each for root in roots for each in readable_runs(root)[0]]
    rows = summary_rows([RunFolder(path) for path in outcome.stored], others, outcome.stored)
    print(render(to_frame(rows)), flush=True)
    for root in roots:
        logger.info("Stored in %s; `dllm-bench report %s` makes tables and figures.", root, root)
        group = sweep_name(root, overrides)
        track(root, (Tracked(p, group) for p in outcome.stored if p.parent == root), launch.wandb)
    if errors := sum(row["errors"] for row in rows):
        logger.error("%d items failed and have no score. The same command retries them.", errors)
    return int(bool(outcome.failures or errors))


def reproduce(overrides: list[str], dry_run: bool) -> int:
    from dllm_bench.reproduce.cells import plan_tables
    from dllm_bench.reproduce.papers import Request
    from dllm_bench.reproduce.printing import plan_text

    launch, overrides = split_launch(overrides)
    request = Request.parse(overrides)
    tables = plan_tables(request)
    print("\n".join(map(plan_text, tables)), flush=True)

    from dllm_bench.reproduce.pipeline import Pipeline
    from dllm_bench.workers.choice import Workers

    with Workers(launch) as workers:
        pipeline = Pipeline(request, tables, launch, workers)
        pipeline.check()
        return 0 if dry_run or request.choices.dry_run else pipeline.run()


def report(root: Path) -> int:
    from dllm_bench.report.summary import readable_runs
    from dllm_bench.report.terminal import render
    from dllm_bench.report.writing import write_report

    runs, unreadable = readable_runs(root)
    if runs:
        written = write_report(root, runs)
        print(render(written.summary))
        unreadable += written.unreadable_grids
    return int(bool(unreadable))


def regrade(root: Path, overrides: list[str]) -> int:
    from dllm_bench.report.summary import readable_runs, write_summary
    from dllm_bench.report.terminal import render
    from dllm_bench.report.writing import write_report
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
    runs = [RunFolder(run.path) for run in runs]
    has_report = (root / "report.html").exists()  # whose tables hold the old verdicts
    summary = write_report(root, runs).summary if has_report else write_summary(root, runs)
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
    from dllm_bench.routers.storage import default_folder
    from dllm_bench.workers.choice import Workers

    launch, overrides = split_launch(overrides)
    with Workers(launch) as workers:
        recipes = plan_recipes(overrides, workers.loader)
        routers = training.train_routers(recipes, workers)
    rows = [
        {key: each.header[key] for key in ("kind", "length", "prompts", "epochs")}
        | {f"{key} loss": value for key, value in each.header["validation_loss"].items()}
        | (each.header["calibration"] or {})
        for each in routers
    ]
    print(tabulate(rows, headers="keys", floatfmt=".4f"))
    folder = recipes[0].folder
    is_elsewhere = folder != default_folder(recipes[0].loader.card)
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
    for group in ("task", "suite", "protocol", "judge", "routers", "paper"):
        print(f"{group}: {', '.join(names_in(group))}")
    return 0
