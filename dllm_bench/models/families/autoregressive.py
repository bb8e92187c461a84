"""Llama, Qwen2 and Qwen3 checkpoints, for the autoregressive baseline."""

from dataclasses import replace
from functools import partial

from dllm_bench.errors import CheckpointError
from dllm_bench.models.card import AutoregressiveCard
from dllm_bench.models.codec import AutoregressiveCodec, Codec
from dllm_bench.models.families.formats import Format
from dllm_bench.models.families.llama import LLAMA, QWEN2, QWEN3, read_llama
from dllm_bench.models.families.readers import TransformerReader
from dllm_bench.models.model import BlockCausalModel
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.sources.files import read_json
from dllm_bench.models.spec import ModelSpec
from dllm_bench.models.static.runner import warn_once

# A chat template that ends its turns with one of these makes it an end token. Llama 3's first
# release, and many fine-tunes of a base model, do not list it in their configs.
TURN_ENDS = ("<|eot_id|>", "<|im_end|>")
CAUSAL = {"is_causal": (True, None), "is_decoder": (True, False, None)}


class AutoregressiveReader(TransformerReader):
    expects_chat_template = False  # a base model has none
    codec_class = AutoregressiveCodec
    model_class = BlockCausalModel

    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec, format: Format) -> None:
        format = replace(format, implemented=format.implemented | CAUSAL)
        layout = read_llama(checkpoint.config, format)
        if not checkpoint.config.get("auto_map"):
            # With no code of its own the checkpoint runs on transformers', which ignores them.
            layout = replace(layout, unknown_keys=())
        super().__init__(checkpoint, spec, layout)
        vocabulary = layout.architecture.vocabulary
        codec = self.codec(stock_model=True, vocabulary=vocabulary)
        if spec.chat_template and not codec.uses_chat_template:
            warn_once(
                f"{spec.tokenizer or spec.source} has no chat template, so it gets raw text, as a "
                "base model does. For an instruct model, give one as model.chat_template=FILE."
            )
        self.card = AutoregressiveCard(
            checkpoint,
            codec,
            vocabulary=vocabulary,
            end_ids=self._end_ids(codec),
            context_length=layout.context_length,
        )

    def _end_ids(self, codec: Codec) -> tuple[int, ...]:
        """Those at which transformers' `generate` stops, the tokenizer's, and the template's."""
        generation_file = self.checkpoint.file("generation_config.json")
        generation = read_json(generation_file) if generation_file.exists() else {}
        declared = generation.get("eos_token_id")
        if declared is None:
            declared = self.checkpoint.config.get("eos_token_id")
        ids = list(declared) if isinstance(declared, list) else [declared]
        ids.append(codec.tokenizer.eos_token_id)
        if codec.uses_chat_template:
            template = str(codec.tokenizer.chat_template)
            ids += codec.ids_of(token for token in TURN_ENDS if token in template)
        vocabulary = self._layout.architecture.vocabulary
        usable = [id for id in ids if isinstance(id, int) and 0 <= id < vocabulary]
        if not usable:
            raise CheckpointError(
                f"{self.spec.source} names no end token within its vocabulary. "
                "Set eos_token_id in its generation_config.json."
            )
        return tuple(dict.fromkeys(usable))


llama = partial(AutoregressiveReader, format=LLAMA)
qwen2 = partial(AutoregressiveReader, format=QWEN2)
qwen3 = partial(AutoregressiveReader, format=QWEN3)
