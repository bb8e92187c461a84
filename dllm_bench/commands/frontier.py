"""`dllm-bench frontier`: sweeps each decoder's knob, and adds settings where its curve bends."""

import logging
import math
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dllm_bench.commands.session import RunSession
from dllm_bench.config.frontier import DecoderSweep, FrontierSettings, parse_frontier
from dllm_bench.config.spec import RunSpec
from dllm_bench.errors import ConfigError
from dllm_bench.graders.story import StoryGrader
from dllm_bench.hashing import digest
from dllm_bench.metrics.frontier.bends import gaps_to_fill, is_number, value_between
from dllm_bench.metrics.frontier.layout import (
    SUFFIX,
    CurveLayout,
    FrontierLayout,
    PanelLayout,
    Setting,
)
from dllm_bench.metrics.frontier.results import CurveResult, PanelResult, measure_panel
from dllm_bench.metrics.likeness import flat_conditions
from dllm_bench.metrics.run_data import RunData
from dllm_bench.models.spec import ModelSpec
from dllm_bench.runs.budget import REPORT_SECONDS, Budget
from dllm_bench.store.folder import ERRORS, SAMPLES, RunFolder
from dllm_bench.words import counted

if TYPE_CHECKING:
    from dllm_bench.runs.run_plan import RunPlan

logger = logging.getLogger(__name__)
MAX_PILOT_ITEMS = 64
Seeds = list["RunPlan"]  # one setting's runs


def pilot_size(items: int) -> int:
    """Bends are found on the first items, so that all settings can take turns on the others."""
    return min(MAX_PILOT_ITEMS, math.ceil(items / 2))


def run_names(seeds: Seeds) -> list[str]:
    return [plan.path.name for plan in seeds]


def pilot_progress(seeds: Seeds) -> list[bool]:
    """For each item of a setting's pilot, whether it has been tried."""
    tried = []
    for plan in seeds:
        run = RunFolder(plan.path)
        ids = run.read(SAMPLES).keys() | run.read(ERRORS).keys()
        tried += [prompt.id in ids for prompt in plan.prompts[: pilot_size(len(plan.prompts))]]
    return tried


@dataclass
class PlannedCurve:
    sweep: DecoderSweep
    settings: list[Seeds]

    def layout(self) -> CurveLayout:
        knob = self.sweep.knob.option if self.sweep.knob else None
        # Two values can come out as one run, as 1 and 1.0 do.
        distinct = {seeds[0].path: seeds for seeds in self.settings}.values()
        settings = [
            Setting(value=knob and getattr(seeds[0].spec.decoder, knob), runs=run_names(seeds))
            for seeds in distinct
        ]
        return CurveLayout(decoder=self.sweep.names["decoder"], knob=knob, settings=settings)


@dataclass
class PlannedPanel:
    """One model and task."""

    baseline: Seeds
    curves: list[PlannedCurve] = field(default_factory=list)

    @property
    def items(self) -> int:
        return len(self.baseline[0].prompts)

    @property
    def plans(self) -> list["RunPlan"]:
        settings = [seeds for curve in self.curves for seeds in curve.settings]
        return [plan for seeds in (self.baseline, *settings) for plan in seeds]

    @property
    def file(self) -> Path:
        """Other conditions, such as another length or data file, give a frontier of their own."""
        plan = self.baseline[0]
        parts = [flat_conditions({"identity": plan.identity}), plan.identity["decoder_options"]]
        if self._first_setting.spec.other_baseline:
            parts.append(flat_conditions({"identity": self._first_setting.identity}))
        return plan.path.with_name(f"{self.layout(self.items).name}-{digest(*parts)[:6]}{SUFFIX}")

    @property
    def _first_setting(self) -> "RunPlan":
        """It is on the panel's own model, which the baseline need not be."""
        return self.curves[0].settings[0][0]

    def layout(self, items: int) -> PanelLayout:
        names = self._first_setting.spec.names
        baseline = self.baseline[0].spec.names
        label = baseline["decoder"]
        if baseline["model"] != names["model"]:
            label += f" on {baseline['model']}"
        return PanelLayout(
            model=names["model"],
            task=names["task"],
            items=items,
            baseline=label,
            baseline_runs=run_names(self.baseline),
            curves=[curve.layout() for curve in self.curves],
        )


def checkpoint_kind(model: ModelSpec) -> str:
    from dllm_bench.models.loading import ModelLoader  # late, because it imports torch

    return ModelLoader(model).card.kind


def check_has_accuracy(spec: RunSpec) -> None:
    if isinstance(spec.task.make_grader(), StoryGrader):
        raise ConfigError(
            "A frontier needs answers that are right or wrong, and a judge scores those of "
            f"{spec.names['task']}. Sweep it with `dllm-bench run -m`."
        )


def values_to_add(curve: CurveResult, least_accuracy: float) -> list[Any]:
    """Best first."""
    numbered = (point for point in curve.points if is_number(point.setting.value))
    points = sorted(numbered, key=lambda point: point.setting.value)
    pace = np.array([curve.pace(point) for point in points])
    accuracy = np.array([point.accuracy.value for point in points])
    gaps = gaps_to_fill(pace, accuracy, least_accuracy) if len(points) > 1 else []
    knob = [point.setting.value for point in points]
    values = (value_between(knob[gap], knob[gap + 1]) for gap in gaps)
    tried = [None, *(setting.value for setting in curve.layout.settings)]
    return [value for value in values if value not in tried]


class FrontierSearch:
    def __init__(
        self, settings: FrontierSettings, sweeps: list[DecoderSweep], session: RunSession
    ) -> None:
        self._settings = settings
        self._session = session
        command = sweeps[0].points[0].command_settings()
        self._budget = Budget(command.hours)
        self._budget.keep_back(REPORT_SECONDS)
        # Everything is resolved first, so that a bad value is refused before any data is read.
        resolved = [(sweep, sweep.baseline_specs(), sweep.first_specs()) for sweep in sweeps]
        folders = {specs[0].settings.output_dir for _, specs, _ in resolved}
        for _, _, curve in resolved:
            folders |= {seeds[0].settings.output_dir for seeds in curve}
        if len(folders) > 1:
            raise ConfigError("A frontier needs one output_dir for all its runs.")
        self.folder = Path(folders.pop()).expanduser()
        for _, baseline, _ in resolved:
            check_has_accuracy(baseline[0])

        from dllm_bench.runs.plan import plan_runs  # late, because it imports torch

        self._planner = session.planner(command)
        plan_runs([spec for _, baseline, _ in resolved for spec in baseline], self._planner)
        self._panels: dict[tuple[str, str], PlannedPanel] = {}
        for sweep, baseline, specs in resolved:
            key = sweep.names["model"], sweep.names["task"]
            panel = self._panels.setdefault(key, PlannedPanel(self._plan(baseline)))
            panel.curves.append(PlannedCurve(sweep, list(map(self._plan, specs))))

    def run(self) -> None:
        if self._settings.refine:
            # A stored frontier has its refined settings, which a kill in the pilot must not cost.
            self._save([panel for panel in self._panels.values() if not panel.file.exists()])
            self._run_pilot(self._plans())
        for _ in range(self._settings.refine):
            if not self._refine():
                break
        self._save(list(self._panels.values()))
        self._session.execute(self._plans_in_turn(), self._budget)

    def results(self) -> list[PanelResult]:
        """This command's own, whatever else the folder holds."""
        layouts = (panel.layout(panel.items) for panel in self._panels.values())
        return [measure_panel(layout, self.folder, self._settings.tolerance) for layout in layouts]

    def _plan(self, specs: list[RunSpec]) -> Seeds:
        return [self._planner.plan(spec) for spec in specs]

    def _plans(self) -> list["RunPlan"]:
        return [plan for panel in self._panels.values() for plan in panel.plans]

    def _plans_in_turn(self) -> list["RunPlan"]:
        """All the settings of a model and task take turns on the items after the pilot."""
        from dllm_bench.runs.turns import all_in_turn  # late, because it imports torch

        return [
            plan
            for panel in self._panels.values()
            for plan in all_in_turn(
                panel.plans, pilot_size(panel.items) if self._settings.refine else 0
            )
        ]

    def _save(self, panels: list[PlannedPanel]) -> None:
        for panel in panels:
            layouts = [panel.layout(panel.items)]
            FrontierLayout(tolerance=self._settings.tolerance, panels=layouts).save(panel.file)

    def _run_pilot(self, plans: list["RunPlan"]) -> None:
        first = [replace(p, prompts=p.prompts[: pilot_size(len(p.prompts))]) for p in plans]
        self._session.execute(first, self._budget, is_last=False)

    def _refine(self) -> bool:
        """Adds at most one setting to each curve. Returns whether any was added.

        The choice depends on the pilot's answers alone. So when the time is up, it still finds
        the settings that an earlier command added, and those cost nothing.
        """
        added: list[tuple[PlannedCurve, Seeds]] = []
        for panel in self._panels.values():
            size = pilot_size(panel.items)
            tolerance = self._settings.tolerance
            measured = measure_panel(panel.layout(size), self.folder, tolerance)
            if not measured.baseline:
                continue
            least_accuracy = measured.baseline.accuracy.value - tolerance
            for curve, result in zip(panel.curves, measured.curves, strict=True):
                seeds = self._first_valid(curve.sweep, values_to_add(result, least_accuracy))
                if seeds:
                    added.append((curve, seeds))
        stored = [seeds for _, seeds in added if all(pilot_progress(seeds))]
        new = [seeds for _, seeds in added if not all(pilot_progress(seeds))]
        if stored:  # nothing is decoded, but their verdicts may be those of another grader
            self._run_pilot([plan for seeds in stored for plan in seeds])
        if new and self._budget.seconds_left:
            logger.info("Adding %s where the curves bend.", counted(len(new), "setting"))
            self._run_pilot([plan for seeds in new for plan in seeds])
        # A setting that the budget cut short would take items away from all the others.
        has_budget = self._session.settings.hours is not None
        kept = [(c, seeds) for c, seeds in added if not has_budget or all(pilot_progress(seeds))]
        for curve, seeds in kept:
            curve.settings.append(seeds)
        return bool(kept)

    def _first_valid(self, sweep: DecoderSweep, values: list[Any]) -> Seeds | None:
        for value in values:
            try:
                return self._plan(sweep.specs_at(value))
            except ConfigError:
                continue  # not every value between two valid ones is valid, as with `steps`
        return None


def frontier(overrides: list[str]) -> int:
    settings, sweeps = parse_frontier(overrides, cache(checkpoint_kind))
    with RunSession(overrides) as session:
        search = FrontierSearch(settings, sweeps, session)
        search.run()
    if not session.stored:
        return 1

    # Imported late, so that a mistake in the arguments does not wait for matplotlib.
    from dllm_bench.report.frontier.tables import decoders_table
    from dllm_bench.report.frontier.wording import ranking
    from dllm_bench.report.summary import readable_runs
    from dllm_bench.report.tables.terminal import render_frontier
    from dllm_bench.report.writing import write_report

    write_report(search.folder, readable_runs(search.folder)[0])
    errors = sum(RunData.read(RunFolder(path), ids).errors for path, ids in session.stored.items())
    texts = [render_frontier(decoders_table(panel), ranking(panel)) for panel in search.results()]
    print("\n\n".join(texts), flush=True)
    return session.conclude(errors)
