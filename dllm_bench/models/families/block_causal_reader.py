"""Reads any block-causal checkpoint. A family adds only its `Layout`, as `fast_dllm_v2.py` does."""

from dllm_bench.errors import CheckpointError, ConfigError
from dllm_bench.models.card import BlockCausalCard
from dllm_bench.models.codec import Codec
from dllm_bench.models.families.formats import Layout
from dllm_bench.models.families.readers import TransformerReader
from dllm_bench.models.model import BlockCausalModel
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.spec import ModelSpec


class BlockCausalReader(TransformerReader):
    model_class = BlockCausalModel

    def __init__(
        self,
        checkpoint: Checkpoint,
        spec: ModelSpec,
        layout: Layout,
        block_length: int | None = None,
    ) -> None:
        """`block_length` is the one that the checkpoint names, if it does."""
        super().__init__(checkpoint, spec, layout)
        format = layout.format
        vocabulary = layout.architecture.vocabulary
        block_length = spec.block_length or block_length or format.block_length
        assert block_length
        if block_length > layout.context_length:
            raise ConfigError(
                f"Blocks of {block_length} exceed the model's context of {layout.context_length}. "
                "Lower model.block_length."
            )
        if block_length != format.block_length:
            self.extra_conditions["block_length"] = block_length
        codec = self.codec(stock_model=False, vocabulary=vocabulary, can_think=format.can_think)
        self._check_mask(codec)
        mask_id = layout.mask_id
        self.card = BlockCausalCard(
            checkpoint,
            codec,
            vocabulary=vocabulary,
            end_ids=tuple(self._id_of(token, codec) for token in format.end_tokens),
            context_length=layout.context_length,
            mask_id=self._id_of(format.mask_token, codec) if mask_id is None else mask_id,
            shift=format.shift,
            has_cache=True,
            block_length=block_length,
        )

    def _id_of(self, token: str | None, codec: Codec) -> int:
        ids = codec.ids_of([token])
        if not ids or ids[0] >= self._layout.architecture.vocabulary:
            raise CheckpointError(
                f"The tokenizer of {self.spec.tokenizer or self.spec.source} has no {token} token "
                "within the model's vocabulary. Name the right one with model.tokenizer=."
            )
        return ids[0]
