"""The graders on labelled spellings, on every reference solution, and on real answers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from commandline import read_jsonl
from isolation import use_sandbox

from dllm_bench import load_task
from dllm_bench.tasks.sudoku import solutions


def accuracy(values):
    values = list(values)
    return round(100 * sum(values) / len(values), 1)


@pytest.mark.parametrize("name", ["gsm8k", "math500", "sudoku", "countdown", "humaneval", "mbpp"])
def test_labelled_cases_with_their_judgement_calls(shared, name):
    task = load_task(name)
    cases = [each for each in read_jsonl(shared / "grader-cases.jsonl") if each["task"] == name]
    assert cases
    assert [c for c in cases if task.grade(c["row"], c["response"]).correct != c["correct"]] == []


@pytest.mark.parametrize("name", ["gsm8k", "math500", "sudoku", "countdown", "humaneval", "mbpp"])
def test_labelled_faults(shared, name):
    task = load_task(name)
    cases = [c for c in read_jsonl(shared / "faults/grader-cases.jsonl") if c["task"] == name]
    assert cases
    for case in cases:
        # Our judgement call differs here: a box that says nothing is ignored.
        expected = case["correct"] or case["kind"] == "cut-off-last-box"
        assert task.grade(case["row"], case["response"]).correct is expected, case


@pytest.mark.parametrize(
    ("name", "column", "count", "sandbox"),
    [
        ("gsm8k", "answer", 1319, None),
        ("math500", "solution", 500, None),
        ("humaneval", "canonical_solution", 164, "bubblewrap"),
        ("mbpp", "code", 500, "landlock"),  # the stricter sandbox
    ],
)
def test_every_reference_solution_passes(shared, name, column, count, sandbox, monkeypatch):
    use_sandbox(sandbox, monkeypatch)
    task = load_task(name, data=shared / "data" / name)
    rows = [item.row for item in task.select().items]
    with ThreadPoolExecutor(task.make_grader().concurrency) as pool:
        verdicts = list(pool.map(lambda row: task.grade(row, row[column]), rows))
    assert [each for each in verdicts if not each.correct] == []
    assert len(rows) == count


@pytest.mark.parametrize(
    ("name", "data", "count"),
    [
        ("sudoku", "sudoku_d1", 500),
        ("sudoku", "sudoku_d1/4x4_test_sudoku.csv", 500),
        ("sudoku", "sudoku_dream", 100),
        ("sudoku", "sudoku_dream/sudoku_4x4_4.jsonl", 100),
        ("countdown", "countdown_d1", 256),
        ("countdown", "countdown_dream", 992),
        ("countdown", "countdown_dream/cd5_test.jsonl", 992),
    ],
)
def test_public_puzzle_formats(shared, name, data, count):
    task = load_task(name, data=shared / "data" / data)
    rows = [item.row for item in task.select().items]
    assert len(rows) == count
    for row in rows:
        valid = solutions(row["puzzle"]) if name == "sudoku" else []
        for solution in filter(None, [*valid, row.get("solution")]):
            assert task.grade(row, solution).correct, row


def test_dreams_first_rows_are_its_shots_and_never_items(shared):
    file = shared / "data/countdown_dream/cd3_test.jsonl"
    [item] = load_task("countdown", data=file, shots=8).select(limit=1).items
    places = [item.prompt.index(row["output"]) for row in read_jsonl(file)[:8]]
    assert places == sorted(places)


def graded(shared, name, file):
    task, rows = load_task(name), read_jsonl(shared / "data" / name / "test.jsonl")
    return [
        (each, task.grade(rows[each["index"]], each["generation"].partition("<|eot_id|>")[0]))
        for each in read_jsonl(shared / "generations" / name / f"{file}.jsonl")
    ]


@pytest.mark.parametrize(("length", "ours", "flexible"), [(256, 79.0, 77.3), (512, 79.2, 77.1)])
def test_real_gsm8k_answers(shared, length, ours, flexible):
    verdicts = [v for _, v in graded(shared, "gsm8k", f"llada-8b-instruct_d1_len{length}")]
    assert accuracy(v.scores["lm_eval_flexible"] / 100 for v in verdicts) == flexible
    assert accuracy(v.scores["lm_eval_strict"] for v in verdicts) == 0
    assert accuracy(v.correct for v in verdicts) == ours


@pytest.mark.parametrize(("length", "ours", "stock"), [(256, 36.2, 36.4), (512, 40.4, 40.0)])
def test_real_math500_answers(shared, length, ours, stock):
    verdicts = [v for _, v in graded(shared, "math500", f"llada-8b-instruct_d1_len{length}")]
    assert accuracy(v.scores["math_verify"] / 100 for v in verdicts) == stock
    assert accuracy(v.correct for v in verdicts) == ours


def test_gpt3_labels(shared):
    pairs = graded(shared, "gsm8k", "gpt3_175b_verification")
    assert len(pairs) == 1319
    assert [each for each, verdict in pairs if verdict.correct != each["source_correct"]] == []


@pytest.mark.parametrize(("name", "subset"), [("gsm8k", "main"), ("mbpp", "full")])
def test_through_datasets_gives_the_same_items(shared, name, subset, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    folder = shared / "data" / name
    from_hub, from_files = (load_task(name, shots=2, **{key: folder}) for key in ("hub", "data"))
    assert from_hub.subset == subset
    assert from_hub.select(5) == from_files.select(5)
