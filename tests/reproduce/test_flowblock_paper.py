"""LLaDA-2 from the command line: its configs, its measurements and FlowBlock's tables."""

import pandas as pd
import pytest

from dllm_bench import BenchError
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.models.sources.checkpoint import BUILTIN_FOLDER
from dllm_bench.reproduce.cells import plan_tables
from dllm_bench.reproduce.claims import check_claims
from dllm_bench.reproduce.estimate import ACCURACY, estimate_hours
from dllm_bench.reproduce.papers import ReproduceOptions


def resolved(*overrides):
    [spec] = resolve_runs(list(overrides))
    return spec


@pytest.mark.parametrize(
    ("model", "task", "expected"),
    [
        ("llada2_1_mini", "gsm8k", (0.5, 0, 0.6)),
        ("llada2_1_mini", "mbpp", (0.7, 0.5, 0.8)),
        ("llada2_0_mini", "humaneval", (0.7, 0.5, 0.8)),
    ],
)
def test_flowblocks_settings_follow_the_task(model, task, expected):
    spec = resolved(f"model={model}", "decoder=flowblock", f"task={task}")
    assert (spec.decoder.threshold, spec.decoder.edit_threshold, spec.decoder.gate) == expected
    assert (spec.settings.baseline, spec.settings.gen_length) == ("token_editing", 2048)


def test_each_version_has_its_own_sampler():
    for version, sampler in [(0, "llada2_threshold"), (1, "token_editing")]:
        spec = resolved(f"model=llada2_{version}_mini")
        assert spec.names["decoder"] == spec.settings.baseline == sampler


def test_a_folder_gets_only_the_presets_of_its_kind():
    gemma, llada2 = (
        resolved(f"model={BUILTIN_FOLDER / name}", "decoder=flowblock", "protocol=tiny")
        for name in ("tiny_gemma", "tiny_llada2")
    )
    assert (gemma.decoder.block_length, gemma.settings.baseline) == (None, "vanilla")
    assert (llada2.decoder.block_length, llada2.settings.baseline) == (16, "token_editing")


def test_a_wrong_pair_is_refused_before_any_download():
    with pytest.raises(BenchError, match=r"its shadows.*works with .*flowblock, .*token_editing"):
        resolved("model=llada2_1_mini", "decoder=wino")
    with pytest.raises(
        BenchError, match=r"works with .*llada2_0_mini, llada2_1_mini, .*tiny_llada2"
    ):
        resolved("model=llada_8b_instruct", "decoder=token_editing")


def test_the_full_tables_have_their_figures_and_a_cost():
    assert "flowblock" not in ReproduceOptions.parse([]).papers
    options = ReproduceOptions.parse(["paper=flowblock", "table=table1,rerun", "task=gsm8k"])
    check_claims(options)
    main, rerun = tables = plan_tables(options)
    assert [planned.cell.published for planned in main.cells] == [{}, {}]
    assert [planned.cell.published["tpf"] for planned in rerun.cells] == [4.36, 6.66]
    # The two tables share their runs.
    expected = 2 * 1319 * 100 * 0.004 / 3600
    assert estimate_hours(tables, options)["flowblock"][ACCURACY] == pytest.approx(expected)


@pytest.mark.usefixtures("no_figures")
def test_the_tiny_scale_ends_in_a_table_and_claims(bench):
    sizes = ["limit=3", "trace_items=1", "model.device=cpu", f"output_dir={bench.root}"]
    outcome = bench.call("reproduce", "paper=flowblock", "scale=tiny", *sizes)
    assert outcome.status == 0, outcome.err
    assert "Edits per answer" in outcome.out
    assert pd.read_csv(bench.root / "claims.csv")["paper"].tolist() == ["flowblock"] * 2
    timed = pd.read_csv(bench.root / "summary.csv").query("timed").set_index("decoder")
    ours, baseline = timed.loc["flowblock"], timed.loc["token_editing"]
    assert ours["baseline"] == baseline["run"]
    assert ours["alpha"] == pytest.approx(ours["tpf"] / baseline["tpf"] - 1)
    assert ours["break_even_margin"] == pytest.approx(ours["alpha"] - ours["r"] + 1)
    assert ours[["accuracy", "tps", "flip_rate", "edits"]].notna().all()
    assert ours["live_2"] > baseline["live_2"] == 0
    assert ours["passes_prefill"] == 3
    assert ours["tpf_serving"] == pytest.approx(ours["answer_tokens"] / (ours["passes"] + 3))
