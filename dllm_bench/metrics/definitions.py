"""Every measure, defined once.

The summary, the tables, claims, a search's objective, W&B and `dllm-bench list` all read these
entries, so a new measure is one more entry. Its formula may use any number in its source's lines.
"""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator

from dllm_bench.errors import unknown
from dllm_bench.metrics.counts import ANSWERS, Counts, Largest
from dllm_bench.metrics.intervals import Values, interval_names
from dllm_bench.metrics.measure import (
    Formula,
    Measure,
    Scale,
    Source,
    minus_baseline,
    over_baseline,
    per,
    percent,
)
from dllm_bench.metrics.promotion import (
    blocks,
    denoising_passes,
    fitted_alpha,
    in_blocks,
    passes_with_live_blocks,
)
from dllm_bench.metrics.scores import JUDGED
from dllm_bench.store.jsonl import Line

RATE = Scale(is_ratio=True, swing=0.4)
GAIN = Scale(swing=0.4)
AMOUNT = Scale(lowest=0)
SHARE = Scale(lowest=0, highest=100)  # of positions or passes
SHARE_OF_ANSWERS = Scale(swing=100, lowest=0, highest=100)

tokens_per_pass = per("answer_tokens", "passes")
pass_cost_ratio = over_baseline(per("pass_seconds", "passes"))


def alpha(run: Counts, baseline: Counts) -> Values:
    return over_baseline(tokens_per_pass)(run, baseline) - 1


def break_even_margin(gain: Formula) -> Formula:
    return lambda run, baseline: gain(run, baseline) - (pass_cost_ratio(run, baseline) - 1)


def predicted_speedup(run: Counts, baseline: Counts) -> Values:
    return (1 + fitted_alpha(run, baseline)) / pass_cost_ratio(run, baseline)


def decoder_overhead(run: Counts, baseline: Counts) -> Values:
    return 100 * (run["decode_seconds"] - run["model_seconds"]) / run["model_seconds"]


def milliseconds_per_pass(run: Counts, baseline: Counts) -> Values:
    return 1000 * run["pass_seconds"] / run["passes"]


def peak_gigabytes(run: Counts, baseline: Counts) -> Values:
    return run[Largest("peak_memory_bytes")] / 1e9


def traced_positions(trace: Line) -> int:
    return sum(trace["delays"])


def passes_waited(trace: Line) -> int:
    return sum(delay * positions for delay, positions in enumerate(trace["delays"]))


def positions_waiting(passes: int) -> Callable[[Line], int]:
    return lambda trace: sum(trace["delays"][passes:])


def in_all_stages(field: str) -> Callable[[Line], int]:
    return lambda trace: sum(trace["by_stage"][field])


QUALITY = [
    Measure(
        "accuracy",
        "Accuracy",
        "The percent of answers that are right. An item that the decoder failed is wrong.",
        Source.SCORES,
        percent("score", ANSWERS),
        SHARE_OF_ANSWERS,
        number_format="z.1f",
        higher_is_better=True,
        is_proportion=True,
        if_judged="judge_score",
    ),
    Measure(
        "accuracy_change",
        "Accuracy change",
        "The accuracy minus the baseline's, in points.",
        Source.SCORES,
        minus_baseline(percent("score", ANSWERS)),
        Scale(swing=100, lowest=-100, highest=100),
        number_format="+z.1f",
        needs_baseline=True,
        if_judged="judge_score_change",
    ),
    Measure(
        "judge_score",
        "Judge's score",
        "The judge's mean score, from 1 to 5. In summary.csv it is the score for coherence.",
        Source.SCORES,
        per("score", ANSWERS),
        Scale(swing=4, lowest=1, highest=5),
        higher_is_better=True,
    ),
    Measure(
        "judge_score_change",
        "Change in the judge's score",
        "The judge's score minus the baseline's.",
        Source.SCORES,
        minus_baseline(per("score", ANSWERS)),
        Scale(swing=4, lowest=-4, highest=4),
        number_format="+z.2f",
        needs_baseline=True,
    ),
    Measure(
        "same_as_baseline",
        "Same as baseline %",
        "The percent of answers whose tokens equal the baseline's, up to the end token.",
        Source.TOKENS,
        percent("score", ANSWERS),
        SHARE_OF_ANSWERS,
        number_format="z.1f",
        needs_baseline=True,
        needs_one_model=True,
        is_proportion=True,
    ),
    Measure(
        "empty_rate",
        "Empty %",
        "The percent of answers that hold no text.",
        Source.SAMPLES,
        percent(lambda sample: not sample["text"].strip(), ANSWERS),
        SHARE_OF_ANSWERS,
        number_format="z.1f",
    ),
    Measure(
        "cut_off_rate",
        "Cut off %",
        "The percent of answers that have no end token.",
        Source.SAMPLES,
        percent(lambda sample: not sample["ended"], ANSWERS),
        SHARE_OF_ANSWERS,
        number_format="z.1f",
    ),
    Measure(
        "unparsed_rate",
        "Unparsed %",
        "The percent of responses in which the grader found no answer.",
        Source.VERDICTS,
        percent(lambda verdict: verdict["extracted"] is None, ANSWERS),
        SHARE_OF_ANSWERS,
        number_format="z.1f",
    ),
]

WORK = [
    Measure(
        "tpf",
        "TPF",
        "Answer tokens for each forward pass. Padding after the end token is not counted.",
        Source.SAMPLES,
        tokens_per_pass,
        RATE,
        higher_is_better=True,
        prints_interval=False,
        if_denoising_only="tpf_serving",
    ),
    Measure(
        "tpf_serving",
        "Serving TPF",
        "TPF over all passes, with the encoder's for the prompt and for finished blocks.",
        Source.SAMPLES,
        per("answer_tokens", "serving_passes"),
        RATE,
        higher_is_better=True,
        prints_interval=False,
    ),
    Measure(
        "tpf_canvas",
        "Canvas TPF",
        "Committed tokens for each pass, with the padding after the end token.",
        Source.SAMPLES,
        per("committed_tokens", "passes"),
        RATE,
        higher_is_better=True,
        prints_interval=False,
    ),
    Measure(
        "passes",
        "Passes",
        "Forward passes for each answer.",
        Source.SAMPLES,
        per("passes", ANSWERS),
        RATE,
        number_format="z.1f",
        prints_interval=False,
        summary_name="passes_per_answer",
    ),
    Measure(
        "positions_per_token",
        "Positions per token",
        "Positions that the model computed for each answer token. It shows what a cache saves.",
        Source.SAMPLES,
        per("computed_positions", "answer_tokens"),
        RATE,
        number_format="z.1f",
    ),
    Measure(
        "flops_per_token",
        "FLOPs per token",
        "FLOPs of all passes and routers for each answer token, counted from the model's shapes.",
        Source.SAMPLES,
        per("flops", "answer_tokens"),
        RATE,
        number_format=".2e",
        prints_interval=False,
    ),
    Measure(
        "peak_memory_gb",
        "Peak memory GB",
        "The model's weights, plus the most memory that the run took beyond them, in GB.",
        Source.SAMPLES,
        peak_gigabytes,
        RATE,
        number_format=".3g",
        prints_interval=False,
    ),
    Measure(
        "edits",
        "Edits per answer",
        "Committed tokens that were replaced by others, for each answer.",
        Source.SAMPLES,
        per("edits", ANSWERS),
        AMOUNT,
        number_format="z.1f",
        prints_interval=False,
        summary_name="edits_per_answer",
    ),
    Measure(
        "alpha",
        "α",
        "TPF over the baseline's, minus 1.",
        Source.SAMPLES,
        alpha,
        Scale(swing=0.4, lowest=-1),
        needs_baseline=True,
        needs_one_model=True,
    ),
    Measure(
        "alpha_fit",
        "Fitted α",
        "The α of OBA's recurrence that explains the passes of a decoder that overlaps blocks.",
        Source.SAMPLES,
        fitted_alpha,
        Scale(swing=0.4, lowest=-1, highest=1),
        needs_baseline=True,
        needs_one_model=True,
        needs_overlap=True,
    ),
]

TIME = [
    Measure(
        "tps",
        "TPS",
        "Answer tokens for each second of wall time, at batch 1.",
        Source.TIMINGS,
        per("answer_tokens", "seconds"),
        RATE,
        number_format="z.1f",
        higher_is_better=True,
        prints_interval=False,
        if_denoising_only="decode_tps",
    ),
    Measure(
        "decode_tps",
        "Denoising TPS",
        "Answer tokens for each second of the passes alone, on the GPU's clock if there is one.",
        Source.TIMINGS,
        per("answer_tokens", "pass_seconds"),
        RATE,
        number_format="z.1f",
        higher_is_better=True,
        prints_interval=False,
    ),
    Measure(
        "ms_per_pass",
        "Milliseconds a pass",
        "Milliseconds for each pass, on the GPU's clock if there is one.",
        Source.TIMINGS,
        milliseconds_per_pass,
        RATE,
        prints_interval=False,
    ),
    Measure(
        "seconds_per_answer",
        "Seconds an answer",
        "Wall time for each answer, at batch 1.",
        Source.TIMINGS,
        per("seconds", ANSWERS),
        RATE,
        number_format=".3g",
    ),
    Measure(
        "throughput",
        "Throughput",
        "Answer tokens for each second of a batched run.",
        Source.BATCHED_TIMINGS,
        per("answer_tokens", "seconds"),
        RATE,
        number_format="z.1f",
        prints_interval=False,
    ),
    Measure(
        "speedup",
        "Speed-up",
        "TPS over the baseline's.",
        Source.TIMINGS,
        over_baseline(per("answer_tokens", "seconds")),
        RATE,
        higher_is_better=True,
        needs_baseline=True,
        if_denoising_only="decode_speedup",
    ),
    Measure(
        "decode_speedup",
        "Denoising speed-up",
        "Denoising TPS over the baseline's.",
        Source.TIMINGS,
        over_baseline(per("answer_tokens", "pass_seconds")),
        RATE,
        higher_is_better=True,
        needs_baseline=True,
    ),
    Measure(
        "latency_ratio",
        "Latency ratio",
        "The baseline's seconds for an answer over this run's. Shorter answers raise it too.",
        Source.TIMINGS,
        over_baseline(per(ANSWERS, "seconds")),
        RATE,
        higher_is_better=True,
        needs_baseline=True,
    ),
    Measure(
        "r",
        "r",
        "The time of a pass over the baseline's, on the GPU's clock if there is one.",
        Source.TIMINGS,
        pass_cost_ratio,
        RATE,
        needs_baseline=True,
        needs_one_model=True,
    ),
    Measure(
        "r_wall",
        "r on the wall clock",
        "The wall time of a pass over the baseline's.",
        Source.TIMINGS,
        over_baseline(per("decode_seconds", "passes")),
        RATE,
        needs_baseline=True,
        needs_one_model=True,
    ),
    Measure(
        "break_even_margin",
        "α − (r − 1)",
        "It is above 0 when the passes saved outweigh their higher cost.",
        Source.TIMINGS,
        break_even_margin(alpha),
        GAIN,
        needs_baseline=True,
        needs_one_model=True,
    ),
    Measure(
        "break_even_margin_fit",
        "Fitted α − (r − 1)",
        "The break-even margin with the fitted α, as in OBA.",
        Source.TIMINGS,
        break_even_margin(fitted_alpha),
        GAIN,
        needs_baseline=True,
        needs_one_model=True,
        needs_overlap=True,
    ),
    Measure(
        "predicted_speedup",
        "Predicted speed-up",
        "(1 + fitted α) / r, which OBA predicts for long answers.",
        Source.TIMINGS,
        predicted_speedup,
        RATE,
        needs_baseline=True,
        needs_one_model=True,
        needs_overlap=True,
        prints_interval=False,
    ),
    Measure(
        "decoder_overhead",
        "Decoder overhead %",
        "The time of the decoder's own decisions, as a percent of the passes' time.",
        Source.TIMINGS,
        decoder_overhead,
        Scale(),
        number_format="z.1f",
    ),
]

DYNAMICS = [
    Measure(
        "flip_rate",
        "Flip %",
        "The percent of open positions whose top token changes between two passes, while 25 to "
        "75% of the answer is committed.",
        Source.TRACES,
        percent("flips", "pairs"),
        SHARE,
        number_format="z.1f",
    ),
    Measure(
        "flip_rate_canvas",
        "Flip % of canvas",
        "The flip rate of the whole canvas, with its padding, as in LSP.",
        Source.TRACES,
        percent("canvas_flips", "canvas_pairs"),
        SHARE,
        number_format="z.1f",
    ),
    Measure(
        "flip_rate_overall",
        "Flip % overall",
        "The flip rate of the answer in all stages.",
        Source.TRACES,
        percent(in_all_stages("flips"), in_all_stages("pairs")),
        SHARE,
        number_format="z.1f",
    ),
    Measure(
        "delay",
        "Delay",
        "The mean number of passes from a final token's first being on top to its commit.",
        Source.TRACES,
        per(passes_waited, traced_positions),
        AMOUNT,
        number_format="z.1f",
        prints_interval=False,
    ),
    *(
        Measure(
            f"delay_{passes}",
            f"Delay of {passes} or more %",
            f"The percent of tokens with a delay of at least {passes}.",
            Source.TRACES,
            percent(positions_waiting(passes), traced_positions),
            SHARE,
            number_format="z.1f",
        )
        for passes in (1, 3, 5, 10)
    ),
]


def share_of_blocks(name: str, meaning: str, part: str, whole: str, promoted: bool) -> Measure:
    heading = f"{name.replace('_', ' ').capitalize()} %"
    formula = percent(in_blocks(part, promoted), in_blocks(whole, promoted))
    return Measure(name, heading, meaning, Source.SAMPLES, formula, SHARE, number_format="z.1f")


def settled_gain(run: Counts, baseline: Counts) -> Values:
    promoted = MEASURES["promoted_final"].formula(run, baseline)
    return promoted - MEASURES["fresh_final"].formula(baseline, baseline)


# Only a uniform-state model has these.
BLOCKS = [
    Measure(
        "passes_per_block",
        "Passes per block",
        "Denoising passes for each block.",
        Source.SAMPLES,
        per(denoising_passes, blocks),
        RATE,
    ),
    *(
        Measure(
            f"live_{width}",
            f"Passes with {width} live %",
            f"The percent of denoising passes whose number of live blocks is {width}.",
            Source.SAMPLES,
            percent(passes_with_live_blocks(width), denoising_passes),
            SHARE,
            number_format="z.1f",
        )
        for width in (1, 2, 3, 4)
    ),
    share_of_blocks(
        "promoted_final_on_entry",
        "The percent of a block's positions that hold their final token when it is promoted.",
        "final_on_entry",
        "positions",
        promoted=True,
    ),
    share_of_blocks(
        "promoted_final",
        "The percent of a promoted block's positions that are final after its first pass.",
        "final_after_first_pass",
        "positions",
        promoted=True,
    ),
    share_of_blocks(
        "fresh_final",
        "The percent of a fresh block's positions that are final after its first pass.",
        "final_after_first_pass",
        "positions",
        promoted=False,
    ),
    Measure(
        "settled_gain",
        "Settled gain",
        "The promoted blocks' share of final positions after one pass, minus that of the "
        "baseline's fresh blocks.",
        Source.SAMPLES,
        settled_gain,
        Scale(lowest=-100, highest=100),
        number_format="+z.1f",
        needs_baseline=True,
        needs_overlap=True,
        needs_one_model=True,
    ),
    share_of_blocks(
        "promoted_survival",
        "The percent of a promoted block's first acceptances that last.",
        "first_survived",
        "first_accepted",
        promoted=True,
    ),
    share_of_blocks(
        "fresh_survival",
        "The percent of a fresh block's first acceptances that last.",
        "first_survived",
        "first_accepted",
        promoted=False,
    ),
]

MEASURES = {measure.name: measure for measure in (*QUALITY, *WORK, *TIME, *DYNAMICS, *BLOCKS)}
# By the columns of summary.csv, with those of the intervals.
MEASURE_OF_COLUMN = {
    column: measure
    for measure in MEASURES.values()
    for column in (measure.column, *interval_names(measure.column))
}


def checked_name(name: str) -> str:
    if name not in MEASURES:
        raise unknown("measure", name, MEASURES)
    return name


MeasureName = Annotated[str, AfterValidator(checked_name)]


def measure_in_cell(name: str, score: str, denoising_only: bool) -> Measure:
    """What a table's column, or a claim about that table, means for a task with this score."""
    measure = MEASURES[name]
    if score in JUDGED and measure.if_judged:
        return MEASURES[measure.if_judged]
    if denoising_only and measure.if_denoising_only:
        return MEASURES[measure.if_denoising_only]
    return measure


def applies_to(measure: Measure, score: str) -> bool:
    """A story has a judge's score and no accuracy, and any other answer the reverse."""
    if measure.source is not Source.SCORES:
        return True
    is_judges = measure.if_judged is None
    return is_judges == (score in JUDGED)
