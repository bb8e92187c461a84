"""Whole tasks on `tiny_masked`, where the answers can be compared too."""

from itertools import product
from typing import Any, cast

from dllm_bench.api import generate, load_decoder, load_model, load_task
from dllm_bench.models.model import MaskedModel
from dllm_bench.models.networks.transformer import Transformer
from scripts.benchmark.plain_loop import plain_decode
from scripts.benchmark.timing import Timer, ratios, section, summarised

LENGTHS = {"running_totals": 64, "sudoku": 32}
THRESHOLDS = {"vanilla": float("inf"), "fast_dllm": 0.9}
BLOCK = BATCH_SIZE = 16


def task_row(timer: Timer, items: int, task: str, name: str) -> dict[str, str]:
    ours = load_model("tiny_masked", timer.device, "float32")
    plain = cast(MaskedModel, load_model("tiny_masked", timer.device, "float32", kernels="plain"))
    prompts = [ours.encode(item.prompt) for item in load_task(task, "tiny").select(items).items]
    decoder = load_decoder(name, block_length=BLOCK)
    length = LENGTHS[task]
    answers: dict[str, Any] = {}

    def batched() -> None:
        answers["ours"] = generate(ours, decoder, prompts, length, True, batch_size=BATCH_SIZE)

    def looped() -> None:
        network = cast(Transformer, plain.network)
        settings = (plain.card.mask_id, length, BLOCK, 1, THRESHOLDS[name])
        answers["loop"] = [plain_decode(network, prompt, *settings) for prompt in prompts]

    times = timer.in_turn({"ours": batched, "loop": looped})
    same = sum(
        a.token_ids[: a.answer_tokens + 1] == b[: a.answer_tokens + 1]
        for a, b in zip(answers["ours"], answers["loop"], strict=True)
    )
    return {
        "Task": task,
        "Decoder": name,
        "Ours, ms an item": summarised(times["ours"], 1000 / items, 1),
        "Plain loop, × ours": summarised(ratios(times["loop"], times["ours"])),
        "Same answers": f"{same} of {items}",
    }


def tiny_tasks(timer: Timer, items: int) -> str:
    rows = [task_row(timer, items, *case) for case in product(LENGTHS, THRESHOLDS)]
    return section("tiny_masked in fp32, batched and stopped early", rows)
