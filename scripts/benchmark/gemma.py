"""DiffusionGemma's native sampler, against transformers' own."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from transformers.models.diffusion_gemma import generation_diffusion_gemma as stock

from dllm_bench.api import generate, load_decoder
from dllm_bench.decoders.native import accept
from dllm_bench.models.model import UniformModel
from dllm_bench.models.networks.gemma_sampler import in_chunks, sample_chunks, soft_capped
from dllm_bench.models.static.gemma import StaticGemma
from scripts.benchmark.timing import OwnTime, Timer, against_first

BLOCKS = 4
PASSES_A_BLOCK = 5
STEP = 24
STEPS = 48
T_MIN = 0.4
T_MAX = 0.8
BOUND = 0.1
CAP = 30.0


def native_decode(name: str, model: UniformModel, prompts: list[list[int]], timer: Timer) -> str:
    """Neither side may stop early, so both run the same passes whatever they draw."""
    length = BLOCKS * int(model.card.sampler["canvas_length"])
    settings: dict[str, Any] = {
        "max_denoising_steps": PASSES_A_BLOCK,
        "confidence_threshold": 1e-30,
    }
    decoder = load_decoder("vanilla", **settings)
    module = model.network.module
    counts = {}

    def ours() -> None:
        counts["ours"] = sum(result.passes for result in generate(model, decoder, prompts, length))

    def theirs() -> None:
        calls: list[None] = []
        with module.model.decoder.register_forward_pre_hook(lambda *_: calls.append(None)):
            for prompt in prompts:
                ids = torch.tensor([prompt], device=model.device)
                module.generate(ids, max_new_tokens=length, eos_token_id=None, **settings)
        counts["theirs"] = len(calls)

    times = timer.in_turn({"Ours": ours, "transformers' generate": theirs})
    if counts["ours"] != counts["theirs"]:
        raise RuntimeError(f"The two sides ran unequal numbers of passes: {counts}.")
    return against_first(
        f"{name}: a native pass, including the work between passes", times, counts["ours"]
    )


def both_paths(name: str, plain: UniformModel, prompt: list[int], timer: Timer) -> str:
    """A pass of the native sampler and of OBA, whose ratio is r, on each path and each clock."""
    static = StaticGemma.checked(plain.network.module)
    length = BLOCKS * int(plain.card.sampler["canvas_length"])
    settings = {"max_denoising_steps": PASSES_A_BLOCK, "confidence_threshold": 1e-30}
    on_device: dict[str, list[float]] = defaultdict(list)

    def a_pass(case: str, model: UniformModel, decoder: str) -> OwnTime:
        [result] = generate(model, load_decoder(decoder, **settings), [prompt], length)
        if result.device_seconds:
            on_device[case].append(result.device_seconds / result.passes)
        return OwnTime(result.decode_seconds / result.passes)

    cases: dict[str, Callable[[], object]] = {}
    for path, model in (("static", replace(plain, network=static)), ("plain", plain)):
        for decoder in ("vanilla", "oba"):
            case = f"{decoder}, {path}"
            cases[case] = partial(a_pass, case, model, decoder)
    tables = [against_first(f"{name}: a pass, by the wall clock", timer.in_turn(cases))]
    if on_device:
        warm = {case: seconds[1:] for case, seconds in on_device.items()}
        tables.append(against_first(f"{name}: a pass, by the device's clock", warm))
    ending = [f"{name} ended on the path {static.runner.path}.", *static.runner.fallbacks, "\n"]
    return "\n".join([*tables, " ".join(ending)])


def sampler_step(rows: int, vocabulary: int, timer: Timer) -> str:
    """From logits to the next canvas, the stopping test and the signal's probabilities.

    The output layer and the signal's product are the same work on both sides, and are left out.
    Each side's time includes making a fresh copy of the logits, and capping it. Ours is not fused.
    """
    device = timer.device
    random = np.random.default_rng(0)
    logits = torch.randn(rows, vocabulary, device=device).mul_(3)
    temperature = torch.full((rows,), T_MIN + (T_MAX - T_MIN) * STEP / STEPS, device=device)
    canvas = torch.zeros(1, rows, dtype=torch.long, device=device)
    schedule = stock.LinearTemperatureScheduleLogitsProcessor(T_MIN, T_MAX, STEPS)
    sampler = stock.EntropyBoundSampler(
        stock.EntropyBoundSamplerConfig(BOUND), rows, vocabulary, STEPS
    )
    stopping = stock.StableAndConfidentStoppingCriteria(1, 0.005)

    def ours() -> None:
        uniform = torch.from_numpy(random.random(rows)).to(device)
        numbers, probabilities = sample_chunks(in_chunks(logits.clone()), CAP, temperature, uniform)
        probabilities.bfloat16()
        sampled, _, entropy = numbers.cpu().numpy()
        np.where(accept(entropy, BOUND), sampled, random.integers(vocabulary, size=rows))

    def theirs() -> None:
        from transformers import DiffusionGemmaForBlockDiffusion as Stock

        embedding = SimpleNamespace(embed_tokens=SimpleNamespace(weight=logits[:0].bfloat16()))
        owner = SimpleNamespace(
            config=SimpleNamespace(text_config=SimpleNamespace(vocab_size=vocabulary)),
            model=SimpleNamespace(decoder=embedding),
        )
        signal = cast(Any, Stock)._denoising_step(
            owner,
            lambda **_: SimpleNamespace(logits=soft_capped(logits.clone(), CAP)[None]),
            *(canvas, canvas, canvas, None, None, None, None),
            torch.zeros(1, dtype=torch.bool, device=device),
            *(STEP, sampler, schedule, stopping),
        )[2]
        signal.softmax(dim=-1, dtype=torch.float32).bfloat16()  # as its next pass begins

    with torch.inference_mode():
        times = timer.in_turn({"Ours": ours, "transformers'": theirs})
    return against_first(f"DiffusionGemma's sampler at {rows} × {vocabulary:,}", times)
