"""From a model's config to a model, in two steps, so that every check precedes the weights."""

from dllm_bench.errors import CheckpointError
from dllm_bench.models import hardware
from dllm_bench.models.checkpoint import Checkpoint
from dllm_bench.models.codec import Codec, load_tokenizer
from dllm_bench.models.formats import Layout, format_of, read_layout
from dllm_bench.models.masked import MaskedModel, ModelCard
from dllm_bench.models.masked_lm import MaskedLM, is_masked_lm
from dllm_bench.models.segment import Network
from dllm_bench.models.spec import ModelSpec
from dllm_bench.models.weights import empty_network, load_transformer, match_tensors, stored_tensors


class ModelLoader:
    """Reads and checks all but the weights' values; `load` then reads those."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.device = hardware.choose_device(spec.device)
        self.dtype = hardware.choose_dtype(spec.dtype, self.device)
        self.checkpoint = Checkpoint.locate(spec.source, spec.revision)
        config = self.checkpoint.config
        self._layout = read_layout(config) if format_of(config) else None
        if self._layout:
            self.card = self._diffusion_card(self._layout)
            self._check_memory(self._layout)
        elif is_masked_lm(config.get("model_type")):
            self.card = self._masked_lm_card()
        else:
            raise CheckpointError(
                f"{spec.source} has model_type={config.get('model_type')!r}, which is not "
                "supported: use LLaDA, Dream or a Hugging Face masked LM."
            )
        if not self.checkpoint.hub_id:
            self._check_weights()

    def load(self) -> MaskedModel:
        network: Network
        try:
            if self._layout:
                shards = self.checkpoint.shards()
                network = load_transformer(self._layout, shards, self.device, self.dtype)
            else:
                self._check_weights()
                network = MaskedLM(self.checkpoint.folder, self.device, self.dtype)
        except (RuntimeError, MemoryError) as error:
            if not hardware.is_out_of_memory(error):
                raise
            raise CheckpointError(
                f"Out of memory on {self.device} while loading {self.spec.source}. "
                "Free some, or choose another model.device or a smaller model.dtype."
            ) from None
        return MaskedModel(self.card, network, self.device, self.dtype)

    def _codec(self) -> Codec:
        tokenizer = load_tokenizer(self.checkpoint.folder, stock_model=self._layout is None)
        return Codec(tokenizer, self.spec.chat_template)

    def _diffusion_card(self, layout: Layout) -> ModelCard:
        codec = self._codec()
        end_ids = codec.ids_of([*layout.format.end_tokens, codec.tokenizer.eos_token])
        if not end_ids:
            raise CheckpointError(f"The tokenizer of {self.spec.source} has no end token.")
        return ModelCard(
            codec,
            vocabulary=layout.architecture.vocabulary,
            mask_id=layout.mask_id,
            end_ids=end_ids,
            shift=layout.format.shift,
            context_length=layout.context_length,
            has_cache=True,
        )

    def _masked_lm_card(self) -> ModelCard:
        codec, config = self._codec(), self.checkpoint.config
        tokenizer = codec.tokenizer
        mask_ids = codec.ids_of([tokenizer.mask_token])
        end_ids = codec.ids_of([tokenizer.sep_token or tokenizer.eos_token])
        # With its vocabulary file missing, transformers builds a tokenizer of special tokens only.
        if not (mask_ids and end_ids and len(tokenizer) > len(tokenizer.all_special_ids)):
            raise CheckpointError(
                f"{self.spec.source} needs a tokenizer with a vocabulary, a mask and a separator."
            )
        positions = config.get("max_position_embeddings") or tokenizer.model_max_length
        return ModelCard(
            codec,
            vocabulary=config.get("vocab_size", len(tokenizer)),
            mask_id=mask_ids[0],
            end_ids=end_ids,
            shift=0,
            context_length=min(positions, tokenizer.model_max_length),
            has_cache=False,
        )

    def _check_weights(self) -> None:
        shards = self.checkpoint.shards()
        if self._layout:
            match_tensors(self._layout, shards)
        else:
            for shard in shards:
                stored_tensors(shard)

    def _check_memory(self, layout: Layout) -> None:
        """On a CPU, a model that is too large would get the process killed without a word."""
        needed = sum(each.nbytes for each in empty_network(layout, self.dtype).parameters())
        if needed > (total := hardware.total_memory(self.device)):
            remedy = " Try model.dtype=bfloat16." if self.dtype.itemsize > 2 else ""
            raise CheckpointError(
                f"{self.spec.source} needs {needed / 1e9:.1f} GB in {self.dtype}; "
                f"{self.device} has {total / 1e9:.1f} GB.{remedy}"
            )
