"""`dllm-bench train-routers`."""

import logging
from typing import Any

from tabulate import tabulate

from dllm_bench.config.overrides import single_values
from dllm_bench.config.spec import CommandSettings
from dllm_bench.router_training import training
from dllm_bench.router_training.recipe import recipes_for
from dllm_bench.routers.storage import default_folder
from dllm_bench.runs.budget import Budget
from dllm_bench.runs.workers import Workers

logger = logging.getLogger(__name__)


def table_row(header: dict[str, Any]) -> dict[str, Any]:
    """A router's size, its losses and its calibration, from the header of its file."""
    row = {key: header[key] for key in ("kind", "length", "prompts", "epochs")}
    if "provisional" in header:
        row["provisional"] = f"{header['provisional']:.1%} of the prompts"
    for name, loss in header["validation_loss"].items():
        row[f"{name} loss"] = loss
    return row | (header["calibration"] or {})


def explain_time_up(unfinished: list[training.RouterTraining]) -> None:
    logger.info(
        "The time is up, and the routers are not finished. "
        "The same command continues where this one stopped."
    )
    for each in unfinished:
        if each.best_folder:
            logger.info(
                "To try the provisional routers for length %d meanwhile, pass decoder.routers=%s.",
                each.recipe.engine.gen_length,
                each.best_folder,
            )


def train_routers(overrides: list[str]) -> int:
    settings, values = CommandSettings.split_from(single_values(overrides))
    budget = Budget(settings.hours)
    with Workers(settings) as workers:
        recipes = recipes_for(values, workers.loader)
        trainings = training.train_routers(recipes, workers, budget)
    routers = [router for each in trainings for router in each.best_routers().values()]
    if routers:
        print(tabulate([table_row(router.header) for router in routers], "keys", floatfmt=".4f"))
    unfinished = [each for each in trainings if not each.is_done]
    if unfinished:
        explain_time_up(unfinished)
        return 0
    folder = recipes[0].folder
    if folder == default_folder(recipes[0].loader.card):
        logger.info("Stored in %s.", folder)
    else:
        logger.info("Stored in %s; pass decoder.routers=%s.", folder, folder)
    return 0
