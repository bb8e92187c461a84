"""Launches and peak memory at the real sizes, counted on the meta device with no GPU."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dllm_bench.engine.masked.statistics import Distribution
from dllm_bench.engine.uniform.sampling import sample
from dllm_bench.models.networks.architecture import Architecture
from dllm_bench.models.networks.transformer import Transformer
from dllm_bench.models.segment import LiveInput, Segment
from dllm_bench.models.static import graphs, runner
from dllm_bench.models.static.masked import StaticTransformer
from scripts.benchmark import shapes
from scripts.benchmark.timing import section

META = torch.device("meta")
PROMPT = 96
CANVAS = 512
BLOCK = 32
BATCH = 16
PATHS = ("plain", "static", "static+graphs")


class Meter(TorchDispatchMode):
    """Counts the operators that would launch a kernel, and the bytes of the tensors alive."""

    def __init__(self) -> None:
        super().__init__()
        self.launches = self.alive = self.peak = 0

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        given = [leaf for leaf in tree_leaves((arguments, keywords)) if torch.is_tensor(leaf)]
        result = operation(*arguments, **(keywords or {}))
        held = {id(tensor.untyped_storage()) for tensor in given}
        made = [
            leaf.untyped_storage()
            for leaf in tree_leaves(result)
            if torch.is_tensor(leaf) and leaf.is_meta and id(leaf.untyped_storage()) not in held
        ]
        writes = bool(made) or operation._schema.is_mutable
        if writes and "empty" not in operation.__name__:
            self.launches += 1
        for storage in made:
            self.alive += storage.nbytes()
            weakref.finalize(storage, self._free, storage.nbytes())
        self.peak = max(self.peak, self.alive)
        return result

    def _free(self, size: int) -> None:
        self.alive -= size


@contextmanager
def as_on_a_gpu(path: str) -> Iterator[Meter]:
    """Attention and norms are one kernel each there, and a graph keeps its working memory."""
    meter = Meter()

    class CountedGraphs:
        def __init__(self, _: torch.device) -> None:
            self._working_memory = 0

        def capture(self, step: Callable[[], object]) -> Callable[[], object]:
            before = meter.peak
            meter.peak = meter.alive
            step()
            more = max(0, meter.peak - meter.alive - self._working_memory)
            self._working_memory += more
            meter.alive = meter.alive + more
            meter.peak = max(before, meter.peak)
            return lambda: setattr(meter, "launches", meter.launches + 1)

    def one_kernel(first: Tensor, *_: Any, **__: Any) -> Tensor:
        return first.clone()

    with (
        mock.patch.object(functional, "scaled_dot_product_attention", one_kernel),
        mock.patch.object(functional, "rms_norm", one_kernel),
        mock.patch.object(graphs, "CudaGraphs", CountedGraphs),
        mock.patch.object(runner, "features_for", lambda _: path.split("+")),
        torch.inference_mode(),
        meter,
    ):
        yield meter


def measured(
    meter: Meter, run_pass: Callable[[], object], weights: torch.nn.Module
) -> tuple[int, float]:
    """The launches of a pass once its bucket exists, and the peak in GB with the weights."""
    run_pass()
    meter.launches = 0
    run_pass()
    return meter.launches, (meter.peak + sum(w.nbytes for w in weights.parameters())) / 1e9


def masked_pass(shape: Architecture, path: str, batch: int, is_cached: bool) -> tuple[int, float]:
    """With entropy. An uncached pass predicts the whole canvas, and a cached one a block."""
    with META:
        plain = Transformer(shape).bfloat16()
    with as_on_a_gpu(path) as meter:
        network: Any = plain if path == "plain" else StaticTransformer(plain)
        lengths = PROMPT + CANVAS - np.arange(batch)
        banned = torch.zeros(1, device=META).long()
        segments = [
            Segment(np.arange(BLOCK), np.arange(BLOCK), PROMPT, network.new_cache(length))
            if is_cached
            else Segment(np.arange(length), np.arange(length)[-CANVAS:])
            for length in lengths.tolist()
        ]
        return measured(meter, lambda: Distribution(network(segments), banned).entropy, plain)


def gemma_pass(module: Any, path: str, batch: int, blocks: int) -> tuple[int, float]:
    from dllm_bench.models.networks.gemma_network import GemmaNetwork
    from dllm_bench.models.static.gemma import StaticGemma

    size = module.config.canvas_length
    vocabulary = module.config.text_config.vocab_size
    with as_on_a_gpu(path) as meter:
        network = GemmaNetwork(module) if path == "plain" else StaticGemma(module)
        caches = network.encode(
            [np.arange(PROMPT - index % 2) for index in range(batch)], [None] * batch
        )
        signal = torch.zeros(blocks * size, network.width, device=META, dtype=torch.bfloat16)
        inputs = [LiveInput(cache, signal[:, 0].long(), signal) for cache in caches]
        draws = torch.ones(batch * blocks * size, device=META)

        def run_pass() -> object:
            hidden = network.denoise(inputs, size, dense=False).flatten(0, 1)
            return sample(network, hidden, draws, draws, vocabulary)

        return measured(meter, run_pass, module)


def row(model: str, what: str, count: Callable[[str], tuple[int, float]]) -> dict[str, str]:
    counts = {path: count(path) for path in PATHS}
    return {
        "Model": model,
        "Pass": what,
        **{f"Launches, {path}": f"{counts[path][0]:,}" for path in PATHS},
        **{f"Peak GB, {path}": f"{counts[path][1]:.1f}" for path in PATHS[::2]},
    }


def real_sizes() -> Iterator[str]:
    rows = []
    for name, shape in (("LLaDA-8B", shapes.LLADA), ("Dream-7B", shapes.DREAM)):
        for is_cached in (False, True):
            for batch in (1, BATCH):
                what = f"{'cached' if is_cached else 'full'}, batch {batch}"
                rows.append(row(name, what, lambda p: masked_pass(shape, p, batch, is_cached)))  # noqa: B023
    module = shapes.empty_gemma(shapes.gemma_config())
    for blocks, batch in ((1, 1), (2, 1), (2, BATCH)):
        what = f"{blocks} live, batch {batch}"
        rows.append(row("DiffusionGemma", what, lambda p: gemma_pass(module, p, batch, blocks)))  # noqa: B023
    yield section("One pass in bf16 with its statistics, counted and not run", rows)
