"""A decoder's side of the cache of features: which positions each layer computes again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dllm_bench.engine.arrays import Integers
from dllm_bench.engine.failures import DECODER_FAULTS, is_machine_fault
from dllm_bench.engine.masked.layer_options import Recompute
from dllm_bench.engine.watchdog import Turn
from dllm_bench.errors import DecodeError
from dllm_bench.models.devices.hardware import to_device


class Choice(NamedTuple):
    """One layer's `Recompute`, as rows of a segment."""

    renewed: Integers  # those that are always computed, and then those that are scored
    always: int
    score: Callable[[Tensor, Tensor], Tensor] | None
    how_many: int | None


def choice_of(recompute: Recompute | None, positions: Integers) -> Choice | None:
    """`positions` are the segment's. None stands for a layer that is computed in full."""
    if recompute is None:
        return None
    always = np.flatnonzero(np.isin(positions, recompute.positions))
    if len(always) == len(positions):
        return None
    scored = np.flatnonzero(np.isin(positions, recompute.among))
    return Choice(np.concatenate([always, scored]), len(always), recompute.score, recompute.count)


@dataclass
class FeatureReuse:
    """One segment's choices in one pass. The network calls it in every layer.

    A fault of the decoder's `score` waits for `check`, so that it costs no other item its pass.
    """

    store: Tensor
    choices: list[Choice | None]
    max_seconds: float
    # For each layer, how many rows got new values, and how many were computed.
    work: dict[int, tuple[int, int]] = field(default_factory=dict)
    _failure: BaseException | None = None
    _has_nan: Tensor | bool = False

    def renewed(self, layer: int) -> Tensor | None:
        choice = self.choices[layer]
        if choice is None:
            tokens = self.store.shape[1]
            self.work[layer] = (tokens, tokens)
            return None
        self._rows = to_device(choice.renewed, self.store.device)
        return self._rows

    def choose(self, layer: int, new: Tensor, stored: Tensor) -> Tensor:
        choice = self.choices[layer]
        assert choice
        chosen = self._rows[: choice.always]
        scored = slice(choice.always, None)
        if choice.always < len(self._rows) and not self._failure:
            try:
                best = self._best(choice, new[scored], stored[scored])
                chosen = torch.cat([chosen, self._rows[scored][best]])
            except DECODER_FAULTS as error:
                if is_machine_fault(error):
                    raise
                self._failure = error
        self.work[layer] = (len(self._rows), len(chosen))
        return chosen

    def check(self) -> None:
        """Call after the pass. Raises what went wrong in the decoder's `score`."""
        if self._failure:
            raise self._failure
        if self._has_nan:
            raise DecodeError("the `score` of its Recompute gave NaN")

    def _best(self, choice: Choice, new: Tensor, stored: Tensor) -> Tensor:
        """With a count, the host does not have to wait for the device."""
        assert choice.score
        with Turn(self.max_seconds):
            scores = choice.score(new.to(torch.float64, copy=True), stored.double())
        if not torch.is_tensor(scores) or scores.shape != (len(new),):
            raise DecodeError("the `score` of its Recompute must return a number for each row")
        scores = scores.to(new.device, torch.float64)
        self._has_nan = scores.isnan().any() | self._has_nan
        if choice.how_many is None:
            return (scores > 0).nonzero()[:, 0]
        return scores.argsort(descending=True, stable=True)[: choice.how_many]
