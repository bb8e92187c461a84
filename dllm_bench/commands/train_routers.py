"""`dllm-bench train-routers`."""

import logging
from typing import Any

from tabulate import tabulate

from dllm_bench.config.overrides import single_values
from dllm_bench.config.spec import CommandSettings
from dllm_bench.router_training import training
from dllm_bench.router_training.recipe import recipes_for
from dllm_bench.routers.storage import default_folder
from dllm_bench.runs.budget import Budget, OutOfTime
from dllm_bench.runs.workers import Workers

logger = logging.getLogger(__name__)


def table_row(header: dict[str, Any]) -> dict[str, Any]:
    """A router's size, its losses and its calibration, from the header of its file."""
    row = {key: header[key] for key in ("kind", "length", "prompts", "epochs")}
    for name, loss in header["validation_loss"].items():
        row[f"{name} loss"] = loss
    return row | (header["calibration"] or {})


def train_routers(overrides: list[str]) -> int:
    settings, values = CommandSettings.split_from(single_values(overrides))
    budget = Budget(settings.hours)
    with Workers(settings) as workers:
        recipes = recipes_for(values, workers.loader)
        try:
            routers = training.train_routers(recipes, workers, budget)
        except OutOfTime:
            logger.info(
                "The time is up, and the routers are not finished. "
                "The same command continues where this one stopped."
            )
            return 0
    rows = [table_row(router.header) for router in routers]
    print(tabulate(rows, headers="keys", floatfmt=".4f"))
    folder = recipes[0].folder
    if folder == default_folder(recipes[0].loader.card):
        logger.info("Stored in %s.", folder)
    else:
        logger.info("Stored in %s; pass decoder.routers=%s.", folder, folder)
    return 0
