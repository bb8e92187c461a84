"""Fits a decoder's option that its paper leaves out to a number of passes that it does report."""

import logging
from dataclasses import replace
from typing import Any

from pydantic import Field

from dllm_bench.config.compose import group_config
from dllm_bench.config.point import SweepPoint
from dllm_bench.config.values import literal
from dllm_bench.errors import BenchError, DecodeError, StorageError
from dllm_bench.options import Options
from dllm_bench.reproduce.cells import BATCH_SIZE, FITTED_NOTE, PlannedCell, PlannedTable
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.runs.execute import execute_all
from dllm_bench.runs.plan import Planner
from dllm_bench.runs.workers import Workers
from dllm_bench.store.folder import SAMPLES, RunFolder

logger = logging.getLogger(__name__)
BISECTIONS = 8
CLOSE_ENOUGH = 0.01  # of the wanted passes
MISSED = 0.1
# Of the command's keys, only these reach the calibration. So `limit` or `seed` cannot move it.
SHARED_KEYS = ("sources.", "model.", "data_root", "batch_size")


class Calibration(Options):
    decoder: str
    option: str  # the passes must rise with it
    between: tuple[float, float]
    passes: float = Field(gt=0)  # the wanted mean for an item
    set: dict[str, Any]  # the runs that are counted
    note: str

    def point(self, options: ReproduceOptions, value: float) -> SweepPoint:
        shared = {k: v for k, v in options.overrides.items() if k.startswith(SHARED_KEYS)}
        fixed = {"decoder": self.decoder, f"decoder.{self.option}": value, "trace_items": 0}
        fixed["output_dir"] = literal(str(options.folder / "calibration"))
        return SweepPoint({"batch_size": BATCH_SIZE} | self.set | shared | fixed)

    def cells_in(self, table: PlannedTable) -> list[PlannedCell]:
        """The cells of this decoder whose method does not set the option itself."""
        methods = {
            label
            for label, method in table.table.methods.items()
            if method["decoder"] == self.decoder and f"decoder.{self.option}" not in method
        }
        return [cell for cell in table.cells if cell.cell.method in methods and cell.can_run]

    def fit(
        self, options: ReproduceOptions, planner: Planner, workers: Workers
    ) -> tuple[float, float]:
        """The best value, and its mean passes. Each trial is an ordinary run, so all resume."""
        low, high = self.between
        tried = {}
        for _ in range(BISECTIONS):
            value = (low + high) / 2
            spec = self.point(options, value).resolve()
            plan = planner.plan(replace(spec, is_accuracy_run=True))
            failures = execute_all([plan], workers)
            if failures:
                raise failures[plan.path]
            samples = RunFolder(plan.path).read(SAMPLES)
            if any(prompt.id not in samples for prompt in plan.prompts):
                raise DecodeError(f"Some items failed; see errors.jsonl in {plan.path}.")
            tried[value] = sum(samples[p.id]["passes"] for p in plan.prompts) / len(plan.prompts)
            if abs(tried[value] - self.passes) <= CLOSE_ENOUGH * self.passes:
                break
            if tried[value] < self.passes:
                low = value
            else:
                high = value
        return min(tried.items(), key=lambda trial: abs(trial[1] - self.passes))


def calibrations(options: ReproduceOptions) -> dict[str, Calibration]:
    """By paper. The tiny scale keeps the default, and a value on the command line holds."""
    found = {}
    for paper in options.papers:
        config = group_config("paper", paper).get("calibration")
        if config:
            calibration = Calibration.checked(config, f"paper/{paper}.calibration.")
            if not options.is_tiny and f"decoder.{calibration.option}" not in options.overrides:
                found[paper] = calibration
    return found


def calibrate(
    calibration: Calibration,
    tables: list[PlannedTable],
    options: ReproduceOptions,
    planner: Planner,
    workers: Workers,
) -> None:
    """Give the fitted value to the cells of one paper's `tables`, and say so under each table."""
    cells = [cell for table in tables for cell in calibration.cells_in(table)]
    if not cells:
        return
    key = f"decoder.{calibration.option}"
    caveat = None
    logger.info("Fitting %s to %g passes an item.", key, calibration.passes)
    try:
        value, passes = calibration.fit(options, planner, workers)
    except (DecodeError, StorageError) as error:
        # The next try may succeed, and would then discard all that was decoded with the default.
        failure = f"{key} was not fitted. {error} Try again, or give {key}= a value."
        logger.error("%s", failure)
        for cell in cells:
            cell.note(failure=failure)
        return
    except BenchError as error:  # its model or its data is missing
        text = f"{key} could not be fitted, so it has its default. {error}"
        caveat = f"{key} was not fitted to the paper's passes"
    else:
        text = f"{key}={value:g}, which takes {passes:.1f} passes. {calibration.note}"
        if abs(passes - calibration.passes) > MISSED * calibration.passes:
            text += " No value that was tried comes closer."
            caveat = f"{key} could not be fitted to the paper's passes"
        for cell in cells:
            cell.set_option(calibration.option, value)
    logger.log(logging.WARNING if caveat else logging.INFO, "%s%s", FITTED_NOTE, text)
    if caveat:
        for cell in cells:
            cell.note(unlike=[*cell.cell.unlike, caveat])
    for table in tables:
        if calibration.cells_in(table):
            table.notes.append(FITTED_NOTE + text)
