"""The base class of decoders for block-causal models."""

from typing import ClassVar, Literal

from pydantic import Field

from dllm_bench.engine.decoder import Decoder


class BlockCausalDecoder(Decoder):
    """It is written like any `Decoder`. The engine applies the attention mask and the cache."""

    model_kinds: ClassVar[tuple[str, ...]] = ("block_causal",)

    block_length: int = Field(32, ge=1)  # the attention mask uses it too
    cache: Literal["prefix", "none"] = "prefix"  # it is exact, so it changes only the time
