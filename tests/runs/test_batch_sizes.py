"""A timing belongs to the batch size that really ran."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from commandline import read_jsonl
from reproducing import LSP, reproduce
from scripted import ScriptedNetwork, answering, scripted, use_in_runs

FORMATS = Path(__file__).parents[1] / "formats"
RUN = ("task=sudoku", "gen_length=8", "limit=4")


@pytest.fixture
def quick_model(monkeypatch, tiny):
    use_in_runs(monkeypatch, scripted(tiny, answering(tiny, lambda prompt: "1234", 8)))


def sizes(folder):
    """The size in run.json, and those of the samples."""
    asked = json.loads((folder / "run.json").read_text())["config"]["batch_size"]
    return asked, [sample.get("batch_size") for sample in read_jsonl(folder / "samples.jsonl")]


def test_each_size_is_a_run_and_a_later_size_leaves_the_others_alone(bench, quick_model):
    bench.run("-m", *RUN, "batch_size=1,2,4")
    before = {file: file.read_bytes() for file in bench.root.glob("*/*.json*")}
    bench.run(*RUN, "batch_size=3")
    assert sorted(map(sizes, bench.folders)) == [(size, [size] * 4) for size in (1, 2, 3, 4)]
    assert {file: file.read_bytes() for file in before} == before
    assert len(bench.summary()) == 4


def test_a_released_batched_run_resumes_at_its_own_size_only(bench):
    [released] = FORMATS.glob("v1-second-sweep/*-wino-*")
    folder = shutil.copytree(released, bench.root / released.name)
    run = ("decoder=wino", "task=countdown")
    bench.run(*run, "limit=1", "batch_size=4")
    assert sorted(map(sizes, bench.folders)) == [(2, [None] * 3), (4, [4])]
    bench.run(*run, "limit=4", "batch_size=2")
    assert (len(bench.folders), sizes(folder)) == (2, (2, [None, None, None, 2]))


def test_an_accuracy_run_resumes_at_another_size(bench, quick_model, no_figures):
    command = [*LSP, "decoder=vanilla", "gen_length=8", "speed_items=1", "trace_items=0"]
    assert reproduce(bench, *command, "limit=2", "batch_size=2").status == 0
    assert reproduce(bench, *command, "limit=3", "batch_size=4").status == 0
    [folder] = bench.root.glob("runs/accuracy/*")
    assert sizes(folder) == (2, [2, 2, 4])


def test_a_halved_batch_is_stored_and_announced_by_the_main_process(
    bench, quick_model, monkeypatch
):
    call = ScriptedNetwork.__call__

    def fits_two(network, segments):
        if len(segments) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return call(network, segments)

    monkeypatch.setattr(ScriptedNetwork, "__call__", fits_two)
    monkeypatch.setattr("dllm_bench.engine.loop.logger.disabled", True)  # as in a Ray worker
    outcome = bench.run(*RUN, "batch_size=4")
    assert outcome.err.count("stored with batch size 2, and not 4") == 1
    assert sizes(bench.folder) == (4, [2] * 4)
    assert "ran out of memory" in bench.log()[0]["halvings"][0]
