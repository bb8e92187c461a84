"""The autoregressive baseline against transformers' `generate`, and against reading its weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from dllm_bench.api import generate, load_decoder, load_model
from dllm_bench.engine.results import Generation
from dllm_bench.errors import BenchError
from dllm_bench.models.devices.hardware import dtype_name
from dllm_bench.models.model import Model
from dllm_bench.models.networks.architecture import Architecture
from dllm_bench.models.networks.transformer import Transformer
from dllm_bench.models.static.masked import StaticTransformer
from scripts.benchmark.shapes import random_autoregressive
from scripts.benchmark.timing import OwnTime, Timer, against_first, ratios, section, summarised

MODEL = "smollm2_135m"
GEN_LENGTHS = {1: 32, 16: 80}  # by batch size; at 80, most answers end by themselves
READS = 8  # of the weights, in one timing
QUESTIONS = [  # their answers are of unequal length; batch 1 takes the first
    "Explain why the sky is blue.",
    "What is the capital of France?",
    "Write a Python function that adds two numbers.",
    "What is 7 times 8?",
    "Translate 'good morning' into Spanish.",
    "Who wrote Hamlet?",
    "Give me one tip for sleeping better.",
    "What colour is a ripe banana?",
    "Tom has 3 apples and buys 5 more. How many has he now?",
    "Say hello.",
    "Describe a cat in one sentence.",
    "How many days are in a week?",
    "Name three fruits.",
    "What is the largest planet?",
    "Write a short poem about rain.",
    "What is the opposite of hot?",
]


def read_weights(weights: Sequence[Tensor]) -> None:
    """A sum reads each weight once, with every thread, and does little else."""
    for _ in range(READS):
        for weight in weights:
            weight.sum()


def matrices_of_a_pass(network: Transformer) -> list[Tensor]:
    weights = [*network.layers.parameters(), network.head.weight]
    return [weight for weight in weights if weight.ndim == 2]


def seconds_a_pass(results: Sequence[Generation]) -> float:
    """Of one batch, with the statistics and the commits, and without the prefill."""
    return sum(each.decode_seconds for each in results) / max(each.passes for each in results)


@torch.inference_mode()
def their_answers(
    module: Any, prompts: list[list[int]], end_ids: Sequence[int], gen_length: int
) -> list[list[int]]:
    """One greedy batch, padded on the left, with transformers' default cache and attention."""
    width = max(map(len, prompts))
    tokens = [[end_ids[0]] * (width - len(ids)) + ids for ids in prompts]
    attended = [[0] * (width - len(ids)) + [1] * len(ids) for ids in prompts]
    output = module.generate(
        torch.tensor(tokens, device=module.device),
        attention_mask=torch.tensor(attended, device=module.device),
        max_new_tokens=gen_length,
        do_sample=False,
        eos_token_id=list(end_ids),
        pad_token_id=end_ids[0],
    )
    return output[:, width:].tolist()


def compared_batch(
    model: Model, module: Any, prompts: list[list[int]], gen_length: int, timer: Timer
) -> dict[str, str]:
    """Both sides get the same single batch, so ours gains nothing from refilling it."""
    decoder = load_decoder("autoregressive")
    ours: list[list[Generation]] = []  # for each round
    theirs: list[list[list[int]]] = []

    def run_ours() -> None:
        ours.append(generate(model, decoder, prompts, gen_length, batch_size=len(prompts)))

    def run_theirs() -> None:
        theirs.append(their_answers(module, prompts, model.card.end_ids, gen_length))

    weights = [weight for weight in module.model.layers.parameters() if weight.ndim == 2]
    reads = partial(read_weights, [*weights, module.lm_head.weight])
    times = timer.in_turn({"reads": reads, "ours": run_ours, "theirs": run_theirs})
    passes = [seconds_a_pass(results) for results in ours[1:]]  # the first round warms up
    lengths = [result.passes for result in ours[-1]]
    is_same = [
        result.token_ids[: result.passes] == tokens[: result.passes]
        for result, tokens in zip(ours[-1], theirs[-1], strict=True)
    ]
    return {
        "Batch": str(len(prompts)),
        "Tokens an answer": summarised(lengths, digits=0),
        "Same answers": f"{sum(is_same)} of {len(prompts)}",
        "`generate`, s": summarised(times["theirs"]),
        "Ours, s": summarised(times["ours"]),
        "Ours is faster by": summarised(ratios(times["theirs"], times["ours"])),
        "Our pass, ms": summarised(passes, 1000, 1),
        "× one read of the weights": summarised(ratios(passes, times["reads"]), READS),
    }


def against_transformers(timer: Timer) -> Iterator[str]:
    try:
        model = load_model(MODEL, timer.device)
    except BenchError as error:
        yield f"{MODEL} was not timed, because it did not load. {error}\n"
        return
    folder = model.card.checkpoint.file("config.json").parent
    module: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=model.dtype)
    module.to(model.device)
    prompts = [model.encode(question) for question in QUESTIONS]
    timer = replace(timer, rounds=min(3, timer.rounds))
    rows = [
        compared_batch(model, module, prompts[:size], gen_length, timer)
        for size, gen_length in GEN_LENGTHS.items()
    ]
    yield section(f"{MODEL} in {dtype_name(model.dtype)}: whole answers, with the prefill", rows)


def time_passes(model: Model, prompts: list[list[int]]) -> OwnTime:
    decoder = load_decoder("autoregressive", end_tokens="ban")
    results = generate(model, decoder, prompts, READS, batch_size=len(prompts))
    return OwnTime(READS * seconds_a_pass(results))


def one_token_passes(
    name: str, shape: Architecture, timer: Timer, dtype: torch.dtype, prompt_length: int
) -> Iterator[str]:
    """The static pass and the plain one, on random weights."""
    plain = random_autoregressive(shape, timer.device, dtype)
    network = cast(Transformer, plain.network)
    static = StaticTransformer.checked(network)
    ours = replace(plain, network=static)
    for size in (1, 16):
        prompts = [[10 + index] * prompt_length for index in range(size)]
        cases: dict[str, Callable[[], object]] = {
            "one read of the weights": partial(read_weights, matrices_of_a_pass(network)),
            "Ours": partial(time_passes, ours, prompts),
            "Ours, model.kernels=plain": partial(time_passes, plain, prompts),
        }
        title = f"{name}: a one-token pass at batch {size}, after {prompt_length} tokens"
        yield against_first(title, timer.in_turn(cases), READS)
    yield " ".join(
        [f"{name} ended on the path {static.runner.path}.", *static.runner.fallbacks, "\n"]
    )
