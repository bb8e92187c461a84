"""Checks that a decoder can run on a model, and picks the passes that serve the two."""

from typing import Any, Protocol

from dllm_bench.config.pairs import wrong_pair
from dllm_bench.decoders.base import BaseDecoder, Decoder
from dllm_bench.decoders.native import Native
from dllm_bench.engine.masked.passes import MaskedPasses
from dllm_bench.engine.results import Job
from dllm_bench.engine.sequence import Sequence
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.engine.uniform.passes import UniformPasses
from dllm_bench.errors import ConfigError, DecodeError
from dllm_bench.models.card import MaskedCard, ModelCard, UniformCard
from dllm_bench.models.model import MaskedModel, Model, UniformModel


class Passes(Protocol):
    def start(self, job: Job, settings: EngineSettings, trace: bool) -> Sequence: ...

    def run(self, sequences: list[Any]) -> dict[Sequence, DecodeError]: ...


def check_pair(card: ModelCard, decoder: BaseDecoder, gen_length: int) -> None:
    kind, fields = card.kind, type(decoder).model_fields
    if kind not in decoder.model_kinds:
        raise wrong_pair(type(decoder).__name__, decoder.model_kinds, "this model", kind)
    for option in fields.keys() - decoder.options_for(kind):
        if getattr(decoder, option) != fields[option].default:
            raise ConfigError(f"decoder.{option} does not apply to a {kind} model.")
    if isinstance(card, UniformCard) and isinstance(decoder, Native):
        decoder.with_sampler(card.sampler).check_blocks(gen_length)
    if isinstance(card, MaskedCard) and isinstance(decoder, Decoder):
        decoder.check_length(gen_length)
        if decoder.needs_cache and not card.has_cache:
            raise ConfigError("A Hugging Face masked LM has no cache: use decoder.cache=none.")


def passes_for(model: Model, decoder: BaseDecoder, gen_length: int) -> Passes:
    check_pair(model.card, decoder, gen_length)
    if isinstance(model, UniformModel) and isinstance(decoder, Native):
        return UniformPasses(model, decoder)
    assert isinstance(model, MaskedModel) and isinstance(decoder, Decoder)
    return MaskedPasses(model, decoder.bound_to(model, gen_length))
