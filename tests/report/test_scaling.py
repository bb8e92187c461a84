"""`run +experiment=scaling`: full batches, sizes that do not fit, and where a lead ends."""

import re

import pandas as pd
import pytest
import torch
from commandline import read_jsonl
from made_up_runs import write_sweep_run

from dllm_bench.config.sweep import resolve_runs
from dllm_bench.engine.loop import Engine
from dllm_bench.metrics.intervals import Estimate
from dllm_bench.metrics.scaling import Lead, measure_scaling
from dllm_bench.report.scaling.wording import findings, where_the_lead_ends
from dllm_bench.store.folder import RunFolder

RATIOS = {"+": Estimate(2, 1.5, 2.5), "?": Estimate(1.1, 0.9, 1.3), "-": Estimate(0.5, 0.4, 0.6)}


def test_batches_stay_full_and_a_size_that_does_not_fit_costs_only_its_point(bench, monkeypatch):
    sizes, run_pass = set(), Engine._run_pass

    def out_of_memory(sequences):
        raise torch.OutOfMemoryError

    def with_room_for_four(engine):
        if engine._settings.batch_size == 4:
            sizes.add(len(engine._active))
        with monkeypatch.context() as patch:
            if len(engine._active) > 4:
                patch.setattr(type(engine._passes), "run", staticmethod(out_of_memory))
            return run_pass(engine)

    monkeypatch.setattr(Engine, "_run_pass", with_room_for_four)
    monkeypatch.setattr(Engine, "warm_up", lambda engine, prompt: None)  # it runs one item alone
    sweep = ["task=sudoku", "limit=3", "batch_size=1,4,8", "gen_length=16,4096"]
    outcome = bench.run("+experiment=scaling", *sweep)
    assert sizes == {4}
    assert "does not fit" in outcome.out

    table = pd.read_csv(bench.root / "tables/scaling-tiny_masked-sudoku.csv")
    fits = (table["gen_length"] == 16) & (table["batch_size"] < 8)
    assert set(table["decoder"]) == {"fast_dllm", "vanilla"}
    assert list(table["status"]) == ["complete" if ok else "does not fit" for ok in fits]
    assert list(table["throughput"].notna()) == list(fits)
    for _, runs in table[fits].groupby("decoder")["runs"]:
        alone, batched = (read_jsonl(bench.root / run / "samples.jsonl") for run in runs)
        assert {s["id"]: s["text"] for s in alone} == {s["id"]: s["text"] for s in batched}
    assert (bench.root / "report.html").read_text().count("<img") == 2


def made_up(root, decoder, size, seconds, model="M", **manifest):
    manifest |= {"identity.full_batch": True, "identity.timed": size == 1}
    manifest |= {"config.batch_size": size, "config.baseline": "vanilla"}
    manifest |= {"names.model": model, "identity.conditions.model": model}
    name = f"{model}-{decoder}-{size}"
    sample = {"seconds": seconds, "batch_size": size, "timing_id": name}
    return RunFolder(write_sweep_run(root, name, decoder, (1,) * 20, None, manifest, **sample))


def test_each_decoder_is_compared_with_its_own_baseline_and_with_the_other_model(tmp_path):
    other = {"other_baseline": {"model": "N", "decoder": "vanilla"}}
    runs = []
    for size, seconds in {1: 0.25, 8: 2.0}.items():
        runs.append(made_up(tmp_path, "lsp", size, seconds, **other))
        runs.append(made_up(tmp_path, "vanilla", size, 1.0, **other))
        runs.append(made_up(tmp_path, "vanilla", size, 4.0, model="N"))
    [scaling] = measure_scaling(runs)
    small, large = scaling.series[0].points.values()
    assert (small.values["latency"].value, large.values["latency"].value) == (0.25, 16)
    assert (small.values["throughput"].value, large.values["throughput"].value) == (40, 5)
    own, over_other, _ = findings(scaling)
    assert own.startswith("lsp against vanilla, in tokens")
    assert "its lead ends at batch size 8 (0.50" in own
    assert over_other.startswith("lsp against vanilla on N, in answers")
    assert "its lead lasts to batch size 8 (2.00" in over_other


@pytest.mark.parametrize(
    ("signs", "items", "words"),
    [
        ("+++", 8, r"its lead lasts to batch size 4 .*the largest"),
        ("++-", 8, r"its lead ends at batch size 4 "),
        ("+?-", 8, r"lasts to batch size 1 .*cannot tell at batch size 2 .*ended at batch size 4"),
        ("-++", 8, r"begins at batch size 2 .*lasts to batch size 4"),
        ("?-?", 8, r"no lead at any size"),
        ("---", 8, r"slower at every size"),
        ("+++", 7, r"fewer than 8 items"),
    ],
)
def test_the_words_on_a_lead(signs, items, words):
    leads = {2**place: Lead(RATIOS[sign], items) for place, sign in enumerate(signs)}
    assert re.search(words, where_the_lead_ends(leads))


def test_a_full_batch_brings_the_baseline_and_the_peer():
    specs = resolve_runs(["model=llada_8b_instruct", "full_batch=true", "baseline_model=peer"])
    assert [spec.names["decoder"] for spec in specs] == ["vanilla", "fast_dllm", "autoregressive"]
