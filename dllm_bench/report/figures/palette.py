"""The name, colour and marker of each series in a figure.

A built-in decoder looks the same in every figure. Its colour is from Okabe and Ito's palette or
from Paul Tol's, which are colour-blind safe.
"""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle
from typing import Any, NamedTuple

from matplotlib.colors import is_color_like, to_hex, to_rgb

logger = logging.getLogger(__name__)


class Look(NamedTuple):
    colour: str
    marker: str
    label: str


FIXED = {
    "vanilla": Look("#000000", "o", "Vanilla"),
    "fast_dllm": Look("#0072B2", "s", "Fast-dLLM"),
    "eb_decode": Look("#E69F00", "D", "EB-Decode"),
    "lsp": Look("#009E73", "^", "LSP"),
    "adablock": Look("#CC79A7", "v", "AdaBlock"),
    "learn2pd": Look("#56B4E9", "P", "Learn2PD"),
    "klass": Look("#882255", "X", "KLASS"),
    "eb_sampler": Look("#999933", "*", "EB-Sampler"),
    "wino": Look("#332288", "<", "WINO"),
    "dkv_cache": Look("#D55E00", ">", "dKV-Cache"),
    "oba": Look("#AA4499", "h", "OBA"),
    "flowblock": Look("#44AA99", "p", "FlowBlock"),
    "llada2_threshold": Look("#117733", "d", "LLaDA-2 threshold"),
    "token_editing": Look("#CC6677", "H", "Token editing"),
    "dllm_cache": Look("#DDCC77", "8", "dLLM-Cache"),
    "d2cache": Look("#661100", "d", "d2Cache"),
    "prophet": Look("#6699CC", "p", "Prophet"),
    "dpad": Look("#EE8866", "h", "DPad"),
    "daedal": Look("#555555", "H", "DAEDAL"),
    "autoregressive": Look("#BB5566", "X", "Autoregressive"),
    "sdar": Look("#228833", "D", "SDAR"),
    "fast_dllm_v2": Look("#4477AA", "s", "Fast-dLLM v2"),
}
# For a user's decoders, and for the variants of a decoder.
SPARE_COLOURS = (
    *("#EE3377", "#33BBEE", "#EE7733", "#5544DD", "#99BB00", "#774411", "#888888", "#CC3311"),
    *("#004488", "#DDAA33", "#BB88EE", "#225522", "#EE99AA", "#66CC99"),
)
MARKERS = "s^vXP*<>DdophH"
DASHES = ("-", "--", "-.", ":")
Styles = dict[str, dict[str, Any]]  # by a series' name, the arguments of matplotlib's `plot`


@dataclass(frozen=True)
class Series:
    name: str
    decoder: str
    colour: str | None = None  # as the decoder's file gives it


def label_of(name: str, decoder: str) -> str:
    """A name such as "lsp snap=false", with a built-in decoder spelt as its paper spells it."""
    first_word, space, options = name.partition(" ")
    if first_word == decoder and decoder in FIXED:
        return FIXED[decoder].label + space + options
    return name


def own_colour(series: Series) -> str | None:
    if series.colour is not None and is_color_like(series.colour):
        return to_hex(series.colour).upper()
    if series.colour is not None:
        logger.warning("%s gets a spare colour, as %r is no colour.", series.name, series.colour)
    return FIXED[series.decoder].colour if series.decoder in FIXED else None


def most_distinct_colour(taken: list[str]) -> str:
    """Once all the spare colours are taken, it is the one that was taken least often."""

    def distinctness(colour: str) -> tuple[int, float]:
        distances = (math.dist(to_rgb(colour), to_rgb(other)) for other in taken)
        return -taken.count(colour), min(distances, default=0)

    return max(SPARE_COLOURS, key=distinctness)


def styles(series: Iterable[Series]) -> Styles:
    """Each series gets a colour and a marker of its own, as long as they last.

    A decoder's first series has the decoder's colour. Its variants are dashed.
    """
    by_name = {entry.name: entry for entry in series}
    firsts = {entry.decoder: entry for entry in reversed(by_name.values())}
    given = {entry.name: own_colour(entry) for entry in firsts.values()}
    colours = {name: colour for name, colour in given.items() if colour}
    markers = {entry.name: FIXED[name].marker for name, entry in firsts.items() if name in FIXED}
    # New decoders choose before variants do, so that they look alike in all of a folder's figures.
    names = [firsts[decoder].name for decoder in sorted(firsts)]
    variants = [name for name in by_name if name not in names]
    dashes = dict(zip(variants, cycle(DASHES[1:])))
    for name in names + variants:
        if name not in colours:
            colours[name] = most_distinct_colour(list(colours.values()))
        if name not in markers:
            markers[name] = min(MARKERS, key=list(markers.values()).count)
    return {
        name: {"color": colours[name], "marker": markers[name], "linestyle": dashes.get(name, "-")}
        for name in by_name
    }
