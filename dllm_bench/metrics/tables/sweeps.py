"""Makes a grid of any runs: a row for each decoder setting, with its seeds pooled.

Every run is in a row. A panel holds the runs of one model and task under the same conditions, and
their baseline, which may be on another model.
"""

from collections import Counter
from pathlib import Path
from typing import Any, get_args

from dllm_bench.hashing import digest
from dllm_bench.metrics.baselines import Baselines, decoder_changes
from dllm_bench.metrics.likeness import HASHED, OTHER_MODEL, flat_conditions, items_seed, model_of
from dllm_bench.metrics.remarks import about_missing_baseline
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.scores import CORRECT, JUDGED
from dllm_bench.metrics.summary import folder_of, label_of
from dllm_bench.metrics.tables.grid import Cell, FigureName, Grid
from dllm_bench.metrics.versions import Runs, decoder_key, folder_tag, grouped, version_tags
from dllm_bench.store.folder import VERDICTS, RunFolder
from dllm_bench.words import option_text

Traits = dict[str, Any]


def has_judged_scores(run: RunFolder) -> bool:
    """Reads the verdicts and not the task's name, because a custom task can have any grader."""
    return any(verdict.get("scores", {}).keys() & JUDGED for verdict in run.lines(VERDICTS))


def traits_of(run: RunFolder) -> Traits:
    """All that gives a run a row of its own, besides its decoder."""
    traits = flat_conditions(run.manifest)
    traits |= {key: traits[key][:8] for key in HASHED if key in traits}
    device = RunData.read(run).device or run.manifest["hardware"]["device"]
    return traits | {"batch_size": run.manifest["config"]["batch_size"], "device": device}


def tie_breakers(run: RunFolder, root: Path) -> Traits:
    """What may tell two runs of one row and seed apart, from the most telling."""
    return {
        "data_seed": items_seed(run.manifest),
        "folder": folder_of(run, root),
        "run": run.path.name,
    }


def distinct_traits(runs: Runs, root: Path) -> dict[RunFolder, Traits]:
    """For the runs of one model and task. No two have the same traits, decoder and seed."""
    traits = {run: traits_of(run) for run in runs}
    extra = {run: tie_breakers(run, root) for run in runs}

    def place(run: RunFolder) -> str:
        return digest(traits[run], decoder_key(run), run.manifest["config"]["seed"])

    for name in extra[runs[0]]:
        if any(len({extra[run][name] for run in tied}) > 1 for tied in grouped(runs, place)):
            for run in runs:
                traits[run][name] = extra[run][name]
    return traits


def made_unique(labels: list[str], groups: list[Runs]) -> list[str]:
    """A label can repeat, because long values are shortened."""
    repeats = Counter(labels)
    return [
        label if repeats[label] == 1 else f"{label} {folder_tag(runs[0])}"
        for label, runs in zip(labels, groups, strict=True)
    ]


class TaskRuns:
    """The runs of one model and task."""

    def __init__(self, runs: Runs, root: Path, baselines: Baselines) -> None:
        self._root = root
        self._model = runs[0].manifest["names"]["model"]
        self._baselines = baselines
        self._baseline_of = {run: baselines.of(run) for run in runs}
        self._traits = distinct_traits(runs, root)
        self.guests: Runs = []  # the baselines on other models
        for run in runs:
            baseline = baselines.of(run)
            if baseline and baseline not in self._traits:
                self.guests.append(baseline)
                self._baseline_of[baseline] = baseline
                self._traits[baseline] = self._traits[run]  # which puts it in that run's panel
        self._runs = runs + self.guests
        self._versions = version_tags(runs)

    def cells(self) -> list[Cell]:
        panels = grouped(self._runs, lambda run: digest(self._panel_traits(run)))
        traits = [self._panel_traits(runs[0]) for runs in panels]
        keys = dict.fromkeys(key for panel in traits for key in panel)
        first = traits[0]
        varied = [key for key in keys if any(panel.get(key) != first.get(key) for panel in traits)]
        labels = [
            " ".join([panel["task"], *(option_text(key, panel.get(key)) for key in varied)])
            for panel in traits
        ]
        labelled = zip(panels, made_unique(labels, panels), strict=True)
        return [cell for runs, task in labelled for cell in self._panel_cells(runs, task)]

    def _panel_traits(self, run: RunFolder) -> Traits:
        """A run is listed with its baseline, whose protocol, device or batch size may differ."""
        return self._traits[self._baseline_of[run] or run]

    def _method_label(self, run: RunFolder, shows_protocol: bool) -> str:
        options = {key.removeprefix("decoder."): v for key, v in decoder_changes(run).items()}
        panel = self._panel_traits(run)
        options |= {key: v for key, v in self._traits[run].items() if v != panel.get(key)}
        if not shows_protocol:
            options.pop("protocol", None)
        words = [label_of(run), *(option_text(*option) for option in options.items())]
        if run in self.guests:
            words.append(f"on {model_of(run.manifest)}")
        return " ".join(filter(None, [*words, self._versions.get(run)]))

    def _remarks(self, run: RunFolder) -> list[str]:
        nearest = None if self._baselines.of(run) else self._baselines.nearest(run)
        return about_missing_baseline(RunData.read(run), RunData.read(nearest)) if nearest else []

    def _method_key(self, run: RunFolder) -> str:
        return digest(model_of(run.manifest), decoder_key(run), self._traits[run])

    def _panel_cells(self, runs: Runs, task: str) -> list[Cell]:
        methods = grouped(runs, self._method_key)
        plain = [self._method_label(seeds[0], shows_protocol=False) for seeds in methods]
        labels = [
            self._method_label(seeds[0], shows_protocol=plain.count(label) > 1)
            for seeds, label in zip(methods, plain, strict=True)
        ]
        labels = made_unique(labels, methods)
        method_of = {
            run: label for label, seeds in zip(labels, methods, strict=True) for run in seeds
        }
        is_judged = any(map(has_judged_scores, runs))
        cells = []
        for label, seeds in zip(labels, methods, strict=True):
            baseline = next(filter(None, map(self._baseline_of.get, seeds)), None)
            paths = [run.path.relative_to(self._root).as_posix() for run in seeds]
            cells += [
                Cell(
                    model=self._model,
                    task=f"{task} ({score})" if is_judged else task,
                    method=label,
                    series=label if seeds[0] in self.guests else label_of(seeds[0]),
                    baseline=method_of.get(baseline) if baseline else None,
                    score=score,
                    accuracy_runs=paths,
                    speed_runs=paths,
                    own_options=[OTHER_MODEL] if baseline in self.guests else [],
                    remarks=[] if baseline else self._remarks(seeds[0]),
                )
                for score in (JUDGED if is_judged else (CORRECT,))
            ]
        return sorted(
            cells, key=lambda cell: (cell.task, cell.method != cell.baseline, cell.method)
        )


def sweep_grid(runs: Runs, root: Path) -> Grid:
    def model_and_task(run: RunFolder) -> tuple[str, str]:
        return run.manifest["names"]["model"], run.manifest["names"]["task"]

    baselines = Baselines(runs)
    groups = grouped(runs, model_and_task)
    tasks = [TaskRuns(group, root, baselines) for group in groups]
    guests = {run for task in tasks for run in task.guests}
    cells = []
    for group, task in zip(groups, tasks, strict=True):
        if task.guests or not guests.issuperset(group):  # or all its runs have rows already
            cells += task.cells()
    return Grid(
        name="sweep",
        title="Runs",
        is_paper=False,
        columns=["accuracy", "tpf", "tps", "speedup", "throughput"],
        figures=[name for name in get_args(FigureName) if name != "ablations"],
        cells=cells,
    )
