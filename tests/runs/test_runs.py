"""A run on disk: identity, resuming, and what can go wrong on the way."""

import errno
import json
import os
import subprocess
import time

import pytest
import torch
from checkpoints import write_checkpoint
from commandline import COMMAND, read_jsonl, untimed, write_jsonl
from safetensors.torch import load_file, save_file
from scripted import answering, scripted, use_in_runs

from dllm_bench.graders.sudoku import SudokuGrader
from dllm_bench.store.writer import RESERVE, open_run

QUICK = ("task=sudoku", "limit=3")


def test_what_a_run_stores(bench):
    outcome = bench.run(*QUICK, "trace_items=2")
    manifest = json.loads((bench.folder / "run.json").read_text())
    assert bench.folder.name.startswith("tiny_masked-fast_dllm-sudoku-seed0-")
    assert manifest["format_version"] == 2
    assert manifest["config"]["decoder"]["threshold"] == 0.9
    assert manifest["versions"]["torch"] == torch.__version__
    assert all(manifest[key] for key in ("model_revision", "data_hash", "hardware"))
    for sample in bench.log():
        assert sample.keys() >= {"id", "prompt_hash", "text", "answer_tokens", "passes", "device"}
        assert 0 < sample["model_seconds"] < sample["decode_seconds"] < sample["seconds"]
    graders = [(v["grader"], v["grader_version"]) for v in bench.log("verdicts")]
    assert graders == [("sudoku", SudokuGrader.version)] * 3
    assert [(bench.folder / each["file"]).exists() for each in bench.log("traces")] == [True] * 2
    assert all(word in outcome.out for word in ("accuracy", "TPF", "TPS", "stop_at_eos: True"))
    assert "1/3 [00:00<00:" in outcome.err


def test_the_same_command_loads_nothing_and_a_larger_limit_extends(bench, monkeypatch, tiny):
    loads = use_in_runs(monkeypatch, tiny)
    bench.run(*QUICK, "trace_items=1")
    first = bench.log()
    bench.run(*QUICK, "trace_items=1")
    assert len(loads) == 1
    bench.run("task=sudoku", "limit=5")
    assert (bench.log()[:3], len(bench.log())) == (first, 5)
    assert bench.run("task=sudoku", "limit=2").out.splitlines()[2].split()[3] == "2"
    assert bench.row()["n"] == 5


def test_a_sweep_loads_its_model_once(bench, monkeypatch, tiny):
    loads = use_in_runs(monkeypatch, tiny)
    bench.run("decoder=vanilla,fast_dllm", "-m", "task=sudoku,countdown", "limit=1")
    assert (len(loads), len(bench.folders)) == (1, 4)


@pytest.mark.parametrize(
    "change",
    [
        *("seed=1", "gen_length=48", "stop_at_eos=false", "batch_size=2", "model.dtype=float64"),
        *("model.chat_template=false", "decoder.threshold=0.8", "decoder.temperature=0.5"),
        *("decoder.cache=dual", "decoder.end_tokens=last", "task.clues=6", "task.version=2"),
        "task.prompt={{ grid }}",
    ],
)
def test_a_changed_setting_is_another_run(bench, change):
    bench.run("task=sudoku", "limit=1")
    bench.run("task=sudoku", "limit=1", change)
    assert len(bench.folders) == 2


def test_changed_weights_or_data_are_another_run_and_moved_ones_are_not(bench, tmp_path):
    model = write_checkpoint(tmp_path / "model", "llada")
    data = write_jsonl(tmp_path / "a.jsonl", [{"question": "1+1", "answer": "2"}])

    def count_runs():
        bench.run(f"model.source={model}", "task=gsm8k", f"task.data={data}", "gen_length=4")
        return len(bench.folders)

    assert count_runs() == 1
    model, data = model.rename(tmp_path / "moved"), data.rename(tmp_path / "b.jsonl")
    assert count_runs() == 1
    write_jsonl(data, [{"question": "1+2", "answer": "3"}])
    assert count_runs() == 2
    shard = model / "model-0.safetensors"
    save_file({name: each * 2 for name, each in load_file(shard).items()}, shard)
    assert count_runs() == 3


def test_sigkill_in_mid_line_resumes_to_the_same_samples(bench, tmp_path):
    overrides = ["task=sudoku", "limit=24", "decoder=vanilla", "decoder.temperature=0.8"]
    command = [*COMMAND, "run", *overrides, f"output_dir={bench.root}", "model.device=cpu"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while sum(f.read_bytes().count(b"\n") for f in bench.root.glob("*/samples.jsonl")) < 3:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    samples = bench.folder / "samples.jsonl"
    samples.write_bytes(samples.read_bytes()[:-50])
    kept = samples.read_bytes().rpartition(b"\n")[0]
    assert bench.row()["status"] == "incomplete"

    bench.run(*overrides)
    bench.run(*overrides, f"output_dir={tmp_path}/unbroken")
    [unbroken] = tmp_path.glob("unbroken/*/samples.jsonl")
    assert samples.read_bytes().startswith(kept)
    assert len(bench.log()) == 24
    assert untimed(bench.log()) == untimed(read_jsonl(unbroken))


def test_a_damaged_line_is_decoded_again(bench):
    bench.run(*QUICK)
    samples = bench.folder / "samples.jsonl"
    samples.write_bytes(b"\0\0" + samples.read_bytes())
    assert "line 1 is damaged" in bench.run(*QUICK).err
    assert bench.row()["n"] == 3


@pytest.mark.parametrize(
    "damage", [slice(0), slice(200), b"[]", b'{"format_version": 1}', b"\0\xff"]
)
def test_a_damaged_run_json_is_set_aside_and_the_samples_are_kept(bench, damage):
    bench.run(*QUICK)
    samples, manifest = bench.log(), bench.folder / "run.json"
    identity = json.loads(manifest.read_bytes())["identity"]
    damaged = manifest.read_bytes()[damage] if isinstance(damage, slice) else damage
    manifest.write_bytes(damaged)
    report = bench.call("report", bench.root)
    assert (report.status, "The command that made the run repairs it" in report.err) == (1, True)
    assert "run.json was damaged" in bench.run(*QUICK).err
    assert (bench.log(), bench.row()["status"]) == (samples, "complete")
    assert json.loads(manifest.read_bytes())["identity"] == identity
    assert manifest.with_name("run.json.damaged").read_bytes() == damaged


def test_a_second_process_leaves_a_run_alone(bench):
    bench.run(*QUICK)
    before = bench.log()
    command = [*COMMAND, "run", "task=sudoku", "limit=9", f"output_dir={bench.root}"]
    with open_run(bench.folder):
        second = subprocess.run([*command, "model.device=cpu"], capture_output=True, text=True)
    assert (second.returncode, bench.log()) == (1, before)
    assert "Another process is working on" in second.stderr


def test_a_full_disk_loses_no_finished_item(bench, monkeypatch, tiny):
    model = scripted(tiny, answering(tiny, lambda prompt: "1234", 32))
    use_in_runs(monkeypatch, model)
    fsync = os.fsync

    def fills_up_in_the_fourth_line(descriptor):
        for samples in bench.root.glob("*/samples.jsonl"):
            if samples.with_name(RESERVE).exists() and samples.read_bytes().count(b"\n") > 3:
                os.truncate(samples, samples.stat().st_size - 30)
                raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    overrides = ("task=sudoku", "limit=9", "batch_size=3")
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", fills_up_in_the_fourth_line)
        outcome = bench.attempt(*overrides)
    assert outcome.status == 1
    assert "No space left on device" in outcome.err
    assert len(bench.log()) == 6  # the whole second batch had finished
    bench.run(*overrides)
    assert len(untimed(bench.log())) == len(bench.log()) == 9


def test_a_failed_item_is_not_scored_and_is_retried(bench, monkeypatch, tiny, tmp_path):
    rows = [{"question": each, "answer": "7"} for each in ("fine", "poison", "fine too")]
    overrides = (
        "task=gsm8k",
        f"task.data={write_jsonl(tmp_path / 'd.jsonl', rows)}",
        "gen_length=4",
    )

    def fragile(prompt):
        if "poison" in prompt:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return "7"

    use_in_runs(monkeypatch, scripted(tiny, answering(tiny, fragile, 4)))
    assert bench.attempt(*overrides, "batch_size=4").status == 1
    row = bench.row()
    assert (row["n"], row["accuracy"], row["errors"], row["status"]) == (2, 100, 1, "incomplete")
    assert "Out of memory" in bench.log("errors")[0]["error"]

    use_in_runs(monkeypatch, scripted(tiny, answering(tiny, lambda prompt: "8", 4)))
    bench.run(*overrides, "batch_size=4")
    row = bench.row()
    assert (row["n"], round(row["accuracy"]), row["errors"], row["status"]) == (
        3,
        67,
        0,
        "complete",
    )


def test_a_model_that_always_raises_gives_a_failed_run_and_no_score(bench, monkeypatch, tiny):
    use_in_runs(monkeypatch, scripted(tiny, lambda sequence: 1 / 0))
    assert bench.attempt(*QUICK).status == 1
    summary = bench.summary()
    assert summary["status"].tolist() == ["failed"]
    assert summary["accuracy"].isna().all()


def test_a_prompt_beyond_the_context_stops_a_sweep_before_any_work(bench):
    outcome = bench.attempt("-m", "limit=1", "gen_length=32,4090")
    assert (outcome.status, bench.folders) == (2, [])
    assert "exceeds the model's context of 4096" in outcome.err


def test_an_output_dir_that_cannot_be_made(bench):
    bench.root.write_text("a file")
    outcome = bench.attempt(*QUICK)
    assert outcome.status == 1
    assert "Cannot write to" in outcome.err


def test_a_run_from_a_later_release_is_left_out_by_name(bench):
    bench.run(*QUICK)
    (bench.root / "later").mkdir()
    (bench.root / "later" / "run.json").write_text('{"format_version": 99}')
    outcome = bench.call("report", bench.root)
    assert (outcome.status, "sudoku" in outcome.out) == (1, True)
    assert "format version 99" in outcome.err
