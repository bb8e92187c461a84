"""What the planned tables should cost on H100s.

A run costs its items, times the passes for an item, times the time of a pass. Work that two tables
share is charged to the first. The estimate leaves out loading the models, grading, the judge,
timing a shared run again, and LSP's calibration (at most 256 short answers).
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tabulate import tabulate

from dllm_bench.config.compose import group_config
from dllm_bench.config.spec import RunSpec
from dllm_bench.hashing import digest
from dllm_bench.metrics.claims.layout import DECODES_AN_ITEM, ItemKind
from dllm_bench.reproduce.cells import PlannedCell, PlannedTable
from dllm_bench.reproduce.papers import PAPERS, ReproduceOptions
from dllm_bench.router_training.settings import RouterSettings, router_settings

ROUTERS = "Routers"
ACCURACY = "Accuracy runs"
SPEED = "Speed runs"
PARTS = (ROUTERS, ACCURACY, SPEED)

# LLaDA and Dream.
SECONDS_A_TOKEN = 35e-6  # of the prompt and canvas in a pass: 14 GFLOP at 400 TFLOP/s
COST_AT_BATCH_1 = 1.5  # times the cost in a batch
PROMPT_TOKENS = 100
HUMANEVAL_PROMPT_TOKENS = 170
FEW_SHOT_PROMPT_TOKENS = 700
# Stopping at the end token divides vanilla LLaDA's passes by these, as in its real answers.
EARLY_STOP_GAIN = 1.8
EARLY_STOP_GAIN_ON_MATH500 = 1.2

# The routers.
PASSES_A_ROUTER_ANSWER = 100
TRAINING_SHARE = 0.8  # of the examples; the others are for validation
SECONDS_A_FITTING_STEP = 0.004  # launching its 53 to 281 small operations should bound it

# DiffusionGemma.
GEMMA_PASSES = 60  # for an answer
GEMMA_SECONDS_IN_A_BATCH = 0.015  # for a pass of one item
GEMMA_SECONDS_ALONE = 0.06
GEMMA_WIDER_PASS = 1.5  # of each method but the baseline, so that Table 1's four rows cost 5.5

# LLaDA-2, for every block-causal model. Its published TPS, seconds and TPF imply answers of about
# 450 tokens at 4.5 a pass. SDAR and Fast-dLLM v2 take several times the passes, but cheaper ones.
BLOCK_CAUSAL_PASSES = 100  # for an answer, with any decoder
BLOCK_CAUSAL_SECONDS_IN_A_BATCH = 0.004  # for a pass of one item
BLOCK_CAUSAL_SECONDS_ALONE = 0.03

# An autoregressive model of 8B parameters, whose pass is bound by reading its weights.
ONE_TOKEN_PASSES = 450  # for an answer, unless the length is shorter
ONE_TOKEN_SECONDS_IN_A_BATCH = 0.0006
ONE_TOKEN_SECONDS_ALONE = 0.008

ITEMS_IF_UNKNOWN = 1000  # for a task that has no `items` in a paper's file, and no `size`
NOT_IN_THE_WORK = ("output_dir", "limit", "trace_items")


@dataclass(frozen=True)
class Cost:
    """Of one run, or of training one model's routers."""

    key: str  # equal for work that is done only once
    part: str
    items: int
    seconds_an_item: float


def known_sizes() -> dict[str, int]:
    """The number of items of each task, as the built-in papers' files give it."""
    tasks = (
        task
        for paper in PAPERS
        for task in group_config("paper", paper)["table1"]["tasks"].values()
    )
    return {task["task"]: task["items"] for task in tasks if task.get("items")}


def item_count(planned: PlannedCell, spec: RunSpec, sizes: dict[str, int]) -> int:
    limit = spec.settings.limit
    size = sizes.get(spec.names["task"], planned.cell.items)
    if size:
        return min(size, limit or size)
    return limit or getattr(spec.task, "size", ITEMS_IF_UNKNOWN)


def prompt_tokens(spec: RunSpec) -> int:
    if getattr(spec.task, "shots", 0):
        return FEW_SHOT_PROMPT_TOKENS
    return HUMANEVAL_PROMPT_TOKENS if spec.names["task"] == "humaneval" else PROMPT_TOKENS


def masked_passes(planned: PlannedCell, spec: RunSpec) -> float:
    """A method with no published speed-up or pass count is taken to be as slow as vanilla."""
    published = planned.cell.published
    length = spec.settings.gen_length
    passes = published.get("passes") or length / published.get("speedup", 1)
    # The early stop's gain is known only from vanilla LLaDA's real answers.
    is_vanilla_llada = spec.names["decoder"] == "vanilla" and "llada" in spec.names["model"]
    if spec.settings.stop_at_eos and is_vanilla_llada and spec.names["protocol"] == "eb_decode":
        passes /= EARLY_STOP_GAIN_ON_MATH500 if spec.names["task"] == "math500" else EARLY_STOP_GAIN
    return passes


def masked_seconds(planned: PlannedCell, spec: RunSpec, is_alone: bool) -> float:
    tokens = masked_passes(planned, spec) * (prompt_tokens(spec) + spec.settings.gen_length)
    return tokens * SECONDS_A_TOKEN * (COST_AT_BATCH_1 if is_alone else 1)


def uniform_seconds(planned: PlannedCell, spec: RunSpec, is_alone: bool) -> float:
    seconds = GEMMA_PASSES * (GEMMA_SECONDS_ALONE if is_alone else GEMMA_SECONDS_IN_A_BATCH)
    return seconds * (1 if planned.cell.method == planned.cell.baseline else GEMMA_WIDER_PASS)


def block_causal_seconds(planned: PlannedCell, spec: RunSpec, is_alone: bool) -> float:
    a_pass = BLOCK_CAUSAL_SECONDS_ALONE if is_alone else BLOCK_CAUSAL_SECONDS_IN_A_BATCH
    return BLOCK_CAUSAL_PASSES * a_pass


def autoregressive_seconds(planned: PlannedCell, spec: RunSpec, is_alone: bool) -> float:
    a_pass = ONE_TOKEN_SECONDS_ALONE if is_alone else ONE_TOKEN_SECONDS_IN_A_BATCH
    return min(ONE_TOKEN_PASSES, spec.settings.gen_length / EARLY_STOP_GAIN) * a_pass


SECONDS_BY_KIND = {
    "masked": masked_seconds,
    "uniform": uniform_seconds,
    "block_causal": block_causal_seconds,
    "autoregressive": autoregressive_seconds,
}


def seconds_an_item(planned: PlannedCell, spec: RunSpec) -> float:
    """A model whose file names no kind is taken to be masked."""
    seconds = SECONDS_BY_KIND[spec.model.kind or "masked"]
    return seconds(planned, spec, spec.settings.batch_size == 1)


def router_passes(settings: RouterSettings, model_id: str, length: int) -> float:
    """The passes that make the examples. One at batch 1 counts as `COST_AT_BATCH_1`."""
    replay_passes: float = PASSES_A_ROUTER_ANSWER
    if settings.shares_prompts:
        answers = max(settings.lbs_prompts, settings.lps_prompts)
    else:
        is_published = settings.published_answers_of(model_id)
        answers = settings.lps_prompts + (0 if is_published else settings.lbs_prompts)
        # A replay that follows its generation reuses the first pass of each later block.
        blocks = min(length / EARLY_STOP_GAIN / settings.block_length, PASSES_A_ROUTER_ANSWER)
        replay_passes -= max(0, blocks - 1)
    return (
        answers * PASSES_A_ROUTER_ANSWER
        + settings.lps_prompts * replay_passes
        + settings.lbs_prompts * settings.lbs_masks * COST_AT_BATCH_1
    )


def fitting_steps(settings: RouterSettings) -> float:
    """If no router stops early."""
    lbs_examples = settings.lbs_prompts * settings.lbs_masks
    lps_examples = settings.lps_prompts * PASSES_A_ROUTER_ANSWER
    return TRAINING_SHARE * (
        lbs_examples * settings.lbs_epochs / settings.lbs_batch_size
        + lps_examples * settings.lps_epochs / settings.lps_batch_size
        + lps_examples * settings.filter_epochs / settings.filter_batch_size
    )


def router_cost(planned: PlannedCell, options: ReproduceOptions) -> Cost:
    """A local checkpoint is taken to be a copy of the paper's model."""
    spec = planned.speed[0]
    settings = router_settings(options.overrides | options.routers, spec.names["protocol"])
    length = spec.settings.gen_length
    tokens = router_passes(settings, planned.papers_model.source, length) * (PROMPT_TOKENS + length)
    seconds = tokens * SECONDS_A_TOKEN + fitting_steps(settings) * SECONDS_A_FITTING_STEP
    return Cost(digest(ROUTERS, spec.model.model_dump(), length), ROUTERS, 1, seconds)


def run_key(spec: RunSpec) -> str:
    """It is equal for two cells that share a run, and needs neither the model nor the data."""
    return digest(spec.to_config() | dict.fromkeys(NOT_IN_THE_WORK))


def costs(planned: PlannedCell, options: ReproduceOptions, sizes: dict[str, int]) -> Iterator[Cost]:
    if planned.needs_routers:
        yield router_cost(planned, options)
    for part, specs in ((ACCURACY, planned.accuracy), (SPEED, planned.speed)):
        for spec in specs:
            key = run_key(spec)
            items = item_count(planned, spec, sizes)
            seconds = seconds_an_item(planned, spec)
            yield Cost(key, part, items, seconds)
            traced = min(items, spec.settings.trace_items or 0)
            yield Cost(f"{key}/traced", part, traced, DECODES_AN_ITEM[ItemKind.TRACED] * seconds)


def estimate_hours(
    tables: list[PlannedTable], options: ReproduceOptions
) -> dict[str, dict[str, float]]:
    """By paper and part. Shared work is charged to the first table that needs it."""
    hours = {table.paper: dict.fromkeys(PARTS, 0.0) for table in tables}
    sizes = known_sizes()
    items_done: Counter[str] = Counter()
    asked = [table for table in tables if not table.is_for_claims]
    for table in sorted(asked, key=lambda table: not table.is_main):
        for cost in (cost for planned in table.cells for cost in costs(planned, options, sizes)):
            new_items = max(0, cost.items - items_done[cost.key])
            items_done[cost.key] += new_items
            hours[table.paper][cost.part] += new_items * cost.seconds_an_item / 3600
    return hours


def estimate_text(tables: list[PlannedTable], options: ReproduceOptions) -> str:
    hours = estimate_hours(tables, options)
    hours["Total"] = {part: sum(parts[part] for parts in hours.values()) for part in PARTS}
    rows = [[paper, *parts.values(), sum(parts.values())] for paper, parts in hours.items()]
    table = tabulate(rows, headers=["", *PARTS, "In all"], floatfmt=".1f")
    return (
        f"Estimated cost: {rows[-1][-1]:.1f} H100-hours, if nothing is stored yet\n{table}\n"
        "This is arithmetic, not a measurement. Allow a factor of two.\n"
    )
