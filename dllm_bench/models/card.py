"""What is known of a model before its weights load."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from dllm_bench.errors import ConfigError
from dllm_bench.models.codec import Codec
from dllm_bench.models.sources.checkpoint import Checkpoint

NO_MASK = -1  # marks a canvas's open positions if the model has no mask token; no pass is given it


@dataclass(frozen=True)
class ModelCard:
    kind: ClassVar[str]

    checkpoint: Checkpoint
    codec: Codec
    vocabulary: int
    end_ids: tuple[int, ...]  # after an early stop, the first of these fills the open positions
    context_length: int

    def check_fit(self, prompt_ids: Sequence[int], gen_length: int, what: str) -> None:
        if len(prompt_ids) + gen_length > self.context_length:
            raise ConfigError(
                f"{what} has {len(prompt_ids)} tokens; with gen_length={gen_length} that exceeds "
                f"the model's context of {self.context_length}. Lower gen_length or shorten it."
            )
        if not prompt_ids:
            raise ConfigError(f"{what} has no tokens.")
        for extreme in (min(prompt_ids), max(prompt_ids)):
            if not 0 <= extreme < self.vocabulary:
                raise ConfigError(
                    f"{what} has token id {extreme}; the vocabulary has {self.vocabulary} tokens."
                )


@dataclass(frozen=True)
class MaskedCard(ModelCard):
    kind = "masked"

    mask_id: int
    shift: int  # position i is read from output i - shift
    has_cache: bool


@dataclass(frozen=True)
class BlockCausalCard(MaskedCard):
    """A masked model in which a position sees only its own block and the earlier ones."""

    kind = "block_causal"

    block_length: int  # the checkpoint's; only a BlockCausalDecoder may choose another


@dataclass(frozen=True)
class AutoregressiveCard(BlockCausalCard):
    """A block-causal model whose blocks hold one token, and whose outputs predict the next."""

    kind = "autoregressive"

    mask_id: int = NO_MASK
    shift: int = 1
    has_cache: bool = True
    block_length: int = 1


@dataclass(frozen=True)
class UniformCard(ModelCard):
    kind = "uniform"

    sampler: dict[str, float]  # the checkpoint's own settings, by our option names
