"""All of a user's question reaches the prompt, or they are told; and it is never shown solved."""

import json
import re
import shlex

import pytest
from commandline import write_jsonl

from dllm_bench import BenchError, load_task
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.hashing import digest
from dllm_bench.tasks.files import read_file, stream_file

ALPACA = [
    {"instruction": "Multiply.", "input": "3 and 5", "output": "15"},
    {"instruction": "Count to two.", "input": None, "output": "2"},
]


@pytest.fixture
def make(tmp_path):
    def task(rows, name="custom", **options):
        if isinstance(rows, str):
            (tmp_path / "a.csv").write_text(rows)
            return load_task(name, data=tmp_path / "a.csv", **options)
        return load_task(name, data=write_jsonl(tmp_path / "a.jsonl", rows), **options)

    return task


def prompts(task):
    return [item.prompt for item in sorted(task.select().items, key=lambda item: item.id)]


@pytest.mark.parametrize(
    ("row", "options", "unused"),
    [
        ({"passage": "Six hens.", "question": "How many?", "answer": 6}, {}, "passage"),
        ({"prompt": "How many?", "input": [1, 5], "answer": 6}, {}, "input"),
        ({"Body": "Six hens.", "Question": "How many?", "Answer": 6}, {"name": "gsm8k"}, "body"),
        (ALPACA[0], {"prompt_column": "instruction"}, "input"),
        ({"question": "How many?", "a": "x", "answer": 6}, {"prompt": "{{ a }}"}, "question"),
        (
            {"prompt": "One.", "test_list": ["assert f()"], "test": "assert f() == 1", "code": "f"},
            {"grader": "code"},
            "test",
        ),
    ],
)
def test_a_column_that_is_left_out_is_named_with_the_first_prompt(
    make, caplog, row, options, unused
):
    [prompt] = prompts(make([row], **options))
    assert f"not shown the columns {unused}." in caplog.text
    assert repr(prompt) in caplog.text


def test_ids_options_and_columns_of_the_template_are_not_named(make, caplog):
    row = {"idx": 1, "unique_id": "x", "story": "A hen.", "question": "Who?", "note": " "}
    row |= {"choices": ["hen", "fox"], "answer": "hen"}
    task = make([row], grader="choice", prompt="{{ story }} {{ prompt }}")
    assert (prompts(task), caplog.text) == (["A hen. Who?\nA. hen\nB. fox"], "")


def test_the_advice_for_two_parts_of_a_prompt_works_as_it_is_printed(make, caplog):
    task = make(ALPACA)
    with pytest.raises(BenchError) as refusal:
        task.select()
    [advice] = shlex.split(re.search("'task.prompt=.*'", str(refusal.value))[0])
    [spec] = resolve_runs(["task=custom", f"task.data={task.data}", advice])
    assert (prompts(spec.task), caplog.text) == (["Multiply. 3 and 5", "Count to two. "], "")


def test_a_template_may_name_columns_of_any_name(make):
    task = make("Left,Right,Answer\n3,5,15\n", prompt="{{ left }} * {{ right }}?")
    assert prompts(task) == ["3 * 5?"]


@pytest.mark.parametrize("grader", ["exact", "contains"])
@pytest.mark.parametrize(
    "rows",
    [
        "question,answer\nWhere?,\"['Chennai', 'Madras']\"\n",
        [{"question": "Where?", "answer": ["Chennai", "Madras"]}],
    ],
)
def test_a_list_of_answers_is_refused_until_its_meaning_is_given(make, rows, grader):
    with pytest.raises(BenchError, match=r"line \d: .*task.list_answers=any"):
        make(rows, grader=grader).select()
    task = make(rows, grader=grader, list_answers="any")
    [item] = task.select().items
    verdicts = [task.grade(item.row, each) for each in ("Chennai", "Madras", "Delhi")]
    assert [verdict.correct for verdict in verdicts] == [True, True, False]
    assert verdicts[-1].expected == "Chennai or Madras"
    task = make(rows, grader=grader, list_answers="text")
    assert [task.grade(item.row, r).correct for r in (item.row["answer"], "Madras")] == [
        True,
        False,
    ]


def test_a_shot_shows_one_alias_and_an_interval_is_no_list(make):
    rows = [{"question": "A?", "answer": ["1/2", "0.5"]}, {"question": "B?", "answer": "3"}]
    assert prompts(make(rows, shots=1, list_answers="any"))[1] == "A?\n1/2\n\nB?"
    assert prompts(make([{"question": "Range?", "answer": "[2, 5]"}])) == ["Range?"]


def test_choice_without_options_is_refused_unless_it_is_meant(make):
    rows = "question,answer\nSay B for red.,B\n"
    with pytest.raises(BenchError, match=r"line 2: no options.*task.allow_no_options=true"):
        make(rows, grader="choice").select()
    allowed = make(rows, grader="choice", allow_no_options=True)
    assert prompts(allowed) == ["Say B for red."]
    assert allowed.prompt_settings() == make(rows, grader="choice").prompt_settings()
    rows = "question,list,answer\nRed?,A) sky B) Mars,B\n"
    assert prompts(make(rows, grader="choice", prompt="{{ prompt }} {{ list }}"))


def test_a_guess_at_damaged_latex_is_a_warning_at_most(make, caplog):
    sound = ["Let $m = 4,\ni = 2$.", "def f():\n\tfrac = 1"]
    assert prompts(make([{"prompt": each, "answer": 1} for each in sound])) == sound
    assert not caplog.text
    assert prompts(make([{"prompt": "If $a \neq 0$?", "answer": 1}])) == ["If $a \neq 0$?"]
    assert "\\neq was probably meant" in caplog.text
    damaged = [{"prompt": "$\frac{1}{2}$?", "answer": 1}]
    with pytest.raises(BenchError, match=r"task\.allow_control_characters=true"):
        make(damaged).select()
    assert prompts(make(damaged, allow_control_characters=True)) == [damaged[0]["prompt"]]


def test_a_copy_of_an_item_under_another_id_is_not_its_shot(make):
    rows = [{"id": at, "prompt": f"Sum {at % 3}?", "answer": "7"} for at in range(6)]
    for count, keeps_its_hash in ((6, False), (3, True)):
        selection = make(rows[:count], shots=2).select()
        assert {item.prompt.count(item.row["prompt"]) for item in selection.items} == {1}
        assert (selection.data_hash == digest(rows[:count], rows[:count])) is keeps_its_hash


ROW = json.dumps({"question": "a\tb"})


@pytest.mark.parametrize(
    "text",
    [
        f"{ROW}\n{ROW}\n".replace("\\t", "\t"),
        f"{ROW} {ROW}",
        f"[{ROW},\n{ROW}]",
        f"{ROW}\n\n{{\n{ROW[1:]}",
        f'{{"data": [{ROW}, {ROW}]}}',
    ],
)
def test_json_lines_is_read_alike_whole_and_as_a_stream(tmp_path, text):
    path, columns = tmp_path / "a.jsonl", (("question",),)
    path.write_text(text)
    assert list(stream_file(path, columns)) == read_file(path, columns)
    assert [record.values for record in read_file(path, columns)] == [{"question": "a\tb"}] * 2
