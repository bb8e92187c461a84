"""Figures of one traced prompt: a panel for each decoder, with passes down and positions across."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from dllm_bench.engine.results import UNSEEN
from dllm_bench.metrics.traces import acceptance_delays
from dllm_bench.report.figures import style
from dllm_bench.report.figures.style import Drawing, method_of, wrapped
from dllm_bench.report.replay.examples import TracedDecode, TracedExample
from dllm_bench.words import counted

COMMITTED = "#DDDDDD"
STATES = {
    "Not predicted": "#FFFFFF",
    "Another token on top": style.BLUE,
    "Final token on top, waiting": style.ORANGE,
    "Committed in this pass": "#000000",
    "Committed": COMMITTED,
}


def passes_since_commit(traced: TracedDecode) -> np.ndarray:
    """Negative while a position is open."""
    commit_pass = traced.trace.commit_pass
    passes = len(traced.trace.top_token)
    return np.arange(passes)[:, None] - np.where(commit_pass == UNSEEN, passes, commit_pass)


def raster(axes: Axes, values: np.ndarray, **colours: Any) -> Any:
    passes, positions = values.shape
    extent = (-0.5, positions - 0.5, passes + 0.5, 0.5)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.set(xlabel="Position", ylabel="Pass")
    return axes.imshow(values, aspect="auto", interpolation="nearest", extent=extent, **colours)


def for_each_model(
    examples: list[TracedExample],
    title: str,
    note: str,
    draw: Callable[[list[Axes], list[TracedDecode]], None],
    legend: dict[str, Any],
) -> Iterator[Drawing]:
    firsts = {example.model: example for example in reversed(examples)}
    for example in (candidate for candidate in examples if firsts[candidate.model] is candidate):
        axes = style.panels(len(example.decodes), height=1.8)
        draw(axes, example.decodes)
        yield Drawing(
            style.figure_of(axes),
            f"{title}, on one prompt ({example.model}, {example.task})",
            [decode.row for decode in example.decodes],
            suffix=example.model if len(firsts) > 1 else "",
            legend=legend,
            notes=[note],
        )


def entropy(examples: list[TracedExample]) -> Iterator[Drawing]:
    def draw(axes: list[Axes], decodes: list[TracedDecode]) -> None:
        highest = max(np.nanmax(decode.trace.entropy, initial=0.1) for decode in decodes)
        norm = PowerNorm(0.5, vmin=0, vmax=float(highest))
        for panel, traced in zip(axes, decodes, strict=True):
            is_committed = passes_since_commit(traced) > 0
            raster(panel, is_committed, cmap=ListedColormap(["#FFFFFF", COMMITTED]), vmin=0, vmax=1)
            image = raster(
                panel, traced.trace.entropy.clip(0), cmap=colormaps["viridis"], norm=norm
            )
            panel.set_title(wrapped(f"{method_of(traced.row)}: {counted(traced.passes, 'pass')}"))
        label = "Entropy (nats)"
        style.figure_of(axes).colorbar(image, ax=axes, label=label, shrink=0.8)

    note = "Grey positions are committed, and white ones were not predicted in that pass."
    return for_each_model(examples, "Entropy of the open positions", note, draw, {})


def acceptance_delay(examples: list[TracedExample]) -> Iterator[Drawing]:
    def draw(axes: list[Axes], decodes: list[TracedDecode]) -> None:
        for panel, traced in zip(axes, decodes, strict=True):
            top = traced.trace.top_token
            since = passes_since_commit(traced)
            conditions = [since > 0, since == 0, top == traced.tokens, top != UNSEEN]
            colours = ListedColormap(list(STATES.values()))
            raster(panel, np.select(conditions, [4, 3, 2, 1], 0), cmap=colours, vmin=0, vmax=4)
            delays = acceptance_delays(traced.trace, traced.tokens[: traced.answer_tokens].tolist())
            mean = f"mean delay {delays.mean():.1f} passes" if len(delays) else "no answer"
            panel.set_title(wrapped(f"{method_of(traced.row)}: {mean}"))

    keys = {name: Patch(facecolor=colour, edgecolor="#888888") for name, colour in STATES.items()}
    note = "A delay runs from the pass in which a final token is first on top to its commit."
    return for_each_model(examples, "How long final tokens wait", note, draw, keys)
