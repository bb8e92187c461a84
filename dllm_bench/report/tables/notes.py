"""What a reader must know about a table or a figure: its conditions, and where it is partial."""

from collections import defaultdict
from collections.abc import Iterable

from dllm_bench.metrics.likeness import Aspect
from dllm_bench.metrics.remarks import remark_notes
from dllm_bench.metrics.scores import CORRECT, JUDGED
from dllm_bench.metrics.tables.grid import Cell
from dllm_bench.metrics.tables.results import Result, Results
from dllm_bench.metrics.tables.verdicts import NOT_COMPARABLE, RULE, verdict_on
from dllm_bench.words import comma_list, counted

TINY = (
    "Tiny scale: these cells come from a built-in toy model. They are no reproduction of the "
    "paper, and are not compared with its figures."
)
TIMED_APART = (
    "‡ Not measured side by side: this row and its baseline were timed at different times, so "
    "the ratio includes any drift in the machine's speed, and gets no verdict. One command that "
    "runs both times them in turn, unless they are on two models that do not fit in one "
    "worker's memory."
)
NOT_ALL_DECODED = (
    "§ Some items ended in an error, so this is measured on the others alone. If the failed items "
    "were the hardest, it flatters the decoder."
)
PROVISIONAL = (
    "¶ Provisional: this row's routers have had only a share of their training. It can confirm a "
    "published figure or a claim, but cannot refute one."
)
TWO_MODELS = (
    "The baseline is on another model. Tokenizers differ, so compare seconds an answer: the "
    "latency ratio is the baseline's seconds over the row's, on the same items. TPF, TPS and the "
    "speed-up count each model's own tokens."
)
TWO_RUNS_DIFFER = "Differ from own batched run"
MAX_OUTSIDE_DEVICE = 10  # percent of wall time; published gains are often of this size


def measured_rows(rows: Iterable[Result]) -> list[Result]:
    return [row for row in rows if row.facts.get("device")]


def weights_text(source: str) -> str:
    if source.startswith("builtin:"):
        return f"the built-in toy model {source.removeprefix('builtin:')}"
    return source


def stop_text(stop_at_eos: bool) -> str:
    where = "stops at the end token" if stop_at_eos else "runs on to the full length"
    return f"For TPF and speed, decoding {where}."


def provenance(rows: Iterable[Result]) -> str:
    """The weights and the hardware."""
    facts = [row.facts for row in measured_rows(rows)]
    weights = comma_list(weights_text(fact["source"]) for fact in facts)
    dtypes, devices = (comma_list(fact[key] for fact in facts) for key in ("dtype", "device"))
    return f"{weights} in {dtypes}, on {devices}"


def conditions(rows: list[Result]) -> str:
    tasks_by_length = defaultdict(list)
    for row in rows:
        tasks_by_length[row.facts["gen_length"]].append(row.cell.task)
    lengths = (f"{length} ({comma_list(tasks)})" for length, tasks in tasks_by_length.items())
    protocols = comma_list(row.facts["protocol"] for row in rows)
    stops = {stop_text(row.facts["stop_at_eos"]) for row in rows}
    stop = stops.pop() if len(stops) == 1 else "Only some rows stop decoding at the end token."
    return (
        f"Protocol: {protocols}. Length: {comma_list(lengths)}. {stop} Weights: {provenance(rows)}."
    )


def sampling_note(rows: list[Result]) -> str:
    changed, compared = (
        sum(row.facts[key] or 0 for row in rows) for key in ("answers_changed", "answers_compared")
    )
    sample = counted(max(row.facts["speed_n"] for row in rows), "item")
    return (
        "Accuracy is from all items, batched and stopped at the end token. Every other column is "
        f"from a seeded sample of up to {sample} of each task, decoded one at a time under the "
        "protocol, with the decoders taking turns on each item. Sampled answers in which a "
        f"decoder's timed run differs from its own batched run: {changed} of {compared}."
    )


def stall_notes(retimed: int, stalled: int) -> list[str]:
    notes = []
    if retimed:
        notes.append(f"Items that were timed again after a stall: {retimed}.")
    if stalled:
        notes.append(
            f"Items whose time is still far out of line with their work: {stalled}. The speed of "
            "their runs reads too low; the CSV file counts them for each row."
        )
    return notes


def host_notes(outside_shares: Iterable[float | None]) -> list[str]:
    share = max(filter(None, outside_shares), default=0)
    if share <= MAX_OUTSIDE_DEVICE:
        return []
    return [
        f"Warning: up to {share:.0f}% of the wall time was spent outside the device, so TPS and "
        "speed-up partly measure the host. Compare TPF and r too; the CSV file gives each share."
    ]


def setup_notes(results: Results) -> list[str]:
    """A ratio never mixes two devices or releases, but a reader may compare the rows' speeds."""
    for rows in results.by_panel().values():
        # A row that has no speed-up has a note of its own.
        compared = [row for row in measured_rows(rows) if Aspect.TIMES not in row.unlike]
        setups = {"{device} under {release}".format_map(row.facts) for row in compared}
        if len(setups) > 1:
            return [
                f"Not all rows were timed in the same way ({'; '.join(sorted(setups))}), so "
                "compare their speed-ups and not their TPS."
            ]
    return []


def row_notes(results: Results) -> list[str]:
    """A row is named by its method, and by its model and task where the table has several."""
    has_models = len({row.cell.model for row in results.rows}) > 1
    has_tasks = len({row.cell.task for row in results.rows}) > 1

    def name(cell: Cell) -> str:
        words = [cell.method]
        if has_models:
            words.append(f"with {cell.model}")
        if has_tasks:
            words.append(f"on {cell.task}")
        return " ".join(words)

    return remark_notes((name(row.cell), text) for row in results.rows for text in row.remarks)


def clock_note(figures: str, clocks: Iterable[str | None]) -> list[str]:
    names = {"device": "the GPU's own time, between CUDA events", "wall": "wall time"}
    used = " or ".join(names[clock] for clock in sorted({*filter(None, clocks)}))
    return [f"The clock of {figures} is {used}."] if used else []


def protocol(results: Results) -> str:
    rows = measured_rows(results.rows)
    if not rows:
        return ""
    text = f"{conditions(rows)} Brackets are 95% intervals."
    return f"{TINY} {text}" if results.grid.is_tiny else text


def shared_notes(results: Results) -> list[str]:
    rows = measured_rows(results.rows)
    notes = []
    if any(row.is_partial for row in results.rows):
        notes.append(
            "† Incomplete: only the first items of the seeded order are decoded and graded."
        )
    if results.grid.compares_models:
        notes.append(TWO_MODELS)
    if any(row.is_timed_apart for row in results.rows):
        notes.append(TIMED_APART)
    if any(row.coverage.undecoded_share for row in results.rows):
        notes.append(NOT_ALL_DECODED)
    if any(row.is_provisional for row in results.rows):
        notes.append(PROVISIONAL)
    if any(row.tasks for row in results.rows):
        notes.append("Tasks weigh equally in a mean, which is geometric for rates and ratios.")
    notes += row_notes(results) + setup_notes(results)
    counts = (sum(row.facts[key] for row in rows) for key in ("retimed_items", "stalled_items"))
    return notes + stall_notes(*counts) + host_notes(row.facts["outside_device"] for row in rows)


def failure_notes(cells: list[Cell]) -> list[str]:
    by_failure = defaultdict(list)
    for cell in cells:
        if cell.failure:
            by_failure[cell.failure].append(cell)
    notes = []
    for failure, failed in by_failure.items():
        models = comma_list(cell.model for cell in failed)
        tasks = comma_list(cell.task for cell in failed)
        methods = comma_list(cell.method for cell in failed)
        notes.append(f"Failed for {models} on {tasks} with {methods}: {failure}")
    return notes


def under_main_table(results: Results, reasons: list[str]) -> list[str]:
    grid = results.grid
    rows = measured_rows(results.rows)
    notes = shared_notes(results)
    if grid.is_paper and rows:
        notes.append(sampling_note(rows))
    if grid.denoising_only:
        notes.append("TPS and speed-up count denoising time only; TPF counts all serving passes.")
    clocks = (row.facts["pass_clock"] if grid.denoising_only else "wall" for row in rows)
    notes += clock_note("TPS", clocks)
    cells = [row.cell for row in results.rows]
    other = [f"{cell.task}: {cell.score}" for cell in cells if cell.score not in (CORRECT, *JUDGED)]
    if other:
        notes.append(
            f"Accuracy is by the paper's grader ({comma_list(other)}); ours is in the next table."
        )
    if any(cell.score in JUDGED for cell in cells):
        notes.append("For stories the accuracy column holds the judge's mean score, from 1 to 5.")
    judges = comma_list(row.facts["judge"] for row in rows if row.facts["judge"])
    if judges:
        notes.append(f"The model that answered as the judge: {judges}.")
    verdicts = (verdict_on(row, metric) for row in results.rows for metric in grid.columns)
    if any(verdict and verdict.word != NOT_COMPARABLE for verdict in verdicts):
        notes.append(RULE)
    for number, reason in enumerate(reasons, 1):
        notes.append(f"({number}) No verdict, because {reason}.")
    return notes + failure_notes(cells) + grid.notes


def under_paired_table(results: Results) -> list[str]:
    baselines = comma_list(row.cell.baseline for row in results.rows if row.cell.baseline) or "none"
    notes = [
        *shared_notes(results),
        f"Baseline: {baselines}, on the same items; an item's seeds are averaged first. The "
        "accuracy change is in points, and McNemar's test is exact.",
        "α is TPF over the baseline's, minus 1; r is the time of a pass over the baseline's. A "
        "decoder is faster than its baseline when α − (r − 1) is above 0.",
    ]
    if any(row.facts.get("answers_compared") is not None for row in results.rows):
        notes.append(
            "The last column compares each decoder's batched run with its own timed run, and not "
            "with the baseline."
        )
    notes += clock_note("r", (row.facts.get("r_clock") for row in results.rows))
    if results.grid.denoising_only:
        notes.append("α and r count denoising passes only, unlike the TPF of the table above.")
    if any("alpha_fit" in row.values for row in results.rows):
        notes.append("The fitted α uses our reconstruction of OBA's recurrence.")
    if any(row.facts.get("flip_scope") == "block" for row in results.rows):
        notes.append("* This flip rate covers the current block only.")
    return notes
