"""Which decoders go with which models."""

from typing import TYPE_CHECKING

from dllm_bench.config.building import target_class
from dllm_bench.config.compose import group_config
from dllm_bench.config.groups import names_in
from dllm_bench.config.spec import RunSpec
from dllm_bench.engine.block_causal.decoder import BlockCausalDecoder
from dllm_bench.engine.decoder import BaseDecoder
from dllm_bench.errors import ConfigError

if TYPE_CHECKING:
    from dllm_bench.models.card import ModelCard


def models_of(kinds: tuple[str, ...]) -> list[str]:
    return [name for name in names_in("model") if group_config("model", name).get("kind") in kinds]


def decoder_class(name: str) -> type[BaseDecoder]:
    config = group_config("decoder", name)
    if "_target_" not in config:
        raise ConfigError(f"decoder/{name}.yaml needs a line like `_target_: my_file.MyDecoder`.")
    return target_class(config, BaseDecoder)


def wrong_pair(
    decoder: str, needed: tuple[str, ...], model: str, kind: str, reason: str = ""
) -> ConfigError:
    fitting = [name for name in names_in("decoder") if kind in decoder_class(name).model_kinds]
    kinds = " or ".join(needed)
    article = "an" if kinds[0] in "aeio" else "a"
    purpose = f" for {reason}" if reason else ""
    return ConfigError(
        f"{decoder} needs {article} {kinds} model{purpose}, and {model} is {kind}. "
        f"{model} works with {', '.join(fitting)}; "
        f"{decoder} works with {', '.join(models_of(needed))}."
    )


def check_kind(decoder: BaseDecoder, kind: str) -> None:
    """For a model whose kind is known only once its checkpoint is read."""
    if kind not in decoder.model_kinds:
        name = type(decoder).__name__
        raise wrong_pair(name, decoder.model_kinds, "this model", kind, decoder.kinds_reason)


def check_block_length(spec: RunSpec, card: "ModelCard") -> None:
    """A plain decoder's blocks are cut to the model's, which must not undo what the user typed."""
    asked = spec.changed.get("decoder.block_length")
    longest = getattr(card, "block_length", None)
    sets_the_mask = isinstance(spec.decoder.for_model(card), BlockCausalDecoder)
    if asked and longest and asked > longest and not sets_the_mask:
        raise ConfigError(
            f"decoder.block_length={asked} is longer than the blocks of {spec.names['model']}, "
            f"which hold {longest} tokens. If the checkpoint was trained with longer blocks, say "
            "so with model.block_length=."
        )
