"""How much of a recipe's examples is stored, and how much more fits in a given time."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

from dllm_bench.router_training.settings import RouterSettings
from dllm_bench.store.jsonl import replace_file

FIRST_PROMPTS = 20  # enough to measure the pace, and to give validation and test two each
TIME_FOR_EXAMPLES = 0.85  # of a training's time; the rest is kept for fitting
Counts = dict[str, int]  # of prompts, for the examples of "lbs" and of "lps"


def prompt_counts(settings: RouterSettings, share: float) -> Counts:
    """Whole chunks, so that more can be added to them; or else the first few prompts."""

    def part_of(total: int) -> int:
        if share >= 1:
            return total
        in_chunks = round(share * total) // settings.chunk * settings.chunk
        return max(in_chunks, min(FIRST_PROMPTS, total))

    lbs = part_of(settings.lbs_prompts)
    lps = part_of(settings.lps_prompts)
    if settings.shares_prompts:
        # LPS replays the answers that were generated for LBS, so LBS must not fall behind.
        lbs = max(lbs, min(lps, settings.lbs_prompts))
    return {"lbs": lbs, "lps": lps}


@dataclass
class StoredShare:
    """The share of a recipe whose examples are stored, and the pace at which they were made."""

    share: float = 0.0
    seconds_a_prompt: dict[str, float] = field(default_factory=dict)  # of one worker, by kind

    @classmethod
    def read(cls, file: Path) -> "StoredShare":
        return cls(**json.loads(file.read_bytes())) if file.exists() else cls()

    def write(self, file: Path) -> None:
        replace_file(file, json.dumps(vars(self)).encode())

    def seconds_to_reach(self, share: float, settings: RouterSettings, workers: int) -> float:
        """In wall time. Each worker makes one chunk at a time."""
        stored = prompt_counts(settings, self.share)
        seconds = 0.0
        for kind, count in prompt_counts(settings, share).items():
            if count > stored[kind]:
                new = count - stored[kind] // settings.chunk * settings.chunk
                turns = math.ceil(new / settings.chunk / workers)
                seconds += min(new, turns * settings.chunk) * self.seconds_a_prompt.get(kind, 0)
        return seconds

    def next_share(self, seconds: float, settings: RouterSettings, workers: int) -> float | None:
        """The next share to make within `seconds`, or None if no further one fits.

        The pace may change, so a step takes only half of the time if it can.
        """
        steps = math.ceil(max(settings.lbs_prompts, settings.lps_prompts) / settings.chunk)
        shares = [step / steps for step in range(1, steps + 1) if step / steps > self.share]
        costs = {share: self.seconds_to_reach(share, settings, workers) for share in shares}
        # The least step may busy only one worker. Twice its time has room for a chunk on each.
        limit = max(seconds / 2, 2 * min(costs.values(), default=0))
        fitting = [share for share in shares if costs[share] <= min(limit, seconds)]
        return max(fitting, default=None)
