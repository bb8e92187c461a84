"""The host's CPU time between two passes, for each decoder, at the real lengths and with no GPU.

The engine, the decoders, the routers and the static pass's preparation are the product's own.
What a GPU would compute is taken out, but its launches are kept: the layers do not run, logits are
drawn over a few tokens in as many chunks as LLaDA's need, and LBS runs on one position an item.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from time import thread_time
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from dllm_bench.api import load_decoder, load_model
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.masked import device_rows, statistics
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.errors import DecodeError
from dllm_bench.models.model import MaskedModel, Model
from dllm_bench.models.static.masked import StaticTransformer
from dllm_bench.routers.networks import BlockSelector, PositionSelector
from dllm_bench.routers.packed_lbs import PackedLbs
from dllm_bench.routers.storage import router_path, save_router
from scripts.benchmark import shapes
from scripts.benchmark.timing import Samples, ratios, section, summarised

CPU = torch.device("cpu")
SHAPE = replace(shapes.LLADA, vocabulary=8, width=8, layers=1, heads=1, kv_heads=1, ffn_width=8)
END, MASK, WORD = 0, 1, 2
SIZES = ((100, 256), (1000, 512))  # of a prompt and its canvas
BATCHES = (1, 16)
MAX_ROWS = 1 << 15  # of one pass
# A machine's speed drifts, so the decoders take many short turns in each round.
TURNS = 16
PASSES = 6  # of a turn, after one that is not timed
SURE_SHARE = 0.25  # of the predictions, which gives Fast-dLLM a TPF of about 3
MIN_BLOCK, MAX_BLOCK = 8, 64  # of the blocks that LBS chooses
BASELINE = "Fast-dLLM, dual cache"
DECODERS: dict[str, tuple[str, dict[str, Any]]] = {
    BASELINE: ("fast_dllm", {"cache": "dual"}),
    "Fast-dLLM": ("fast_dllm", {}),
    "EB-Decode, dual cache": ("eb_decode", {"cache": "dual"}),
    "EB-Decode, prefix cache": ("eb_decode", {"cache": "prefix"}),
    "WINO": ("wino", {}),
}
JUDGED = ("EB-Decode, dual cache", "EB-Decode, prefix cache", "WINO")
Measured = dict[tuple[int, int, int], dict[str, Samples]]  # by prompt, canvas and batch


class IdleNetwork(StaticTransformer):
    """It prepares each pass as the static pass does, but computes nothing."""

    def __init__(self) -> None:
        super().__init__(shapes.random_network(SHAPE, CPU, torch.float32))
        self._random = np.random.default_rng(0)
        self._hidden_states = torch.zeros(MAX_ROWS, SHAPE.width)
        self._logits = torch.zeros(MAX_ROWS, SHAPE.vocabulary)
        is_sure = self._random.random(len(self._logits)) < SURE_SHARE
        self._logits[:, WORD] = torch.from_numpy(np.where(is_sure, 6.0, 1.0))

    def head(self, hidden: Tensor) -> Tensor:
        first = self._random.integers(len(self._logits) - len(hidden))
        return self._logits[first : first + len(hidden)].clone()

    def _compute(self, shape: Any, *_: Any) -> Tensor:
        return self._hidden_states[: shape.tokens]


def idle_model(tiny: Model) -> MaskedModel:
    """It has the tiny model's tokenizer."""
    assert isinstance(tiny, MaskedModel)
    card = replace(tiny.card, vocabulary=SHAPE.vocabulary, mask_id=MASK, end_ids=(END,))
    return MaskedModel(card, (CPU,), torch.float32, IdleNetwork())


@contextmanager
def without_device_arithmetic() -> Iterator[None]:
    real_lbs = PackedLbs.__call__
    random = Random(0)
    logits = np.where(np.arange(MAX_ROWS) < MAX_BLOCK, 1, -1).astype(np.float32)

    def drawn_lbs(
        lbs: PackedLbs, entropy: Tensor, embeddings: Tensor, lengths: list[int]
    ) -> Tensor:
        items = len(lengths)
        real_lbs(lbs, entropy[:items], embeddings[:items], [1] * items)
        starts = [MAX_BLOCK - random.randint(MIN_BLOCK, MAX_BLOCK) for _ in lengths]
        parts = [logits[start:][:length] for start, length in zip(starts, lengths, strict=True)]
        return torch.from_numpy(np.concatenate(parts))

    def scaled(values: int) -> int:
        return values * SHAPE.vocabulary // shapes.LLADA.vocabulary

    with (
        mock.patch.object(PackedLbs, "__call__", drawn_lbs),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        mock.patch.object(statistics, "VALUES_ON_A_GPU", scaled(statistics.VALUES_ON_A_GPU)),
        mock.patch.object(device_rows, "VALUES_AT_ONCE", scaled(device_rows.VALUES_AT_ONCE)),
    ):
        yield


def write_routers(model: Model, folder: Path, length: int) -> None:
    """Their weights are random, so LPS gets a threshold that it never reaches."""
    header = {
        "model_revision": model.card.checkpoint.revision,
        "length": length,
        "calibration": {"threshold": 1.0},
    }
    sizes = {"model_width": SHAPE.width, "length": length}
    lbs_header = header | {"kind": "lbs", "sizes": sizes}
    save_router(router_path(folder, "lbs", length), BlockSelector(**sizes), lbs_header)
    lps_header = header | {"kind": "lps", "sizes": {}}
    save_router(router_path(folder, "lps", length), PositionSelector(), lps_header)


class EndlessRun:
    """One decoder's engine, whose batch is always full."""

    def __init__(self, engine: Engine, prompt: int, batch: int) -> None:
        self._engine = engine
        self._prompts = (Prompt(str(index), [WORD] * (prompt - index % 16)) for index in count())
        for _ in range(batch):
            engine.add(next(self._prompts))

    def turn(self) -> float:
        """The mean seconds of its next passes. A mean lets a rare but slow pass count."""
        self._step()  # another decoder's turn has emptied the processor's caches
        started = thread_time()
        for _ in range(PASSES):
            self._step()
        return (thread_time() - started) / PASSES

    def _step(self) -> None:
        for _, outcome in self._engine.step():
            if isinstance(outcome, DecodeError):
                raise outcome
            self._engine.add(next(self._prompts))


def endless_runs(prompt: int, canvas: int, batch: int) -> dict[str, EndlessRun]:
    tiny = load_model("tiny_masked", "cpu")
    settings = EngineSettings(gen_length=canvas, batch_size=batch)
    runs = {}
    with TemporaryDirectory() as folder:
        write_routers(tiny, Path(folder), canvas)
        for label, (name, options) in DECODERS.items():
            routers = {"routers": folder} if name == "eb_decode" else {}
            engine = Engine(idle_model(tiny), load_decoder(name, **options, **routers), settings)
            runs[label] = EndlessRun(engine, prompt, batch)
    return runs


def host_times(prompt: int, canvas: int, batch: int, rounds: int) -> dict[str, Samples]:
    """By decoder, the seconds of a pass in each round. A first turn warms up, and is dropped."""
    runs = endless_runs(prompt, canvas, batch)
    with without_device_arithmetic():
        turns = [[run.turn() for run in runs.values()] for _ in range(1 + rounds * TURNS)]
    by_round = np.reshape(turns[1:], (rounds, TURNS, len(runs))).mean(axis=1)
    return dict(zip(runs, by_round.T.tolist(), strict=True))


def measured(rounds: int) -> Measured:
    """It takes one thread, since only the calling thread's CPU time is counted."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        cases = [(*size, batch) for size in SIZES for batch in BATCHES]
        return {case: host_times(*case, rounds) for case in cases}
    finally:
        torch.set_num_threads(threads)


def worst_ratio(results: Measured) -> float:
    return max(
        median(ratios(times[label], times[BASELINE]))
        for times in results.values()
        for label in JUDGED
    )


def table(results: Measured) -> str:
    rows = [
        {
            "Prompt + canvas": f"{prompt} + {canvas}",
            "Batch": batch,
            "Decoder": label,
            "ms": summarised(seconds, 1000),
            f"× {BASELINE}": summarised(ratios(seconds, times[BASELINE])),
        }
        for (prompt, canvas, batch), times in results.items()
        for label, seconds in times.items()
    ]
    return section("Host time between passes, in CPU time", rows)
