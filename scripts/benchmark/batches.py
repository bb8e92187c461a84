"""Attention's work and the captures in batched runs, at the real lengths and with no GPU.

The engine, the decoders and the static pass are the product's own. The networks are a few channels
wide, which changes no shape of attention and no graph, and their predictions are drawn at random.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dllm_bench.api import load_decoder, load_model
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import DecodeError
from dllm_bench.models.card import AutoregressiveCard, BlockCausalCard
from dllm_bench.models.model import BlockCausalModel, Model
from dllm_bench.models.segment import Segment
from dllm_bench.models.static import graphs, runner
from dllm_bench.models.static.masked import StaticTransformer
from scripts.benchmark import shapes

CPU = torch.device("cpu")
SHAPE = replace(shapes.LLADA, vocabulary=8, width=2, layers=1, heads=1, kv_heads=1, ffn_width=2)
END, MASK, WORD = range(3)
SURE_SHARE = 0.25  # of Fast-dLLM's predictions, which gives it a TPF of about 3
STABLE_SHARE = 0.85  # of LSP's, which gives it a TPF of about 6
SETTLING_SHARE = 0.08  # of a Gemma block's passes, so that it takes about 12
ENDING_SHARE = 0.25  # of Gemma's blocks, so that an answer has about 1,000 tokens
END_SHARE = 1 / 300  # of a causal model's predictions
BLOCK_AND_SHIFT = {"autoregressive": (1, 1), "sdar": (4, 0), "fast_dllm_v2": (32, 1)}


@dataclass(frozen=True)
class Case:
    decoder: str
    prompts: tuple[int, int]  # the range of their lengths
    gen_length: int
    cache: str | None = None  # None: the decoder runs on DiffusionGemma, or on a causal model
    batch_size: int = 16


@dataclass
class Tally:
    passes: int = 0  # of the engine
    captures: int = 0
    replays: int = 0
    calls: int = 0  # of the network
    needed_pairs: int = 0  # of a query and a key
    computed_pairs: int = 0

    @property
    def attention_ratio(self) -> float:
        return self.computed_pairs / self.needed_pairs

    @property
    def captures_per_thousand(self) -> float:
        return 1000 * self.captures / self.passes


@contextmanager
def counting(tally: Tally) -> Iterator[None]:
    """A replay runs its step again, and attention only notes its size."""

    class CountedGraphs:
        def __init__(self, _: torch.device) -> None:
            pass

        def capture(self, step: graphs.Step) -> graphs.Step:
            tally.captures += 1

            def replay() -> None:
                tally.replays += 1
                step()

            return replay

    def attention(queries: Tensor, keys: Tensor, *_: Any, **__: Any) -> Tensor:
        tally.computed_pairs += len(queries) * queries.shape[2] * keys.shape[2]
        return queries

    def counted(method: Callable[..., Any], field: str) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            setattr(tally, field, getattr(tally, field) + 1)
            return method(*arguments, **keywords)

        return call

    with (
        mock.patch.object(graphs, "CudaGraphs", CountedGraphs),
        mock.patch.object(runner, "features_for", lambda _: [runner.STATIC, runner.GRAPHS]),
        mock.patch.object(functional, "scaled_dot_product_attention", attention),
        mock.patch.object(runner.Runner, "start_pass", counted(runner.Runner.start_pass, "passes")),
        mock.patch.object(runner.Runner, "run", counted(runner.Runner.run, "calls")),
    ):
        yield


class DrawnTransformer(StaticTransformer):
    def __init__(self, tally: Tally, sure_share: float, end_share: float = 0.0) -> None:
        super().__init__(shapes.random_network(SHAPE, CPU, torch.float32))
        self._tally = tally
        self._sure_share = sure_share
        self._end_share = end_share
        self._random = np.random.default_rng(0)

    def hidden(self, segments: Sequence[Segment]) -> Tensor:
        for segment in segments:
            keys = len(segment.tokens) if segment.cache is None else segment.cache.length
            self._tally.needed_pairs += len(segment.tokens) * keys
        return super().hidden(segments)

    def head(self, hidden: Tensor) -> Tensor:
        is_sure = self._random.random(len(hidden)) < self._sure_share
        logits = np.zeros((len(hidden), SHAPE.vocabulary), dtype=np.float32)
        logits[:, WORD] = np.where(is_sure, 6, 1) + self._random.random(len(hidden)) / 2
        if self._end_share:
            logits[self._random.random(len(hidden)) < self._end_share, END] = 9
        return torch.from_numpy(logits)


def drawn_masked(tally: Tally, sure_share: float) -> Model:
    tiny: Any = load_model("tiny_masked", "cpu", kernels="plain")
    card = replace(tiny.card, vocabulary=SHAPE.vocabulary, mask_id=MASK, end_ids=(END,))
    return replace(tiny, card=card, network=DrawnTransformer(tally, sure_share))


def drawn_causal(tally: Tally, block_length: int, shift: int) -> Model:
    tiny = load_model("tiny_masked", "cpu", kernels="plain")
    common = (tiny.card.checkpoint, tiny.card.codec, SHAPE.vocabulary, (END,), 32_768)
    card = BlockCausalCard(*common, MASK, shift, True, block_length)
    if block_length == 1:
        card = AutoregressiveCard(*common)
    network = DrawnTransformer(tally, SURE_SHARE, END_SHARE)
    return BlockCausalModel(card, tiny.devices, tiny.dtype, network)


def drawn_gemma() -> Model:
    """With the real canvas and sliding window. Only its captures are counted, so no layer runs."""
    from dllm_bench.models.static.gemma import StaticGemma

    random = np.random.default_rng(0)

    class DrawnGemma(StaticGemma):
        def _compute(self, pass_shapes: Any, *_: Any) -> Tensor:
            return torch.zeros(pass_shapes[0].tokens, self.width)

        def sample(self, hidden: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
            blocks = len(hidden) // shapes.GEMMA_CANVAS
            tokens = np.where(random.random(blocks) < ENDING_SHARE, END, WORD)
            entropy = np.where(random.random(blocks) < SETTLING_SHARE, 0.0, 1.0)
            numbers = np.stack([tokens, tokens, entropy]).repeat(shapes.GEMMA_CANVAS, axis=1)
            return torch.from_numpy(numbers), hidden

    narrow = dict.fromkeys(("hidden_size", "head_dim", "global_head_dim"), 8)
    narrow |= dict.fromkeys(("num_key_value_heads", "num_global_key_value_heads"), 1)
    layers = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
    small = {"vocab_size": SHAPE.vocabulary, "num_experts": 8}
    model = shapes.random_gemma(CPU, shapes.gemma_config(**narrow, **layers, **small))
    sampler = model.card.sampler | {"stability_threshold": 0}
    card = replace(model.card, end_ids=(END,), sampler=sampler)
    return replace(model, card=card, network=DrawnGemma(model.network.module))


def tally_of(case: Case, items: int) -> Tally:
    """Of a whole run, with its start and its last few items."""
    tally = Tally()
    lengths = np.random.default_rng(0).integers(*case.prompts, size=items)
    prompts = [Prompt(str(index), [WORD] * length) for index, length in enumerate(lengths)]
    settings = EngineSettings(
        gen_length=case.gen_length, batch_size=case.batch_size, stop_at_eos=True
    )
    with counting(tally):
        if case.decoder in BLOCK_AND_SHIFT:
            model = drawn_causal(tally, *BLOCK_AND_SHIFT[case.decoder])
            decoder = load_decoder(case.decoder)
        elif case.cache is None:
            model = drawn_gemma()
            decoder = load_decoder(case.decoder)
        elif case.decoder == "lsp":
            model = drawn_masked(tally, STABLE_SHARE)
            decoder = load_decoder("lsp", cache=case.cache, snap=False)  # no token is a delimiter
        else:
            model = drawn_masked(tally, SURE_SHARE)
            decoder = load_decoder(case.decoder, cache=case.cache)
        for _, outcome in Engine(model, decoder, settings).run(prompts):
            if isinstance(outcome, DecodeError):
                raise outcome
    return tally
