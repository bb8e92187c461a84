"""The base class of decoders that are written for block-causal models alone."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field

from dllm_bench.engine.decoder import FROM_CHECKPOINT, Decoder

if TYPE_CHECKING:
    from dllm_bench.models.card import ModelCard


class BlockCausalDecoder(Decoder):
    """A `Decoder` whose `block_length` also sets the model's attention mask."""

    model_kinds: ClassVar[tuple[str, ...]] = ("block_causal",)

    block_length: int = Field(FROM_CHECKPOINT, ge=1)
    cache: Literal["prefix", "none"] = "prefix"  # it is exact, so it changes only the time

    def for_model(self, card: "ModelCard") -> Self:
        block_causal: Any = card
        length = self.block_length or block_causal.block_length
        return self.model_copy(update={"block_length": length})
