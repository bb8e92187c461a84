"""Models whose logits a test dictates."""

from dataclasses import replace

import numpy as np
import torch

from dllm_bench import load_task
from dllm_bench.models.loading import ModelLoader


class ScriptedNetwork:
    """`script(tokens)` gives a whole sequence's logits, as a (length, vocabulary) tensor."""

    def __init__(self, script, real=None):
        self.script, self.calls = script, []
        self.token_embeddings = real and real.token_embeddings

    def __call__(self, segments):
        self.calls.append(segments)
        logits = []
        for each in segments:
            tokens = each.tokens
            if each.cache is not None:
                each.cache[each.start : each.start + len(tokens)] = torch.from_numpy(tokens)
                tokens = each.cache.numpy()
            logits.append(self.script(tokens)[each.start + each.rows])
        return torch.cat(logits)

    def new_cache(self, length):
        return torch.zeros(length, dtype=torch.long)


def scripted(model, script):
    return replace(model, network=ScriptedNetwork(script, model.network))


def with_confidences(model, tokens, confidences):
    """A script for a canvas of `tokens`, each predicted with its own probability."""
    width = model.card.vocabulary

    def script(sequence):
        probability = torch.tensor(confidences, dtype=torch.float64)[:, None]
        canvas = ((1 - probability) / (width - 2)).repeat(1, width)
        canvas.scatter_(1, torch.tensor(tokens)[:, None], probability)
        return torch.cat([torch.zeros(len(sequence) - len(tokens), width), canvas.log().float()])

    return script


def answering(model, answer_for, gen_length):
    """A script that answers each prompt with `answer_for(prompt text)`, then end tokens."""
    codec, end = model.card.codec, model.card.end_ids[0]

    def script(sequence):
        answer = codec.tokenize(answer_for(codec.decode(sequence[:-gen_length].tolist())))
        assert len(answer) <= gen_length
        canvas = answer + [end] * (gen_length - len(answer))
        return with_confidences(model, canvas, [0.99] * gen_length)(sequence)

    return script


def use_in_runs(monkeypatch, model):
    """Make the command line decode with `model`. Returns the list of loads."""
    loads = []
    monkeypatch.setattr(ModelLoader, "load", lambda self: loads.append(self) or model)
    return loads


def commits_by_pass(generation):
    passes = generation.trace.commit_pass
    return [np.flatnonzero(passes == each).tolist() for each in range(generation.passes)]


def totals_prompts(count, min_steps=8, **options):
    task = load_task("running_totals", protocol="tiny", min_steps=min_steps, **options)
    return [item.prompt for item in task.select(count).items]


def answers(results):
    return [(each.token_ids, each.passes) for each in results]
