"""`dllm-bench import`: another code base's answers as a run."""

import csv
import json

import pandas as pd
import pytest
from commandline import read_jsonl, write_jsonl

from dllm_bench import BenchError, load_results, load_task
from dllm_bench.runs.importing.matching import Matcher
from dllm_bench.runs.importing.rows import FileOptions, read_answers

QUESTIONS = [f"What is {number} + 2?" for number in (1, 11, 3, 4, 5, 6)]
RIGHT = ["3", "13", "5", "6", "7", "8"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rows = [{"question": q, "answer": f"#### {a}"} for q, a in zip(QUESTIONS, RIGHT, strict=True)]
    return write_jsonl(tmp_path_factory.mktemp("data") / "test.jsonl", rows)


@pytest.fixture(scope="module")
def matcher(data):
    task = load_task("gsm8k", data=str(data))
    return Matcher(task, task.select())


def matched(matcher, file, **options):
    rows = matcher.responses(read_answers(file, FileOptions(**options)))
    return {id: row.response for id, row in rows.items()}


def logged(index, response, filter, doc_id=None):
    """A line of lm-eval's `--log_samples`."""
    doc = {"question": QUESTIONS[index], "answer": RIGHT[index]}
    line = {"doc_id": index if doc_id is None else doc_id, "doc": doc, "target": RIGHT[index]}
    return line | {"resps": [[response]], "filtered_resps": ["[invalid]"], "filter": filter}


@pytest.mark.parametrize(
    "rows",
    [
        [{"id": 1, "response": "x"}],
        [{"Index": 1.0, "Generation": "x", "answer": "13"}],
        [{"question": "what is 11+2 ?", "completion": ["x"]}],
        [{"idx": "1", "prompt": f"Q: {QUESTIONS[1]} Box it.", "output": "x"}],
        [{"prompt": f"{QUESTIONS[3]} 6\n{QUESTIONS[1]}", "text": "x"}],
        [{"prompt": [{"role": "user", "content": QUESTIONS[1]}], "response": "x"}],
        [logged(1, "x", "strict-match", doc_id=0), logged(1, "x", "flexible-extract", doc_id=0)],
    ],
)
def test_a_row_finds_its_item(matcher, tmp_path, rows):
    assert matched(matcher, write_jsonl(tmp_path / "a.jsonl", rows)) == {"1": "x"}


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"index": 6}, "line 2: its index, '6', matches no item.* from 0 to 5"),
        ({"index": -1}, "line 2: its index"),
        ({"id": "gsm8k-1"}, "line 2: its id, 'gsm8k-1', matches no item"),
        ({"question": "What is 1 - 2?"}, "line 2: its question"),
        ({"question": QUESTIONS[0]}, "line 2: item 0 already has an answer, in .*line 1"),
        ({"index": 2, "question": QUESTIONS[1]}, "line 2: .*item 1.*item 2.*question_column="),
        ({"index": 2, "response": ["a", "b"]}, "line 2: it holds 2 values"),
        ({"index": 2, "output": "y"}, "response_column="),
    ],
)
def test_a_row_that_cannot_be_placed_is_refused_with_its_line(matcher, tmp_path, second, message):
    rows = [{"index": 0, "response": "x"}, {"response": "y"} | second]
    with pytest.raises(BenchError, match=message):
        matched(matcher, write_jsonl(tmp_path / "a.jsonl", rows))


def test_two_answers_in_lm_evals_log_are_refused(matcher, tmp_path):
    rows = [logged(1, "x", "strict-match"), logged(1, "y", "flexible-extract")]
    with pytest.raises(BenchError, match="line 2: item 1 already has an answer"):
        matched(matcher, write_jsonl(tmp_path / "a.jsonl", rows))


def test_a_table_keeps_indentation_and_empty_responses(matcher, tmp_path):
    with (tmp_path / "a.csv").open("w") as file:
        rows = [["row", "index", "said"], [2, 9, "    a = 1\n    return a"], [3, 9, ""]]
        csv.writer(file).writerows(rows)
    found = matched(matcher, tmp_path / "a.csv", index_column="Row", response_column="said")
    assert found == {"2": "    a = 1\n    return a", "3": ""}


def test_generated_items_have_no_index(tmp_path):
    task = load_task("sudoku", size=2)
    file = write_jsonl(tmp_path / "a.jsonl", [{"index": 0, "response": "x"}])
    with pytest.raises(BenchError, match=r"generates its items.*task\.data="):
        matched(Matcher(task, task.select()), file)


def test_imports_are_graded_paired_compared_and_never_timed(bench, data, tmp_path, no_figures):
    task = ["task=gsm8k", f"task.data={data}", "model=tiny_masked"]

    def imported(name, responses, *more):
        rows = [{"index": index, "response": text} for index, text in responses.items()]
        file = write_jsonl(tmp_path / "answers.jsonl", rows)
        return bench.call("import", file, *task, f"name={name}", f"output_dir={bench.root}", *more)

    assert "answers 2 of the task's 6 items" in imported("full", {5: "8", 0: "3"}).out
    assert imported("full", {0: "3", 1: "13", 2: "5", 3: "6", 4: "0"}).status == 0
    refused = imported("full", {4: "7"})
    assert (refused.status, "already has another answer to item 4" in refused.err) == (1, True)
    assert imported("fast", {0: "3", 1: "0", 2: "", 3: "6"}, "baseline=full").status == 0
    bench.run(*task, "decoder=vanilla", "gen_length=16", "limit=3")

    assert bench.call("report", bench.root).status == 0
    rows = pd.read_csv(bench.root / "summary.csv").set_index("decoder")
    assert rows.loc[["full", "fast"], "accuracy"].tolist() == pytest.approx([500 / 6, 50])
    assert rows.loc[["full", "fast"], "paired_n"].tolist() == [3, 4]
    assert rows.loc["fast", "accuracy_change"] == -50
    counts = ["tpf", "tps", "speedup", "throughput", "passes", "cut_off_rate", "same_as_baseline"]
    assert rows.loc[["full", "fast"], counts].isna().all(axis=None)
    assert "fast (imported)" in (bench.root / "tables/sweep.md").read_text()
    assert len(load_results(bench.root, items=True)) == 13

    fast, full, ours = bench.folders
    changes = bench.call("diff", full, fast).out
    assert "Lost (right only in A): 2" in changes
    assert ["decoder", "full", "fast"] in map(str.split, changes.splitlines())
    assert "Items in common: 3" in bench.call("diff", ours, full).out
    assert bench.call("show", full).status == 2
    assert bench.call("regrade", bench.root, "task.stop=['3']").status == 0
    assert json.loads((full / "run.json").read_text())["changed"]["task.stop"] == ["3"]


def test_real_answers_get_the_verdicts_of_grading_them_directly(bench, shared, tmp_path):
    rows = read_jsonl(shared / "generations/gsm8k/llada-8b-instruct_d1_len256.jsonl")[-60:]
    file = write_jsonl(tmp_path / "d1.jsonl", rows)
    data = shared / "data/gsm8k"
    bench.call("import", file, "task=gsm8k", f"task.data={data}", f"output_dir={bench.root}")
    task, items = load_task("gsm8k"), read_jsonl(data / "test.jsonl")
    direct = {str(row["index"]): task.grade(items[row["index"]], row["generation"]) for row in rows}
    stored = {line["id"]: line["correct"] for line in bench.log("verdicts")}
    assert stored == {id: verdict.correct for id, verdict in direct.items()}
    assert 0 < sum(stored.values()) < 60
