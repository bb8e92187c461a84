"""Reduces a pass's logits, on the device, to the few numbers a row that a decoder reads."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dllm_bench.decoders.base import Decoder
from dllm_bench.engine.arrays import Floats
from dllm_bench.errors import DecodeError


class Distribution:
    """The model's own distribution for each row, without the banned tokens.

    The top token's weight (1) is kept apart from the sum of the others', so that confidences
    which fp32 would round to 1 are still told apart.
    """

    def __init__(self, logits: Tensor, banned: Tensor) -> None:
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        self.top_logit, self.top_token = logits.index_fill_(1, banned, -torch.inf).max(dim=1)
        self.token = self.top_token
        self._gaps = logits.sub_(self.top_logit[:, None])

    def sample(self, decoder: Decoder, uniform: Tensor) -> None:
        """Draw `token` by inverse transform, so that one number a row decides it."""
        gaps = self._gaps / decoder.temperature
        order = None
        if decoder.top_k or decoder.top_p:
            gaps, order = gaps.sort(dim=1, descending=True, stable=True)
            gaps = gaps[:, : decoder.top_k]
        mass = gaps.exp().cumsum(dim=1, dtype=torch.float64)
        total = mass[:, -1:]
        if decoder.top_p:
            total = mass.gather(1, (mass < decoder.top_p * total).sum(dim=1, keepdim=True))
        index = (mass <= uniform[:, None] * total).sum(dim=1, keepdim=True)
        self.token = (index if order is None else order.gather(1, index))[:, 0]

    @cached_property
    def _others(self) -> Tensor:
        return self._gaps.exp().scatter_(1, self.top_token[:, None], 0.0)

    @cached_property
    def _others_sum(self) -> Tensor:
        return self._others.sum(dim=1).double()

    @property
    def confidence(self) -> Tensor:
        own = self._gaps.gather(1, self.token[:, None])[:, 0].double().exp()
        return own / (1 + self._others_sum)

    @property
    def entropy(self) -> Tensor:
        weighted_gaps = (self._others * self._gaps).nansum(dim=1)  # a banned token is 0 * -inf
        return self._others_sum.log1p() - weighted_gaps / (1 + self._others_sum)

    @property
    def margin(self) -> Tensor:
        return (1 - self._others.amax(dim=1).double()) / (1 + self._others_sum)

    @property
    def logit_margin(self) -> Tensor:
        return -self._gaps.topk(2, dim=1).values[:, 1]


class Statistics:
    """A pass's numbers on the host.

    `read` names the statistics that the decoder has ever read. They come in one transfer; the
    first use of another costs one more transfer, and adds it to `read`.
    """

    def __init__(self, distribution: Distribution, read: set[str]) -> None:
        self._distribution: Distribution | None = distribution
        self._read = read
        self._columns: dict[str, Floats] = {}
        self._transfer(["token", "top_logit", *read])
        self.tokens = self._columns["token"].astype(np.int64)
        self.is_finite = np.isfinite(self._columns["top_logit"])

    def column(self, name: str) -> Floats:
        if name not in self._columns:
            self._transfer([name])
            self._read.add(name)
        return self._columns[name]

    def release(self) -> None:
        """Free the logits before the next pass makes its own."""
        self._distribution = None

    def _transfer(self, names: list[str]) -> None:
        if self._distribution is None:
            raise DecodeError(f"it read {names[0]} from a prediction after a later pass")
        columns = torch.stack([getattr(self._distribution, name).double() for name in names])
        self._columns.update(zip(names, columns.cpu().numpy(), strict=True))
