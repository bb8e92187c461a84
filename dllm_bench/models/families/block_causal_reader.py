"""Reads any block-causal checkpoint. A family adds only its `Layout`, as `llada2.py` does."""

import torch

from dllm_bench.errors import CheckpointError
from dllm_bench.models.card import BlockCausalCard
from dllm_bench.models.codec import Codec
from dllm_bench.models.families.formats import Layout
from dllm_bench.models.families.readers import Devices, TransformerReader
from dllm_bench.models.model import BlockCausalModel, Model
from dllm_bench.models.segment import Network
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.spec import ModelSpec
from dllm_bench.models.static.masked import StaticTransformer


class BlockCausalReader(TransformerReader):
    card: BlockCausalCard

    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec, layout: Layout) -> None:
        super().__init__(checkpoint, spec, layout)
        format = layout.format
        vocabulary = layout.architecture.vocabulary
        assert format.block_length
        codec = self.codec(stock_model=False, vocabulary=vocabulary)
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
            block_length=format.block_length,
        )

    def load(self, devices: Devices, dtype: torch.dtype, kernels: str) -> Model:
        plain = self._load_network(devices[0], dtype)
        network: Network = plain
        if kernels == "static":
            network = StaticTransformer.checked(plain)
        return BlockCausalModel(self.card, devices, dtype, network)

    def _id_of(self, token: str | None, codec: Codec) -> int:
        ids = codec.ids_of([token])
        if not ids or ids[0] >= self._layout.architecture.vocabulary:
            raise CheckpointError(
                f"The tokenizer of {self.spec.tokenizer or self.spec.source} has no {token} token "
                "within the model's vocabulary. Name the right one with model.tokenizer=."
            )
        return ids[0]
