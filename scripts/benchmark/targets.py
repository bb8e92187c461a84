"""What would skew a comparison on a GPU, or cost hours there, counted beside its target."""

from collections.abc import Iterator

from scripts.benchmark import host_time
from scripts.benchmark.batches import Case, Tally, tally_of
from scripts.benchmark.sampler_traffic import sampler_bytes
from scripts.benchmark.timing import section

SAMPLER_GB = 1
HOST_RATIO = 2
ATTENTION_RATIO = 1.5
CAPTURES = 20
ZERO_SHOT = (60, 200)
FEW_SHOT = (900, 1200)
# Each has the items for about 1,000 passes or more.
RUNS = {
    "LSP, 0-shot, 256": (Case("lsp", ZERO_SHOT, 256, "prefix"), 320),
    "LSP, few-shot, 512": (Case("lsp", FEW_SHOT, 512, "prefix"), 176),
    "Dual cache, 0-shot, 256": (Case("fast_dllm", ZERO_SHOT, 256, "dual"), 208),
    "Dual cache, few-shot, 256": (Case("fast_dllm", FEW_SHOT, 256, "dual"), 208),
    "DiffusionGemma, native": (Case("vanilla", ZERO_SHOT, 2048), 400),
    "DiffusionGemma, OBA": (Case("oba", ZERO_SHOT, 2048), 400),
}
# These have no target. Their caches grow, so their captures depend on the longest answer.
CAUSAL_RUNS = {
    "Autoregressive, batch 1": (Case("autoregressive", ZERO_SHOT, 2048, batch_size=1), 12),
    "Autoregressive, batch 16": (Case("autoregressive", ZERO_SHOT, 2048), 96),
    "SDAR, batch 16": (Case("sdar", ZERO_SHOT, 2048), 96),
    "Fast-dLLM v2, batch 16": (Case("fast_dllm_v2", ZERO_SHOT, 2048), 96),
}


def target_row(what: str, value: float, target: float) -> dict[str, str]:
    return {
        "Count": what,
        "Measured": f"{value:.2f}",
        "Target": f"{target:g}",
        "Met": "yes" if value <= target else "NO",
    }


def run_row(name: str, tally: Tally) -> dict[str, str]:
    return {
        "Run": name,
        "Passes": f"{tally.passes:,}",
        "Captures": str(tally.captures),
        "Calls replayed, %": f"{100 * tally.replays / tally.calls:.0f}",
    }


def sections(rounds: int) -> Iterator[str]:
    tallies = {name: tally_of(*run) for name, run in RUNS.items()}
    run_rows = [run_row(name, tally) for name, tally in tallies.items()]
    for row, tally in zip(run_rows, tallies.values(), strict=True):
        if tally.needed_pairs:
            row["Attention over what is needed"] = f"{tally.attention_ratio:.2f}"
    yield section("Runs at batch 16, with drawn predictions", run_rows)
    causal_rows = [run_row(name, tally_of(*run)) for name, run in CAUSAL_RUNS.items()]
    yield section("Runs over a growing cache, with drawn predictions", causal_rows)
    host_times = host_time.measured(rounds)
    yield host_time.table(host_times)
    attention = max(tally.attention_ratio for tally in tallies.values() if tally.needed_pairs)
    captures = max(tally.captures_per_thousand for tally in tallies.values())
    unfused = sampler_bytes(is_compiled=False) / 1e9
    rows = [
        target_row(
            f"GB that Gemma's sampler moves for a block ({unfused:.1f} if not compiled)",
            sampler_bytes(is_compiled=True) / 1e9,
            SAMPLER_GB,
        ),
        target_row(
            "Host time between passes, over Fast-dLLM's",
            host_time.worst_ratio(host_times),
            HOST_RATIO,
        ),
        target_row("Attention's work over what is needed", attention, ATTENTION_RATIO),
        target_row("Captures in 1,000 passes of a batched run", captures, CAPTURES),
    ]
    yield section("The worst of each count. None was taken on a GPU", rows)
