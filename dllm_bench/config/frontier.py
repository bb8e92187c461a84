"""Turns the arguments of `dllm-bench frontier` into one sweep for each decoder."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from dllm_bench.config.groups import names_in
from dllm_bench.config.knobs import FORM, Knob, file_knob
from dllm_bench.config.overrides import (
    check_sweep_size,
    key_of,
    parse_override,
    single_values,
    to_hydra,
)
from dllm_bench.config.pairs import decoder_class
from dllm_bench.config.point import SweepPoint
from dllm_bench.config.spec import RunSpec
from dllm_bench.config.sweep import is_swept, sweep_points
from dllm_bench.errors import ConfigError, unknown
from dllm_bench.models.spec import ModelSpec
from dllm_bench.options import Options

logger = logging.getLogger(__name__)
MAY_BE_SWEPT = ("model", "task", "decoder", "seed")
KindOf = Callable[[ModelSpec], str | None]


class FrontierSettings(Options):
    tolerance: float = Field(2.0, ge=0, lt=100)  # points of accuracy below the baseline's
    refine: int = Field(3, ge=0, le=50)  # the most settings that are added to one curve


@dataclass(frozen=True)
class DecoderSweep:
    """One decoder on one model and task."""

    points: list[SweepPoint]  # one for each seed
    knob: Knob | None

    @property
    def names(self) -> dict[str, str]:
        return self.points[0].names

    def specs_at(self, value: Any) -> list[RunSpec]:
        given = {f"decoder.{self.knob.option}": value} if self.knob else {}
        return [point.with_values(given).resolve() for point in self.points]

    def first_specs(self) -> list[list[RunSpec]]:
        return [self.specs_at(value) for value in (self.knob.values if self.knob else [None])]

    def baseline_specs(self) -> list[RunSpec]:
        return [point.baseline_run() for point in self.points]


class GivenKnobs:
    """The command line's knobs: `knob.DECODER.OPTION=A,B` for one decoder, or a swept option."""

    def __init__(self, overrides: list[str]) -> None:
        # By decoder, where None stands for any, and then by the key as it was typed.
        self._knobs: defaultdict[str | None, dict[str, Knob]] = defaultdict(dict)
        self._unused: set[str] = set()
        self.others: list[str] = []
        for text in overrides:
            group, *parts = key_of(text).split(".")
            if group == "knob" or (group == "decoder" and parts[:1] == ["knob"]):
                if group != "knob" or len(parts) != 2 or text.startswith("~"):
                    raise ConfigError(
                        f"Cannot read '{text}'. Give a knob as knob.DECODER.OPTION=VALUES, as in "
                        "knob.fast_dllm.threshold=0.7,0.8,0.9."
                    )
                if parts[0] not in names_in("decoder"):
                    raise unknown("decoder", parts[0], names_in("decoder"))
                self._add(text, parts[0], parts[1])
            elif group == "decoder" and parts and is_swept(text):
                self._add(text, None, ".".join(parts))
            else:
                self.others.append(text)

    def _add(self, text: str, decoder: str | None, option: str) -> None:
        key, values = parse_override(text)
        if len(values) == 1 and isinstance(values[0], list):
            [values] = values
        if not values:
            raise ConfigError(f"'{text}' gives no values.")
        self._knobs[decoder][key] = Knob(option, values)
        self._unused.add(key)

    def of(self, decoder: str, options: set[str]) -> Knob | None:
        named = self._knobs[decoder]
        for key, knob in named.items():
            if knob.option not in options:
                raise unknown("key", key, (f"knob.{decoder}.{option}" for option in options))
        general = {key: knob for key, knob in self._knobs[None].items() if knob.option in options}
        self._unused -= named.keys() | general.keys()
        knobs = named or general
        if len(knobs) > 1:
            raise ConfigError(f"{decoder} can have only one knob, not {' and '.join(knobs)}.")
        return next(iter(knobs.values()), None)

    def check_all_used(self) -> None:
        if self._unused:
            key = min(self._unused)
            raise ConfigError(f"{key} fits none of the decoders that this command compares.")


def knob_of(point: SweepPoint, given: GivenKnobs, kind_of: KindOf) -> Knob | None:
    """A file's range also gets the decoder's default, since papers report that setting."""
    name = point.names["decoder"]
    spec = point.resolve()
    kind = spec.model.kind or kind_of(spec.model)
    knob = given.of(name, decoder_class(name).options_for(kind))
    if knob:
        return knob
    knob = file_knob(name, kind)
    if knob is None:
        logger.warning("%s has no knob, so it gets one point. Add %s to its file.", name, FORM)
        return None
    default = getattr(spec.decoder, knob.option)
    key = f"decoder.{knob.option}"
    if key in point.given:
        logger.warning("%s fixes the knob of %s, so that decoder gets one point.", key, name)
        return Knob(knob.option, [default])
    if default in knob.values:
        return knob
    return Knob(knob.option, [*knob.values, default])


def parse_frontier(
    overrides: list[str], kind_of: KindOf = lambda model: None
) -> tuple[FrontierSettings, list[DecoderSweep]]:
    """`kind_of` reads the kind of a model whose config does not give it."""
    of_frontier = [text for text in overrides if key_of(text) in FrontierSettings.model_fields]
    settings = FrontierSettings.checked(single_values(of_frontier))
    given = GivenKnobs([text for text in overrides if text not in of_frontier])
    for text in given.others:
        if is_swept(text) and key_of(text) not in (*MAY_BE_SWEPT, "suite"):
            raise ConfigError(
                f"{key_of(text)} takes one value here. A frontier sweeps only "
                f"{', '.join(MAY_BE_SWEPT)} and each decoder's knob."
            )
    seeds: dict[tuple[str, ...], dict[Any, SweepPoint]] = {}
    for point in sweep_points(to_hydra(given.others), other_keys=FrontierSettings.model_fields):
        seeds.setdefault(tuple(point.names.values()), {})[point.given.get("seed")] = point
    groups = [list(points.values()) for points in seeds.values()]
    sweeps = [DecoderSweep(points, knob_of(points[0], given, kind_of)) for points in groups]
    given.check_all_used()
    runs = sum(len(s.points) * (len(s.knob.values) if s.knob else 1) for s in sweeps)
    check_sweep_size("these knobs", runs)
    return settings, sweeps
