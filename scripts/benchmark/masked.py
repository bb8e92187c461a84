"""The masked models' benchmarks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from dllm_bench.api import generate, load_decoder
from dllm_bench.engine.decoder import Decoder, Decoding
from dllm_bench.engine.loop import Engine
from dllm_bench.engine.masked.canvas import Canvas
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.models.devices.hardware import synchronise
from dllm_bench.models.model import MaskedModel
from dllm_bench.models.networks import onednn
from dllm_bench.models.networks.architecture import Architecture
from dllm_bench.models.networks.transformer import Transformer
from dllm_bench.models.static.masked import StaticTransformer
from dllm_bench.routers.networks import NETWORKS
from dllm_bench.routers.storage import router_path, save_router
from scripts.benchmark.plain_loop import plain_decode
from scripts.benchmark.shapes import random_masked
from scripts.benchmark.timing import OwnTime, Timer, against_first, ratios, section, summarised

PASSES = 8
BLOCK = 32
PLAIN = "Ours, model.kernels=plain"


class TimedNetwork:
    """Adds up the time spent in a network, and stops the decode after `passes` passes."""

    def __init__(self, model: MaskedModel, passes: int) -> None:
        self._model = model
        self.left = passes
        self.seconds = 0.0
        self.new_cache = model.network.new_cache
        self.runner = model.runner
        self.token_embeddings = model.network.token_embeddings

    def __call__(self, segments: Any) -> Tensor:
        if not self.left:
            raise TimeoutError("enough passes")
        started = perf_counter()
        self.left = self.left - 1
        logits = self._model.network(segments)
        synchronise(self._model.devices)
        self.seconds += perf_counter() - started
        return logits


def time_cached_passes(model: MaskedModel, prompt: list[int], gen_length: int) -> OwnTime:
    """Whole passes, with the statistics and the commit, and without the refresh before them."""
    marks = []

    class CachedPasses(Decoder):
        def decode(self, canvas: Canvas) -> Decoding:
            block = range(BLOCK)
            canvas.commit((yield canvas.predict(block, refresh=True)).best(1))
            marks.append(perf_counter())
            for _ in range(PASSES):
                canvas.commit((yield canvas.predict(block, window=block)).best(1))
            marks.append(perf_counter())
            canvas.commit((canvas.masks(), canvas.end_ids[0]))

    generate(model, CachedPasses(), [prompt], gen_length)
    return OwnTime(marks[1] - marks[0])


@dataclass(frozen=True)
class Workload:
    name: str
    shape: Architecture
    timer: Timer
    prompt_length: int = 96
    gen_length: int = 256
    dtype: torch.dtype = torch.bfloat16
    is_static: bool = False

    @property
    def prompt(self) -> list[int]:
        return list(range(100, 100 + self.prompt_length))

    def sections(self) -> Iterator[str]:
        device = self.timer.device
        plain = random_masked(self.shape, device, self.dtype, kernels="plain")
        if self.is_static:
            static = StaticTransformer.checked(cast(Transformer, plain.network))
            ours = replace(plain, network=static)
        else:
            ours = random_masked(self.shape, device, self.dtype)
        yield self._passes(ours, plain)
        yield self._cached_passes(ours, plain)
        yield self._cached(ours, plain)
        yield self._overheads(ours)
        yield self._routers(ours)
        runner = ours.runner
        if runner:
            yield " ".join(
                [f"{self.name} ended on the path {runner.path}.", *runner.fallbacks, "\n"]
            )

    def _decode(self, model: MaskedModel, name: str, **options: Any) -> Callable[[], object]:
        decoder = load_decoder(name, **options)
        return partial(generate, model, decoder, [self.prompt], self.gen_length)

    def _floor(self, network: Transformer, is_packed: bool) -> Callable[[], object]:
        weights = [weight for weight in network.layers.parameters() if weight.ndim == 2]
        rows = self.prompt_length + self.gen_length
        inputs = {w.shape[1]: w.new_empty(rows, w.shape[1]).normal_() for w in weights}
        products = [
            partial(onednn.Product(weight).forward, inputs[weight.shape[1]])
            if is_packed
            else partial(functional.linear, inputs[weight.shape[1]], weight)
            for weight in weights
        ]
        return lambda: all(product() is not None for product in products * PASSES)

    def _passes(self, ours: MaskedModel, plain: MaskedModel) -> str:
        network = cast(Transformer, plain.network)
        size = self.gen_length // PASSES
        cases = {"Floor": self._floor(network, is_packed=False)}
        cases["Ours"] = self._decode(ours, "vanilla", block_length=size, steps=PASSES)
        if isinstance(cast(Transformer, ours.network).head, onednn.Product):
            cases["Floor, prepacked"] = self._floor(network, is_packed=True)
        cases[PLAIN] = self._decode(plain, "vanilla", block_length=size, steps=PASSES)
        loop = (network, self.prompt, plain.card.mask_id, self.gen_length, size, size)
        cases["Plain loop"] = partial(plain_decode, *loop)
        return against_first(f"{self.name}: a vanilla pass", self.timer.in_turn(cases), PASSES)

    def _cached_passes(self, ours: MaskedModel, plain: MaskedModel) -> str:
        """A product with a single row reads each weight once, and does little else."""
        network = cast(Transformer, plain.network)
        weights = [w for w in [*network.layers.parameters(), network.head.weight] if w.ndim == 2]
        reads = [partial(functional.linear, w.new_ones(1, w.shape[1]), w) for w in weights]
        cases: dict[str, Callable[[], object]] = {
            "one read of the weights": lambda: all(read() is not None for read in reads * PASSES),
            "Ours": partial(time_cached_passes, ours, self.prompt, self.gen_length),
            PLAIN: partial(time_cached_passes, plain, self.prompt, self.gen_length),
        }
        title = f"{self.name}: a pass over the dual cache"
        return against_first(title, self.timer.in_turn(cases), PASSES)

    def _cached(self, ours: MaskedModel, plain: MaskedModel) -> str:
        options = {"threshold": 0, "budget": BLOCK // 4}
        cases = {"Dual cache": self._decode(ours, "fast_dllm", cache="dual", **options)}
        name = "Dual cache, model.kernels=plain"
        cases[name] = self._decode(plain, "fast_dllm", cache="dual", **options)
        title = f"{self.name}: a decode of {4 * self.gen_length // BLOCK} passes"
        return against_first(title, self.timer.in_turn(cases))

    def _pass_times(self, model: MaskedModel, decoder: Any) -> tuple[float, float]:
        """Seconds a pass inside the network and outside it, over a decode's first passes."""
        network = TimedNetwork(model, PASSES)
        settings = EngineSettings(gen_length=self.gen_length)
        engine = Engine(replace(model, network=network), decoder, settings)
        total = self.timer.seconds(lambda: list(engine.run([Prompt("0", self.prompt)])))
        passes = PASSES - network.left
        return network.seconds / passes, (total - network.seconds) / passes

    def _overheads(self, model: MaskedModel) -> str:
        rows = []
        for name, options in {
            "vanilla": {},
            "fast_dllm": {},
            "adablock": {},
            "lsp": {"cache": "none"},
        }.items():
            decoder = load_decoder(name, **options)
            rounds = [self._pass_times(model, decoder) for _ in range(min(3, self.timer.rounds))]
            inside, outside = zip(*rounds, strict=True)
            rows.append(
                {
                    "Decoder": name,
                    "Outside the network, ms a pass": summarised(outside, 1000),
                    "% of a pass": summarised(ratios(outside, inside), 100),
                }
            )
        return section(f"{self.name}: the engine, the statistics and the decoder", rows)

    def _routers(self, model: MaskedModel) -> str:
        """Untrained routers cost what trained ones do."""
        with TemporaryDirectory() as folder:
            self._write_routers(model, Path(folder))
            decoder = load_decoder("eb_decode", routers=folder)
            bound = cast(Any, decoder).bound_to(model, self.gen_length)
            rounds = [self._pass_times(model, decoder) for _ in range(min(3, self.timer.rounds))]
        inside, outside = map(median, zip(*rounds, strict=True))
        calls = first_router_calls(model, bound, self.prompt, self.gen_length)
        with torch.inference_mode():
            times = Timer(self.timer.device, 10 * self.timer.rounds).in_turn(calls)
        times["Both"] = [sum(pair) for pair in zip(*times.values(), strict=True)]
        times["All outside the network, a pass"] = [outside]
        rows = [
            {
                "": name,
                "ms": f"{1000 * median(seconds):.2f}",
                "% of a pass": f"{100 * median(seconds) / inside:.2f}",
            }
            for name, seconds in times.items()
        ]
        return section(f"{self.name}: EB-Decode's routers", rows)

    def _write_routers(self, model: MaskedModel, folder: Path) -> None:
        length = self.gen_length
        header = {"model_revision": model.card.checkpoint.revision, "length": length}
        sizes = {"lbs": {"model_width": self.shape.width, "length": length}, "lps": {}}
        for kind, arguments in sizes.items():
            described = {"kind": kind, "sizes": arguments, "calibration": {"threshold": 0.9}}
            save_router(
                router_path(folder, kind, length), NETWORKS[kind](**arguments), header | described
            )


def first_router_calls(
    model: MaskedModel, decoder: Any, prompt: list[int], gen_length: int
) -> dict[str, Callable[[], object]]:
    """Each router on its largest input: the whole canvas for LBS, and a whole block for LPS."""
    calls: dict[str, Callable[[], object]] = {}

    class FirstPass(Decoder):
        def decode(self, canvas: Canvas) -> Decoding:
            masks = yield canvas.predict()
            block = masks[:BLOCK]
            calls["LBS, once a block"] = partial(decoder._readiness, masks)
            calls["LPS, once a pass"] = partial(decoder._is_final, block, block.positions)
            for call in calls.values():
                call()  # while the statistics that it reads can still be fetched
            canvas.commit(masks)

    generate(model, FirstPass(), [prompt], gen_length)
    return calls
