"""Checks that `autoregressive` gives transformers' greedy tokens in fp32, alone and batched.

    python -m scripts.compare_transformers

Two right implementations may part where two tokens are almost equally likely. Each answer that
differs is therefore run again in float64, up to its first different token, to see whether those
two tokens are the best and lie within rounding of each other. Otherwise the exit status is 1.
"""

import argparse
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import dllm_bench
from dllm_bench.config.point import SweepPoint

NEAR_TIE = 1e-4  # in logits, which fp32 gives to about 1e-5
Tokens = list[int]


def greedy_answers(
    network: Any, tokenizer: Any, prompts: list[Tokens], length: int, batch_size: int
) -> list[Tokens]:
    """By transformers' `generate`. Each answer keeps its end token, if it has one."""
    answers = []
    for start in range(0, len(prompts), batch_size):
        batch = {"input_ids": prompts[start : start + batch_size]}
        inputs = tokenizer.pad(batch, padding_side="left", return_tensors="pt")
        output = network.generate(
            **inputs, max_new_tokens=length, do_sample=False, repetition_penalty=1.0
        )
        answers += output[:, inputs["input_ids"].shape[1] :].tolist()
    end_ids = torch.tensor(network.generation_config.eos_token_id).flatten().tolist()
    return [up_to_end(answer, end_ids) for answer in answers]


def up_to_end(tokens: Tokens, end_ids: list[int]) -> Tokens:
    ends = [index for index, token in enumerate(tokens) if token in end_ids]
    return tokens[: ends[0] + 1] if ends else tokens


@torch.inference_mode()
def gap_at_difference(network: Any, prompt: Tokens, ours: Tokens, theirs: Tokens) -> float:
    """How far the worse of the first two different tokens lies below the best logit."""
    pairs = enumerate(zip(ours, theirs, strict=False))
    index = next((index for index, (first, second) in pairs if first != second), None)
    if index is None:
        return float("inf")  # one answer stopped early, which no tie explains
    logits = network(torch.tensor([prompt + ours[:index]])).logits[0, -1]
    return float(logits.max() - logits[[ours[index], theirs[index]]].min())


def task_prompts(counts: dict[str, int], data_root: str | None) -> dict[str, str]:
    prompts: dict[str, str] = {}
    for name, count in counts.items():
        task = SweepPoint({"task": name, "protocol": "eb_decode"}).task(data_root)
        prompts |= {f"{name} {item.id}": item.prompt for item in task.select(count).items}
    return prompts


def parse_arguments() -> argparse.Namespace:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("--model", default="smollm2_135m", help="a name, a folder or a hub id")
    parser.add_argument("--data-root", help="a folder with gsm8k/ and humaneval/")
    parser.add_argument("--gsm8k", type=int, default=50, help="how many prompts")
    parser.add_argument("--humaneval", type=int, default=20, help="how many prompts")
    parser.add_argument("--length", type=int, default=64, help="the most tokens of an answer")
    parser.add_argument("--batch-size", type=int, default=16)
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    counts = {"gsm8k": arguments.gsm8k, "humaneval": arguments.humaneval}
    texts = task_prompts(counts, arguments.data_root)
    model = dllm_bench.load_model(arguments.model, device="cpu", dtype="float32")
    folder = model.card.checkpoint.folder
    network = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    chats = [[{"role": "user", "content": text}] for text in texts.values()]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    if prompts != [list(model.encode(text)) for text in texts.values()]:
        sys.exit("Our prompts' tokens differ from those of transformers' chat template.")
    reference = greedy_answers(network, tokenizer, prompts, arguments.length, arguments.batch_size)
    ended = sum(len(answer) < arguments.length for answer in reference)
    print(f"transformers: {sum(map(len, reference))} tokens; {ended} answers end before the limit")

    network = network.double()
    decoder = dllm_bench.load_decoder("autoregressive")
    unexplained = 0
    for batch_size in (arguments.batch_size, 1):
        results = dllm_bench.generate(
            model, decoder, prompts, arguments.length, stop_at_eos=True, batch_size=batch_size
        )
        answers = [
            up_to_end(list(result.token_ids), list(model.card.end_ids)) for result in results
        ]
        same = sum(ours == theirs for ours, theirs in zip(answers, reference, strict=True))
        print(f"At batch {batch_size}: {same} of {len(prompts)} answers are the same", flush=True)
        for name, prompt, ours, theirs in zip(texts, prompts, answers, reference, strict=True):
            if ours != theirs:
                gap = gap_at_difference(network, prompt, ours, theirs)
                verdict = "a near tie" if gap < NEAR_TIE else "NO TIE"
                print(f"  {name}: {verdict}, with a gap of {gap:.1e}")
                unexplained += gap >= NEAR_TIE
    return int(bool(unexplained))


if __name__ == "__main__":
    sys.exit(main())
