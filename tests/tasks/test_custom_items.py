"""What a user's rows become: their columns, options, chats and answers."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import answering, scripted, use_in_runs

from dllm_bench import BenchError, load_task

LETTERED = "Red planet?\nA. Venus\nB. Mars\nC. Pluto"
PLANETS = ["Venus", "Mars", "Pluto"]


@pytest.fixture
def read(tmp_path):
    """The items, in the file's order, of CSV text or of rows saved as JSON Lines."""

    def items(content, name=None, **options):
        is_text = isinstance(content, str)
        path = tmp_path / (name or ("a.csv" if is_text else "a.jsonl"))
        path.write_text(content if is_text else "".join(json.dumps(r) + "\n" for r in content))
        return sorted(load_task("custom", data=path, **options).select().items, key=lambda i: i.id)

    return items


def planets(answer="B", **columns):
    return [{"question": "Red planet?", "answer": answer} | (columns or {"choices": PLANETS})]


def pairs(items):
    return [(item.prompt, item.row["answer"]) for item in items]


def chat(*turns):
    return [{"role": role, "content": text} for role, text in turns]


@pytest.mark.parametrize(
    "content",
    [
        *(
            f"question,{header},answer\nRed planet?,Venus,Mars,Pluto,,B\n"
            for header in (
                "A,B,C,D",
                "(a),(b),(c),(d)",
                "Option A,Option B,Option C,Option D",
                "choice1,choice2,choice3,choice4",
                "ending0,ending1,ending2,ending3",
                "opa,opb,opc,opd",
                "answer_a,answer_b,answer_c,answer_d",
            )
        ),
        *(
            planets(options=each)
            for each in (
                PLANETS,
                json.dumps(PLANETS),
                repr(PLANETS),
                "['Venus' 'Mars'\n 'Pluto']",
                "Venus | Mars | Pluto",
                "A) Venus B) Mars C) Pluto",
                ["(A) Venus", "(B) Mars", "(C) Pluto"],
                {"b": "Mars", "a": "Venus", "c": "Pluto"},
                "{'A': 'Venus', 'B': 'Mars', 'C': 'Pluto'}",
                {"text": PLANETS, "label": ["A", "B", "C"]},
                [{"label": k, "text": text} for k, text in zip("ABC", PLANETS, strict=True)],
            )
        ),
        *(planets(answer) for answer in ("mars", "B. Mars", "Option B")),
        planets(2, option1="Venus", option2="Mars", option3="Pluto"),
        [{"question": LETTERED, "choices": PLANETS, "answer": "Mars"}],
        [{"question": "Red planet?", "choices": PLANETS, "answerKey": "B"}],
    ],
)
def test_options_are_lettered_once_however_they_are_written(read, content):
    [item] = read(content, grader="choice")
    assert (item.prompt, item.row["answer"]) == (LETTERED, "B")
    grade = load_task("custom", grader="choice").grade
    assert [grade(item.row, r).correct for r in ("B", "Mars", "Venus")] == [True, True, False]


def test_a_row_whose_options_are_shown_already_is_stored_as_it_is(read):
    row = {"prompt": "Red planet? (a) Venus (b) Mars (c) Pluto", "choices": PLANETS, "answer": "b"}
    assert read([row], grader="choice")[0].row == row
    row["prompt"] = "Red planet?"
    [item] = read([row], grader="choice", prompt="{{ prompt }} {{ choices | join('/') }}")
    assert (item.prompt, item.row) == ("Red planet? Venus/Mars/Pluto", row)


def test_options_reach_a_template_that_names_the_column(read):
    assert (
        read(planets(), grader="choice", prompt="Q: {{ question }}")[0].prompt == f"Q: {LETTERED}"
    )


@given(st.lists(st.integers(0, 2), min_size=1, max_size=4), st.integers(0, 1))
def test_an_index_is_read_right_or_refused(tmp_path_factory, places, first):
    path = tmp_path_factory.getbasetemp() / "indices.json"
    path.write_text(json.dumps([planets(place + first)[0] for place in places]))

    def letters(**options):
        items = load_task("custom", data=path, grader="choice", **options).select().items
        return {int(item.id): item.row["answer"] for item in items}

    right = {at: "ABC"[place] for at, place in enumerate(places)}
    if 2 * first in places:  # a 0, or a 3 among three options, shows where counting starts
        assert letters() == right
    else:
        with pytest.raises(BenchError, match=r"row 1: .*ambiguous.*task\.answer_format="):
            letters()
        assert letters(answer_format=f"index_from_{first}") == right


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"prompt": chat(("user", "3+4?")), "answer": 7}, "3+4?"),
        ({"prompt": json.dumps(chat(("user", "3+4?"))), "answer": 7}, "3+4?"),
        ({"messages": chat(("user", [{"type": "text", "text": "3+4?"}])), "answer": 7}, "3+4?"),
        ({"messages": chat(("user", "3+4?"), ("assistant", "7"))}, "3+4?"),
        ({"messages": chat(("user", "3+4?"), ("assistant", "It is 7.")), "answer": 7}, "3+4?"),
        ({"conversations": [{"from": "human", "value": "3+4?"}], "answer": 7}, "3+4?"),
        ({"input": chat(("system", "Add."), ("user", "3+4?")), "ideal": 7}, "Add.\n\n3+4?"),
        (
            {"messages": chat(("user", "1+1?"), ("assistant", "2"), ("user", "+5?")), "answer": 7},
            "User: 1+1?\n\nAssistant: 2\n\nUser: +5?",
        ),
        ({"prompt": '{"role": "cook"}', "answer": 7}, '{"role": "cook"}'),
        ({"prompt": "3+4?", "answer": 7, "examples": [{"prompt": "1+1?", "answer": 2}]}, "3+4?"),
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_one_row_is_one_item(read, name, row, prompt):
    assert pairs(read([row], name)) == [(prompt, "7")]


def test_a_text_file_holds_a_prompt_a_line(read, caplog):
    prompts = ["[WP] It rains, at last.", "Name a problem, text, or riddle."]
    content = "\n\n".join(prompts)
    assert [item.prompt for item in read(content, "a.txt", grader="story")] == prompts
    assert not caplog.text
    assert pairs(read(content, "a.txt")) == [(prompt, None) for prompt in prompts]
    assert "no answers" in caplog.text
    assert pairs(read([{"messages": chat(("user", "Hello"))}])) == [("Hello", None)]
    with pytest.raises(BenchError, match="no header line"):
        read("frage\tantwort\n3+4?\t7\n", "a.txt")


def test_prompts_without_answers_give_a_speed_and_no_accuracy(bench, monkeypatch, tiny, tmp_path):
    use_in_runs(monkeypatch, scripted(tiny, answering(tiny, lambda prompt: "42", 4)))
    (tmp_path / "a.txt").write_text("3+4?\n5+6?\n")
    bench.run("task=custom", f"task.data={tmp_path}/a.txt", "gen_length=4")
    assert [verdict["correct"] for verdict in bench.log("verdicts")] == [None, None]
    assert bench.row()["tps"] > 0


@pytest.mark.parametrize(
    "answer",
    [
        "x",
        "abc",
        "pi",
        "sqrt(2)",
        "sin x",
        "5 apples",
        "½",
        "θ",
        r"\text{even}",
        "So\nu = 3\n#### 3",
    ],
)
def test_values_that_look_like_words_are_read(read, answer):
    prompt = "Costs $5\ne.g. for $3:\n\tan apple\neq = 1"
    assert pairs(read([{"prompt": prompt, "answer": answer}])) == [(prompt, answer)]


def answered(answer):
    return [{"prompt": "a", "answer": 1}, {"prompt": "b", "answer": answer}]


@pytest.mark.parametrize(
    ("content", "grader", "message"),
    [
        ("question,answer,label\na,1,0\nb,,1\n", "maths", "line 3: no value for answer"),
        ("question,answer,label\na,,0\n", "maths", "line 2: no value for answer"),
        ("prompt,text,answer\na,b,1\n,c,2\n", "maths", "line 3: no value for prompt"),
        ("question,target,label\na,1,\nb,,2\n", "maths", "line 3: .*task.answer_column="),
        ("question,conversation\na,1\n", "maths", "line 2: no value for answer"),
        (answered(float("nan")), "exact", "line 2: no value for answer"),
        *(
            (answered(words), "maths", "line 2: .*task.grader=exact")
            for words in ("Oslo", "no", True, "Ada King", "Осло", "So the sum is $x=4$.", "東京")
        ),
        *(
            (answered(latex), "maths", "line 2: .*control character")
            for latex in ("\frac{3}{4}", "2\times3", "\beta", "x\ne 1", "\rho", "\tan x", "1\x00")
        ),
        ("question,answer\na,\frac{3}{4}\n", "maths", "line 2: .*control character"),
        (answered("\text{Oslo}"), "exact", "line 2: .*control character"),
        ([{"prompt": "$1 \times 2$?", "answer": 2}], "maths", r"line 1: its prompt .*\\times"),
        (answered("cut \ud83c"), "exact", "line 2: .*half of a character"),
        ([{"prompt": "a", "answer": 1, "note": ["\udf89"]}], "maths", "line 1: .*half of a"),
        ([{"prompt": "a", "shots": answered(2)}], "maths", "line 1: no value for answer"),
        ([{"messages": chat(("system", "a")), "answer": 1}], "maths", "line 1: .*user turn"),
        ([{"messages": chat(("tool", "a")), "answer": 1}], "maths", "line 1: .*role 'tool'"),
        ([{"messages": chat(("user", [{"image": "a"}])), "answer": 1}], "maths", "not text"),
        ([{"messages": chat(("user", "a")), "result": 1}], "maths", "task.answer_column="),
        (planets(), "maths", "line 1: .*task.grader=choice"),
        (planets("D"), "choice", "line 1: .*does not name one of its 3 options"),
        (planets(0, choices=[5, 0]), "choice", "line 1: .*ambiguous.*answer_format=text"),
        (planets(A="Venus", B="", C="Pluto"), "choice", "line 1: its option B is empty"),
        (planets(choices="Venus, Mars"), "choice", "line 1: .*cannot be told apart"),
        (planets(question=LETTERED, choices=PLANETS[::-1]), "choice", "line 1: .*another order"),
    ],
)
def test_a_row_that_would_be_misread_is_refused(read, content, grader, message):
    with pytest.raises(BenchError, match=message):
        read(content, grader=grader)
