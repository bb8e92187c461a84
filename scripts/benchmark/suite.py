"""The parts of `make bench`. Each has a process of its own, and so its own peak memory."""

import gc
import resource
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from typing import cast

import torch

from dllm_bench.api import load_model, load_task
from dllm_bench.models.devices.hardware import choose_device, device_name, total_memory
from dllm_bench.models.model import UniformModel
from dllm_bench.models.networks import onednn
from dllm_bench.models.networks.architecture import Architecture
from scripts.benchmark import autoregressive, counts, gemma, scaling, shapes, targets
from scripts.benchmark.masked import Workload
from scripts.benchmark.timing import Timer, peak_bytes
from scripts.benchmark.tiny import tiny_tasks

GEMMA_BYTES = 64e9  # its weights, with room to work


def eighth(timer: Timer) -> Iterator[str]:
    # Without bf16 instructions a CPU is some thirty times slower in it than in fp32.
    has_bf16 = timer.device.type == "cuda" or onednn.is_usable(torch.bfloat16)
    dtype, word = (torch.bfloat16, "bf16") if has_bf16 else (torch.float32, "fp32")
    return Workload(
        f"LLaDA at an eighth, {word}",
        shapes.EIGHTH,
        timer,
        dtype=dtype,
        is_static=timer.device.type == "cuda",
    ).sections()


def tiny(timer: Timer) -> Iterator[str]:
    yield tiny_tasks(replace(timer, rounds=min(3, timer.rounds)), items=32)


def native(timer: Timer) -> Iterator[str]:
    model = cast(UniformModel, load_model("tiny_gemma", timer.device, kernels="plain"))
    items = load_task("running_totals", "tiny", min_steps=8).select(4).items
    yield gemma.native_decode("tiny_gemma", model, [model.encode(i.prompt) for i in items], timer)
    yield gemma.sampler_step(shapes.GEMMA_CANVAS, shapes.GEMMA_VOCABULARY, timer)


def full_masked(name: str, shape: Architecture, timer: Timer) -> Iterator[str]:
    if timer.device.type != "cuda":
        return iter([f"{name} needs a GPU.\n"])
    return Workload(f"{name}, bf16", shape, timer, gen_length=512, is_static=True).sections()


def full_autoregressive(timer: Timer) -> Iterator[str]:
    if timer.device.type != "cuda":
        return iter(["Qwen2.5-7B needs a GPU.\n"])
    return autoregressive.one_token_passes(
        "Qwen2.5-7B, bf16", shapes.QWEN, timer, torch.bfloat16, 1000
    )


def full_gemma(timer: Timer) -> Iterator[str]:
    if timer.device.type != "cuda" or total_memory(timer.device) < GEMMA_BYTES:
        yield "DiffusionGemma needs a GPU with 64 GB.\n"
        return
    model = shapes.random_gemma(timer.device, shapes.gemma_config())
    prompt = [*range(100, 196)]
    yield gemma.both_paths("DiffusionGemma, bf16", model, prompt, timer)
    yield gemma.native_decode("DiffusionGemma, bf16, plain", model, [prompt], timer)


def full(timer: Timer) -> Iterator[str]:
    for part in ON_A_GPU.values():
        yield from part(timer)
        gc.collect()


def small(timer: Timer) -> Iterator[str]:
    """The code of the full sizes, on models so small that its times mean nothing."""
    shape = replace(shapes.EIGHTH, layers=2, width=64, ffn_width=32, vocabulary=400)
    yield from Workload("Small", shape, timer, 4, 64, torch.float32, is_static=True).sections()
    yield from autoregressive.one_token_passes("Small", shape, timer, torch.float32, 4)
    model = cast(UniformModel, load_model("tiny_gemma", timer.device, kernels="plain"))
    yield gemma.both_paths("tiny_gemma", model, [9, 8], timer)


ON_A_GPU: dict[str, Callable[[Timer], Iterator[str]]] = {
    "llada": partial(full_masked, "LLaDA-8B", shapes.LLADA),
    "dream": partial(full_masked, "Dream-7B", shapes.DREAM),
    "qwen": full_autoregressive,
    "diffusion_gemma": full_gemma,
}
PARTS: dict[str, Callable[[Timer], Iterator[str]]] = {
    "eighth": eighth,
    "tiny": tiny,
    "autoregressive": autoregressive.against_transformers,
    "gemma": native,
    "targets": lambda timer: targets.sections(timer.rounds),
    "counts": lambda _: counts.real_sizes(),
    "full": full,
    "items": lambda _: iter([scaling.more_items(200)]),
    "report": lambda _: iter([scaling.more_runs(200)]),
}
OTHER_PARTS = ON_A_GPU | {"small": small}  # those that `make bench` runs only by name
NO_PEAK = ("items", "report", "targets", "counts")


def run_part(name: str, timer: Timer) -> None:
    for text in (PARTS | OTHER_PARTS)[name](timer):
        print(text, flush=True)
    if timer.device.type == "cuda":
        peak = torch.cuda.max_memory_allocated(timer.device)
    else:
        peak = peak_bytes(resource.getrusage(resource.RUSAGE_SELF))
    if name not in NO_PEAK and (name != "full" or timer.device.type == "cuda"):
        print(f"Peak memory of `{name}`, with its baselines: {peak / 1e6:.0f} MB.\n", flush=True)


def run_suite(parts: list[str], device: str, rounds: int) -> None:
    timer = Timer(choose_device(device), rounds)
    print(f"{device_name(timer.device)}; torch {torch.__version__}.")
    print(
        f"Medians of up to {rounds} rounds, with [least, most]; ratios are round by round.\n",
        flush=True,
    )
    for name in parts:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(run_part, name, timer).result()
