"""A decoder's knob: the option that trades accuracy for speed, and the values to try."""

from dataclasses import dataclass
from typing import Any

from dllm_bench.config.building import KNOB_KEY
from dllm_bench.config.compose import group_config
from dllm_bench.config.pairs import decoder_class
from dllm_bench.errors import ConfigError, unknown

FORM = "`knob: {option: threshold, values: [0.7, 0.8, 0.9]}`"


@dataclass(frozen=True)
class Knob:
    option: str
    values: list[Any]


def file_knob(decoder: str, kind: str | None) -> Knob | None:
    """An entry under the name of a kind of model replaces the general one for that kind."""
    cls = decoder_class(decoder)
    entry = group_config("decoder", decoder).get(KNOB_KEY)
    if entry is None or KNOB_KEY in cls.model_fields:
        return None
    try:
        if isinstance(entry, dict):
            # Another kind's entry may have come from a file that this one extends.
            others = {key for key, value in entry.items() if not isinstance(value, dict)}
            stray = sorted(map(str, others - {"option", "values", *cls.model_kinds}))
            if stray:
                raise unknown("key", f"knob.{stray[0]}", ["knob.option", "knob.values"])
            entry = entry.get(kind, entry)
            if entry is None:
                return None
        match entry:
            case {"option": str(option), "values": [_, *_] as values}:
                if option not in cls.options_for(kind):
                    raise unknown("knob option", option, cls.options_for(kind))
                return Knob(option, list(values))
        raise ConfigError(f"A knob has an option and a list of values, as in {FORM}.")
    except ConfigError as error:
        raise ConfigError(f"In decoder/{decoder}.yaml: {error}") from None
