"""From a paper's table to the runs behind each cell: one for accuracy, and one for speed."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from dllm_bench.config.point import SweepPoint, check_keys
from dllm_bench.config.spec import RunSpec
from dllm_bench.errors import ConfigError, StorageError
from dllm_bench.metrics.claims.layout import CellKey, PaperClaims
from dllm_bench.metrics.likeness import OTHER_MODEL
from dllm_bench.metrics.tables.grid import MEAN, SUFFIX, Cell, Departure, Grid, read_grid
from dllm_bench.models.spec import ModelSpec
from dllm_bench.reproduce.claims import ClaimsReader
from dllm_bench.reproduce.papers import LISTS, Choices, PaperTable, ReproduceOptions

BATCH_SIZE = 16
TRACED_ITEMS = 8
# Keys that leave a cell comparable with the paper's.
HARMLESS = {
    *("limit", "batch_size", "trace_items", "data_root", "model.device", "task.allow_unsandboxed"),
    "model.allow_unknown_keys",
}
OWN_KEYS = {*Choices.model_fields, *LISTS, "routers"}
FITTED_NOTE = "Calibration: "


@dataclass(eq=False)
class PlannedCell:
    cell: Cell  # it gets its runs' paths once their routers exist
    accuracy: list[RunSpec]  # by seed
    speed: list[RunSpec]  # of the first seed alone, since more items tell more than more seeds
    papers_model: ModelSpec  # which the command may have replaced

    @property
    def can_run(self) -> bool:
        return self.cell.failure is None

    @property
    def specs(self) -> list[RunSpec]:
        return self.accuracy + self.speed

    @property
    def needs_routers(self) -> bool:
        decoder = self.speed[0].decoder
        return getattr(decoder, "routers", "") is None and not getattr(decoder, "filter", None)

    def note(self, **changes: Any) -> None:
        self.cell = self.cell.model_copy(update=changes)

    def use_routers(self, folder: Path) -> None:
        self.set_option("routers", str(folder))

    def set_option(self, option: str, value: Any) -> None:
        def changed(spec: RunSpec) -> RunSpec:
            return replace(spec, decoder=spec.decoder.model_copy(update={option: value}))

        self.accuracy = [changed(spec) for spec in self.accuracy]
        self.speed = [changed(spec) for spec in self.speed]


@dataclass(frozen=True)
class PlannedTable:
    name: str
    table: PaperTable
    is_tiny: bool
    cells: list[PlannedCell]
    notes: list[str] = field(default_factory=list)  # from this command, beside the paper's own
    is_for_claims: bool = False  # it was not asked for, and gets only the items that claims need

    @property
    def paper(self) -> str:
        name = self.name.removesuffix("-tiny") if self.is_tiny else self.name
        return name.rpartition("-")[0]

    @property
    def is_main(self) -> bool:
        return self.name.removesuffix("-tiny").endswith("-table1")

    def compared_with(self, planned: PlannedCell, added: list[str]) -> list[PlannedCell]:
        """A claim may compare any two of the paper's methods; an added one has only a baseline."""
        cell = planned.cell
        if cell.method == cell.baseline:
            return []
        panel = [other for other in self.cells if other.cell.key[:2] == cell.key[:2]]
        if cell.method in added:
            return [other for other in panel if other.cell.method == cell.baseline]
        return [other for other in panel if other.cell.method not in added]

    def save(self, folder: Path) -> None:
        """A cell that this command leaves out, or cannot run, keeps what an earlier one stored."""
        table = self.table
        cells = {}
        notes = self.notes
        with suppress(StorageError):
            stored = read_grid(folder / f"{self.name}{SUFFIX}")
            cells = {cell.key: cell for cell in stored.cells}
            if not any(note.startswith(FITTED_NOTE) for note in notes):
                notes = notes + [note for note in stored.notes if note.startswith(FITTED_NOTE)]
        for cell in (planned.cell for planned in self.cells):
            if cell.failure and not cell.speed_runs and cell.key in cells:
                cell = cells[cell.key].model_copy(update={"failure": cell.failure})
            cells[cell.key] = cell
        methods = dict.fromkeys([*table.methods, *(method for *_, method in cells)])
        ordered = [cells[k] for k in product(table.models, table.tasks, methods) if k in cells]
        Grid(
            name=self.name,
            title=f"{table.title}, tiny scale" if self.is_tiny else table.title,
            is_tiny=self.is_tiny,
            cells=ordered + (self._means(ordered) if table.mean else []),
            **table.model_dump(include={"denoising_only", "columns", "figures"}),
            notes=table.notes + notes,
        ).save(folder)

    def _means(self, cells: list[Cell]) -> list[Cell]:
        means = []
        for model, method in dict.fromkeys((cell.model, cell.method) for cell in cells):
            row = [cell for cell in cells if (cell.model, cell.method) == (model, method)]
            unlike = [self.table.mean_unlike, *(reason for cell in row for reason in cell.unlike)]
            departures = [departure for cell in row for departure in cell.departures]
            if len(row) < len(self.table.tasks):
                unlike.append("some of the table's tasks were left out")
            means.append(
                Cell(
                    model=model,
                    task=MEAN,
                    method=method,
                    baseline=row[0].baseline,
                    published=self.table.published_for(model, MEAN, method),
                    departures=list(dict.fromkeys(departures)),
                    unlike=[*dict.fromkeys(filter(None, unlike))],
                )
            )
        return means


def value_at(spec: RunSpec, key: str) -> Any:
    group, _, option = key.partition(".")
    config = spec.to_config()
    return config.get(group, {}).get(option) if option else config.get(key, spec.names.get(key))


def departures_of(model: ModelSpec, papers_model: ModelSpec, is_tiny: bool) -> list[Departure]:
    departures = [Departure.TINY_SCALE] if is_tiny else []
    if (model.source, model.revision) != (papers_model.source, papers_model.revision):
        departures.append(Departure.SUBSTITUTED_MODEL)
    return departures


def changed_settings(spec: RunSpec, paper: RunSpec, given: dict[str, Any]) -> list[str]:
    """How the command line has moved a run off the paper's."""
    keys = [k for k in given if k not in HARMLESS and not k.startswith(("judge", "sources."))]
    moved = {k: value_at(spec, k) for k in keys if value_at(spec, k) != value_at(paper, k)}
    moved.pop("model.source", None)
    moved.pop("model.revision", None)
    if moved.get("model.dtype") == "bfloat16":
        del moved["model.dtype"]
    return [f"{key} is not the paper's" for key in moved]


class TablePlanner:
    def __init__(self, name: str, table: PaperTable, options: ReproduceOptions) -> None:
        self._name = name
        self._table = table
        self._options = options
        self.points: list[SweepPoint] = []

    def plan(self) -> PlannedTable:
        table = self._table
        options = self._options
        baseline = next(iter(table.methods))
        cells = []
        for model, task in product(table.models, table.tasks):
            if options.keeps("model", table.models[model]) and options.keeps(
                "task", table.tasks[task].task
            ):
                panel = [self._cell(model, task, method) for method in self._methods(model)]
                first, *others = filter(None, panel)
                for other in others:  # what changes a baseline changes every comparison with it
                    departures = dict.fromkeys(first.cell.departures + other.cell.departures)
                    unlike = dict.fromkeys(first.cell.unlike + other.cell.unlike)
                    other.note(departures=list(departures), unlike=list(unlike))
                if others or options.keeps("decoder", table.methods[baseline]["decoder"]):
                    cells += [first, *others]
        return PlannedTable(self._name, table, options.is_tiny, cells)

    def _methods(self, model: str) -> list[str]:
        baseline, *others = self._table.methods
        return [baseline] + [
            method
            for method in others
            if method not in self._table.without.get(model, [])
            and self._options.keeps("decoder", self._table.methods[method]["decoder"])
        ]

    def _cell(self, model: str, task: str, method: str) -> PlannedCell | None:
        table = self._table
        options = self._options
        entry = self._table.tasks[task]
        baseline = next(iter(table.methods))
        row = {"model": table.models[model], "task": entry.task} | table.methods[method]
        row["baseline"] = table.methods[baseline]["decoder"]
        if table.baseline_model:
            row["baseline_model"] = table.baseline_model
        rows_point = SweepPoint(table.set | entry.set | options.overrides | row)
        point = self._on_its_model(rows_point, method)
        fault = point.pair_fault()
        if fault:
            if method in options.added:
                return None  # an added decoder joins the tables whose models it fits
            raise fault
        self.points.append(rows_point)
        spec = point.resolve()
        unlike = [entry.unlike] if entry.unlike else []
        papers = self._on_its_model(SweepPoint(table.set | entry.set | row), method).resolve()
        unlike += changed_settings(spec, papers, options.overrides)
        # Generating the answers that would be downloaded is what the paper did.
        if options.routers.keys() - {"routers.published_answers"} and hasattr(
            spec.decoder, "routers"
        ):
            unlike.append("its routers' training is not the paper's")
        accuracy, speed = zip(
            *(self._accuracy_and_speed(spec, seed) for seed in self._seeds()), strict=True
        )
        own_options = list(table.methods[method])
        if rows_point.baseline_model:
            own_options.append(OTHER_MODEL)
        cell = Cell(
            model=model,
            task=task,
            method=method,
            baseline=baseline,
            published=table.published_for(model, task, method),
            departures=departures_of(spec.model, papers.model, options.is_tiny),
            unlike=unlike,
            accuracy_limit=accuracy[0].settings.limit,
            speed_limit=speed[0].settings.limit,
            own_options=own_options,
            **entry.model_dump(include={"score", "items", "unlike_accuracy"}),
        )
        return PlannedCell(cell, list(accuracy), [speed[0]], papers.model)

    def _on_its_model(self, point: SweepPoint, method: str) -> SweepPoint:
        """The baseline may run on another model than the rest of its panel."""
        if point.baseline_model and method == next(iter(self._table.methods)):
            return point.baseline().with_values(self._table.methods[method])
        return point

    def _seeds(self) -> list[int]:
        return list(dict.fromkeys(self._options.lists.get("seed", self._table.seeds)))

    def _accuracy_and_speed(self, spec: RunSpec, seed: int) -> tuple[RunSpec, RunSpec]:
        settings = spec.settings
        options = self._options

        def changed(**changes: Any) -> RunSpec:
            values = settings.model_dump() | {"seed": seed, "data_seed": 0} | changes
            return replace(spec, settings=type(settings).checked(values))

        is_sized = "batch_size" in self._table.set | options.overrides
        sample = options.choices.speed_items or self._table.speed_items
        sample = min(sample, settings.limit or sample)
        traced = settings.trace_items
        if traced is None:
            traced = min(TRACED_ITEMS, (sample + 1) // 2)
        accuracy = changed(
            batch_size=settings.batch_size if is_sized else BATCH_SIZE,
            stop_at_eos=True,
            trace_items=0,
            output_dir=str(options.folder / "runs" / "accuracy"),
        )
        speed = changed(
            batch_size=1,
            limit=sample,
            trace_items=traced,
            output_dir=str(options.folder / "runs" / self._name),
        )
        return replace(accuracy, is_accuracy_run=True), speed


def claimed_cells(claims: PaperClaims, grid: str, table: PaperTable) -> set[CellKey]:
    """The cells of one table that the claims read, with the baseline of each."""
    baseline = next(iter(table.methods))
    tests = [test for claim in claims.claims for test in claim.tests if test.table == grid]
    return {
        (grid, *key)
        for test in tests
        for key in product(test.models, test.tasks, [baseline, *test.methods(baseline)])
    }


def tables_for_claims(options: ReproduceOptions, asked: Collection[str]) -> list[PlannedTable]:
    """The cells that claims read in the tables that were not `asked` for."""
    without_added = replace(options, lists=options.lists | {"add": []})
    tables = []
    for paper in options.papers:
        claims = ClaimsReader(paper, options).read()
        grids = {test.table for claim in claims.claims for test in claim.tests} - set(asked)
        for name in options.table_names(paper):
            grid = options.grid_name(paper, name)
            if grid in grids:
                table = without_added.table(paper, name)
                claimed = claimed_cells(claims, grid, table)
                whole = TablePlanner(grid, table, without_added).plan()
                cells = [each for each in whole.cells if (grid, *each.cell.key) in claimed]
                tables.append(replace(whole, cells=cells, is_for_claims=True))
    return [table for table in tables if table.cells]


def plan_tables(options: ReproduceOptions) -> list[PlannedTable]:
    asked = options.tables()
    planners = [TablePlanner(name, table, options) for name, table in asked.items()]
    planned_tables = [planner.plan() for planner in planners]
    tables = [table for table in planned_tables if table.cells]
    if not tables:
        raise ConfigError("No cell of these tables has that model, task and decoder together.")
    check_keys([point for planner in planners for point in planner.points], OWN_KEYS)
    methods = {planned.cell.method for table in tables for planned in table.cells}
    unused = [name for name in options.added if name not in methods]
    if unused:
        raise ConfigError(
            f"add={unused[0]} fits no model of these tables, or decoder= leaves it out."
        )
    if "table" in options.lists or options.is_quick_trial:
        return tables
    return tables + tables_for_claims(options, asked)
