"""`dllm-bench regrade`."""

import logging
from contextlib import closing
from pathlib import Path

from dllm_bench.config.overrides import single_values
from dllm_bench.config.values import Values, interpolate
from dllm_bench.errors import BenchError, ConfigError
from dllm_bench.report.summary import readable_runs, write_summary
from dllm_bench.report.tables.terminal import render
from dllm_bench.report.writing import write_report
from dllm_bench.runs.judging import BackgroundJudge
from dllm_bench.runs.regrade import Regrading
from dllm_bench.runs.stored_task import UntrustedRunError, grading_keys, task_class
from dllm_bench.store.folder import VERDICTS, RunFolder

logger = logging.getLogger(__name__)


def prepare(runs: list[RunFolder], overrides: Values) -> list[Regrading]:
    """A bad override is refused before any grading. A run that cannot be trusted is left out."""
    regradings = []
    valid: set[str] = set()
    for run in runs:
        try:
            valid |= grading_keys(task_class(run))
            regradings.append(Regrading(run, overrides))
        except UntrustedRunError as error:
            logger.error("%s was not graded: %s", run.path.name, error)
    unknown = sorted(overrides.keys() - valid)
    if unknown and valid:
        raise ConfigError(
            f"{unknown[0]} is not a grading option of these runs. "
            f"They have: {', '.join(sorted(valid))}."
        )
    return regradings


def has_grading_errors(run: RunFolder) -> bool:
    return any("error" in verdict for verdict in run.read(VERDICTS).values())


def regrade(root: Path, overrides: list[str]) -> int:
    runs, failures = readable_runs(root)
    if not runs:
        return 1
    regradings = prepare(runs, interpolate(single_values(overrides)))
    failures += len(runs) - len(regradings)
    with closing(BackgroundJudge(beside_decoding=False)) as judge:
        for regrading in regradings:
            try:
                regrading.start(judge)
            except BenchError as error:
                logger.error("%s was not graded: %s", regrading.run.path.name, error)
                failures += 1
        failures += len(judge.finish())
    runs = [RunFolder(run.path) for run in runs]
    has_report = (root / "report.html").exists()  # whose tables hold the old verdicts
    summary = write_report(root, runs).summary if has_report else write_summary(root, runs)
    print(render(summary))
    return int(bool(failures) or any(map(has_grading_errors, runs)))
