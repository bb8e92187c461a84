"""Figures that go into a paper as they are."""

import math
from itertools import combinations

import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from matplotlib.text import Text

from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.tables.grid import Cell, Grid
from dllm_bench.metrics.tables.results import Result, Results
from dllm_bench.report.figures import measures, save, style
from dllm_bench.report.figures.palette import FIXED, Series, styles

VALUES = {
    "accuracy": Estimate(60, 50, 70),
    "tps": Estimate(200, 150, 320),
    "alpha": Estimate(0.4, 0.3, 0.6),
    "r": Estimate(1.1, 1.0, 1.2),
    "flip_rate_overall": Estimate(9),
    "fresh_final": Estimate(30),
}
CURVE = [{"completion": 0.2, "flip_rate": 9, "flip_rate_low": 7, "flip_rate_high": 12}]
REAL, TOY = "org/big-model", "builtin:tiny_masked"


def results_of(folder, methods, decoder="lsp", source=REAL, display=None, values=VALUES, **grid):
    facts = {"source": source, "dtype": "bfloat16", "device": "H100", "stop_at_eos": True}
    facts["flip_scope"] = "all"
    rows = []
    for method in methods:
        row = Result(Cell(model="M", task="sums", method=method), "complete", values, facts)
        row.curve, row.decoder, row.display = CURVE, decoder, display or {}
        rows.append(row)
    cells = [row.cell for row in rows]
    layout = Grid(name="ours", title="Our table", columns=[], figures=[], cells=cells, **grid)
    return Results(layout, folder, rows)


def draw(kind, results):
    """The figure as it was saved, and its files."""
    with style.drawing_settings():
        [drawing] = kind(results)
        return drawing.figure, save(drawing, results, results.folder / "figures/ours")


def texts_of(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text))


def bars_of(figure):
    """The ends of the error bars, each as [[x, y], [x, y]]."""
    lines = [own for own in figure.axes[0].collections if hasattr(own, "get_segments")]
    return [segment.round(3).tolist() for own in lines for segment in own.get_segments()]


def test_the_title_and_the_conditions_are_in_the_caption_alone(tmp_path):
    results = results_of(tmp_path, ["Ours"], denoising_only=True)
    figure, saved = draw(measures.accuracy_tps, results)
    picture, latex = texts_of(figure), saved.png.with_suffix(".tex").read_text()
    for words in ("Accuracy against", "Our table", REAL, "H100", "95", "end token"):
        assert words in latex and words not in picture
    assert "denoising alone" in latex and "of denoising" in picture
    assert "{figures/ours.pdf}" in latex and r"\label{fig:ours}" in latex
    assert "stop_at" not in picture + saved.caption and "Toy" not in picture
    assert sorted(bars_of(figure)) == [[[150, 60], [320, 60]], [[200, 50], [200, 70]]]
    assert figure.axes[0].get_xlim()[1] > 320


def test_a_caption_promises_no_interval_that_is_not_drawn(tmp_path):
    values = {"accuracy": Estimate(60), "tps": Estimate(200)}
    [drawing] = measures.accuracy_tps(results_of(tmp_path, ["Ours"], values=values))
    assert bars_of(drawing.figure) == [] and "95%" not in " ".join(drawing.notes)


def test_alpha_has_its_interval_and_a_toy_model_is_marked(tmp_path):
    figure, saved = draw(measures.alpha_r, results_of(tmp_path, ["Ours"], source=TOY))
    assert [[1.1, 0.3], [1.1, 0.6]] in bars_of(figure)
    assert "Toy model" in texts_of(figure) and "toy model" in saved.caption


def test_a_decoders_variants_can_be_told_apart_and_none_is_dropped_in_silence(tmp_path):
    methods = [f"Variant {letter}" for letter in "ABCDEFG"]
    [drawing] = measures.flip_rate(results_of(tmp_path, methods))
    lines = drawing.figure.axes[0].lines
    assert len({line.get_color() for line in lines}) == len(lines) == 6
    assert len({line.get_xdata()[0] for line in lines}) == 6  # although their rates are equal
    assert {(low, high) for (_, low), (_, high) in bars_of(drawing.figure)} == {(7, 12)}
    assert "Variant G" in drawing.notes[-1]


@pytest.mark.parametrize("kind", [measures.promoted_stability, measures.alpha_r])
def test_long_and_hostile_names_are_drawn_whole_and_as_text(tmp_path, kind):
    methods = ["W" * 70, r"_mine $\nosuchcommand$ 50%"]
    figure, saved = draw(kind, results_of(tmp_path, methods, source=TOY))
    assert r"_mine $\nosuchcommand$" in texts_of(figure)
    pixels = imread(saved.png)
    assert (pixels[[0, -1]] == 1).all() and (pixels[:, [0, -1]] == 1).all()


def test_new_decoders_get_colours_far_from_each_other_and_from_the_built_in_ones():
    names = ["vanilla", "fast_dllm", "lsp", *(f"mine_{number}" for number in range(8))]
    looks = styles(Series(name, name) for name in names)
    colours = [to_rgb(look["color"]) for look in looks.values()]
    assert min(math.dist(*pair) for pair in combinations(colours, 2)) > 0.25
    assert looks["lsp"]["color"] == FIXED["lsp"].colour
    assert looks == styles(Series(name, name) for name in reversed(names))


def test_a_decoders_file_gives_its_colour(tmp_path):
    def colour(given):
        results = results_of(tmp_path, ["Mine"], "mine", display={"colour": given})
        [drawing] = measures.accuracy_tps(results)
        return drawing.legend["Mine"].get_color()

    assert colour("teal") == "#008080"
    assert colour("no such colour") == colour(None)
