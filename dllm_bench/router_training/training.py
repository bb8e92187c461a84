"""Trains one recipe's routers as far as the time allows. A later call continues the same work."""

import logging
import math
import shutil
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from itertools import count, takewhile
from pathlib import Path
from time import monotonic
from typing import Any

from dllm_bench.errors import CheckpointError, first_line
from dllm_bench.router_training import objectives
from dllm_bench.router_training.examples import VALIDATION
from dllm_bench.router_training.generation import Examples, ExampleSets, token_embeddings
from dllm_bench.router_training.jobs import Fitted, FittingJob
from dllm_bench.router_training.recipe import Recipe
from dllm_bench.router_training.shards import batches
from dllm_bench.router_training.shares import TIME_FOR_EXAMPLES, StoredShare, prompt_counts
from dllm_bench.routers.storage import StoredRouter, provisional_share, save_router
from dllm_bench.runs.budget import Budget
from dllm_bench.runs.work import Pool
from dllm_bench.runs.workers import Workers
from dllm_bench.store.jsonl import replace_file
from dllm_bench.store.migration import is_collapsed_lbs
from dllm_bench.store.writer import open_run, storage_errors

logger = logging.getLogger(__name__)
MIN_LBS_GAIN = 1e-3  # in validation loss, over a router that ignores its input
EXAMPLES_OF = {"lbs": "lbs", "lps": "lps", "learn2pd": "lps"}  # by the router's kind
SHARE_FILE = "share.json"


def recipe_of(path: Path) -> str | None:
    """The id of the recipe that the router has finished, or a word for why it has none."""
    try:
        header = StoredRouter.open(path).header
    except CheckpointError:
        return None
    if "provisional" in header:
        return "provisional"
    if is_collapsed_lbs(header, MIN_LBS_GAIN):
        return "collapsed"
    return header.get("recipe")


def lacking_routers(recipe: Recipe) -> set[str]:
    return {kind for kind, path in recipe.paths.items() if recipe_of(path) not in recipe.ids}


def warn_if_constant(job: FittingJob, loss: float) -> None:
    validation = batches(job.examples.shards, VALIDATION, job.settings.lbs_batch_size)
    constant = objectives.constant_lbs_loss(validation)
    if loss > constant - MIN_LBS_GAIN:
        logger.warning(
            "LBS has learned next to nothing: its validation loss is %.4f, and selecting %s "
            "position gives %.4f. More prompts or epochs may help, unless the model's "
            "mistakes cannot be predicted from its entropy and top tokens.",
            loss,
            "every" if constant else "no",
            constant,
        )


def result_of(job: FittingJob, future: Future[Fitted]) -> Fitted:
    """A worker may die, or may not see the examples. The fitting then continues here."""
    error = future.exception()
    if error is None:
        return future.result()
    message = "A worker could not fit %s (%s), so this process fits it."
    logger.warning(message, job.kind, first_line(getattr(error, "cause", None) or error))
    return job()


class RouterTraining:
    """Call `advance`, do other work while it `is_fitting`, and then call `collect`.

    Provisional routers lie in the work folder, where no run looks unless it is sent there.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        folders = [recipe.folder / f"work-{id}" for id in recipe.ids]
        self._work = next(filter(Path.exists, folders), folders[0])
        self._lock = ExitStack()
        self._fittings: list[tuple[FittingJob, Future[Fitted]]] = []

    @property
    def is_done(self) -> bool:
        return not lacking_routers(self.recipe)

    @property
    def is_fitting(self) -> bool:
        return not all(future.done() for _, future in self._fittings)

    @property
    def best_folder(self) -> Path | None:
        """The folder of the finished routers, or else that of the latest provisional ones."""
        if self.is_done:
            return self.recipe.folder
        folders = self._provisional_folders()
        return folders[-1] if folders else None

    def best_routers(self) -> dict[str, StoredRouter]:
        """Those in `best_folder`, by kind."""
        folder = self.best_folder
        paths = self._paths_in(folder) if folder else {}
        return {kind: StoredRouter.open(path) for kind, path in paths.items()}

    @property
    def share(self) -> float:
        """The share of the recipe whose examples are stored."""
        return 1.0 if self.is_done else StoredShare.read(self._work / SHARE_FILE).share

    @property
    def fitted_share(self) -> float:
        """The share of the recipe that the best routers were fitted on; 0 if there are none."""
        routers = self.best_routers().values()
        if not routers:
            return 0.0
        return provisional_share(routers) or 1.0

    def seconds_left(self, whole: float) -> float:
        """For one worker. `whole` estimates the whole recipe, until its pace has been measured."""
        if self.is_done:
            return 0.0
        stored = StoredShare.read(self._work / SHARE_FILE)
        if stored.seconds_a_prompt:
            totals = prompt_counts(self.recipe.settings, share=1)
            seconds = sum(totals[kind] * pace for kind, pace in stored.seconds_a_prompt.items())
            whole = seconds / TIME_FOR_EXAMPLES
        return whole * (1 - TIME_FOR_EXAMPLES * stored.share)

    def advance(self, workers: Workers, seconds: float, fit: bool = True) -> None:
        """Adds the examples that fit in `seconds` of wall time, and starts to fit the routers.

        However short the time is, it does the least that gives routers. Without `fit` it only adds
        examples, and leaves nothing to collect.
        """
        lacking = [kind for kind in EXAMPLES_OF if kind in lacking_routers(self.recipe)]
        if not lacking:
            return
        deadline = monotonic() + seconds
        logger.info("Training routers for length %d", self.recipe.engine.gen_length)
        with ExitStack() as lock:
            lock.enter_context(open_run(self._work))
            if not fit:
                self._make_examples(lacking, workers, seconds)
                return
            examples = self._make_examples(lacking, workers, TIME_FOR_EXAMPLES * seconds)
            if self._can_improve(examples):
                pool = workers.pool_for(self.recipe.loader)
                jobs = self._jobs(examples, pool, deadline)
                self._fittings = [(job, pool.start(job)) for job in jobs]
            self._lock = lock.pop_all()

    def collect(self) -> None:
        """Waits for the fittings that `advance` started, and saves their routers."""
        fittings = self._fittings
        self._fittings = []
        with self._lock, storage_errors(self._work):
            provisional = self._provisional_folder(len(self._provisional_folders()) + 1)
            for job, future in fittings:
                self._save(job, result_of(job, future), provisional)
            if fittings and not self.is_done:
                self._add_finished_routers(provisional)
        if self.is_done:
            shutil.rmtree(self._work, ignore_errors=True)

    def _make_examples(
        self, routers: list[str], workers: Workers, seconds: float
    ) -> dict[str, Examples]:
        """The examples for each of `routers`."""
        recipe = self.recipe
        deadline = monotonic() + seconds
        kinds = dict.fromkeys(EXAMPLES_OF[router] for router in routers)
        if "lps" in kinds:
            # If LPS's prompts cannot be loaded, say so before hours are spent on LBS.
            next(iter(recipe.prompts.lps), None)
        pool = workers.pool_for(recipe.loader)
        worker_count = workers.shape(recipe.loader).size
        sets = ExampleSets(recipe, self._work)
        stored = StoredShare.read(self._work / SHARE_FILE)
        # Under a time limit, the first step of a new training measures the pace on a few prompts.
        share: float | None = 1.0 if seconds == math.inf else stored.share
        while share is not None:
            counts = prompt_counts(recipe.settings, share)
            made = {kind: sets.with_prompts(kind, counts[kind], pool) for kind in kinds}
            stored.share = share
            for kind, examples in made.items():
                if examples.seconds_a_prompt:
                    stored.seconds_a_prompt[kind] = examples.seconds_a_prompt
            stored.write(self._work / SHARE_FILE)
            share = stored.next_share(deadline - monotonic(), recipe.settings, worker_count)
        by_kind = {kind: examples.examples() for kind, examples in made.items()}
        return {router: by_kind[EXAMPLES_OF[router]] for router in routers}

    def _can_improve(self, examples: dict[str, Examples]) -> bool:
        """New routers start their runs again, so they need more examples or a chance to finish."""
        routers = self.best_routers()
        return not routers or any(
            made.share == 1 or made.prompts > routers[kind].header["prompts"]
            for kind, made in examples.items()
        )

    def _jobs(
        self, examples: dict[str, Examples], pool: Pool, deadline: float
    ) -> Iterator[FittingJob]:
        """One worker fits them in turn, so each job leaves time for those after it."""
        recipe = self.recipe
        for index, kind in enumerate(examples):
            yield FittingJob(
                kind,
                recipe.settings,
                examples[kind],
                embeddings=token_embeddings(recipe.loader, pool) if kind == "lbs" else None,
                length=recipe.engine.gen_length,
                seed=recipe.engine.seed,
                work=self._work.resolve(),
                seconds=(deadline - monotonic()) / (len(examples) - index),
                model_device=recipe.loader.devices[0],
            )

    def _save(self, job: FittingJob, fitted: Fitted, provisional: Path) -> None:
        recipe = self.recipe
        if job.kind == "lbs":
            warn_if_constant(job, fitted.header["validation_loss"]["trained"])
        path = recipe.paths[job.kind]
        if "provisional" in fitted.header:
            provisional.mkdir(exist_ok=True)
            path = provisional / path.name
        elif path.exists():
            kept = recipe.folder / f"replaced-{recipe_of(path)}"
            kept.mkdir(exist_ok=True)
            logger.info("The earlier %s moves to %s.", path.name, kept)
            path.replace(kept / path.name)
        save_router(path, fitted.network, self._header(job) | fitted.header)

    def _header(self, job: FittingJob) -> dict[str, Any]:
        loader = self.recipe.loader
        return {
            "kind": job.kind,
            "model": loader.spec.source,
            "model_revision": loader.checkpoint.revision,
            "vocabulary": loader.card.vocabulary,
            "length": job.length,
            "block_length": job.settings.block_length,
            "prompts": job.examples.prompts,
            "answers": job.examples.published or "generated",
            "data_revisions": job.examples.data_revisions,
            "allow_unchecked_data": job.settings.allow_unchecked_data,
            "recipe": self.recipe.id,
        }

    def _add_finished_routers(self, folder: Path) -> None:
        """A decoder reads all its routers from one folder."""
        lacking = lacking_routers(self.recipe)
        for kind, path in self.recipe.paths.items():
            if kind not in lacking:
                replace_file(folder / path.name, path.read_bytes())

    def _paths_in(self, folder: Path) -> dict[str, Path]:
        return {kind: folder / path.name for kind, path in self.recipe.paths.items()}

    def _provisional_folder(self, number: int) -> Path:
        return self._work / f"provisional-{number}"

    def _provisional_folders(self) -> list[Path]:
        """Those that hold every router, oldest first."""

        def is_whole(folder: Path) -> bool:
            return all(path.exists() for path in self._paths_in(folder).values())

        return list(takewhile(is_whole, map(self._provisional_folder, count(1))))


def train_routers(
    recipes: list[Recipe], workers: Workers, budget: Budget | None = None
) -> list[RouterTraining]:
    """The unfinished recipes share the budget. One's routers are fitted while the next begins."""
    budget = budget or Budget()
    trainings = [RouterTraining(recipe) for recipe in recipes]
    waiting = [training for training in trainings if not training.is_done]
    for index, training in enumerate(waiting):
        if budget.seconds_left:
            training.advance(workers, budget.seconds_left / (len(waiting) - index))
        if not training.is_fitting:
            training.collect()
    for training in waiting:
        training.collect()
    return trainings
