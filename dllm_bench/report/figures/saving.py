"""Writes a figure as PDF and PNG, and its caption as LaTeX. The picture holds no caption."""

import io
from dataclasses import dataclass
from pathlib import Path

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from dllm_bench.report.figures import style
from dllm_bench.report.tables.markup import latex_figure
from dllm_bench.store.files import write_file
from dllm_bench.words import comma_list

MAX_LEGEND_COLUMNS = 6
LEGEND_SHARE = 0.97  # of the figure's width
MARGIN_INCHES = 0.02


@dataclass(frozen=True)
class SavedFigure:
    png: Path
    title: str
    details: str  # the rest of its caption
    runs: set[Path]  # the runs whose data it shows
    inches: float  # its width

    @property
    def caption(self) -> str:
        return f"{self.title}. {self.details}"


def add_legend(drawing: style.Drawing) -> None:
    """It lies below the panels, in as many columns as fit, and makes the figure taller."""
    figure = drawing.figure
    handles = drawing.legend.values()
    labels = [style.wrapped(name, 44) for name in drawing.legend]
    for columns in range(min(len(labels), MAX_LEGEND_COLUMNS), 0, -1):
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=columns)
        box = legend.get_window_extent()
        if box.width <= LEGEND_SHARE * figure.bbox.width or columns == 1:
            break
        legend.remove()
    figure.set_figheight(figure.get_figheight() + box.height / figure.dpi)


def add_toy_mark(figure: Figure, toys: list[str]) -> None:
    """A picture gets copied without its caption, and must not then pass for a real model's."""
    mark = style.wrapped(f"Toy model: {comma_list(toys)}", 60)
    figure.suptitle(mark, x=0.99, ha="right", size=6, color="#555555", style="italic")


def whole_box(figure: Figure) -> Bbox:
    """The figure's own box, in inches, widened for any text that reaches beyond it."""
    return Bbox.union([figure.bbox_inches, figure.get_tightbbox().padded(MARGIN_INCHES)])


def save_figure(
    drawing: style.Drawing, conditions: list[str], toys: list[str], stem: Path
) -> SavedFigure:
    """`conditions` are the caption's last sentences, and `toys` names the toy models shown."""
    figure = drawing.figure
    FigureCanvasAgg(figure)
    if drawing.legend:
        add_legend(drawing)
    if toys:
        add_toy_mark(figure, toys)
    # Lay the figure out once, for both formats.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    box = whole_box(figure)
    for kind, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
        content = io.BytesIO()
        figure.savefig(content, format=kind, dpi="figure", bbox_inches=box, metadata=metadata)
        write_file(Path(f"{stem}.{kind}"), content.getvalue())
    details = " ".join([*drawing.notes, *conditions])
    saved = SavedFigure(Path(f"{stem}.png"), drawing.title, details, set(), box.width)
    is_wide = figure.get_figwidth() > style.COLUMN_INCHES
    pdf = f"{stem.parent.name}/{stem.name}.pdf"
    write_file(Path(f"{stem}.tex"), latex_figure(pdf, saved.caption, f"fig:{stem.name}", is_wide))
    return saved
