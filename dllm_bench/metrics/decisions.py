"""The rule that turns an interval into a comparison's verdict."""

import math
from dataclasses import dataclass

from dllm_bench.metrics.contrasts import Contrast
from dllm_bench.metrics.intervals import TAIL

HOLDS = "holds"
FAILS = "fails"
UNDECIDED = "undecided"
FEWEST_ITEMS = 8  # on fewer, no interval is trusted to give a verdict
MAX_ERROR_RATE = 0.1  # with a larger share of errors, the items that are left are no fair sample


@dataclass(frozen=True)
class Comparison:
    """The statement that a contrast lies above one bound, below another, or between the two."""

    contrast: Contrast
    above: float | None = None
    below: float | None = None

    def verdict(self, comparisons: int = 1, tail: float = TAIL, steps: float = 0.0) -> str:
        """`comparisons` is how many the claim has; they share its risk of failing wrongly."""
        if self.contrast.fewest_items < FEWEST_ITEMS:
            return UNDECIDED
        above = -math.inf if self.above is None else self.above
        below = math.inf if self.below is None else self.below
        _, low, high = self.contrast.interval(tail, steps)
        if low is not None and high is not None and above < low and high < below:
            return HOLDS
        _, low, high = self.contrast.interval(tail / comparisons, steps)
        if low is not None and high is not None and (high < above or below < low):
            return FAILS
        return UNDECIDED

    @property
    def margin(self) -> float:
        """How far the estimate lies inside the nearer bound; below 0 if it lies outside."""
        value = self.contrast.value
        return min(
            math.inf if self.above is None else value - self.above,
            math.inf if self.below is None else self.below - value,
        )

    @property
    def support(self) -> float:
        """By how many half-widths of its interval the estimate lies inside the nearer bound."""
        value, low, high = self.contrast.interval()
        if low is None or high is None or not low < value < high:
            return 0.0
        return min(
            math.inf if self.above is None else (value - self.above) / (value - low),
            math.inf if self.below is None else (self.below - value) / (high - value),
        )
