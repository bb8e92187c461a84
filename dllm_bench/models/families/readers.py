"""One reader for each model family. It describes, checks and loads a checkpoint."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from dllm_bench.errors import CheckpointError, ConfigError
from dllm_bench.hashing import digest, hash_files
from dllm_bench.models.card import MaskedCard, ModelCard
from dllm_bench.models.codec import Codec
from dllm_bench.models.families.formats import Layout, read_layout
from dllm_bench.models.families.stock import without_adapter
from dllm_bench.models.families.table import FAMILIES, MASKED_LM
from dllm_bench.models.families.weights import (
    empty_network,
    load_transformer,
    match_tensors,
    stored_tensors,
    untied,
)
from dllm_bench.models.model import MaskedModel, Model
from dllm_bench.models.networks import onednn, panels
from dllm_bench.models.networks.masked_lm import MaskedLM, empty_masked_lm, is_masked_lm
from dllm_bench.models.networks.transformer import Transformer
from dllm_bench.models.sources.adapter import Adapter
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.sources.files import TOKENIZER_FILES, files_in, find_folder
from dllm_bench.models.sources.tokenizer import declared_end_ids, load_tokenizer, read_chat_template
from dllm_bench.models.spec import ModelSpec
from dllm_bench.models.static.masked import StaticTransformer
from dllm_bench.models.static.runner import warn_once

Devices = tuple[torch.device, ...]
# With these, PEFT adapts both sides of a tied matrix, which it can find only in its own classes.
TYING_SETTINGS = ("ensure_weight_tying", "trainable_token_indices")


class UndecidedCodec(Codec):
    """For a checkpoint that may be a base model or an instruct model, as both ship a template."""

    def encode(self, prompt: str) -> list[int]:
        raise ConfigError(
            "The checkpoint's files do not say whether its prompts go through the chat template. "
            "Load it with chat_template=True for an instruct model, or with chat_template=False "
            "for a base model."
        )


class Reader(ABC):
    can_split = False  # over several devices
    expects_chat_template = True
    has_static_pass = True
    codec_class = Codec
    card: ModelCard

    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec) -> None:
        self.checkpoint = checkpoint
        self.spec = spec
        self.extra_conditions: dict[str, Any] = {}

    def codec(self, stock_model: bool, vocabulary: int | None, can_think: bool = True) -> Codec:
        tokenizer = self._read_tokenizer(stock_model, vocabulary)
        self._choose_chat_template(tokenizer)
        spec = self.spec
        codec_class = UndecidedCodec if spec.chat_template is None else self.codec_class
        codec = codec_class(tokenizer, spec.chat_template is not False, spec.thinking, can_think)
        if codec.answer_tags:  # they stay in the stored text, so they can change a verdict
            self.extra_conditions["answer_tags"] = codec.answer_tags
        return codec

    def _read_tokenizer(self, stock_model: bool, vocabulary: int | None) -> PreTrainedTokenizerBase:
        spec = self.spec
        folder = self.checkpoint.tokenizer_folder
        if spec.tokenizer:
            wanted = [*TOKENIZER_FILES, "config.json"]  # AutoTokenizer may look its class up there
            folder, _ = find_folder(spec.tokenizer, None, wanted, "model.tokenizer")
            self.extra_conditions["tokenizer_hash"] = hash_files(files_in(folder, TOKENIZER_FILES))
        tokenizer = load_tokenizer(folder, stock_model)
        if spec.tokenizer and vocabulary and tokenizer.vocab_size > vocabulary:
            raise CheckpointError(
                f"model.tokenizer={spec.tokenizer} has {tokenizer.vocab_size} tokens and the "
                f"model has {vocabulary}, so it is another model's tokenizer."
            )
        return tokenizer

    def _choose_chat_template(self, tokenizer: PreTrainedTokenizerBase) -> None:
        spec = self.spec
        if isinstance(spec.chat_template, str):
            tokenizer.chat_template = read_chat_template(spec.chat_template, tokenizer)
            self.extra_conditions["chat_template_hash"] = digest(tokenizer.chat_template)[:32]
        elif spec.chat_template and self.expects_chat_template and not tokenizer.chat_template:
            raise ConfigError(
                f"{spec.tokenizer or spec.source} has no chat template, and an instruct model "
                "answers badly without it. Give the template as model.chat_template=FILE. To send "
                "raw text, as a base model needs, pass model.chat_template=false."
            )

    @abstractmethod
    def parameters(self) -> int:
        """Their number, counted without reading the weights."""

    def kernels(self, devices: Devices, dtype: torch.dtype) -> str:
        asked = self.spec.kernels
        if asked == "static" or (asked == "auto" and devices[0].type == "cuda"):
            if self.has_static_pass and len(devices) == 1:
                return "static"
            what = "a model on several devices" if self.has_static_pass else "this kind of model"
            warn_once(f"There is no static pass for {what}, so it runs on the plain path.")
        return "plain"

    def check_weights(self) -> None:
        for shard in self.checkpoint.shards():
            stored_tensors(shard)

    def check_adapter(self, adapter: Adapter) -> None:
        raise CheckpointError(f"The adapter in {adapter.folder} cannot be merged into this model.")

    @abstractmethod
    def load(self, devices: Devices, dtype: torch.dtype, kernels: str) -> Model: ...


class TransformerReader(Reader):
    """For the families that run on our own `Transformer`."""

    card: MaskedCard
    model_class: type[MaskedModel] = MaskedModel

    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec, layout: Layout) -> None:
        super().__init__(checkpoint, spec)
        self._layout = layout
        if layout.unknown_keys and not spec.allow_unknown_keys:
            raise CheckpointError(
                f"config.json of {spec.source} has keys that the published architecture does not "
                f"use: {', '.join(layout.unknown_keys)}. If the checkpoint's own code reads them, "
                "we would run another network than it does. If they change nothing, pass "
                "model.allow_unknown_keys=true."
            )

    def parameters(self) -> int:
        return sum(map(torch.numel, empty_network(self._layout, torch.float32).parameters()))

    def check_weights(self) -> None:
        match_tensors(self._layout, self.checkpoint.shards())

    def check_adapter(self, adapter: Adapter) -> None:
        from dllm_bench.models.families.merging import (  # a slow import
            CheckpointModules,
            check_adapter,
        )

        tying = [key for key in TYING_SETTINGS if adapter.settings.get(key)]
        if tying and self._layout.architecture.tied_head:
            raise CheckpointError(
                f"The adapter in {adapter.folder} sets {tying[0]}, which cannot be merged into "
                "tied embeddings here. Merge it with PEFT's merge_and_unload(), and save the "
                "model in a new folder."
            )
        network = empty_network(untied(self._layout), torch.float32)
        check_adapter(adapter, CheckpointModules(network, self._layout.format))

    def kernels(self, devices: Devices, dtype: torch.dtype) -> str:
        is_auto_on_cpu = self.spec.kernels == "auto" and devices[0].type == "cpu"
        if is_auto_on_cpu and self.card.kind == "autoregressive" and panels.is_usable(dtype):
            return "panels"
        if is_auto_on_cpu and not self._layout.architecture.experts and onednn.is_usable(dtype):
            return "onednn"
        return super().kernels(devices, dtype)

    def load(self, devices: Devices, dtype: torch.dtype, kernels: str) -> Model:
        network = self._load_network(devices[0], dtype)
        if kernels == "static":
            return self.model_class(self.card, devices, dtype, StaticTransformer.checked(network))
        if kernels == "onednn":
            onednn.pack(network)
        if kernels == "panels":
            panels.pack(network)
        return self.model_class(self.card, devices, dtype, network)

    def _check_mask(self, codec: Codec) -> None:
        """The config's mask must be the tokenizer's, or an added token if that names no mask."""
        mask_id = self._layout.mask_id
        tokenizer = codec.tokenizer
        if mask_id is None or mask_id == tokenizer.mask_token_id:
            return
        token = tokenizer.convert_ids_to_tokens(mask_id)
        if tokenizer.mask_token_id is not None:
            fault = f"its mask is {tokenizer.mask_token}, with the id {tokenizer.mask_token_id}"
        elif token in (*self._layout.format.end_tokens, tokenizer.eos_token):
            fault = f"that id is its end token {token}"
        elif token is not None and mask_id not in tokenizer.added_tokens_decoder:
            fault = f"that id is its ordinary token {token!r}"
        else:
            return
        if self.spec.tokenizer:
            raise CheckpointError(
                f"The model's mask_token_id={mask_id} is not the mask token of "
                f"model.tokenizer={self.spec.tokenizer}, so it is another model's tokenizer: "
                f"{fault}."
            )
        raise CheckpointError(
            f"config.json of {self.spec.source} has mask_token_id={mask_id}, but its tokenizer "
            f"disagrees: {fault}. Correct the file that the model was not trained with."
        )

    def _load_network(self, device: torch.device, dtype: torch.dtype) -> Transformer:
        adapter = self.checkpoint.adapter
        # An adapter on one side of a tied matrix left the other side as it was in training.
        untie = adapter is not None
        network = load_transformer(self._layout, self.checkpoint.shards(), device, dtype, untie)
        if adapter:
            from dllm_bench.models.families.merging import merge_into_transformer

            merge_into_transformer(adapter, network, self._layout.format)
        return network


class LladaOrDreamReader(TransformerReader):
    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec) -> None:
        layout = read_layout(checkpoint.config)
        super().__init__(checkpoint, spec, layout)
        assert layout.mask_id is not None
        codec = self.codec(stock_model=False, vocabulary=layout.architecture.vocabulary)
        self._check_mask(codec)
        self.card = MaskedCard(
            checkpoint,
            codec,
            vocabulary=layout.architecture.vocabulary,
            end_ids=self._end_ids(codec),
            context_length=layout.context_length,
            mask_id=layout.mask_id,
            shift=layout.format.shift,
            has_cache=True,
        )

    def _end_ids(self, codec: Codec) -> tuple[int, ...]:
        layout = self._layout
        usual = codec.ids_of([*layout.format.end_tokens, codec.tokenizer.eos_token])
        extra = [
            id
            for id in declared_end_ids(self.checkpoint, codec.tokenizer)
            if id not in (*usual, layout.mask_id) and id < layout.architecture.vocabulary
        ]
        if not (usual or extra):
            raise CheckpointError(f"The tokenizer of {self.spec.source} has no end token.")
        if extra:
            self.extra_conditions["extra_end_ids"] = extra
        return (*usual, *extra)


class MaskedLMReader(Reader):
    expects_chat_template = False
    has_static_pass = False
    card: MaskedCard

    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec) -> None:
        super().__init__(checkpoint, spec)
        config = checkpoint.config
        self._check_type(config.get("model_type"))
        codec = self.codec(stock_model=True, vocabulary=config.get("vocab_size"))
        tokenizer = codec.tokenizer
        mask_ids = codec.ids_of([tokenizer.mask_token])
        end_ids = codec.ids_of([tokenizer.sep_token or tokenizer.eos_token])
        if not (mask_ids and end_ids):
            raise CheckpointError(f"{spec.source} needs a tokenizer with a mask and a separator.")
        positions = config.get("max_position_embeddings") or tokenizer.model_max_length
        self.card = MaskedCard(
            checkpoint,
            codec,
            vocabulary=config.get("vocab_size", len(tokenizer)),
            end_ids=end_ids,
            context_length=min(positions, tokenizer.model_max_length),
            mask_id=mask_ids[0],
            shift=0,
            has_cache=False,
        )

    def _check_type(self, model_type: object) -> None:
        found = f"{self.spec.source} has model_type={model_type!r}"
        if model_type in ("mra", "yoso"):
            raise CheckpointError(
                f"{found}, which transformers runs with compiled code that it downloads from the "
                "hub. No remote code is run: use another masked LM."
            )
        if not is_masked_lm(model_type):
            titles = ", ".join(family.title for family in FAMILIES.values())
            raise CheckpointError(
                f"{found}, which is not supported: use {titles} or {MASKED_LM.title}."
            )

    def parameters(self) -> int:
        module = empty_masked_lm(self.checkpoint.file("config.json"))
        return sum(map(torch.numel, module.parameters()))

    def check_adapter(self, adapter: Adapter) -> None:
        from dllm_bench.models.families.merging import check_adapter  # a slow import

        check_adapter(adapter, empty_masked_lm(self.checkpoint.file("config.json")))

    def load(self, devices: Devices, dtype: torch.dtype, kernels: str) -> Model:
        with without_adapter(self.checkpoint) as folder:
            network = MaskedLM(folder, devices[0], dtype, self.checkpoint.weights.name)
        adapter = self.checkpoint.adapter
        if adapter:
            from dllm_bench.models.families.merging import merge_adapter

            merge_adapter(adapter, network.module)
        return MaskedModel(self.card, devices, dtype, network)
