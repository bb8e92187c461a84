"""Runs whose times are compared take turns on each item, whenever each of them was begun."""

import json
import shutil
from pathlib import Path

import pytest
from commandline import read_jsonl
from reproducing import LSP, reproduce, table
from scripted import answering, scripted, use_in_runs

from dllm_bench.engine.loop import Engine
from dllm_bench.errors import DecodeError
from dllm_bench.models.families.readers import LladaOrDreamReader
from dllm_bench.runs import decoding
from dllm_bench.store.folder import RunFolder
from dllm_bench.store.writer import open_run

FORMATS = Path(__file__).parents[1] / "formats"
RUN = ("-m", "task=sudoku", "gen_length=8", "limit=3")


class Decodes:
    """Notes the class of the decoder at each decode, and makes some of them fail or stall."""

    def __init__(self):
        self.classes = []
        self.fails = lambda name: False
        self.stalls_at = None

    def take(self):
        classes = self.classes
        self.classes = []
        return classes


@pytest.fixture
def decodes(monkeypatch, tiny):
    use_in_runs(monkeypatch, scripted(tiny, answering(tiny, lambda prompt: "1234", 8)))
    decodes = Decodes()
    make_engine = decoding.PlannedDecoder.engine
    sample_line = decoding.sample_line

    def engine(planned, *arguments):
        made, name = make_engine(planned, *arguments), type(planned.decoder).__name__

        def add(prompt):
            decodes.classes.append(name)
            if decodes.fails(name):
                raise DecodeError("mine.py, line 3: no", by_decoder=True, traceback="Traceback")
            Engine.add(made, prompt)

        made.add = add
        made.warm_up = lambda prompt: None  # which would count as a decode
        return made

    def timed(*arguments):
        seconds = 60.0 if len(decodes.classes) == decodes.stalls_at else 1.0
        return sample_line(*arguments) | {"seconds": seconds, "stalled_seconds": 0.0}

    monkeypatch.setattr(decoding.PlannedDecoder, "engine", engine)
    monkeypatch.setattr(decoding, "sample_line", timed)
    return decodes


def items_in_turn(*folders):
    first, *others = (RunFolder(folder).turns() for folder in folders)
    shared = (set(first[id]).intersection(*(o.get(id, {}) for o in others)) for id in first)
    return sum(map(bool, shared))


def run_of(bench, decoder):
    [folder] = bench.root.glob(f"*-{decoder}-*")
    return folder


@pytest.mark.parametrize("later", ["lsp", "vanilla,fast_dllm,lsp"])
def test_the_baseline_is_timed_again_beside_a_later_decoder(bench, decodes, later):
    bench.run(*RUN, "decoder=vanilla,fast_dllm")
    vanilla = run_of(bench, "vanilla")
    answers = (vanilla / "samples.jsonl").read_bytes()
    decodes.take()
    outcome = bench.run(*RUN, f"decoder={later}")
    assert sorted(decodes.take()) == ["Lsp"] * 3 + ["Vanilla"] * 3
    assert "timed again on 3 of its stored items" in outcome.err
    assert (vanilla / "samples.jsonl").read_bytes() == answers
    assert [items_in_turn(vanilla, run_of(bench, each)) for each in ("lsp", "fast_dllm")] == [3, 3]
    assert bench.summary()["side_by_side"].all()
    bench.run(*RUN, "decoder=vanilla,fast_dllm,lsp")
    assert not decodes.take()


def test_a_stored_baseline_gets_no_new_items_and_keeps_its_config(bench, decodes):
    bench.run(*RUN, "decoder=vanilla", "limit=2")
    vanilla = run_of(bench, "vanilla")
    before = {file: file.read_bytes() for file in vanilla.glob("*.json*")}
    bench.run(*RUN, "decoder=lsp")
    assert {file: file.read_bytes() for file in before} == before
    assert items_in_turn(vanilla, run_of(bench, "lsp")) == 2


def test_only_a_sample_of_a_long_run_is_timed_again(bench, decodes, monkeypatch):
    monkeypatch.setattr("dllm_bench.runs.turns.MAX_TIMED_AGAIN", 2)
    for decoder in ("vanilla", "lsp"):
        bench.run(*RUN, f"decoder={decoder}")
    assert (items_in_turn(*bench.folders), decodes.take().count("Vanilla")) == (2, 3 + 2)


def test_two_runs_that_were_timed_apart_are_timed_again_within_a_budget(bench, decodes):
    for decoder in ("lsp", "vanilla"):
        bench.run(*RUN, "limit=6", f"decoder={decoder}")
    assert items_in_turn(*bench.folders) == 0
    bench.run(*RUN, "limit=6", "decoder=vanilla,lsp", "hours=1e-9")
    assert items_in_turn(*bench.folders) == 4  # the first round
    bench.run(*RUN, "limit=6", "decoder=vanilla,lsp", "hours=1")
    assert (items_in_turn(*bench.folders), len(decodes.take())) == (6, 24)


def test_a_failing_decoder_costs_few_timings_and_catches_up_once_it_works(bench, decodes):
    bench.run(*RUN, "decoder=vanilla", "limit=8")
    decodes.take()
    decodes.fails = lambda name: name == "Lsp"
    outcome = bench.attempt(*RUN, "decoder=lsp", "limit=8")
    assert (outcome.status, "mine.py, line 3" in outcome.err.splitlines()[-1]) == (1, True)
    assert decodes.take().count("Vanilla") == 2  # the second was queued before the first failed
    error = read_jsonl(run_of(bench, "lsp") / "errors.jsonl")[0]
    assert (error["by_decoder"], error["traceback"]) == (True, "Traceback")
    bench.attempt(*RUN, "decoder=lsp", "limit=8")
    assert decodes.take() == ["Lsp"] * 8
    decodes.fails = lambda name: False
    bench.run(*RUN, "decoder=lsp", "limit=8")
    assert items_in_turn(*bench.folders) == 8


def test_a_baseline_that_fails_when_timed_again_keeps_its_answers(bench, decodes):
    bench.run(*RUN, "decoder=vanilla")
    decodes.fails = lambda name: name == "Vanilla"
    assert "could not be timed again" in bench.run(*RUN, "decoder=lsp").err
    assert set(bench.summary()["status"]) == {"complete"}


def test_a_stall_in_a_new_turn_is_timed_again(bench, decodes):
    bench.run(*RUN, "decoder=vanilla", "limit=5")
    decodes.take()
    decodes.stalls_at = 1  # the baseline's first turn
    bench.run(*RUN, "decoder=vanilla,lsp", "limit=5")
    turns = RunFolder(run_of(bench, "vanilla")).turns().values()
    timings = [line for turn in turns for line in turn.values()]
    assert [line["seconds"] for line in timings] == [1.0] * 10
    assert [line["discarded_seconds"] for line in timings if "discarded_seconds" in line] == [[60]]


def test_a_baseline_that_another_process_holds_stops_nothing(bench, decodes):
    bench.run(*RUN, "decoder=vanilla")
    with open_run(bench.folder):
        assert "The baseline is not timed again" in bench.run(*RUN, "decoder=lsp").err
        decodes.take()
        bench.run(*RUN, "decoder=lsp")
        assert not decodes.take()
    bench.run(*RUN, "decoder=lsp")
    assert items_in_turn(*bench.folders) == 3


def speed_runs(root, name):
    cells = json.loads((root / f"lsp-{name}-tiny.grid.json").read_text())["cells"]
    return {cell["method"]: root / cell["speed_runs"][0] for cell in cells}


def test_ablations_and_added_rows_are_timed_in_turn_with_what_they_share(
    bench, decodes, no_figures
):
    command = [*LSP, "gen_length=8", "limit=1", "trace_items=0"]
    assert reproduce(bench, *command, "table=all").status == 0
    for name in ("table1", "ablations"):
        assert items_in_turn(*speed_runs(bench.root, name).values()) == 1
    decodes.take()
    assert reproduce(bench, *command, "add=fast_dllm").status == 0
    assert sorted(decodes.take()) == ["FastDllm", "FastDllm", "Vanilla"]
    runs = speed_runs(bench.root, "table1")
    assert [items_in_turn(runs["Full"], runs[row]) for row in ("LSP", "fast_dllm")] == [1, 1]
    notes = (bench.root / "tables/lsp-table1-tiny.md").read_text("utf-8").splitlines()
    [note] = {note for note in notes if "measured at different times" in note}
    assert "LSP" in note
    assert "fast_dllm" not in note


def test_a_main_tables_tps_still_compare_after_its_ablations(bench, no_figures):
    command = ["paper=oba", "scale=tiny", "table=all", "seed=0", "limit=1", "trace_items=0"]
    assert reproduce(bench, *command).status == 0
    rows = table(bench.root, "oba-table1-tiny")
    over_native = rows["tps"] / rows["tps"][0]
    assert over_native.tolist() == pytest.approx(rows["speedup"].tolist(), rel=1e-3)


@pytest.fixture
def first_release_on_a_gpu(bench, monkeypatch):
    """As on a GPU: `auto` meant the plain kernels in that release, and means the static pass."""
    shutil.copytree(FORMATS / "v1-sweep", bench.root)
    for folder in bench.folders:
        manifest = json.loads((folder / "run.json").read_text())
        manifest["config"]["model"]["kernels"] = "auto"
        (folder / "run.json").write_text(json.dumps(manifest))

    def kernels(reader, *_):
        return "plain" if reader.spec.kernels == "plain" else "static"

    monkeypatch.setattr(LladaOrDreamReader, "kernels", kernels)


def test_a_gpu_run_of_the_first_release_resumes_and_pools_no_timings(bench, first_release_on_a_gpu):
    stored = read_jsonl(run_of(bench, "vanilla") / "samples.jsonl")
    bench.run("-m", "task=sudoku", "decoder=vanilla,fast_dllm", "limit=3")
    *kept, new = read_jsonl(run_of(bench, "vanilla") / "samples.jsonl")
    assert (len(bench.folders), kept, new["kernels"]) == (2, stored, "static")
    row = bench.summary().set_index("decoder").loc["vanilla"]
    tokens, seconds = (sum(each[key] for each in stored) for key in ("answer_tokens", "seconds"))
    assert (row["n"], row["tps"]) == (3, pytest.approx(tokens / seconds))  # of the two alone
    bench.run("task=sudoku", "decoder=lsp", "limit=1")
    assert items_in_turn(run_of(bench, "lsp"), run_of(bench, "vanilla")) == 1
    bench.run("task=sudoku", "decoder=vanilla", "limit=1", "model.kernels=static")
    assert len(bench.folders) == 4


def test_a_run_that_asked_for_plain_kernels_is_not_continued_on_others(
    bench, first_release_on_a_gpu
):
    for kernels in ("plain", "auto"):
        bench.run("task=countdown", "limit=1", f"model.kernels={kernels}")
    assert len(list(bench.root.glob("*-countdown-*"))) == 2
