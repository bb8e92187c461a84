"""The part of router training that needs the model, done by the workers a chunk at a time."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from time import monotonic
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
from dllm_bench.runs.work import Assignment, Items, Pool, StatelessSession, raise_if
from dllm_bench.store.writer import storage_errors
from dllm_bench.tasks.revisions import commit_of

logger = logging.getLogger(__name__)
MIN_PROMPTS = 10  # so that validation and test get one each
Chunk = tuple[list[Prompt], Answers]  # the prompts, and those of their answers that are known
Made = tuple[Answers, Arrays, float]  # a chunk's new answers, its examples, and its seconds
AnsweredPrompts = Iterable[tuple[list[int], Integers | None]]


@dataclass(frozen=True)
class ExampleWork:
    capacity: ClassVar[int] = 1

    settings: EngineSettings
    block_length: int
    lbs_masks: int | None  # with None, the examples are for LPS and Learn2PD's filter

    def start(self, model: Model) -> StatelessSession:
        maker = ExampleMaker(cast(MaskedModel, model), self.settings, self.block_length)

        def make(chunk: Chunk) -> Made:
            started = monotonic()
            answers, examples = maker.make(*chunk, self.lbs_masks)
            return answers, examples, monotonic() - started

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
    share: float  # of the recipe's prompts; 1 also if its sources hold no more
    published: str | None  # the data set that the answers came from, unless they were generated
    data_revisions: dict[str, str | None]  # the commit of each hub data set that was read


def data_revisions(recipe: Recipe, kind: str, published: str | None) -> dict[str, str | None]:
    if published:
        return {published: commit_of(published_rows(published))}
    if not recipe.settings.uses_hub:
        return {}
    return source_commits(getattr(recipe.settings, f"{kind}_sources"))


class ExampleSet:
    """The examples for LBS or for LPS from the first `wanted` prompts. It grows by chunks.

    A chunk that is stored in `folder` is not made again.
    """

    def __init__(
        self, recipe: Recipe, kind: str, wanted: int, folder: Path, answers: AnswerStore
    ) -> None:
        self._recipe = recipe
        self._kind = kind
        self._folder = folder
        self._answers = answers
        self._published = (
            published_data_set(recipe.settings, recipe.loader) if kind == "lbs" else None
        )
        self._chunks = chunks(recipe, self._source(), wanted)
        self._sizes: dict[Path, int] = {}  # the number of prompts in each shard
        self._asked = 0
        self.seconds_a_prompt: float | None = None  # of the chunks that were last made

    def grow_to(self, count: int, pool: Pool) -> None:
        if count <= self._asked:
            return
        settings = self._recipe.settings
        new_chunks = math.ceil(count / settings.chunk) - len(self._sizes)
        seconds: dict[Path, float] = {}

        def bundles() -> Iterator[Items]:
            for prompts, answers in islice(self._chunks, new_chunks):
                shard = self._shard_of(prompts)
                self._sizes[shard] = len(prompts)
                if shard.exists():
                    progress.advance(len(prompts))
                else:
                    yield {shard: (prompts, answers or self._answers.known(prompts))}

        def store(results: dict[Any, Made | BenchError]) -> None:
            for shard, result in results.items():
                if isinstance(result, BenchError):
                    raise result
                answers, examples, seconds[shard] = result
                with storage_errors(self._folder):
                    self._answers.add(answers)
                    write_shard(shard, examples)
                progress.advance(self._sizes[shard])

        masks = settings.lbs_masks if self._kind == "lbs" else None
        work = ExampleWork(self._recipe.engine, settings.block_length, masks)
        label = f"making examples for {self._kind}"
        with Progress(label, count, self._asked, unit="prompt") as progress:
            pool.run(self._recipe.loader, [Assignment(work, bundles(), store, raise_if)])
        self._asked = count
        if seconds:
            prompt_count = sum(self._sizes[shard] for shard in seconds)
            self.seconds_a_prompt = sum(seconds.values()) / prompt_count

    def examples(self) -> Examples:
        count = sum(self._sizes.values())
        total = getattr(self._recipe.settings, f"{self._kind}_prompts")
        if count < MIN_PROMPTS:
            raise DataError(f"Only {count} prompts can be used; training needs {MIN_PROMPTS}.")
        has_run_out = count < self._asked
        if has_run_out:
            logger.warning("Only %d of the %d prompts asked for exist and fit.", count, total)
        share = 1.0 if has_run_out else count / total
        revisions = data_revisions(self._recipe, self._kind, self._published)
        return Examples(list(self._sizes), count, share, self._published, revisions)

    def _source(self) -> AnsweredPrompts:
        recipe = self._recipe
        card = cast(MaskedCard, recipe.loader.card)
        if not self._published:
            return ((card.codec.encode(text), None) for text in getattr(recipe.prompts, self._kind))
        logger.info("LBS learns from the answers in %s.", self._published)
        length = recipe.engine.gen_length
        return PublishedAnswers(self._published, card, length, recipe.prompts.excluded)

    def _shard_of(self, prompts: list[Prompt]) -> Path:
        stem = f"{self._kind}-published" if self._published else self._kind
        return self._folder / f"{stem}-{prompts[0].id}-{int(prompts[-1].id) + 1}.npz"


class ExampleSets:
    """All the examples of one recipe, which are kept in `folder`."""

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self._recipe = recipe
        self._folder = folder
        self._sets: dict[tuple[str, int], ExampleSet] = {}
        self._answers: dict[Path, AnswerStore] = {}

    def with_prompts(self, kind: str, count: int, pool: Pool) -> ExampleSet:
        """Makes whatever the set still lacks."""
        settings = self._recipe.settings
        wanted = getattr(settings, f"{kind}_prompts")
        folder = self._folder
        if count < wanted and count % settings.chunk:
            # Rounding depends on the batch, so a part of a chunk must not reach finished routers.
            wanted = count
            folder = self._folder / "first"
        if folder not in self._answers:
            folder.mkdir(exist_ok=True)
            self._answers[folder] = AnswerStore(folder)
        if (kind, wanted) not in self._sets:
            answers = self._answers[folder]
            self._sets[kind, wanted] = ExampleSet(self._recipe, kind, wanted, folder, answers)
        examples = self._sets[kind, wanted]
        examples.grow_to(count, pool)
        return examples
