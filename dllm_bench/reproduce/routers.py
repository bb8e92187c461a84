"""Finds the routers that a table's cells need, and what is still to be trained."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from dllm_bench.config.spec import RunSpec
from dllm_bench.errors import CheckpointError
from dllm_bench.reproduce.cells import PlannedCell
from dllm_bench.reproduce.papers import ReproduceOptions
from dllm_bench.router_training.recipe import LoaderFor, Recipe, recipes_for
from dllm_bench.router_training.training import RouterTraining, lacking_routers


class Training(RouterTraining):
    """Keeps its cells pointed at the best routers that it has."""

    def __init__(self, recipe: Recipe, cells: list[PlannedCell]) -> None:
        super().__init__(recipe)
        self.cells = cells
        self._point_cells()

    @property
    def has_routers(self) -> bool:
        """Whether its cells can run, with finished routers or with provisional ones."""
        return self.best_folder is not None

    def collect(self) -> None:
        super().collect()
        self._point_cells()

    def _point_cells(self) -> None:
        folder = self.best_folder or self.recipe.folder
        for cell in self.cells:
            cell.use_routers(folder)


def share_that_fits(whole: float, seconds: float, stored: float = 0.0) -> float:
    """Forecasts the share of a recipe that `seconds` reach, if all of it takes `whole`."""
    return min(1.0, stored + seconds / whole)


def has_routers(spec: RunSpec, loader_for: LoaderFor) -> bool:
    try:
        spec.decoder.find_routers(loader_for(spec.model).card, spec.settings.gen_length)
    except CheckpointError:
        return False
    return True


def recipe_for(spec: RunSpec, options: ReproduceOptions, loader_for: LoaderFor) -> Recipe:
    """Routers in the user's cache are used if they have this recipe, and are never replaced."""
    values = {"model": spec.names["model"], "protocol": spec.names["protocol"]}
    values |= {f"model.{key}": value for key, value in spec.model.model_dump().items()}
    values |= spec.settings.model_dump(include={"gen_length", "data_root"})
    for key, routers_key in (
        ("batch_size", "batch_size"),
        ("decoder.block_length", "routers.block_length"),
    ):
        if key in options.overrides:
            values[routers_key] = options.overrides[key]
    [recipe] = recipes_for(values | options.routers, loader_for)
    if not lacking_routers(recipe):
        return recipe
    folders = [options.folder / "routers" / f"{spec.names['model']}-{id}" for id in recipe.ids]
    return replace(recipe, folder=next(filter(Path.exists, folders), folders[0]))


def plan_training(
    cells: list[PlannedCell], options: ReproduceOptions, loader_for: LoaderFor
) -> list[Training]:
    """The routers that `cells` need. Each cell is also given its routers' folder."""
    by_recipe = defaultdict(list)
    for cell in (cell for cell in cells if cell.needs_routers):
        spec = cell.speed[0]
        if options.routers or not (options.is_tiny and has_routers(spec, loader_for)):
            by_recipe[spec.model, spec.settings.gen_length].append(cell)
    return [
        Training(recipe_for(routed[0].speed[0], options, loader_for), routed)
        for routed in by_recipe.values()
    ]
