"""What a decoder learns from a pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from dllm_bench.engine.arrays import Flags, Floats, Integers
from dllm_bench.engine.guards import read_only
from dllm_bench.engine.masked.device_rows import DeviceRows
from dllm_bench.errors import DecodeError

if TYPE_CHECKING:
    from dllm_bench.engine.masked.attention import AttentionWeights
    from dllm_bench.engine.masked.statistics import Statistics

Rank = Literal["confidence", "entropy", "margin", "logit_margin"]


@dataclass(frozen=True)
class Prediction:
    """A token for each of some masked positions. All arrays are on the host, in one order.

    The engine computes a statistic only if it is read, which must be before the next pass.
    `positions` and `tokens` are read-only, and each read of a statistic gives a copy.
    """

    positions: Integers
    tokens: Integers
    _ranks_last: Flags
    _rows: Integers
    _statistic: Callable[[str], Floats]
    _pass: "Statistics"
    _shadows: "Prediction | None" = None
    _attention: "AttentionWeights | None" = None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: ArrayLike | slice) -> Self:
        """A part of the prediction, chosen as in numpy."""
        kept = np.arange(len(self.positions))[index].reshape(-1)  # type: ignore[index]
        return type(self)(
            read_only(self.positions[kept]),
            read_only(self.tokens[kept]),
            self._ranks_last[kept],
            self._rows[kept],
            self._statistic,
            self._pass,
            self._shadows,
            self._attention,
        )

    @property
    def confidence(self) -> Floats:
        """The model's probability of the predicted token."""
        return self._statistic("confidence")[self._rows]

    @property
    def entropy(self) -> Floats:
        """The entropy of the model's distribution, in nats."""
        return self._statistic("entropy")[self._rows]

    @property
    def margin(self) -> Floats:
        """Top-1 minus top-2 probability."""
        return self._statistic("margin")[self._rows]

    @property
    def logit_margin(self) -> Floats:
        """Top-1 minus top-2 logit."""
        return self._statistic("logit_margin")[self._rows]

    @property
    def held_probability(self) -> Floats:
        """The model's probability of the token that the canvas held in this pass; 0 at a mask."""
        return self._statistic("held_probability")[self._rows]

    @property
    def probabilities(self) -> DeviceRows:
        """The model's whole distributions."""
        return self._pass.device_rows("probabilities", self.positions, self._rows)

    @property
    def logits(self) -> DeviceRows:
        """The model's whole logits. The mask and other banned tokens have minus infinity."""
        return self._pass.device_rows("logits", self.positions, self._rows)

    @property
    def hidden(self) -> DeviceRows:
        """The states that the output layer read."""
        return self._pass.device_rows("hidden", self.positions, self._rows)

    @property
    def shadows(self) -> "Prediction":
        """The prediction for the request's shadows, in their order."""
        if self._shadows is None:
            raise DecodeError("it read the shadows of a request that had none")
        return self._shadows

    @property
    def attention(self) -> "AttentionWeights":
        """The weights that the request asked for, whatever part of the prediction this is."""
        if self._attention is None:
            raise DecodeError("it read attention without asking for it with attention=Attention()")
        return self._attention

    def probability_of(self, tokens: ArrayLike) -> Floats:
        """The model's probability of these tokens: one for each position, or one for all."""
        return self._pass.probability_of(self._rows, tokens)

    def at(self, positions: ArrayLike) -> Self:
        """The part of the prediction that is at these positions."""
        # This is several times faster than np.isin on arrays as short as a canvas.
        wanted = np.sort(positions, axis=None)
        first = wanted.searchsorted(self.positions, "left")
        return self[first < wanted.searchsorted(self.positions, "right")]

    def score(self, rank: Rank = "confidence") -> Floats:
        """Higher is better; under `end_tokens=last` an end token scores minus infinity."""
        values = -self.entropy if rank == "entropy" else getattr(self, rank)
        return np.where(self._ranks_last, -np.inf, values)

    def best(self, count: int, rank: Rank = "confidence") -> Self:
        """The `count` best positions, best first; ties go to the leftmost."""
        order = np.lexsort((self.positions, -self.score(rank)))
        return self[order[:count]]

    def at_least(self, threshold: float) -> Self:
        """The positions with a confidence of `threshold` or more, and always the most confident."""
        confident = int(np.count_nonzero(self.score() >= threshold))
        return self.best(max(1, confident))
