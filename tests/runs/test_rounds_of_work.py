"""Workers take round after round with their models loaded, and measure each run's own memory."""

import numpy as np
import pytest
import torch
from commandline import read_jsonl

from dllm_bench.config.sweep import resolve_runs
from dllm_bench.engine.loop import Engine
from dllm_bench.models.loading import ModelLoader
from dllm_bench.runs.execute import execute_round
from dllm_bench.runs.memory import MemoryMeter
from dllm_bench.runs.open_run import Share
from dllm_bench.runs.plan import Planner
from dllm_bench.runs.workers import Workers

LARGE = 200_000_000  # bytes; many times what a tiny model needs


def count(plan, log):
    return len(read_jsonl(plan.path / f"{log}.jsonl"))


@pytest.mark.parametrize(("kept_share", "loads"), [(1.0, 2), (0.0, 3)])
def test_models_stay_loaded_while_they_fit(tmp_path, monkeypatch, kept_share, loads):
    monkeypatch.setattr("dllm_bench.runs.pool.KEPT_SHARE", {"cpu": kept_share})
    loaded, load = [], ModelLoader.load
    monkeypatch.setattr(ModelLoader, "load", lambda self: loaded.append(self) or load(self))
    overrides = ["model=tiny_masked,tiny_llada2", "model.device=cpu", "task=sudoku", "limit=4"]
    specs = resolve_runs([*overrides, "gen_length=16", f"output_dir={tmp_path}"], multirun=True)
    with Workers() as workers:
        plans = list(map(Planner(workers.loader).plan, specs))
        assert execute_round([Share(plan, 1) for plan in plans], workers) == {}
        shares = [Share(plan, 2) for plan in plans] + [Share(plans[0], 1, traces=1)]
        assert execute_round(shares, workers) == {}
        assert workers.is_loaded(plans[0].loader)
    # Where only one fits, the second round starts with the model that the first ended with.
    assert len(loaded) == loads
    assert [count(plan, "verdicts") for plan in plans] == [2, 2]
    assert count(plans[0], "traces") == 1


def test_a_run_is_not_charged_the_memory_of_the_run_that_it_takes_turns_with(bench, monkeypatch):
    advance, engines = Engine.advance, []

    def first_is_greedy(engine):
        engines.append(engine)
        if engine is engines[0]:
            np.ones(LARGE, dtype=np.uint8)
        return advance(engine)

    monkeypatch.setattr(Engine, "advance", first_is_greedy)
    bench.run("-m", "task=sudoku", "decoder.threshold=0.7,0.9", "limit=2")
    modest, greedy = sorted(1e9 * bench.summary()["peak_memory_gb"])
    assert greedy > 0.9 * LARGE
    assert 0 < modest < LARGE / 2


def test_on_gpus_the_rise_is_over_what_the_allocator_held_after_a_fresh_start(monkeypatch):
    class Gpus:
        devices = (torch.device("cuda:0"), torch.device("cuda:1"))
        held = peak = 900  # on each, with an earlier run's cache

        @property
        def runner(self):
            return self

        def free(self):
            self.held = 100

        def reset(self, device):
            self.peak = self.held

    gpus = Gpus()
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: gpus.held)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: gpus.peak)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", gpus.reset)
    meter = MemoryMeter(gpus, starts_afresh=True)
    gpus.peak = max(gpus.peak, 130)
    assert meter.rise() == 60
