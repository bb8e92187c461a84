"""`train-routers`: generate, replay, train, calibrate and save. Each stage resumes."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dllm_bench.errors import CheckpointError, first_line
from dllm_bench.models.devices.hardware import is_out_of_memory
from dllm_bench.models.loading import ModelLoader
from dllm_bench.router_training import objectives
from dllm_bench.router_training.examples import TEST, VALIDATION
from dllm_bench.router_training.fitting import Fit
from dllm_bench.router_training.generation import Examples, make_examples, token_embeddings
from dllm_bench.router_training.recipe import Recipe
from dllm_bench.router_training.shards import CPU, Batch, batches
from dllm_bench.routers.networks import NETWORKS
from dllm_bench.routers.storage import StoredRouter, save_router
from dllm_bench.runs.budget import Budget
from dllm_bench.runs.work import Pool
from dllm_bench.runs.workers import Workers
from dllm_bench.store.migration import is_collapsed_lbs
from dllm_bench.store.writer import open_run

logger = logging.getLogger(__name__)
LPS_DECAY = 0.97
MIN_LBS_GAIN = 1e-3  # in validation loss, over a router that ignores its input


def fitting_device(loader: ModelLoader) -> torch.device:
    """The model's GPU. On a cluster, this machine may have none."""
    device = loader.devices[0]
    return device if device.type == "cuda" and torch.cuda.is_available() else CPU


def has_no_room(error: RuntimeError) -> bool:
    """The GPU is full, or it is one that only a single process may use."""
    return is_out_of_memory(error) or "busy or unavailable" in str(error)


class RouterTraining:
    def __init__(self, recipe: Recipe, pool: Pool, work: Path, budget: Budget) -> None:
        self._recipe = recipe
        self._settings = recipe.settings
        self._pool = pool
        self._work = work
        self._budget = budget
        self._device = fitting_device(recipe.loader)

    def train_lbs(self) -> None:
        examples = make_examples(self._recipe, "lbs", self._pool, self._work, self._budget)
        self._budget.check()  # the embeddings may need the model to be loaded
        embeddings = token_embeddings(self._recipe.loader, self._pool)
        self._on_device(partial(self._fit_lbs, examples, embeddings))

    def train_lps_and_filter(self) -> None:
        examples = make_examples(self._recipe, "lps", self._pool, self._work, self._budget)
        self._on_device(partial(self._fit_lps, examples))
        self._on_device(partial(self._fit_filter, examples))

    def _on_device(self, fit: Callable[[], None]) -> None:
        """The model stays loaded on the same GPU, and may leave too little room.

        The fitting then moves to the CPU, where it continues from the last whole epoch.
        """
        if self._device != CPU:
            try:
                return fit()
            except RuntimeError as error:
                if not has_no_room(error):
                    raise
                logger.warning(
                    "The routers cannot be fitted on %s (%s), so they are fitted on the CPU.",
                    self._device,
                    first_line(error),
                )
                self._device = CPU
            finally:
                with suppress(RuntimeError):
                    torch.cuda.empty_cache()
        fit()

    def _fit_lbs(self, examples: Examples, embeddings: Tensor) -> None:
        settings = self._settings
        embeddings = embeddings.to(self._device)
        losses = partial(objectives.lbs_losses, embeddings)
        validation = self._batches(examples, VALIDATION, settings.lbs_batch_size)
        fit = Fit(
            "lbs",
            losses,
            lambda network: (objectives.mean_loss(losses, network, validation()),),
            examples.shards,
            settings.lbs_epochs,
            settings.lbs_batch_size,
            settings.lbs_learning_rate,
            warm_up_losses=partial(objectives.lbs_warm_up_losses, embeddings),
            warm_up_steps=settings.lbs_warm_up_steps,
        )
        sizes = {"model_width": embeddings.shape[1], "length": self._recipe.engine.gen_length}
        loss = self._fit_and_save(fit, examples, sizes)
        constant = objectives.constant_lbs_loss(validation())
        if loss > constant - MIN_LBS_GAIN:
            logger.warning(
                "LBS has learned next to nothing: its validation loss is %.4f, and selecting %s "
                "position gives %.4f. More prompts or epochs may help, unless the model's "
                "mistakes cannot be predicted from its entropy and top tokens.",
                loss,
                "every" if constant else "no",
                constant,
            )

    def _fit_lps(self, examples: Examples) -> None:
        settings = self._settings
        size = settings.lps_batch_size
        validation = self._batches(examples, VALIDATION, size)
        test = self._batches(examples, TEST, size)

        def calibration(network: nn.Module) -> dict[str, Any]:
            return objectives.calibrate(network, validation(), settings.false_positive_rate)

        def miss_rate_and_loss(network: nn.Module) -> tuple[float, ...]:
            loss = objectives.mean_loss(objectives.lps_losses, network, validation())
            return 1 - calibration(network)["validation_recall"], loss

        def calibrated_and_tested(network: nn.Module) -> dict[str, Any]:
            found = calibration(network)
            thresholds = np.array([found["threshold"]])
            rates = objectives.recall_and_false_positives(network, test(), thresholds)
            [recall], [false_positives] = rates
            return found | {"test_recall": recall, "test_false_positives": false_positives}

        fit = Fit(
            "lps",
            objectives.lps_losses,
            miss_rate_and_loss,
            examples.shards,
            settings.lps_epochs,
            size,
            settings.lps_learning_rate,
            LPS_DECAY,
            settings.lps_patience,
        )
        self._fit_and_save(fit, examples, {}, calibrated_and_tested)

    def _fit_filter(self, examples: Examples) -> None:
        settings = self._settings
        losses = objectives.filter_losses
        size = settings.filter_batch_size
        unread = ("features",)
        validation = partial(batches, examples.shards, VALIDATION, size, None, self._device, unread)
        fit = Fit(
            "learn2pd",
            losses,
            lambda network: (objectives.mean_loss(losses, network, validation()),),
            examples.shards,
            settings.filter_epochs,
            size,
            settings.filter_learning_rate,
            patience=settings.filter_patience,
            unread=unread,
        )
        self._fit_and_save(fit, examples, {"block_length": settings.block_length})

    def _batches(self, examples: Examples, split: int, size: int) -> Callable[[], Iterator[Batch]]:
        return partial(batches, examples.shards, split, size, device=self._device)

    def _fit_and_save(
        self,
        fit: Fit,
        examples: Examples,
        sizes: dict[str, int],
        calibrate: Callable[[nn.Module], dict[str, Any]] | None = None,
    ) -> float:
        """Returns the router's validation loss."""
        recipe = self._recipe
        torch.manual_seed(recipe.engine.seed)
        network = NETWORKS[fit.name](**sizes).to(self._device)
        stem = f"{fit.name}-published" if examples.published else fit.name
        state_file = self._work / f"{stem}.state"
        scores = fit.run(network, state_file, recipe.engine.seed, self._budget)
        header = {
            "kind": fit.name,
            "model": recipe.loader.spec.source,
            "model_revision": recipe.loader.checkpoint.revision,
            "vocabulary": recipe.loader.card.vocabulary,
            "length": recipe.engine.gen_length,
            "block_length": self._settings.block_length,
            "sizes": sizes,
            "calibration": calibrate(network) if calibrate else None,
            "prompts": examples.prompts,
            "answers": examples.published or "generated",
            "data_revisions": examples.data_revisions,
            "allow_unchecked_data": self._settings.allow_unchecked_data,
            "fitted_on": self._device.type,
            "epochs": len(scores) - 1,
            "validation_loss": {"untrained": scores[0][-1], "trained": min(scores[1:])[-1]},
            "recipe": recipe.id,
            "warm_up_steps": fit.warm_up_steps,
        }
        path = recipe.paths[fit.name]
        if path.exists() and recipe_of(path) not in recipe.ids:
            kept = recipe.folder / f"replaced-{recipe_of(path)}"
            kept.mkdir(exist_ok=True)
            logger.info("The earlier %s moves to %s.", path.name, kept)
            path.replace(kept / path.name)
        save_router(path, network.cpu(), header)
        return min(scores[1:])[-1]


def recipe_of(path: Path) -> str | None:
    try:
        header = StoredRouter.open(path).header
    except CheckpointError:
        return None
    if is_collapsed_lbs(header, MIN_LBS_GAIN):
        return "collapsed"
    return header.get("recipe")


def lacking_routers(recipe: Recipe) -> set[str]:
    return {kind for kind, path in recipe.paths.items() if recipe_of(path) not in recipe.ids}


def train_routers(
    recipes: list[Recipe], workers: Workers, budget: Budget | None = None
) -> list[StoredRouter]:
    """Raises OutOfTime when `budget` is spent. The finished chunks and epochs are kept."""
    budget = budget or Budget()
    routers: list[StoredRouter] = []
    for recipe in recipes:
        lacking = lacking_routers(recipe)
        if lacking:
            budget.check()
            logger.info("Training routers for length %d", recipe.engine.gen_length)
            folders = [recipe.folder / f"work-{id}" for id in recipe.ids]
            with open_run(next(filter(Path.exists, folders), folders[0])) as work:
                pool = workers.pool_for(recipe.loader)
                training = RouterTraining(recipe, pool, work.path, budget)
                if lacking - {"lbs"}:
                    # If LPS's prompts cannot be loaded, say so before hours are spent on LBS.
                    next(iter(recipe.prompts.lps), None)
                if "lbs" in lacking:
                    training.train_lbs()
                if lacking - {"lbs"}:
                    training.train_lps_and_filter()
            shutil.rmtree(work.path, ignore_errors=True)
        routers += map(StoredRouter.open, recipe.paths.values())
    return routers
