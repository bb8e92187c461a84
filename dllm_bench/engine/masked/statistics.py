"""Reduces a pass's logits, on the device, to the per-position statistics that decoders read."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dllm_bench.engine.arrays import Floats, Integers
from dllm_bench.engine.decoder import Decoder
from dllm_bench.engine.guards import checked_tokens
from dllm_bench.engine.masked.device_rows import DeviceRows
from dllm_bench.errors import DecodeError
from dllm_bench.models.devices.clock import PassClock
from dllm_bench.models.devices.hardware import to_device

STRETCH = 256
LOWEST_GAP = -80.0  # exp() of a lower logit gap is negligible but slow, and -inf would give NaN
# Rows are reduced in chunks of this many values, so there is never an fp32 copy of all the logits.
VALUES_IN_CPU_CACHE = 1 << 17
VALUES_ON_A_GPU = 1 << 25


def best_stretches(logits: Tensor, count: int) -> Tensor:
    """For each row, in order, columns that are sure to hold its `count` largest values.

    On a CPU, max is many times faster than argmax. So this takes the maximum of each short stretch
    of columns first, and only the best stretches are searched.
    """
    width = logits.shape[1]
    whole = logits[:, : width - width % STRETCH].unflatten(1, (-1, STRETCH))
    best = whole.amax(dim=2).argsort(dim=1, descending=True, stable=True)[:, :count]
    starts = STRETCH * best.sort(dim=1).values
    within = (starts[:, :, None] + torch.arange(STRETCH)).flatten(1)
    left_over = torch.arange(width - width % STRETCH, width).expand(len(logits), -1)
    return torch.cat([within, left_over], dim=1)


class Distribution:
    """The model's own distribution for each row, without the banned tokens.

    The top token's weight (1) is kept apart from the sum of the others', so that confidences
    which fp32 would round to 1 are still told apart.
    """

    def __init__(
        self,
        logits: Tensor,
        banned: Tensor,
        is_static: bool = False,
        held_tokens: Callable[[], Integers] | None = None,
    ) -> None:
        """The static pass uses a GPU's chunks on any device.

        `held_tokens` gives the canvas's token for each row. It is called only if that is needed.
        """
        self._held_tokens = held_tokens
        values = VALUES_IN_CPU_CACHE if logits.is_cpu and not is_static else VALUES_ON_A_GPU
        step = max(1, values // logits.shape[1])
        self._chunks = [slice(start, start + step) for start in range(0, len(logits), step)]
        self.logits = logits.index_fill_(1, banned, -torch.inf)
        self._precision = torch.promote_types(logits.dtype, torch.float32)
        if logits.is_cpu and logits.shape[1] >= 16 * STRETCH:
            columns = best_stretches(logits, 2)
            self._candidates = logits.gather(1, columns).to(self._precision)
            self.top_logit, best = self._candidates.max(dim=1)
            self.top_token = columns.gather(1, best[:, None])[:, 0]
        else:
            self._candidates = logits
            top_logit, self.top_token = logits.max(dim=1)
            self.top_logit = top_logit.to(self._precision)
        self.token = self.top_token

    def _gaps(self, rows: slice) -> Tensor:
        """A new tensor of the logits minus each row's top logit."""
        return self.logits[rows].to(self._precision, copy=True).sub_(self.top_logit[rows, None])

    def sample(self, decoder: Decoder, uniform: Tensor) -> None:
        """Draw `token` by inverse transform, from one uniform number for each row."""
        drawn = [self._draw(decoder, rows, uniform[rows]) for rows in self._chunks]
        self.token = torch.cat(drawn)

    def _draw(self, decoder: Decoder, rows: slice, uniform: Tensor) -> Tensor:
        gaps = self._gaps(rows).div_(decoder.temperature)
        order = None
        if decoder.top_k or decoder.top_p:
            gaps, order = gaps.sort(dim=1, descending=True, stable=True)
            gaps = gaps[:, : decoder.top_k]
        mass = gaps.exp().cumsum(dim=1, dtype=torch.float64)
        total = mass[:, -1:]
        if decoder.top_p:
            total = mass.gather(1, (mass < decoder.top_p * total).sum(dim=1, keepdim=True))
        index = (mass <= uniform[:, None] * total).sum(dim=1, keepdim=True)
        if order is not None:
            index = order.gather(1, index)
        return index[:, 0]

    def _sums(self, is_weighted: bool) -> list[Tensor]:
        """The sum of exp(gap) over all but the top token, and optionally of gap * exp(gap)."""
        pieces = []
        for rows in self._chunks:
            gaps = self._gaps(rows).clamp_min_(LOWEST_GAP)
            others = gaps.exp() if is_weighted else gaps.exp_()
            others.scatter_(1, self.top_token[rows, None], 0.0)
            sums = [others.sum(dim=1)]
            if is_weighted:
                sums.append(others.mul_(gaps).sum(dim=1))
            pieces.append(sums)
        return [torch.cat(parts).double() for parts in zip(*pieces, strict=True)]

    @cached_property
    def _others_sum(self) -> Tensor:
        return self._sums(is_weighted=False)[0]

    @property
    def confidence(self) -> Tensor:
        return self._probability_in_each_row(self.token)

    @property
    def held_probability(self) -> Tensor:
        assert self._held_tokens
        held = to_device(self._held_tokens(), self.logits.device)
        # Without a mask token, an open position holds a negative id.
        return self._probability_in_each_row(held.clamp_min(0)) * (held >= 0)

    def _probability_in_each_row(self, tokens: Tensor) -> Tensor:
        gap = self.logits.gather(1, tokens[:, None])[:, 0].double() - self.top_logit
        return gap.exp() / (1 + self._others_sum)

    def probability(self, rows: Tensor, tokens: Tensor) -> Tensor:
        gap = self.logits[rows, tokens].double() - self.top_logit[rows]
        return gap.exp() / (1 + self._others_sum[rows])

    @property
    def entropy(self) -> Tensor:
        others, weighted_gaps = self._sums(is_weighted=True)
        self._others_sum = others
        return others.log1p() - weighted_gaps / (1 + others)

    @property
    def margin(self) -> Tensor:
        return -torch.expm1(-self.logit_margin.double()) / (1 + self._others_sum)

    @cached_property
    def logit_margin(self) -> Tensor:
        return self.top_logit - self._candidates.topk(2, dim=1).values[:, 1]


class Statistics:
    """A pass's statistics, copied to the host.

    `read` names the statistics that the decoder has ever read. They come in one transfer; the
    first use of another costs one more transfer, and adds it to `read`.
    """

    def __init__(
        self,
        distribution: Distribution,
        read: set[str],
        clock: PassClock,
        hidden: Tensor | None = None,
    ) -> None:
        self._distribution: Distribution | None = distribution
        self._read = read
        self._clock = clock
        self._hidden = hidden
        self._columns: dict[str, Floats] = {}
        # Entropy first, since its pass over the logits serves the others too.
        names = sorted(read, key=lambda name: name != "entropy")
        self._transfer(["token", "top_logit", *names])
        self.tokens = self._columns["token"].astype(np.int64)
        self.is_finite = np.isfinite(self._columns["top_logit"])
        self.are_all_finite = bool(self.is_finite.all())

    def column(self, name: str) -> Floats:
        if name not in self._columns:
            self._transfer([name])
            self._read.add(name)
        return self._columns[name]

    def probability_of(self, rows: Integers, tokens: ArrayLike) -> Floats:
        distribution = self._current("a probability")
        logits = distribution.logits
        known = checked_tokens(tokens, len(rows), logits.shape[1], "asked for the probability of")
        if not len(rows):
            return np.zeros(0)
        with self._clock.on_device():
            values = distribution.probability(*to_device(np.stack([rows, known]), logits.device))
        return values.cpu().numpy()

    def device_rows(self, name: str, positions: Integers, rows: Integers) -> DeviceRows:
        values: Tensor | None = self._current(name).logits
        if name == "hidden":
            values = self._hidden
        if values is None:
            raise DecodeError("it read hidden states without asking for them with hidden=True")
        with self._clock.on_device():
            copy = values.index_select(0, to_device(rows, values.device))
        return DeviceRows(positions, copy, name == "probabilities", self._clock)

    def release(self) -> None:
        """Free the logits before the next pass makes its own."""
        self._distribution = None
        self._hidden = None

    def _transfer(self, names: list[str]) -> None:
        distribution = self._current(names[0])
        with self._clock.on_device():
            columns = torch.stack([getattr(distribution, name).double() for name in names])
        self._columns.update(zip(names, columns.cpu().numpy(), strict=True))

    def _current(self, what: str) -> Distribution:
        if self._distribution is None:
            raise DecodeError(f"it read {what} from a prediction after a later pass")
        return self._distribution
