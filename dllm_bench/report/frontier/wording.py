"""The frontier in words: the ranking, why a cell is empty, and the protocol."""

import math
from collections.abc import Iterable
from itertools import combinations

from dllm_bench.metrics.frontier.bootstrap import CurveScores
from dllm_bench.metrics.frontier.results import CurveResult, PanelResult
from dllm_bench.report.tables.notes import TWO_MODELS, stop_text, weights_text
from dllm_bench.report.toys import TOY, is_toy
from dllm_bench.words import counted, option_text

# MeasureName -> its heading and number format.
METRICS = {
    "matched_tpf": ("Matched TPF", ".2f"),
    "matched_tps": ("Matched TPS", ".1f"),
    "matched_flops": ("Matched FLOPs", ".2e"),
    "aup": ("AUP", ".1f"),
}
ADVANTAGES = {"aup": "a higher AUP than", "matched_flops": "a lower cost at this accuracy than"}
NOT_SHOWN = "not shown to keep the accuracy"


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def title(panel: PanelResult) -> str:
    return f"{panel.layout.model} on {panel.layout.task}"


def setting_text(curve: CurveResult, value: object) -> str:
    is_default = value is None or curve.layout.knob is None
    return "the default" if is_default else option_text(str(curve.layout.knob), value)


def weights(panel: PanelResult) -> str:
    source, dtype, device = (panel.facts[key] for key in ("source", "dtype", "device"))
    models = weights_text(source)
    if panel.compares_models:
        models += f", and for the baseline {weights_text(panel.facts['baseline_source'])},"
    return f"Weights: {models} in {dtype}, on {device}."


def provenance(panel: PanelResult) -> str:
    return f"{weights(panel)} {TOY}" if is_toy(panel.facts["source"]) else weights(panel)


def points_text(points: float) -> str:
    return "1 point" if points == 1 else f"{points:g} points"


def protocol(panel: PanelResult) -> str:
    assert panel.baseline
    return (
        "A matched speed is the speed at which a decoder's accuracy falls "
        f"{points_text(panel.tolerance)} below that of {panel.layout.baseline}'s default "
        f"({panel.baseline.accuracy.value:.1f}%). Brackets are 95% intervals from a paired "
        f"bootstrap over {panel.size_text}. Protocol: {panel.facts['protocol']}, at a length of "
        f"{panel.facts['gen_length']} tokens. {stop_text(panel.facts['stop_at_eos'])} "
        f"{provenance(panel)}"
    )


def what_would_show_it(measured: CurveScores, panel: PanelResult) -> str:
    tolerance = math.ceil(10 * measured.least_tolerance) / 10
    text = f"It is {NOT_SHOWN}. The smallest tolerance that the data supports is {tolerance:g}"
    if not measured.items_needed:
        return f"{text}."
    # The rule of thumb can give fewer items than these, which have just proved too few.
    needed = max(measured.items_needed, math.ceil(1.5 * panel.items))
    return f"{text}; a tolerance of {panel.tolerance:g} needs about {needed:,} items."


def reason(panel: PanelResult, curve: CurveResult) -> str:
    """Why the curve has no matched speed, or what else a reader must know about it."""
    if not panel.baseline:
        return f"It has no graded items in common with the baseline, {panel.layout.baseline}."
    if not curve.measured:
        return " ".join(curve.notes) or "None of its runs has graded items."
    sentences = list(curve.notes)
    if not curve.estimate("matched_tpf"):
        best = max(curve.points, key=lambda point: point.accuracy.value)
        is_outlier = best.change.value >= -panel.tolerance - 1e-9
        sentences.append(
            f"Its curve never comes within {points_text(panel.tolerance)} of the baseline's "
            f"{panel.baseline.accuracy.value:.1f}%. Its best setting is "
            f"{setting_text(curve, best.setting.value)}, with {best.accuracy.value:.1f}%"
            + (", but its slower settings do not bear that out." if is_outlier else ".")
        )
    if curve.may_lose_accuracy:
        sentences.append(what_would_show_it(curve.measured, panel))
    if panel.has_flops and "matched_flops" not in curve.measured.scores:
        sentences.append("It has no FLOPs, since some of its answers were stored without them.")
    if len(curve.points) > 1 and len({(p.tpf, p.flops, p.accuracy) for p in curve.points}) == 1:
        sentences.append(f"Its knob, {curve.layout.knob}, changes neither accuracy nor TPF.")
    elif curve.is_open_ended:
        sentences.append("Its fastest setting keeps the accuracy, so a wider range may go faster.")
    if curve.left_out:
        settings = listed(setting_text(curve, setting.value) for setting in curve.left_out)
        sentences.append(f"Left out, because of errors or missing verdicts: {settings}.")
    return " ".join(sentences)


def why_no_tps(panel: PanelResult) -> str:
    if not panel.baseline or panel.timed_items:
        return ""
    return f"There is no TPS. {panel.why_untimed}".strip()


def cautions(panel: PanelResult) -> list[str]:
    reasons = {curve.decoder: reason(panel, curve) for curve in panel.curves}
    notes = [f"{decoder}: {text}" for decoder, text in reasons.items() if text]
    if not panel.baseline:
        return notes
    seeds = len(panel.layout.baseline_runs)
    if panel.answers < panel.layout.items * seeds:
        wanted = counted(panel.layout.items * seeds, "answer" if seeds > 1 else "item")
        notes.append(f"The runs have only {panel.answers} of the {wanted} in common.")
    if panel.baseline.accuracy.value <= panel.tolerance:
        notes.append("The baseline's accuracy is so low that every setting matches it.")
    if panel.compares_models:
        notes.append(TWO_MODELS)
        notes.append(
            "A decoder's seconds are those of its fastest setting that keeps the accuracy."
        )
    if panel.side_by_side is False:
        notes.append(
            "‡ The runs were not timed side by side, so TPS includes any drift in the machine's "
            "speed. The same command times them in turn, if their models fit in memory together."
        )
    elif 0 < panel.timed_items < panel.items:
        timed = counted(panel.timed_items, "item")
        notes.append(f"TPS is from the {timed} on which all the runs took turns.")
    return [*notes, *filter(None, [why_no_tps(panel)])]


def is_ahead(panel: PanelResult, metric: str, first: CurveResult, second: CurveResult) -> bool:
    if not (first.measured and second.measured and metric in second.measured.scores):
        return False
    # A decoder whose range ends too early has not shown how fast it can go.
    if not panel.can_rank(metric) or second.is_open_ended:
        return False
    return first.measured.scores[metric].is_above(second.measured.scores[metric])


def meaning(panel: PanelResult, metric: str) -> str:
    """What the measure is, for a reader who has not read the docs."""
    if metric == "aup":
        return (
            "AUP, accuracy under parallelism, is the area under a decoder's curve of accuracy "
            "against tokens per forward pass, with a penalty for lost accuracy."
        )
    if metric == "matched_tps":
        return "Matched TPS is the tokens per second at that accuracy."
    if metric == "matched_flops":
        return "Matched FLOPs is the fewest FLOPs for each answer token at that accuracy."
    return (
        "Matched TPF is the tokens per forward pass that a decoder reaches before its accuracy "
        f"falls {points_text(panel.tolerance)} below {panel.layout.baseline}'s."
    )


def estimates_text(metric: str, curves: list[CurveResult]) -> list[str]:
    estimates = {curve.decoder: curve.estimate(metric) for curve in curves}
    style = METRICS[metric][1]
    order = [f"{name} {estimate.value:{style}}" for name, estimate in estimates.items() if estimate]
    best = "Lowest" if metric == "matched_flops" else "Highest"
    sentences = [f"{best} estimate first: {', '.join(order)}."] if order else []
    lacking = [name for name, estimate in estimates.items() if not estimate]
    if lacking:
        verb = "reach" if len(lacking) > 1 else "reaches"
        sentences.append(f"{listed(lacking)} never {verb} that accuracy.")
    return sentences


def ranking_by(panel: PanelResult, metric: str) -> str:
    curves = [curve for curve in panel.curves if curve.measured and metric in curve.measured.scores]
    if not curves:
        return ""
    if metric == "matched_tps" and not panel.side_by_side:
        return f"{meaning(panel, metric)} It is not ranked, as the runs were not timed in turn."
    curves.sort(key=lambda curve: curve.merit(metric), reverse=True)
    sentences = [meaning(panel, metric), *estimates_text(metric, curves)]
    beaten: dict[str, list[str]] = {}
    undecided: dict[str, list[str]] = {}
    for first, second in combinations(curves, 2):
        outcome = beaten if is_ahead(panel, metric, first, second) else undecided
        outcome.setdefault(first.decoder, []).append(second.decoder)
    advantage = ADVANTAGES.get(metric, "a higher speed at this accuracy than")
    for losers in dict.fromkeys(map(tuple, beaten.values())):
        winners = [name for name, others in beaten.items() if tuple(others) == losers]
        verb = "have" if winners[1:] else "has"
        sentences.append(f"{listed(winners)} {verb} {advantage} {listed(losers)}.")
    if undecided and not beaten:
        sentences.append("The data cannot decide any of these differences.")
    elif undecided:
        pairs = "; ".join(f"{name} against {listed(others)}" for name, others in undecided.items())
        sentences.append(f"The data cannot decide: {pairs}.")
    return " ".join(sentences)


def ranking(panel: PanelResult) -> list[str]:
    paragraphs = [ranking_by(panel, metric) for metric in METRICS]
    return [text for text in paragraphs if text]
