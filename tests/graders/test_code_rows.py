"""Rows in the forms of sanitized MBPP, MBPP+ and HumanEval+, and names that two sides share."""

import pandas as pd
import pytest

from dllm_bench import BenchError, load_task

SIGNATURE = 'import math\n\ndef third(x):\n    """A third of x."""\n'
RIGHT, WRONG = "def third(x): return x / 3", "def third(x): return x"
INDIRECT = "def same(a, b): assert a == b\ndef check(candidate): same(candidate(6), 2)"


def verdicts(path, row, responses, name="custom"):
    frame = pd.DataFrame([row])
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)
    options = {"grader": "code"} if name == "custom" else {}
    task = load_task(name, data=path, shots=0, allow_unsandboxed=True, **options)
    [item] = task.select().items
    return [task.grade(item.row, response).correct for response in responses]


@pytest.mark.parametrize(("name", "file"), [("custom", "a.csv"), ("mbpp", "a.jsonl")])
def test_the_tests_imports_run(tmp_path, name, file):
    row = {"prompt": "A third.", "test_imports": ["from math import isclose"]}
    row["test_list"] = ["assert isclose(third(1), 0.3333333333333)"]
    assert verdicts(tmp_path / file, row, [RIGHT, WRONG], name) == [True, False]


def test_check_is_called_with_the_entry_point(tmp_path):
    row = {"prompt": SIGNATURE, "test": INDIRECT, "entry_point": "third"}
    responses = [RIGHT, "    return math.floor(x / 3)", WRONG]
    assert verdicts(tmp_path / "a.jsonl", row, responses) == [True, True, False]
    row["prompt"] = "Write third(x)."
    assert verdicts(tmp_path / "a.jsonl", row, [RIGHT, WRONG]) == [True, False]


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        (INDIRECT, "entry_point"),
        (f"{INDIRECT}\nassert third(0) == 0", "entry_point"),
        (INDIRECT.replace("check", "verify"), "no assertion of its tests would run"),
    ],
)
def test_assertions_behind_a_function_that_nothing_calls_are_refused(tmp_path, tests, message):
    with pytest.raises(BenchError, match=f"line 1: .*{message}"):
        verdicts(tmp_path / "a.jsonl", {"prompt": "A third.", "tests": tests}, [])


def test_the_tests_names_do_not_replace_the_answers(tmp_path):
    row = {"prompt": SIGNATURE, "test": f"PARTS = 'many'\n{INDIRECT}", "entry_point": "third"}
    helped = "PARTS = {}\ndef check(x): return x / PARTS\ndef third(x): return check(x)"
    disarming = f"def same(a, b): pass\ndef check(f): pass\n{WRONG}"
    responses = [helped.format(3), helped.format(4), disarming]
    assert verdicts(tmp_path / "a.jsonl", row, responses, "humaneval") == [True, False, False]


def test_an_answer_still_sees_what_the_tests_set_up():
    row = {"test_setup_code": "class Box: side = 2\nbox = 1", "test_list": ["assert size() == 2"]}
    response = "box = 0\ndef size(): return Box.side + box"
    assert load_task("mbpp", allow_unsandboxed=True).grade(row, response).correct
