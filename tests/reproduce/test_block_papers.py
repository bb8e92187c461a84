"""The papers of SDAR and Fast-dLLM v2."""

import json
import math
import shutil

import pandas as pd
import pytest
from reproducing import reproduce, table

from dllm_bench.reproduce.claims import ClaimsReader
from dllm_bench.reproduce.papers import ReproduceOptions


@pytest.mark.parametrize("scale", ["full", "tiny"])
@pytest.mark.parametrize(("paper", "claims"), [("sdar", 3), ("fast_dllm_v2", 4)])
def test_their_claims_read_at_both_scales_and_only_when_asked_for(paper, claims, scale):
    assert paper not in ReproduceOptions.parse([f"scale={scale}"]).papers
    options = ReproduceOptions.parse([f"paper={paper}", f"scale={scale}", "table=all"])
    assert len(options.tables()) == 2
    assert len(ClaimsReader(paper, options).read().claims) == claims


def test_sdars_sizes_are_80_percent_of_its_published_gains():
    options = ReproduceOptions.parse(["paper=sdar"])
    published = options.table("sdar", "thresholds").published_for
    for test in ClaimsReader("sdar", options).read().claims[1].tests:
        gains = [published(test.models[0], task, "Threshold 0.9")["tpf"] for task in test.tasks]
        assert test.above == pytest.approx(1 + 0.8 * (math.sqrt(math.prod(gains)) - 1), abs=1e-3)


def test_v2_is_set_against_its_peer(bench, shared, tmp_path, no_gpu, no_figures):
    model = shared / "reference/fast_dllm_v2"
    peer = shutil.copytree(model, tmp_path / "qwen", copy_function=shutil.copyfile)
    config = json.loads((peer / "config.json").read_text())
    for key in ("auto_map", "bd_size", "conplemenrary_mask"):
        config.pop(key, None)
    config |= {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"]}
    (peer / "config.json").write_text(json.dumps(config))
    sources = [f"sources.fast_dllm_v2_7b={model}", f"sources.qwen2_5_7b_instruct={peer}"]
    sizes = ["gen_length=8", "limit=2", "trace_items=0", f"data_root={shared}/data"]
    outcome = reproduce(bench, "paper=fast_dllm_v2", "table=autoregressive", *sources, *sizes)
    assert outcome.status == 0, outcome.err
    ours = table(bench.root, "fast_dllm_v2-autoregressive").set_index("method").loc["Threshold 0.9"]
    assert (ours["baseline"], ours["published_speedup"]) == ("Qwen2.5-7B-Instruct", 2.59)
    assert ours["latency_ratio"] > 0
    assert ours["speedup_verdict"] == "not comparable"
    assert len(pd.read_csv(bench.root / "claims.csv")) == 4
