"""CUDA graphs over a long run, and the kernels that they hold."""

import numpy as np
import pytest
import torch
from checkpoints import write_checkpoint

from dllm_bench import load_model
from dllm_bench.models.segment import Segment
from dllm_bench.models.static import graphs, runner
from dllm_bench.models.static.masked import StaticTransformer

pytestmark = pytest.mark.cuda


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("llada"), "llada", layers=1)
    return load_model(folder, "cuda", "float32", kernels="plain").network


def segment(length, cache=None):
    return Segment(np.arange(length), np.arange(4), 0, cache)


@torch.inference_mode()
def test_a_full_table_of_graphs_leaves_none_with_a_freed_workspace(plain, monkeypatch):
    monkeypatch.setattr(runner, "MAX_GRAPHS", 2)
    static = StaticTransformer(plain)
    for length in (30, 60, 90, 60, 30):
        found = static([segment(length)])
        torch.testing.assert_close(found.cpu(), plain([segment(length)]).cpu(), atol=1e-3, rtol=0)
    assert (static.runner.fallbacks, "graphs" in static.runner.path) == ([], True)


def test_one_models_graphs_outlive_those_of_others():
    ones = torch.ones(8, 8, device="cuda:0")
    product = torch.zeros_like(ones)

    def step():
        product.copy_(ones @ ones)

    kept = graphs.CudaGraphs(ones.device)
    replay = kept.capture(step)
    for _ in range(graphs.STREAMS):
        graphs.CudaGraphs(ones.device).capture(step)
    product.zero_()
    replay()
    assert product.sum().item() == 8**3


@torch.inference_mode()
def test_every_group_of_a_ragged_pass_suits_the_efficient_kernel(plain, simulated_gpu):
    static = StaticTransformer(plain)
    lengths = (9, 301, 77, 13, 5)
    static([segment(length) for length in lengths])
    static([segment(length, static.new_cache(length)) for length in lengths])
    assert simulated_gpu.attention_kernels.keys() == {"efficient"}
    assert (simulated_gpu.counts["capture"], static.runner.fallbacks) == (0, [])
    assert simulated_gpu.waits.keys() == {"device"}  # for the first pass of its size


def test_the_tiny_gemma_runs_its_experts_on_the_real_ones_kernel(simulated_gpu):
    network = load_model("tiny_gemma", "cuda", kernels="plain").network
    with torch.inference_mode():
        network.encode([np.arange(8)], [None])
    layers = network.module.config.text_config.num_hidden_layers
    assert simulated_gpu.operators["_grouped_mm"] == 2 * layers
