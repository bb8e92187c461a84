"""A model with no cache gets the uncached form of a decoder whose default is cached."""

import pytest
from checkpoints import TINY, write_bert

from dllm_bench.config.sweep import resolve_runs

SMALL = ("task=sudoku", "protocol=tiny", "gen_length=16", "limit=2")


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("bert"))


@pytest.mark.parametrize(
    ("line", "cache"),
    [
        ("model=masked_lm decoder=lsp", "none"),
        ("model=answerdotai/ModernBERT-base decoder=lsp", "none"),
        ("model={bert} decoder=lsp", "none"),
        ("model=llada_1_5 sources.llada_1_5={bert} decoder=lsp", "none"),
        ("model=masked_lm decoder=fast_dllm protocol=fast_dllm", "none"),
        ("model=masked_lm decoder=lsp ~decoder.cache", "none"),
        ("model=masked_lm model.source={tiny} decoder=lsp", "prefix"),
        ("model=llada_1_5 decoder=lsp", "prefix"),
    ],
)
def test_the_checkpoint_decides(bert, line, cache):
    [spec] = resolve_runs(line.format(bert=bert, tiny=TINY).split())
    assert spec.decoder.cache == cache
    assert spec.changed.get("decoder.cache", "prefix") == cache


def test_the_row_says_so_and_has_its_baseline(bench, bert, no_figures):
    terminal = bench.run("-m", f"model={bert}", "decoder=vanilla,lsp", *SMALL).out
    rows = bench.summary().set_index("decoder")
    assert rows.loc["lsp", "options"] == "decoder.cache=none"
    assert rows.loc["lsp", "baseline"] == rows.loc["vanilla", "run"]
    assert "cache=none" in terminal
    assert bench.call("report", bench.root).status == 0
    [table] = bench.root.glob("tables/*.tex")
    assert "cache=none" in table.read_text()

    bench.run(f"model={bert}", "decoder=lsp", "decoder.cache=none", *SMALL)
    assert len(bench.folders) == 2


@pytest.mark.parametrize("decoder", ["decoder=lsp decoder.cache=prefix", "decoder=dkv_cache"])
def test_a_cache_that_is_asked_for_is_refused(bench, bert, decoder):
    outcome = bench.attempt(f"model={bert}", *decoder.split(), *SMALL)
    assert (outcome.status, "has no cache" in outcome.err, bench.folders) == (2, True, [])
