"""`dllm-bench reproduce`."""

from dllm_bench.errors import ConfigError
from dllm_bench.reproduce.cells import plan_tables
from dllm_bench.reproduce.claims import check_claims
from dllm_bench.reproduce.estimate import estimate_text
from dllm_bench.reproduce.forecast.text import forecast_text
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.reproduce.printing import plan_text
from dllm_bench.runs.budget import Budget


def reproduce(overrides: list[str], dry_run: bool) -> int:
    options = ReproduceOptions.parse(overrides)
    dry_run = dry_run or options.choices.dry_run
    if options.choices.gpus and not dry_run:
        raise ConfigError(
            "gpus= names the machine that --dry-run forecasts for. To run on fewer GPUs than are "
            "visible, give workers=."
        )
    budget = Budget(options.command.hours)
    tables = plan_tables(options)
    check_claims(options)
    print("\n".join(map(plan_text, tables)), flush=True)
    if dry_run and not options.is_tiny:
        print(estimate_text(tables, options), flush=True)

    # Imported late, so that the plan and its errors do not wait for torch.
    from dllm_bench.reproduce.needs import needs_text
    from dllm_bench.reproduce.pipeline import Pipeline
    from dllm_bench.runs.workers import Workers

    if dry_run:
        print(needs_text(tables, options), flush=True)
    with Workers(options.command) as workers:
        if dry_run and (options.command.hours or options.choices.gpus):
            gpus = options.choices.gpus or options.command.workers or workers.gpus() or 1
            print(forecast_text(tables, options, gpus), flush=True)
        pipeline = Pipeline(options, tables, workers, budget)
        has_passed = pipeline.check(dry_run)
        return int(not has_passed) if dry_run else pipeline.run()
