"""Scaling in words: where each decoder's lead ends, and how it was measured."""

from dllm_bench.metrics.decisions import FEWEST_ITEMS
from dllm_bench.metrics.scaling import Lead, Scaling, Series
from dllm_bench.report.tables.markup import estimate_text
from dllm_bench.report.tables.notes import stop_text, weights_text
from dllm_bench.report.toys import TOY, is_toy
from dllm_bench.words import comma_list

METHOD = (
    "The batch is kept full: when a run has no item left to start, repeated prompts take the free "
    "places, and their answers are dropped. Throughput is one worker's answer tokens a second, and "
    "latency the seconds that an answer spends in its batch."
)
INTERVALS = (
    "Intervals are 95% over the items. They leave out any drift in the machine's speed, since "
    "batched runs are timed one after the other, and not in turn."
)


def title(scaling: Scaling) -> str:
    return f"{scaling.model} on {scaling.task}"


def source_of(series: Series) -> str:
    return series.runs[0].manifest["config"]["model"]["source"]


def provenance(scaling: Scaling) -> str:
    weights = comma_list(weights_text(source_of(series)) for series in scaling.series)
    manifest = scaling.series[0].runs[0].manifest
    devices = comma_list(point.data.device for point in scaling.points if point.data.device)
    dtype = manifest["identity"]["conditions"]["dtype"]
    text = f"Weights: {weights} in {dtype}, on {devices or manifest['hardware']['device']}."
    return f"{text} {TOY}" if is_toy(source_of(scaling.series[0])) else text


def protocol(scaling: Scaling) -> str:
    conditions = scaling.series[0].runs[0].manifest["identity"]["conditions"]
    stop = stop_text(conditions["stop_at_eos"])
    return f"{METHOD} {INTERVALS} Protocol: {conditions['protocol']}. {stop} {provenance(scaling)}"


def where_the_lead_ends(leads: dict[int, Lead]) -> str:
    """`leads` are by batch size, from the smallest. The text continues "At a length of 256,"."""

    def at(size: int) -> str:
        return f"batch size {size} ({estimate_text(leads[size].ratio, '.2f')})"

    sizes = list(leads)
    ahead = [size for size in sizes if leads[size].is_ahead]
    if all(lead.items < FEWEST_ITEMS for lead in leads.values()):
        return f"fewer than {FEWEST_ITEMS} items cannot show a lead"
    if all(lead.is_behind for lead in leads.values()):
        return f"it is slower at every size, up to {at(sizes[-1])}"
    if not ahead:
        best = max(sizes, key=lambda size: leads[size].ratio.value)
        return f"the data shows no lead at any size; its best is at {at(best)}"
    start = "its lead" if ahead[0] == sizes[0] else f"its lead begins at {at(ahead[0])}, and"
    later = sizes[sizes.index(ahead[-1]) + 1 :]
    if not later:
        return f"{start} lasts to {at(ahead[-1])}, the largest that was compared"
    if leads[later[0]].is_behind:
        return f"{start} ends at {at(later[0])}, after {at(ahead[-1])}"
    text = f"{start} lasts to {at(ahead[-1])}, and the data cannot tell at {at(later[0])}"
    behind = [size for size in later if leads[size].is_behind]
    return f"{text}; it has ended at {at(behind[0])}" if behind else text


def finding(scaling: Scaling, series: Series, baseline: Series) -> str:
    sentences = []
    for length in scaling.values_of("gen_length"):
        leads = series.leads_over(baseline.label, length)
        if leads:
            sentences.append(f"At a length of {length}, {where_the_lead_ends(leads)}.")
    reasons = (point.why_unlike.get(baseline.label) for point in series.points.values())
    reason = next(filter(None, reasons), None)
    if reason:
        sentences.append(f"Some sizes are not compared, because {reason}.")
    if not sentences:
        return ""
    unit = "tokens" if series.model == baseline.model else "answers"
    return " ".join([f"{series.label} against {baseline.label}, in {unit} a second:", *sentences])


def findings(scaling: Scaling) -> list[str]:
    pairs = ((series, baseline) for baseline in scaling.baselines for series in scaling.series)
    texts = [finding(scaling, series, baseline) for series, baseline in pairs]
    return [text for text in texts if text]


def cautions(scaling: Scaling) -> list[str]:
    notes = []
    if scaling.baselines:
        notes.append("A lead is the row's speed over that baseline's, at the same size.")
    if any(series.model != scaling.model for series in scaling.series):
        notes.append(
            "Throughput counts each model's own tokens, so a lead over another model is in "
            "answers a second."
        )
    if any(point.values and len(point.data.samples) < point.data.asked for point in scaling.points):
        notes.append("Some runs are incomplete. The same command continues them.")
    for series in scaling.series:
        for error in dict.fromkeys(point.error for point in series.points.values() if point.error):
            notes.append(f"{series.label}: {error}")
    return notes
