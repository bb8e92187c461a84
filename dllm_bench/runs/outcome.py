"""Carries out some runs, from their specs to what is stored."""

from dataclasses import dataclass
from pathlib import Path

from dllm_bench.config.launch import Launch
from dllm_bench.config.spec import RunSpec
from dllm_bench.runs.folder import MANIFEST


@dataclass(frozen=True)
class Outcome:
    stored: dict[Path, list[str]]  # each run that did not fail, with the ids that were asked for
    failures: list[str]


def carry_out(specs: list[RunSpec], launch: Launch) -> Outcome:
    # Imported late: the process that only submits jobs needs no torch.
    from dllm_bench.runs.plan import Planner, plan_runs
    from dllm_bench.runs.runner import execute_all
    from dllm_bench.workers.choice import Workers

    with Workers(launch) as workers:
        plans = plan_runs(specs, Planner(workers.loader))
        failures = execute_all(plans, workers)
    stored = {
        plan.path: [job.id for job in plan.jobs]
        for plan in plans
        if plan.path not in failures and (plan.path / MANIFEST).exists()
    }
    return Outcome(stored, [str(each) for each in failures.values()])
