"""What a grader is shown: no thinking, and nothing after a stop string."""

from functools import cache

import pytest
from commandline import read_jsonl

from dllm_bench import BenchError, load_task

usual_task = cache(load_task)

OWN_GRADER = """from dllm_bench import Grader, Verdict


class Echo(Grader):
    def grade(self, row, response):
        return Verdict(True, response)


class Broken(Grader):
    def grade(self, row, response):
        return first_word(response)


def first_word(text):
    return text.split()[0]
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    module = f"graders_of_{tmp_path.name}"
    (tmp_path / f"{module}.py").write_text(OWN_GRADER)
    monkeypatch.syspath_prepend(tmp_path)
    return module


@pytest.mark.parametrize(
    "form",
    [
        "<think>\n{label} how many? 5*7</think>\nIt is 35.",
        "There are 5.\n{label} how many?</think>It is 35.",
        "<|channel>thought\n5 weeks\n{label} how many?<channel|>35",
        "<think>5</think>\n{label} How many days?\nIt is 35.",
        "<reasoning>5 weeks.\n{label} days? We have 7</reasoning><answer>35</answer>",
        "Let's work it out.\n\n{label} How many days?\nIt is 35.",
        "### Step 1: Read\n{label} How many days?\nIt is 35.",
        "**Given:** 5 weeks\n**{label}** How many days?\n\\boxed{{35}}",
        "Answer:\n{label} How many days?\nIt is 35.",
        "Given: 5 weeks\n{label} How many days?\nIt is 35.",
        "1. We have 5 weeks.\n2. {label} How many days?\nIt is 35.",
        "The answer is 30.\nBack to the {label} it has 5 weeks. \\boxed{{35}}",
        "5*7 gives 35.\n\n{label} How many hours?\n\\boxed{{24}}",
        "\\boxed{{35}}\n{label} How many hours?\n\\boxed{{24}}",
        "<think>5*7</think>35\n{label} Hours?\n<think>a day</think>\\boxed{{24}}",
    ],
)
@pytest.mark.parametrize(("name", "label"), [("gsm8k", "Question:"), ("math500", "Problem:")])
def test_only_an_invented_problem_is_cut(name, label, form):
    assert usual_task(name).grade({"answer": "35"}, form.format(label=label)).extracted == "35"


@pytest.mark.parametrize(
    "next_problem", [" Question:", "Question:", "\n**Question:**", "\n### Next Question:", "\nQ:"]
)
def test_after_a_stated_answer_a_label_in_any_dress_ends_it(next_problem):
    response = f"So \\boxed{{35}}.{next_problem} How many hours? \\boxed{{24}}"
    assert usual_task("gsm8k").grade({"answer": "35"}, response).correct


def test_a_heading_with_an_answer_of_its_own_is_another_problem():
    response = "I get 35.\n\n**Question:** How many hours?\n**Answer:** 24"
    assert usual_task("gsm8k").grade({"answer": "35"}, response).correct


def test_lm_evals_columns_stop_where_lm_eval_does():
    verdict = usual_task("gsm8k").grade({"answer": "35"}, "<think>1</think>See the Question: 35")
    assert (verdict.correct, verdict.scores["lm_eval_flexible"]) == (True, 0)
    verdict = usual_task("gsm8k").grade({"answer": "35"}, "<think>#### 35</think>Who knows?")
    assert verdict.scores == {"lm_eval_strict": 0, "lm_eval_flexible": 0}


@pytest.mark.parametrize(
    ("name", "options", "row", "answer"),
    [
        ("gsm8k", {}, {"answer": "24"}, "24"),
        ("custom", {"grader": "exact"}, {"answer": "24"}, "24"),
        ("custom", {"grader": "contains"}, {"answer": "24"}, "24"),
        ("custom", {"grader": "choice"}, {"answer": "B"}, "B"),
        ("sudoku", {}, {"puzzle": "3102200002100320"}, "3142243142131324"),
        ("countdown", {}, {"numbers": [3, 4], "target": 7}, "3 + 4"),
        ("running_totals", {}, {"start": 1, "changes": [2]}, "a: 3"),
        ("mbpp", {"allow_unsandboxed": True}, {"test_list": ["assert f()"]}, "f = lambda: 1"),
    ],
)
def test_every_grader_reads_past_thinking_and_reasoning(name, options, row, answer):
    task = load_task(name, stop=["END"], **options)
    assert task.grade(row, f"<think>END of it</think>\n{answer}\nEND 4").correct
    assert task.grade(row, f"<reasoning>there are 4</reasoning><answer>{answer}</answer>").correct
    assert not task.grade(row, f"<think>{answer}</think>I cannot tell.").correct
    assert not task.grade(row, f"<think>{answer}").correct


def test_a_users_grader_sees_no_thinking_and_its_old_verdicts_are_stale(own):
    task = load_task("gsm8k", grader=f"{own}.Echo", stop=["Note:"])
    assert task.grade({"answer": "1"}, "<think>Note: a</think>\n\nb Note: c").extracted == "b "
    assert task.grading_settings() != {"grader": task.grader, "stop": task.stop}


def test_an_error_in_a_users_grader_names_its_file_and_line(own, tmp_path):
    with pytest.raises(BenchError, match=rf"IndexError.*{own}.py:15, `return text.*{own}.py:11\)"):
        load_task("gsm8k", grader=f"{own}.Broken").grade({"answer": "1"}, "")
    (tmp_path / "unfinished_grader.py").write_text("import re\nLIMIT = 1 / 0\n")
    with pytest.raises(BenchError, match=r"ZeroDivisionError.*unfinished_grader.py:2, [^,]*\)"):
        load_task("gsm8k", grader="unfinished_grader.Any").chosen_grader()


def test_labelled_letters_and_stops_with_their_judgement_calls(shared):
    cases = read_jsonl(shared / "faults/letters-and-stops.jsonl")
    assert cases
    for case in cases:
        verdict = usual_task(case["task"]).grade(case["row"], case["response"])
        assert verdict.correct is case["correct"], case
