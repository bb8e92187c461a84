"""A judge with a rate limit and a daily quota, beside decoding."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pandas as pd
import pytest
from commandline import read_jsonl
from httpx2 import Response
from mock_judge import GOOD, FreeTier, completion, quota_error

from dllm_bench import load_task
from dllm_bench.graders import judge_pace
from dllm_bench.graders.judge_pace import Pace, PostponedError, asked_delay
from dllm_bench.runs import judging
from dllm_bench.runs.group import RunGroup
from dllm_bench.runs.judge_queue import JudgeQueue

pytest_plugins = ["judge_fixtures"]
TWO_RUNS = ("-m", "seed=0,1", "decoder.temperature=5")  # whose stories all differ


def judged(url, story="It opened.", **judge):
    task = load_task("writingprompts", judge={"base_url": url, **judge})
    return task.grade({"prompt": "A door."}, story)


@pytest.mark.parametrize(
    ("refusal", "seconds"),
    [
        (quota_error("Minute", 41.7), 42),
        ((429, {}, {"Retry-After": "300"}), 300),
        ((429, {}, {"retry-after-ms": "1500"}), 1.5),
        ((503, {}, {"Retry-After": "90"}), 90),
        ((429, {}, {"Retry-After": "soon"}), 2),
    ],
)
def test_the_judge_waits_as_long_as_its_service_asks(serve, clock, refusal, seconds):
    assert judged(serve(refusal, GOOD).url).scores["coherence"] == 4
    assert clock.now == seconds


def test_a_date_is_a_delay_too():
    date = format_datetime(datetime.now(UTC) + timedelta(hours=10), usegmt=True)
    assert asked_delay(Response(429, headers={"Retry-After": date})) / 3600 == pytest.approx(
        10, 0.1
    )


@pytest.mark.parametrize(
    ("refusal", "calls"),
    [
        (quota_error("Day", 7), 1),
        ((429, {"error": {"code": "insufficient_quota"}}), 1),
        ((429, {}, {"Retry-After": "40000"}), 1),
        (429, 6),
    ],
)
def test_a_used_up_quota_is_not_waited_for(serve, clock, refusal, calls):
    script = serve(refusal)
    with pytest.raises(PostponedError, match="quota"):
        judged(script.url)
    assert len(script.requests) == calls
    assert clock.now == (62 if calls > 1 else 0)  # longer than any limit by the minute


def test_calls_that_are_refused_together_make_one_pause_for_all(clock):
    pace = Pace(max_pauses=1)
    tickets = [pace.wait() for _ in range(8)]
    for ticket in tickets:
        pace.refused(ticket, Response(429, headers={"Retry-After": "20"}))
    ThreadPoolExecutor(1).submit(pace.wait).result()
    assert clock.now == 20


def test_a_wait_ends_when_the_command_does():
    stop = threading.Event()
    stop.set()
    with ThreadPoolExecutor(1, initializer=judge_pace.STOP.set, initargs=[stop]) as pool:
        assert isinstance(pool.submit(judge_pace.sleep, 600).exception(), PostponedError)


def test_threads_pay_once_for_a_story_that_they_share(serve):
    script = serve(GOOD)
    task = load_task("writingprompts", judge={"base_url": script.url})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(task.grade, [{"prompt": "A door."}] * 8, ["It opened."] * 8))
    assert len(script.requests) == 1


def test_the_model_that_really_judged_is_recorded_and_can_be_named_for_free(serve):
    script = serve((200, completion(GOOD, "successor-002")))
    for model in ("retired", "retired", "successor-002"):
        assert judged(script.url, model=model).judge_model == "successor-002"
    assert len(script.requests) == 1


def test_a_daily_quota_fails_nothing_and_later_commands_go_on(
    bench, serve, stories, clock, tmp_path
):
    tier = FreeTier(clock, per_minute=3, per_day=1 + 4)  # the first call is the test
    judge = (f"judge.base_url={serve(tier).url}", "judge.concurrency=1")

    def verdicts():
        shutil.rmtree(tmp_path / "cache/dllm-bench/judge")  # the runs alone must remember
        return [read_jsonl(folder / "verdicts.jsonl") for folder in bench.folders]

    outcome = bench.run(*TWO_RUNS, *stories, *judge)
    assert "still wait for the judge: 8. The judge's quota is used up" in outcome.err
    assert list(map(len, verdicts())) == [2, 2]
    assert (tier.refused, clock.now) == (2, 61)
    assert bench.summary()[["status", "errors"]].values.tolist() == [["ungraded", 0]] * 2

    tier.left_today = 4
    bench.run(*TWO_RUNS, *stories, *judge, "hours=1")
    assert list(map(len, verdicts())) == [4, 4]
    tier.left_today = 500
    assert bench.call("regrade", bench.root, *judge).status == 0
    assert {line["judge_model"] for lines in verdicts() for line in lines} == {"real-judge-001"}
    assert list(bench.summary()["status"]) == ["complete"] * 2
    paid = [story for _, story in tier.accepted if "lighthouse" not in story]
    assert len(paid) == len(set(paid)) == 12


def test_a_papers_table_waits_for_the_quota_and_the_same_command_completes_it(
    bench, serve, stories, clock, tmp_path, no_figures
):
    tier = FreeTier(clock, per_minute=15, per_day=1 + 2)
    paper = {
        "title": "Ours",
        "models": {"Small": "tiny_masked"},
        "tasks": {"Stories": {"task": "writingprompts", "score": "coherence"}},
        "methods": {"V": {"decoder": "vanilla"}},
        "columns": ["accuracy"],
    }
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/ours.yaml").write_text(json.dumps({"table1": paper}))
    command = ["reproduce", "-cd", tmp_path, "paper=ours", f"output_dir={bench.root}", "hours=1"]
    command += [*stories[1:], "trace_items=0", "speed_items=1", "model.device=cpu"]
    command.append(f"judge.base_url={serve(tier).url}")
    for status in ("ungraded", "complete"):
        outcome = bench.call(*command)
        assert outcome.status == 0, outcome.err
        assert list(pd.read_csv(bench.root / "tables/ours-table1.csv")["status"]) == [status]
        tier.left_today = 500


def test_a_quota_that_is_gone_before_the_run_does_not_stop_it(bench, serve, stories, clock):
    script = serve(quota_error("Day", 7))
    bench.run(*stories, f"judge.base_url={script.url}", "judge.concurrency=1")
    assert (bench.row()["status"], bench.row()["n"], len(script.requests)) == ("ungraded", 6, 2)


def test_no_round_waits_for_the_judge_in_its_process(bench, serve, stories, monkeypatch):
    """The judge replies only once the last round's last answer is stored."""
    all_decoded, stored, store = threading.Event(), [], RunGroup.store

    def counting(group, results):
        store(group, results)
        stored.extend(results)
        if len(stored) == 12:
            all_decoded.set()

    monkeypatch.setattr(RunGroup, "store", counting)
    script = serve(GOOD, lambda body: GOOD if all_decoded.wait(100) else 401)
    bench.run(*TWO_RUNS, *stories, "batch_size=2", "hours=1", f"judge.base_url={script.url}")
    assert list(bench.summary()["status"]) == ["complete"] * 2
    assert len(script.requests) == 1 + 12


def test_the_judge_is_not_waited_for_past_the_budget(bench, serve, stories, monkeypatch):
    monkeypatch.setattr(judging, "JudgeProcess", JudgeQueue)
    monkeypatch.setattr(judging, "SHORTEST_WAIT", 0.3)
    script = serve(GOOD, (429, {}, {"Retry-After": "800"}))
    outcome = bench.run(*stories, "limit=2", "hours=1e-6", f"judge.base_url={script.url}")
    assert "still wait for the judge: 2" in outcome.err
    assert (bench.row()["status"], bench.row()["errors"]) == ("ungraded", 0)


def test_a_server_on_this_machine_gets_no_call_during_a_timed_decode(
    bench, serve, stories, clock, monkeypatch
):
    script, calls, store = serve(GOOD), set(), RunGroup.store

    def counting(group, results):
        store(group, results)
        calls.add(len(script.requests))

    monkeypatch.setattr(RunGroup, "store", counting)
    bench.run(*TWO_RUNS, *stories, f"judge.base_url={script.url}")
    assert (calls, len(script.requests)) == ({1}, 1 + 12)


def test_the_death_of_the_judges_process_is_reported(bench, serve, stories, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys; sys.stdin.buffer.read(999); os._exit(1)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    outcome = bench.attempt(*stories, f"judge.base_url={serve(GOOD).url}")
    assert (outcome.status, "judge's process died" in outcome.err) == (1, True)
    assert len(bench.log()) == 6
