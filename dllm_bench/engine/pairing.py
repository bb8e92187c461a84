"""Checks that a decoder can run on a model, and picks the forward passes for that kind of model."""

from typing import Any, Protocol, cast

from dllm_bench.engine.block_causal.decoder import BlockCausalDecoder
from dllm_bench.engine.block_causal.passes import BlockCausalPasses
from dllm_bench.engine.block_causal.rehearsal import rehearse
from dllm_bench.engine.decoder import BaseDecoder, BlockDecoder, Decoder
from dllm_bench.engine.failures import blamed_on
from dllm_bench.engine.masked.passes import MaskedPasses
from dllm_bench.engine.results import Prompt
from dllm_bench.engine.sequence import Sequence
from dllm_bench.engine.settings import EngineSettings
from dllm_bench.engine.uniform.passes import UniformPasses
from dllm_bench.errors import ConfigError, DecodeError
from dllm_bench.models.card import BlockCausalCard, MaskedCard, ModelCard, UniformCard
from dllm_bench.models.model import BlockCausalModel, MaskedModel, Model, UniformModel


class Passes(Protocol):
    def start(self, prompt: Prompt, settings: EngineSettings, trace: bool) -> Sequence: ...

    def run(self, sequences: list[Any]) -> dict[Sequence, DecodeError]: ...


def check_pair(card: ModelCard, decoder: BaseDecoder, settings: EngineSettings) -> None:
    """All that can be checked before the weights are read."""
    algorithm = checked_algorithm(card, decoder, settings)
    is_written_for_others = isinstance(algorithm, Decoder) and "masked" in algorithm.model_kinds
    if isinstance(card, BlockCausalCard) and is_written_for_others:
        rehearse(card, cast(Decoder, algorithm), settings)


def checked_algorithm(
    card: ModelCard, decoder: BaseDecoder, settings: EngineSettings
) -> BaseDecoder:
    with blamed_on(decoder):
        check_kind_and_options(card.kind, decoder)
        algorithm = decoder.for_model(card)
        check_lengths_and_cache(card, algorithm, settings)
    return algorithm


def check_kind_and_options(kind: str, decoder: BaseDecoder) -> None:
    fields = type(decoder).model_fields
    if kind not in decoder.model_kinds:
        raise ConfigError(f"{type(decoder).__name__} cannot run on a {kind} model.")
    other_kinds_options = sorted(fields.keys() - decoder.options_for(kind))
    changed = [
        option
        for option in other_kinds_options
        if getattr(decoder, option) != fields[option].default
    ]
    if changed:
        raise ConfigError(f"decoder.{changed[0]} does not apply to a {kind} model.")


def check_lengths_and_cache(
    card: ModelCard, decoder: BaseDecoder, settings: EngineSettings
) -> None:
    if isinstance(card, UniformCard) and isinstance(decoder, BlockDecoder):
        decoder.with_sampler(card.sampler).check_blocks(settings.gen_length)
    if isinstance(decoder, BlockCausalDecoder) and decoder.block_length > card.context_length:
        raise ConfigError(
            f"decoder.block_length={decoder.block_length} exceeds the model's context of "
            f"{card.context_length}."
        )
    decoder.check_length(settings.gen_length)
    if isinstance(decoder, Decoder) and decoder.needs_cache:
        check_cache(card, type(decoder).__name__)


def check_cache(card: ModelCard, decoder: str) -> None:
    """For a decoder that keeps an approximate cache, with `refresh` and `window`."""
    remedy = "use decoder.cache=none, or a decoder that needs none."
    if isinstance(card, BlockCausalCard):
        raise ConfigError(
            f"{decoder} keeps a cache of its own with `refresh`, which {card.kind} models cannot "
            f"serve. There, the engine always keeps an exact one: {remedy}"
        )
    if isinstance(card, MaskedCard) and not card.has_cache:
        raise ConfigError(f"A Hugging Face masked LM has no cache: {remedy}")


def passes_for(model: Model, decoder: BaseDecoder, settings: EngineSettings) -> Passes:
    algorithm = checked_algorithm(model.card, decoder, settings)
    if isinstance(model, UniformModel) and isinstance(algorithm, BlockDecoder):
        return UniformPasses(model, algorithm)
    assert isinstance(model, MaskedModel) and isinstance(algorithm, Decoder)
    passes = BlockCausalPasses if isinstance(model, BlockCausalModel) else MaskedPasses
    with blamed_on(algorithm):
        bound = algorithm.bound_to(model, settings.gen_length)
        if not isinstance(bound, Decoder):
            raise TypeError("bound_to must return the decoder")
    return passes(model, bound)
