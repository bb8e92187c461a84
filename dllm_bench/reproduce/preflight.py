"""The checks before any weights are fetched. What is missing costs only the cells that need it."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil
import torch

from dllm_bench.errors import BenchError, StorageError
from dllm_bench.graders.base import Grader
from dllm_bench.graders.code import CodeGrader
from dllm_bench.graders.sandbox import isolation_fault, sandbox_name
from dllm_bench.graders.story import StoryGrader
from dllm_bench.metrics.tables.grid import Departure
from dllm_bench.models.devices.driver import check_gpus
from dllm_bench.models.loading import is_same_model
from dllm_bench.reproduce.cells import PlannedCell, PlannedTable
from dllm_bench.reproduce.needs import LARGE_MODELS, gigabytes
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.reproduce.routers import Training, plan_training
from dllm_bench.runs.plan import Planner
from dllm_bench.runs.pool import fit_together
from dllm_bench.runs.workers import Workers

NO_GPU = (
    "The full scale needs a GPU, and none is visible. SCALE=tiny (scale=tiny) runs the same "
    "pipeline on the built-in models, and `dllm-bench fetch` downloads on a machine with no GPU."
)
MAX_PARAMETERS_ON_A_CPU = 10**9
# Generous guesses at what is stored.
BYTES_A_TOKEN = 12
BYTES_AN_ITEM = 1500
LBS_BYTES_A_TOKEN = 12
LPS_BYTES_A_TOKEN = 250
# In a child, since asking leaves a CUDA context on each GPU.
FREE_ON_GPUS = (
    "import torch; print([torch.cuda.mem_get_info(n)[0] for n in range(torch.cuda.device_count())])"
)


class CheckWarning(Exception):
    """Worth knowing, but no reason to stop."""


@dataclass(frozen=True)
class Finding:
    subject: str
    state: str  # ok, warning or FAILED
    text: str


def free_on_gpus() -> list[int]:
    done = subprocess.run([sys.executable, "-c", FREE_ON_GPUS], capture_output=True, text=True)
    if done.returncode:
        raise CheckWarning("the GPUs' free memory could not be read")
    return json.loads(done.stdout.splitlines()[-1])


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path.absolute(), *path.absolute().parents) if folder.exists())


def grouped(cells: list[PlannedCell], group: str) -> dict[str, list[PlannedCell]]:
    """By their model or their task."""
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.speed[0].names[group]].append(cell)
    return groups


def bytes_to_train(training: Training) -> int:
    settings = training.recipe.settings
    for_lbs = settings.lbs_prompts * settings.lbs_masks * LBS_BYTES_A_TOKEN
    for_lps = settings.lps_prompts * LPS_BYTES_A_TOKEN
    return training.recipe.engine.gen_length * (for_lbs + for_lps)


def graded_by(cells: list[PlannedCell], kind: type[Grader]) -> list[PlannedCell]:
    return [cell for cell in cells if isinstance(cell.speed[0].task.chosen_grader(), kind)]


class Preflight:
    def __init__(
        self,
        options: ReproduceOptions,
        tables: list[PlannedTable],
        workers: Workers,
        planner: Planner,
    ) -> None:
        self._options = options
        self._tables = tables
        self._workers = workers
        self._planner = planner
        self._is_device_chosen = "model.device" in options.overrides
        self.findings: list[Finding] = []
        self.decisive_failure: Finding | None = None  # the one that ruled out the last cell
        self.trainings: list[Training] = []

    @property
    def _cells(self) -> list[PlannedCell]:
        """The cells that no check has ruled out so far."""
        return [cell for table in self._tables for cell in table.cells if cell.can_run]

    def run(self, is_dry_run: bool = False) -> bool:
        """The cheapest checks come first. Returns whether any cell can run."""
        planned = self._cells

        def to_check() -> list[PlannedCell]:
            """A dry run may be on a login node, so a failure there hides no other check."""
            return planned if is_dry_run else self._cells

        self._check("devices", self._devices, self._cells)
        large = [cell for cell in self._cells if cell.speed[0].model.source in LARGE_MODELS]
        self._check("large models", self._gpu, large)
        self._check("code sandbox", self._sandbox, graded_by(to_check(), CodeGrader))
        self._check("judge", self._judge, graded_by(to_check(), StoryGrader))
        for task, cells in grouped(to_check(), "task").items():
            self._check(f"data: {task}", self._data, cells)
        for model, cells in grouped(self._cells, "model").items():
            if self._check(f"model: {model}", self._model, cells):
                self._check(f"memory: {model}", self._memory, cells)
        for model, cells in grouped(self._cells, "model").items():
            for task, panel in grouped(cells, "task").items():
                self._check(f"prompts: {task} on {model}", self._prompts, panel)
        compared = [cell for cell in self._cells if cell.speed[0].other_baseline]
        for model, cells in grouped(compared, "model").items():
            self._check(f"baseline of {model}", self._other_baseline, cells)
        routed = defaultdict(list)  # two names for one checkpoint share their routers
        for cell in (c for c in self._cells if hasattr(c.speed[0].decoder, "routers")):
            routed[cell.speed[0].model].append(cell)
        for cells in routed.values():
            self._check(f"routers: {cells[0].speed[0].names['model']}", self._routers, cells)
        self._check("disk", self._disk, self._cells)
        return bool(self._cells)

    def _check(
        self,
        subject: str,
        check: Callable[[list[PlannedCell]], str | None],
        cells: list[PlannedCell],
    ) -> bool:
        """A failure is noted in each of `cells`, which then do not run."""
        try:
            text = check(cells) if cells else None
            if text:
                self.findings.append(Finding(subject, "ok", text))
        except CheckWarning as warning:
            self.findings.append(Finding(subject, "warning", str(warning)))
        except BenchError as error:
            self.findings.append(Finding(subject, "FAILED", str(error)))
            for cell in cells:
                if cell.can_run:
                    cell.note(failure=str(error))
                    self.decisive_failure = self.findings[-1]
            return False
        return True

    def _devices(self, cells: list[PlannedCell]) -> str:
        if self._options.overrides.get("model.device") != "cpu" and not self._workers.is_joined:
            check_gpus()
        gpus = self._workers.gpus()
        if not gpus:
            return "no GPU"
        if self._workers.is_joined:
            return f"{gpus} GPUs in the cluster"
        if self._options.overrides.get("model.device") == "cpu":
            return "the CPU, as model.device asks"
        names = Counter(map(torch.cuda.get_device_name, range(gpus)))
        listed = ", ".join(f"{count} × {name}" for name, count in names.items())
        names_its_gpus = str(self._options.overrides.get("model.device")).startswith("cuda:")
        if len(names) > 1 and not (names_its_gpus or self._options.command.workers):
            raise BenchError(
                f"{listed}. These GPUs are different models, so their timings cannot be combined. "
                f"Select identical ones with CUDA_VISIBLE_DEVICES, or give workers={gpus} to use "
                "them all for accuracy's sake."
            )
        return listed

    def _gpu(self, cells: list[PlannedCell]) -> None:
        """For the models that are known to be large. Any other is judged by its parameters."""
        if not (self._workers.gpus() or self._is_device_chosen):
            raise BenchError(NO_GPU)

    def _sandbox(self, cells: list[PlannedCell]) -> str:
        cells[0].speed[0].task.chosen_grader().check()
        fault = isolation_fault()
        if fault:
            raise CheckWarning(f"model-written code will run with no sandbox: {fault}")
        return f"{sandbox_name()} isolates model-written code"

    def _judge(self, cells: list[PlannedCell]) -> str:
        grader = cells[0].speed[0].task.chosen_grader()
        need = grader.missing()
        if need:
            cure = f"{need}. The stories are kept for `dllm-bench regrade {self._options.folder}`."
            for table in (table for table in self._tables if set(table.cells) & set(cells)):
                table.notes.append(f"When this table was decoded, there was no judge: {cure}")
            raise CheckWarning(cure)
        grader.check()
        return f"{grader.name} answers"

    def _data(self, cells: list[PlannedCell]) -> str:
        return f"{max(len(self._planner.selection(c.accuracy[0]).items) for c in cells):,} items"

    def _model(self, cells: list[PlannedCell]) -> str:
        loader = self._planner.loader(cells[0].speed[0].model)
        is_large = loader.parameters > MAX_PARAMETERS_ON_A_CPU
        if is_large and loader.devices[0].type == "cpu" and not self._is_device_chosen:
            raise BenchError(NO_GPU)
        self._workers.use_threads_for(loader)
        substituted = [
            each for each in cells if Departure.SUBSTITUTED_MODEL in each.cell.departures
        ]
        text = f"{loader.spec.source}; {self._workers.shape(loader).size} × {loader.placement.name}"
        if not substituted:
            return text
        if not is_same_model(loader, substituted[0].papers_model):
            return f"{text}; not known to be the paper's model, so its cells get no verdict"
        for planned in substituted:
            departures = list(planned.cell.departures)
            departures.remove(Departure.SUBSTITUTED_MODEL)
            planned.note(departures=departures)
        return f"{text}; it has the same content as {substituted[0].papers_model.source}"

    def _prompts(self, cells: list[PlannedCell]) -> None:
        for spec in (spec for cell in cells for spec in cell.specs):
            self._planner.prompts(spec)

    def _memory(self, cells: list[PlannedCell]) -> str:
        loader = self._planner.loader(cells[0].speed[0].model)
        needed = loader.parameters * loader.dtype.itemsize
        shape = self._workers.shape(loader)
        if self._workers.is_joined:
            return f"{gigabytes(needed)} of weights fit a worker of the cluster"
        if not shape.gpus_each:
            free = psutil.virtual_memory().available / shape.size
        elif shape.size == 1:
            free = sum(self._free_on_gpus[device.index or 0] for device in loader.devices)
        else:
            free = min(self._free_on_gpus[: shape.size * shape.gpus_each]) * shape.gpus_each
        text = f"a worker needs {gigabytes(needed)} for weights, and has {gigabytes(free)} free"
        if needed > free:
            raise BenchError(f"{text}. Free some, or choose other devices or fewer workers.")
        return text

    def _other_baseline(self, cells: list[PlannedCell]) -> str:
        """The baseline's own cell has had the checks of its model. These cells run without it."""
        spec = cells[0].speed[0]
        assert spec.other_baseline
        name = spec.other_baseline.names["model"]
        if name not in grouped(self._cells, "model"):
            raise CheckWarning(f"{name} cannot run, so these cells are compared with nothing")
        loaders = map(self._planner.loader, (spec.model, spec.other_baseline.model))
        if not fit_together(*loaders):
            raise CheckWarning(
                f"it does not fit in one worker beside {name}, so the two are timed apart, and "
                "their ratios of time get no verdict"
            )
        return f"it fits in one worker beside {name}, so the two are timed in turn"

    @cached_property
    def _free_on_gpus(self) -> list[int]:
        return free_on_gpus()

    def _routers(self, cells: list[PlannedCell]) -> str:
        trainings = plan_training(cells, self._options, self._planner.loader)
        trained = {cell for training in trainings for cell in training.cells}
        for cell in (cell for cell in cells if cell not in trained):
            self._planner.plan(cell.speed[0])
        self.trainings += trainings
        to_train = [training.recipe.settings for training in trainings if not training.is_done]
        sizes = [
            f"{settings.lbs_prompts:,} prompts for LBS and {settings.lps_prompts:,} for LPS"
            for settings in to_train
        ]
        return f"to be trained on {'; '.join(sizes)}" if sizes else "already trained"

    def _disk(self, cells: list[PlannedCell]) -> str:
        folder = nearest_existing(self._options.folder)
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise StorageError(
                f"Cannot write to {self._options.folder}; choose another output_dir."
            )
        wants = [(folder, self._bytes_to_store(cells))]
        for loader in {self._planner.loader(cell.speed[0].model) for cell in cells}:
            checkpoint = loader.checkpoint.weights
            has = [(checkpoint.folder / name).exists() for name in checkpoint.shard_names]
            if checkpoint.hub_id and not self._workers.is_joined:
                wants.append(
                    (checkpoint.folder, 2 * loader.parameters * has.count(False) // len(has))
                )
        lines = []
        for disk, place in {place.stat().st_dev: place for place, _ in reversed(wants)}.items():
            needed = sum(size for path, size in wants if path.stat().st_dev == disk)
            free = shutil.disk_usage(place).free
            lines.append(
                f"up to {gigabytes(needed)} to write at {place}, with {gigabytes(free)} free"
            )
            if needed > free:
                raise StorageError(f"{lines[-1]}. output_dir= and HF_HOME choose other disks.")
        return "; ".join(lines)

    def _bytes_to_store(self, cells: list[PlannedCell]) -> int:
        total = 0
        for spec in (spec for cell in cells for spec in cell.specs):
            items = self._planner.selection(spec).items
            total += len(items) * (BYTES_AN_ITEM + BYTES_A_TOKEN * spec.settings.gen_length)
            total += 3 * sum(len(item.prompt) for item in items)
        work = [bytes_to_train(training) for training in self.trainings if not training.is_done]
        return total + max(work, default=0)
