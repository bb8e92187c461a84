"""Compares the static pass with the plain one on short inputs, when a model loads."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from dllm_bench.errors import first_line
from dllm_bench.models.devices.hardware import is_out_of_memory
from dllm_bench.models.static.probes import Probe
from dllm_bench.models.static.runner import STATIC, Runner

# The paths round differently, and a deep network magnifies that. So the limit is a multiple of
# what one rounding error in the embeddings does to the plain path.
ROUNDING_MULTIPLE = 3
MIN_LIMIT = 1e-3


def distance(found: list[Tensor], expected: list[Tensor]) -> float:
    """The worst output's relative error. The median ignores a token that went to another expert."""
    errors = [
        ((ours.double() - theirs).norm(dim=1) / theirs.double().norm(dim=1)).median()
        for ours, theirs in zip(found, expected, strict=True)
    ]
    return float(torch.stack(errors).max())


def with_a_rounding_error(_: nn.Module, __: object, output: Tensor) -> Tensor:
    signs = 1 - 2 * (torch.arange(output.shape[-1], device=output.device) % 2)
    return output + output * signs * torch.finfo(output.dtype).eps


@torch.inference_mode()
def check_static(
    runner: Runner, static: Any, plain: Any, probe: Probe, embeddings: Sequence[nn.Module]
) -> None:
    """Gives up compiling, then graphs, then the static pass, until the two paths agree."""
    expected = probe(plain)
    if not all(output.isfinite().all() for output in expected):
        runner.give_up(STATIC, "The static pass cannot be checked: the plain one is not finite.")
        return
    with ExitStack() as hooks:
        for embedding in embeddings:
            hooks.enter_context(embedding.register_forward_hook(with_a_rounding_error))
        limit = max(MIN_LIMIT, ROUNDING_MULTIPLE * distance(probe(plain), expected))
    while runner.is_on:
        path = runner.path
        try:
            error = distance(probe(static), expected)
        except Exception as failure:
            if runner.path != path:
                continue  # the pass has fallen back by itself, and what is left needs checking
            what = "ran out of memory" if is_out_of_memory(failure) else "failed"
            runner.give_up(STATIC, f"The static pass {what} in its check ({first_line(failure)}).")
            return
        if runner.path != path:
            continue
        if error <= limit:
            break
        runner.give_up(
            runner.features[-1],
            f"The path '{runner.path}' differs from the plain one by {error:.2%}, where rounding "
            f"explains {limit:.2%}.",
        )
    runner.free()
