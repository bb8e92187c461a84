"""The part of router training that needs the model, done by the workers a chunk at a time."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from time import time
from typing import Any, ClassVar, cast

from torch import Tensor

from dllm_bench.engine.arrays import Integers
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import BenchError, DataError
from dllm_bench.models.card import MaskedCard
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.model import MaskedModel, Model
from dllm_bench.progress import Progress
from dllm_bench.router_training.answers import AnswerStore
from dllm_bench.router_training.examples import Answers, Arrays, ExampleMaker, prompt_key
from dllm_bench.router_training.prompts import source_commits
from dllm_bench.router_training.published import (
    PublishedAnswers,
    published_data_set,
    published_rows,
)
from dllm_bench.router_training.recipe import Recipe
from dllm_bench.router_training.shards import write_shard
from dllm_bench.runs.budget import Budget, OutOfTime
from dllm_bench.runs.work import Assignment, Items, Pool, StatelessSession, raise_if
from dllm_bench.store.writer import storage_errors
from dllm_bench.tasks.revisions import commit_of

logger = logging.getLogger(__name__)
MIN_PROMPTS = 10  # so that validation and test get one each
Chunk = tuple[list[Prompt], Answers]  # the prompts, and those of their answers that are known
AnsweredPrompts = Iterable[tuple[list[int], Integers | None]]


@dataclass(frozen=True)
class ExampleWork:
    capacity: ClassVar[int] = 1

    settings: EngineSettings
    block_length: int
    lbs_masks: int | None  # with None, the examples are for LPS and Learn2PD's filter
    deadline: float  # a chunk is queued in advance, so its worker checks the time again

    def start(self, model: Model) -> StatelessSession:
        maker = ExampleMaker(cast(MaskedModel, model), self.settings, self.block_length)

        def make(chunk: Chunk) -> tuple[Answers, Arrays] | None:
            return maker.make(*chunk, self.lbs_masks) if time() < self.deadline else None

        return StatelessSession(make)


class EmbeddingsWork:
    capacity = 1

    def start(self, model: Model) -> StatelessSession:
        network = cast(MaskedModel, model).network
        return StatelessSession(lambda _: network.token_embeddings().detach().cpu())


def token_embeddings(loader: ModelLoader, pool: Pool) -> Tensor:
    reply: Items = {}
    pool.run(loader, [Assignment(EmbeddingsWork(), [{0: None}], reply.update, raise_if)])
    raise_if(reply[0])
    return reply[0]


def chunks(recipe: Recipe, source: AnsweredPrompts, wanted: int) -> Iterator[Chunk]:
    room = recipe.loader.card.context_length - recipe.engine.gen_length
    fitting = ((token_ids, answer) for token_ids, answer in source if len(token_ids) <= room)
    numbered = enumerate(islice(fitting, wanted))
    pairs = ((Prompt(str(index), token_ids), answer) for index, (token_ids, answer) in numbered)
    while True:
        chunk = list(islice(pairs, recipe.settings.chunk))
        if not chunk:
            return
        answers = {prompt_key(prompt): answer for prompt, answer in chunk if answer is not None}
        yield [prompt for prompt, _ in chunk], answers


@dataclass(frozen=True)
class Examples:
    shards: list[Path]
    prompts: int
    published: str | None  # the data set that the answers came from, unless they were generated
    data_revisions: dict[str, str | None]  # the commit of each hub data set that was read


def data_revisions(recipe: Recipe, kind: str, published: str | None) -> dict[str, str | None]:
    if published:
        return {published: commit_of(published_rows(published))}
    if not recipe.settings.uses_hub:
        return {}
    return source_commits(getattr(recipe.settings, f"{kind}_sources"))


def make_examples(recipe: Recipe, kind: str, pool: Pool, folder: Path, budget: Budget) -> Examples:
    """`kind` is lbs or lps. Chunks that are stored in `folder` are not made again."""
    settings = recipe.settings
    card = cast(MaskedCard, recipe.loader.card)
    wanted = getattr(settings, f"{kind}_prompts")
    stored = AnswerStore(folder)
    published = published_data_set(settings, recipe.loader) if kind == "lbs" else None
    shard_stem = f"{kind}-published" if published else kind
    source: AnsweredPrompts
    if published:
        logger.info("LBS learns from the answers in %s.", published)
        source = PublishedAnswers(
            published, card, recipe.engine.gen_length, recipe.prompts.excluded
        )
    else:
        source = ((card.codec.encode(text), None) for text in getattr(recipe.prompts, kind))
    sizes: dict[Path, int] = {}

    def bundles() -> Iterator[Items]:
        # When the time is up, the chunks that workers already hold are still finished and stored.
        with suppress(OutOfTime):
            for prompts, answers in chunks(recipe, source, wanted):
                span = f"{prompts[0].id}-{int(prompts[-1].id) + 1}"
                shard = folder / f"{shard_stem}-{span}.npz"
                sizes[shard] = len(prompts)
                if shard.exists():
                    progress.advance(len(prompts))
                else:
                    budget.check()
                    yield {shard: (prompts, answers or stored.known(prompts))}

    def store(results: dict[Any, tuple[Answers, Arrays] | BenchError | None]) -> None:
        for shard, result in results.items():
            if isinstance(result, BenchError):
                raise result
            if result:
                with storage_errors(folder):
                    stored.add(result[0])
                    write_shard(shard, result[1])
                progress.advance(sizes[shard])

    masks = settings.lbs_masks if kind == "lbs" else None
    work = ExampleWork(recipe.engine, settings.block_length, masks, time() + budget.seconds_left)
    with Progress(f"making examples for {kind}", wanted, unit="prompt") as progress:
        pool.run(recipe.loader, [Assignment(work, bundles(), store, raise_if)])
    if not all(shard.exists() for shard in sizes):
        raise OutOfTime
    count = sum(sizes.values())
    if count < MIN_PROMPTS:
        raise DataError(f"Only {count} prompts can be used; training needs {MIN_PROMPTS}.")
    if count < wanted:
        logger.warning("Only %d of the %d prompts asked for exist and fit.", count, wanted)
    return Examples(list(sizes), count, published, data_revisions(recipe, kind, published))
