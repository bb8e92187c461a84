"""The frontier's tables: a row for each decoder, and a row for each setting."""

from collections.abc import Iterator
from typing import Any

from dllm_bench.metrics.behind import CellItems
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.frontier.results import CurveResult, PanelResult, Point
from dllm_bench.metrics.intervals import interval_columns
from dllm_bench.metrics.scores import CORRECT
from dllm_bench.metrics.tables.grid import ACROSS_MODELS
from dllm_bench.report.frontier import wording
from dllm_bench.report.frontier.wording import METRICS
from dllm_bench.report.tables.markup import Column, Lines, Marked, Table, estimate_text

SETTING_HEADINGS = ("Decoder", "Setting", "Accuracy", "Accuracy change")


def items_of(
    panel: PanelResult, curve: CurveResult, point: Point, is_timed: bool = False
) -> CellItems:
    setting = wording.setting_text(curve, point.setting.value)
    return CellItems(
        f"{wording.title(panel)}: {curve.decoder}, {setting}",
        tuple(panel.folder / run for run in point.setting.runs),
        tuple(panel.folder / run for run in panel.layout.baseline_runs),
        CORRECT,
        panel.timed_keys if is_timed else panel.keys,
    )


def speed_marks(panel: PanelResult, is_timed: bool, has_failures: bool) -> str:
    signs = []
    if is_timed and panel.side_by_side is False:
        signs.append("‡")
    if has_failures:
        signs.append("§")
    return "".join(signs)


def last_within(curve: CurveResult) -> Point | None:
    count = curve.measured.settings_within if curve.measured else 0
    return curve.points[count - 1] if count else None


def score_cell(panel: PanelResult, curve: CurveResult, metric: str) -> Lines:
    estimate = curve.estimate(metric)
    if not estimate:
        return []
    is_timed = metric == "matched_tps"
    marks = speed_marks(panel, is_timed, curve.has_failures)
    rivals = [other for other in panel.curves if other.estimate(metric) and not other.has_failures]
    merits = [rival.merit(metric) for rival in rivals]
    is_best = not marks and len(merits) > 1 and curve.merit(metric) == max(merits)
    items = items_of(panel, curve, last_within(curve) or curve.points[0], is_timed)
    number_format = METRICS[metric][1]
    if metric != "aup" and curve.may_lose_accuracy:
        # An interval that starts at 0 would tell the reader less than these words.
        number = Marked.of(f"{estimate.value:{number_format}}{marks}", items=items)
        return [number, f"({wording.NOT_SHOWN})"]
    return [Marked.of(estimate_text(estimate, number_format) + marks, is_best, items)]


def leading_measures(panel: PanelResult) -> list[str]:
    """Two models' tokens differ, so seconds an answer come before the other speeds."""
    return list(ACROSS_MODELS) if panel.compares_models and panel.timed_items else []


def leading_cells(panel: PanelResult, curve: CurveResult, point: Point | None) -> list[Lines]:
    def cell(name: str) -> Lines:
        if not point or name not in point.across_models:
            return []
        text = estimate_text(point.across_models[name], MEASURES[name].number_format)
        marks = speed_marks(panel, is_timed=True, has_failures=point.failures > 0)
        return [Marked.of(text + marks, items=items_of(panel, curve, point, is_timed=True))]

    return list(map(cell, leading_measures(panel)))


def leading_columns(panel: PanelResult, point: Point | None) -> dict[str, float | None]:
    columns: dict[str, float | None] = {}
    for name in leading_measures(panel):
        columns |= interval_columns(name, point.across_models.get(name) if point else None)
    return columns


def decoders_table(panel: PanelResult) -> Table:
    is_measured = {"matched_tps": panel.timed_items > 0, "matched_flops": panel.has_flops}
    metrics = [metric for metric in METRICS if is_measured.get(metric, True)]
    rows = [
        [
            [curve.decoder],
            *leading_cells(panel, curve, last_within(curve)),
            *(score_cell(panel, curve, metric) for metric in metrics),
        ]
        for curve in panel.curves
    ]
    headings = [MEASURES[name].heading for name in leading_measures(panel)]
    headings += [METRICS[metric][0] for metric in metrics]
    return Table(
        f"The frontier of {wording.title(panel)}",
        [Column("Decoder", is_text=True), *map(Column, headings)],
        [rows],
        wording.cautions(panel),
        protocol=wording.protocol(panel) if panel.baseline else "",
    )


def settings_table(panel: PanelResult) -> Table:
    def row(curve: CurveResult, point: Point) -> list[Lines]:
        def speed(text: str, is_timed: bool) -> Lines:
            marks = speed_marks(panel, is_timed, point.failures > 0)
            return [Marked.of(text + marks, items=items_of(panel, curve, point, is_timed))]

        items = items_of(panel, curve, point)
        change = Marked.of(estimate_text(point.change, "+z.1f"), items=items)
        cells: list[Lines] = [
            [curve.decoder],
            [wording.setting_text(curve, point.setting.value)],
            [Marked.of(estimate_text(point.accuracy, ".1f"), items=items)],
            ["baseline" if point.setting.runs == panel.layout.baseline_runs else change],
            *leading_cells(panel, curve, point),
            speed(f"{point.tpf:.2f}", is_timed=False),
        ]
        if panel.timed_items:
            cells.append([] if point.tps is None else speed(f"{point.tps:.1f}", is_timed=True))
        if panel.has_flops:
            cells.append(speed(f"{point.flops:.2e}", is_timed=False) if point.flops else [])
        return cells

    leading = [MEASURES[name].heading for name in leading_measures(panel)]
    headings = [*SETTING_HEADINGS, *leading, "TPF"]
    if panel.timed_items:
        headings.append("TPS")
    if panel.has_flops:
        headings.append("FLOPs per token")
    return Table(
        f"Every setting of {wording.title(panel)}",
        [Column(heading, is_text=index < 2) for index, heading in enumerate(headings)],
        [[row(curve, point) for point in curve.points] for curve in panel.curves if curve.points],
        protocol=f"Brackets are 95% intervals on {panel.size_text}. {wording.provenance(panel)}",
    )


def decoder_records(panel: PanelResult) -> Iterator[dict[str, Any]]:
    for curve in panel.curves:
        record = {"model": panel.layout.model, "task": panel.layout.task, "decoder": curve.decoder}
        numbers: dict[str, Any] = {}
        for metric in METRICS:
            numbers |= interval_columns(metric, curve.estimate(metric))
        ahead = {
            f"{metric}_ahead_of": " ".join(
                other.decoder
                for other in panel.curves
                if curve.estimate(metric) and wording.is_ahead(panel, metric, curve, other)
            )
            for metric in METRICS
        }
        point = last_within(curve)
        yield {
            **record,
            **leading_columns(panel, point),
            **numbers,
            "reason": wording.reason(panel, curve),
            "tps_reason": wording.why_no_tps(panel),
            **ahead,
            "knob": curve.layout.knob,
            "matched_setting": wording.setting_text(curve, point.setting.value) if point else None,
            "settings": len(curve.points),
            "tolerance": panel.tolerance,
            "least_tolerance": curve.measured.least_tolerance if curve.measured else None,
            "baseline": panel.layout.baseline,
            "baseline_accuracy": panel.baseline.accuracy.value if panel.baseline else None,
            "n": panel.items,
            "answers": panel.answers,
            "timed_n": panel.timed_items,
            "side_by_side": panel.side_by_side,
            **panel.facts,
        }


def setting_records(panel: PanelResult) -> Iterator[dict[str, Any]]:
    for curve in panel.curves:
        for point in curve.points:
            yield {
                "model": panel.layout.model,
                "task": panel.layout.task,
                "decoder": curve.decoder,
                "knob": curve.layout.knob,
                "value": point.setting.value,
                **interval_columns("accuracy", point.accuracy),
                **interval_columns("accuracy_change", point.change),
                **leading_columns(panel, point),
                "tpf": point.tpf,
                "tps": point.tps,
                "flops_per_token": point.flops,
                "decoder_errors": point.failures,
                "runs": " ".join(point.setting.runs),
            }
