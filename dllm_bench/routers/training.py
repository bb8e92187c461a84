"""`train-routers`: generate, replay, train, calibrate and save. Each stage resumes."""

import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from dllm_bench.engine.arrays import Integers
from dllm_bench.engine.results import Job
from dllm_bench.errors import CheckpointError, DataError
from dllm_bench.models.model import MaskedModel
from dllm_bench.routers import objectives
from dllm_bench.routers.examples import TEST, VALIDATION, Arrays, ExampleMaker
from dllm_bench.routers.fitting import Fit
from dllm_bench.routers.networks import NETWORKS
from dllm_bench.routers.recipe import Recipe
from dllm_bench.routers.shards import batches, ensure_shard, read_shard
from dllm_bench.routers.storage import StoredRouter, router_path, save_router
from dllm_bench.runs.progress import Progress
from dllm_bench.runs.writer import open_run

logger = logging.getLogger(__name__)
FEWEST_PROMPTS = 10  # one each for validation and test
LPS_DECAY = 0.97


class RouterTraining:
    def __init__(self, recipe: Recipe, model: MaskedModel, work: Path) -> None:
        self._recipe, self._settings, self._model, self._work = recipe, recipe.settings, model, work
        self._prompts_used = 0  # by the latest stage
        self._maker = ExampleMaker(model, recipe.engine, recipe.settings.block_length)

    def train_lbs(self) -> None:
        settings = self._settings
        make = partial(self._maker.masked, repeats=settings.lbs_masks)
        shards = self._examples("lbs", self._recipe.prompts.lbs, settings.lbs_prompts, make)
        losses = partial(objectives.lbs_losses, self._model)
        budget = (settings.lbs_epochs, settings.lbs_batch_size, settings.lbs_learning_rate)
        fit = Fit("lbs", losses, self._validation_loss(losses, shards), shards, *budget)
        width = self._model.network.token_embeddings().shape[1]
        self._fit(fit, {"model_width": width, "length": self._recipe.engine.gen_length})

    def train_lps_and_filter(self) -> None:
        settings = self._settings
        prompts, size = self._recipe.prompts.lps, settings.lps_batch_size
        shards = self._examples("lps", prompts, settings.lps_prompts, self._maker.replayed)

        def calibration(network: nn.Module) -> dict[str, Any]:
            validation = batches(shards, VALIDATION, size)
            return objectives.calibrate(network, validation, settings.false_positive_rate)

        def missed_then_loss(network: nn.Module) -> tuple[float, ...]:
            loss = self._validation_loss(objectives.lps_losses, shards)(network)
            return 1 - calibration(network)["validation_recall"], *loss

        def calibrated_and_tested(network: nn.Module) -> dict[str, Any]:
            found = calibration(network)
            at = np.array([found["threshold"]])
            [recall], [false_positives] = objectives.rates(network, batches(shards, TEST, size), at)
            return found | {"test_recall": recall, "test_false_positives": false_positives}

        budget = (
            settings.lps_epochs,
            size,
            settings.lps_learning_rate,
            LPS_DECAY,
            settings.lps_patience,
        )
        self._fit(
            Fit("lps", objectives.lps_losses, missed_then_loss, shards, *budget),
            {},
            calibrated_and_tested,
        )
        losses = objectives.filter_losses
        fit = Fit(
            "learn2pd",
            losses,
            self._validation_loss(losses, shards),
            shards,
            settings.filter_epochs,
            settings.filter_batch_size,
            settings.filter_learning_rate,
            patience=settings.filter_patience,
        )
        self._fit(fit, {"block_length": settings.block_length})

    def _validation_loss(
        self, losses: objectives.Loss, shards: list[Path]
    ) -> Callable[[nn.Module], tuple[float, ...]]:
        size = self._settings.lbs_batch_size
        return lambda network: (
            objectives.mean_loss(losses, network, batches(shards, VALIDATION, size)),
        )

    def _jobs(self, prompts: Iterable[str], wanted: int) -> Iterator[list[Job]]:
        room = self._model.card.context_length - self._recipe.engine.gen_length
        fitting = (ids for ids in map(self._model.encode, prompts) if len(ids) <= room)
        jobs = (Job(str(at), ids) for at, ids in enumerate(islice(fitting, wanted)))
        while chunk := list(islice(jobs, self._settings.chunk)):
            yield chunk

    def _examples(
        self,
        name: str,
        prompts: Iterable[str],
        wanted: int,
        make: Callable[[list[Job], Integers], Arrays],
    ) -> list[Path]:
        source = "lbs" if prompts is self._recipe.prompts.lbs else name
        shards, count = [], 0
        with Progress(f"generating and replaying for {name}", wanted, unit="prompt") as progress:
            for jobs in self._jobs(prompts, wanted):
                span = f"{count}-{count + len(jobs)}.npz"
                path = self._work / f"{source}-responses-{span}"
                tokens = read_shard(ensure_shard(path, partial(self._maker.responses, jobs)))[
                    "tokens"
                ]
                shards.append(
                    ensure_shard(self._work / f"{name}-{span}", partial(make, jobs, tokens))
                )
                count += len(jobs)
                progress.advance(len(jobs))
        if count < FEWEST_PROMPTS:
            raise DataError(f"Only {count} prompts can be used; training needs {FEWEST_PROMPTS}.")
        if count < wanted:
            logger.warning(
                "Only %d of the %d prompts asked for exist and fit the context.", count, wanted
            )
        self._prompts_used = count
        return shards

    def _fit(
        self,
        fit: Fit,
        sizes: dict[str, int],
        calibrate: Callable[[nn.Module], dict[str, Any]] | None = None,
    ) -> None:
        recipe, length = self._recipe, self._recipe.engine.gen_length
        torch.manual_seed(recipe.engine.seed)
        network = NETWORKS[fit.name](**sizes)
        scores = fit.run(network, self._work / f"{fit.name}.state", recipe.engine.seed)
        header = {
            "kind": fit.name,
            "model": recipe.loader.spec.source,
            "model_revision": recipe.loader.checkpoint.revision,
            "vocabulary": self._model.card.vocabulary,
            "length": length,
            "block_length": self._settings.block_length,
            "sizes": sizes,
            "calibration": calibrate(network) if calibrate else None,
            "prompts": self._prompts_used,
            "epochs": len(scores) - 1,
            "validation_loss": {"untrained": scores[0][-1], "trained": min(scores[1:])[-1]},
            "recipe": recipe.id,
        }
        path = router_path(recipe.folder, fit.name, length)
        if path.exists() and (earlier := recipe_of(path)) != recipe.id:
            kept = recipe.folder / f"replaced-{earlier}"
            kept.mkdir(exist_ok=True)
            logger.info("The earlier %s moves to %s.", path.name, kept)
            path.replace(kept / path.name)
        save_router(path, network, header)


def recipe_of(path: Path) -> str | None:
    try:
        return StoredRouter.open(path).header.get("recipe")
    except CheckpointError:
        return None


def train_routers(recipes: list[Recipe]) -> list[StoredRouter]:
    load = cache(recipes[0].loader.load)
    routers: list[StoredRouter] = []
    for recipe in recipes:
        paths = {
            kind: router_path(recipe.folder, kind, recipe.engine.gen_length) for kind in NETWORKS
        }
        if lacking := {kind for kind, path in paths.items() if recipe_of(path) != recipe.id}:
            logger.info("Training routers for length %d", recipe.engine.gen_length)
            with open_run(recipe.folder / f"work-{recipe.id}") as work:
                training = RouterTraining(recipe, cast(MaskedModel, load()), work.path)
                if "lbs" in lacking:
                    training.train_lbs()
                if lacking - {"lbs"}:
                    training.train_lps_and_filter()
            shutil.rmtree(work.path, ignore_errors=True)
        routers += map(StoredRouter.open, paths.values())
    return routers
