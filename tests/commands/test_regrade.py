"""`regrade` loses no verdict, and does not let a stored run choose a secret, a host or code."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from commandline import read_jsonl, write_jsonl
from mock_judge import GOOD, KEY

from dllm_bench.graders.story import StoryGrader
from dllm_bench.graders.sudoku import SudokuGrader
from dllm_bench.hashing import digest
from dllm_bench.runs import verdict_log
from dllm_bench.runs.stored_task import task_for
from dllm_bench.store.folder import RunFolder

pytest_plugins = ["judge_fixtures"]
pytestmark = pytest.mark.usefixtures("clock")
EXAMPLES = Path(__file__).parents[2] / "examples"
LAST_LINE = ("--config-dir", EXAMPLES, "task.grader=last_line.LastLine")
COUNTING = """
from dllm_bench import Grader, Verdict

calls, faults = [], {}

class Counting(Grader):
    def grade(self, row, response):
        calls.append(response)
        if len(calls) in faults:
            raise faults[len(calls)]
        return Verdict(False, "counted")
"""


def regrade(bench, *overrides):
    return bench.call("regrade", bench.root, *overrides)


def snapshot(bench):
    return [(bench.folder / name).read_text() for name in ("verdicts.jsonl", "run.json")]


def edit_task(bench, **options):
    manifest = RunFolder(bench.folder).manifest
    task = manifest["config"]["task"]
    judge = {"judge": task["judge"] | options.pop("judge")} if "judge" in options else {}
    manifest["config"]["task"] = task | options | judge
    (bench.folder / "run.json").write_text(json.dumps(manifest))


@pytest.fixture(autouse=True)
def no_import_outlives_a_test(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("last_line", None)


@pytest.fixture
def counting(tmp_path, monkeypatch):
    """A user's grader, with the overrides that choose it."""
    folder = tmp_path / "own"
    folder.mkdir()
    (folder / "counting.py").write_text(COUNTING)
    monkeypatch.syspath_prepend(folder)
    module = __import__("counting")
    module.chosen = ("--config-dir", folder, "task.grader=counting.Counting")
    yield module
    del sys.modules["counting"]


@pytest.mark.parametrize("task", ["sudoku", "countdown"])
def test_a_grader_that_fails_replaces_no_verdict(bench, task):
    bench.run(f"task={task}", "limit=2")
    before = snapshot(bench)
    for outcome in (
        regrade(bench, *LAST_LINE),
        bench.attempt(f"task={task}", "limit=2", *LAST_LINE),
    ):
        assert outcome.status == 1
        assert f"failed on 2 of 2 answers, so the stored verdicts of {task}" in outcome.err
        assert "KeyError" in outcome.err
        assert snapshot(bench) == before


def test_the_table_names_the_grader_that_scored(bench, tmp_path):
    data = write_jsonl(tmp_path / "items.jsonl", [{"prompt": "1+1", "answer": "2"}])
    bench.run("task=custom", f"task.data={data}", "task.grader=exact", "gen_length=8")
    outcome = regrade(bench, *LAST_LINE)
    assert (outcome.status, "exact" in outcome.out) == (0, False)
    assert bench.row()["grader"] == "LastLine v1"
    assert "task.grader=last_line.LastLine" in bench.row()["options"]
    regrade(bench, "task.grader=maths")
    assert "task.grader" not in str(bench.row()["options"])


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ValueError])
def test_a_regrade_that_stops_halfway_changes_nothing_and_resumes(bench, counting, fault):
    bench.run("task=sudoku", "limit=4")
    before = snapshot(bench)
    counting.faults[4] = fault
    assert regrade(bench, *counting.chosen).status != 0
    assert snapshot(bench) == before
    assert regrade(bench, *counting.chosen).status == 0
    assert (len(counting.calls), bench.row()["grader"]) == (4 + 1, "Counting v1")


def test_going_back_to_an_earlier_grader_costs_nothing(bench, counting):
    bench.run("task=sudoku", "limit=2")
    first = snapshot(bench)
    regrade(bench, *counting.chosen)
    second = snapshot(bench)
    for _ in range(2):
        assert regrade(bench, "task.grader=null").status == 0
        assert snapshot(bench) == first
        assert regrade(bench, *counting.chosen).status == 0
        assert snapshot(bench) == second
    assert len(counting.calls) == 2
    assert len(bench.log("verdict_history")) == 4

    counting.faults[3] = ValueError
    assert regrade(bench, *counting.chosen).status == 1
    assert (len(counting.calls), snapshot(bench)) == (4, second)


def test_an_edit_to_a_built_in_grader_grades_again(bench, monkeypatch):
    bench.run("task=sudoku", "limit=1")
    [before] = bench.log("verdicts")
    monkeypatch.setattr(verdict_log, "code_hash", {SudokuGrader: "edited"}.get)
    bench.run("task=sudoku", "limit=1")
    assert bench.log("verdicts")[0]["grading"] != before["grading"]
    assert before in bench.log("verdict_history")


@pytest.fixture
def paid(bench, serve, stories, monkeypatch, tmp_path):
    """A run whose verdicts were paid for, in the form that has no `grading`. No key is left."""
    script = serve(GOOD)
    script.judge = (f"judge.base_url={script.url}", "judge.api_key_env=MY_KEY")
    script.command = (*stories, "limit=2", *script.judge)
    monkeypatch.setenv("MY_KEY", KEY)
    bench.run(*script.command)
    monkeypatch.delenv("MY_KEY")
    shutil.rmtree(tmp_path / "cache/dllm-bench/judge")
    settings = {"stop": [], "judge": [script.url, "gemini-3.5-flash-lite"]}
    lines = bench.log("verdicts")
    for line, item, sample in zip(lines, bench.log("items"), bench.log(), strict=True):
        line["of"] = digest(settings, item["row"], sample["text"])[:16]
        del line["grading"], line["judge_model"]
    write_jsonl(bench.folder / "verdicts.jsonl", lines)
    script.requests.clear()
    return script


def test_paid_verdicts_come_back_after_another_grader_with_no_key(bench, paid, counting):
    assert regrade(bench, *counting.chosen).status == 0
    assert bench.row()["grader"] == "Counting v1"
    assert regrade(bench, "task.grader=null").status == 0
    assert (bench.row()["coherence"], paid.requests) == (4, [])


def test_paid_verdicts_are_not_paid_for_again(bench, paid, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    bench.run(*paid.command)
    assert regrade(bench, *paid.judge).status == 0
    assert (bench.row()["status"], paid.requests) == ("complete", [])


def test_paid_verdicts_outlast_a_raised_version_with_no_key(bench, paid, monkeypatch):
    before = snapshot(bench)
    monkeypatch.setattr(StoryGrader, "version", 99)
    assert "keeps the verdicts of story_judge" in bench.run(*paid.command).err
    assert regrade(bench, *paid.judge).status == 1
    assert snapshot(bench)[0] == before[0]


def test_a_stored_run_chooses_no_host_and_no_secret(bench, paid, monkeypatch, tmp_path):
    (bench.folder / "verdicts.jsonl").unlink()
    for name in ("MY_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    edit_task(bench, judge={"cache_dir": str(tmp_path / "chosen"), "model": "${oc.env:MY_KEY}"})
    outcome = regrade(bench)
    assert (outcome.status, paid.requests) == (1, [])
    assert "name it with judge.base_url=" in outcome.err

    assert regrade(bench, f"judge.base_url={paid.url}").status == 0
    assert paid.requests
    assert KEY not in str(paid.requests)
    assert not (tmp_path / "chosen").exists()


def test_the_users_own_file_for_a_stored_judge_gives_the_key(bench, paid, monkeypatch, tmp_path):
    (bench.folder / "verdicts.jsonl").unlink()
    (tmp_path / "judge").mkdir()
    text = f"backend: openai\nbase_url: {paid.url}\napi_key_env: FOR_IT"
    (tmp_path / "judge/mine.yaml").write_text(text)
    monkeypatch.setenv("FOR_IT", "right")
    monkeypatch.setenv("MY_KEY", KEY)
    assert regrade(bench, "--config-dir", tmp_path).status == 0
    assert {key for key, _ in paid.requests} == {"Bearer right"}


def test_a_stored_run_chooses_no_download(bench, paid):
    edit_task(bench, judge={"backend": "transformers", "model": "someone/model"})
    assert "name it with judge.model=" in str(task_for(RunFolder(bench.folder), {})[1])


@pytest.mark.parametrize(
    "options",
    [
        {"_target_": "planted.Task"},
        {"grader": "planted.Grader"},
        {"_target_": "dllm_bench.tasks.lm_eval.LmEval", "include_path": "theirs"},
    ],
)
def test_a_stored_run_chooses_no_code(bench, options, tmp_path, monkeypatch):
    bench.run("task=sudoku", "limit=1")
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    edit_task(bench, **options)
    outcome = regrade(bench)
    assert (outcome.status, "cannot choose code to import" in outcome.err) == (1, True)
    assert not (tmp_path / "ran").exists()


def test_regrade_writes_through_no_link(bench, tmp_path):
    bench.run("task=sudoku", "limit=1")
    target = write_jsonl(tmp_path / "precious.jsonl", [{"id": "mine"}])
    (bench.folder / ".reserve").symlink_to(target)
    assert regrade(bench).status == 1
    assert read_jsonl(target) == [{"id": "mine"}]
