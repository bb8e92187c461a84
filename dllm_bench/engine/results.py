"""What the engine is given for an item, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

UNSEEN = -1


@dataclass(frozen=True)
class Prompt:
    id: str  # with the seed, it fixes the item's random stream
    token_ids: Sequence[int]


@dataclass(frozen=True)
class Trace:
    """Arrays with a row for each pass and a column for each canvas position."""

    top_token: NDArray[np.int32]  # UNSEEN where a position was committed, or outside the pass
    entropy: NDArray[np.float32]  # NaN where top_token is UNSEEN
    commit_pass: NDArray[np.int32]  # by position; UNSEEN for one left open by an early stop
    # The canvas after each pass, with UNSEEN where it is open. On masked models only.
    canvas: NDArray[np.int32] | None = None


@dataclass(frozen=True)
class Generation:
    text: str  # ends before the first end token
    token_ids: list[int]  # the whole canvas; what an early stop left open holds an end token
    prompt_ids: list[int]
    answer_tokens: int
    committed_tokens: int
    passes: int
    passes_by_kind: dict[str, int]
    computed_positions: int
    # In a batch, the time of a pass is shared equally among its items.
    seconds: float  # from prompt ids to final ids
    decode_seconds: float  # the passes with the decoder's decisions
    model_seconds: float  # the passes alone
    trace: Trace | None = None
    # On a model that writes block by block only.
    encoder_passes: dict[str, int] = field(default_factory=dict)  # prefill, and cache appends
    passes_by_width: dict[str, int] = field(default_factory=dict)  # by the number of live blocks
    blocks: list[dict[str, int]] = field(default_factory=list)
    stalled_seconds: float = 0.0  # the part of `seconds` lost to abnormally slow passes
    device_seconds: float | None = None  # the passes alone, between CUDA events; None on a CPU
    encoder_device_seconds: float | None = None
    static_path: str | None = None  # the features of the static pass that decoded this item
    remasked: int = 0  # committed tokens that were masked again, with repeats
    edits: int = 0  # committed tokens that were replaced by others
    candidates: int = 0  # canvases that were scored as lookaheads
    shadows: int = 0
    ended: bool = False  # whether the answer has an end token; if not, it was cut off
    batch_size: int = 1  # the limit that was in force, which a lack of memory lowers
    flops: int | None = None  # with the prefill's; None if the network does not say
    recorded: dict[str, float] = field(default_factory=dict)  # by the decoder, with `canvas.record`
