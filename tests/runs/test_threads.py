"""Threads that wait for each other make a busy machine far slower than its load explains."""

import json

import pytest
import torch

from dllm_bench.runs import workers


@pytest.fixture
def two_threads(monkeypatch):
    for name in workers.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("case", "threads"), [("small", 1), ("large", 2), ("chosen", 2)])
def test_a_small_model_takes_one_thread_unless_the_user_chose(
    bench, two_threads, monkeypatch, case, threads
):
    if case == "large":
        monkeypatch.setattr(workers, "MAX_PARAMETERS_ON_ONE_THREAD", 1000)
    if case == "chosen":
        monkeypatch.setenv("OMP_NUM_THREADS", "2")
    bench.run("task=sudoku", "limit=1", "gen_length=2")
    hardware = json.loads((bench.folder / "run.json").read_text())["hardware"]
    assert bench.log()[0]["device"] == hardware["device"]
    assert hardware["device"].endswith(f" {threads}-thread")
    assert torch.get_num_threads() == 2
