"""The prompts and verdicts of tasks in lm-eval's form."""

import pytest
from commandline import write_jsonl
from lm_eval_tasks import yaml_task

from dllm_bench import BenchError
from dllm_bench.hashing import digest

FRUIT = [
    {"q": f"Fruit {at}?", "a": name} for at, name in enumerate(["fig", "lime", "pear", "yuzu"])
]
GENERATIVE = {"doc_to_text": "Q: {{q}}\nA:", "doc_to_target": "a"}
CHOICE = {"output_type": "multiple_choice", "doc_to_text": "q", "doc_to_choice": "choices"}
CHOICE |= {"doc_to_target": "label"}


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")

    def task(splits, config, **options):
        files = {
            split: str(write_jsonl(tmp_path / f"{split}-{digest(rows)[:8]}.jsonl", rows))
            for split, rows in splits.items()
        }
        source = {"dataset_path": "json", "dataset_kwargs": {"data_files": files}}
        return yaml_task(tmp_path, monkeypatch, source | config, **options)

    return task


def hash_of_uncorrected_prompts(task):
    """The data's hash as format 1 first stored it."""
    [(name, loaded)] = task._tasks.items()
    keys = ("description", "doc_to_text", "doc_to_choice", "doc_to_target", "gen_prefix")
    templates = [loaded.config[key] for key in keys if isinstance(loaded.config[key], str)]
    docs = {str(at): (name, doc) for at, doc in enumerate(loaded.task_docs)}
    examples = loaded.sampler.df if task.shots else []
    return digest(docs, [[loaded.VERSION, templates, task.shots or 0, examples]])


def test_thinking_is_removed_before_the_tasks_stop_strings_and_filters(make):
    task = make({"test": FRUIT[:1]}, GENERATIVE | {"generation_kwargs": {"until": ["\n"]}})
    [item] = task.select().items
    responses = ["<think>hm\nlime?</think>\n\nfig", "hm</think> fig", "<think>fig", "fig</think>no"]
    verdicts = [task.grade(item.row, response) for response in responses]
    assert [verdict.correct for verdict in verdicts] == [True, True, False, False]
    assert verdicts[-1].expected == "fig"


@pytest.mark.parametrize(
    ("splits", "config", "is_corrected"),
    [
        ({"test": FRUIT}, {}, True),
        ({"test": FRUIT}, {"fewshot_config": {"sampler": "first_n"}}, True),
        ({"test": FRUIT, "train": FRUIT}, {"training_split": "train"}, True),
        (
            {"validation": FRUIT},
            {"test_split": None, "validation_split": "validation", "fewshot_split": "validation"},
            True,
        ),
        (
            {"test": [row | {"id": at} for at, row in enumerate(FRUIT * 2)]},
            {"fewshot_split": "test"},
            True,
        ),
        ({"test": FRUIT}, {"fewshot_split": "test"}, False),
        ({"test": FRUIT[:1], "train": FRUIT[1:]}, {"training_split": "train"}, False),
    ],
)
def test_an_item_is_never_its_own_shot(make, splits, config, is_corrected):
    task = make(splits, GENERATIVE | config, shots=3)
    selection = task.select()
    for item in selection.items:
        assert (item.prompt.count("Q: "), item.prompt.count(item.row["doc"]["q"])) == (4, 1)
    assert task.select(1).data_hash == selection.data_hash
    assert (selection.data_hash != hash_of_uncorrected_prompts(task)) is is_corrected


def test_too_few_other_items_are_refused(make):
    with pytest.raises(BenchError, match="only 3 examples besides the item"):
        make({"test": FRUIT}, GENERATIVE, shots=4).select()


def asked(make, questions):
    rows = [{"q": question, "choices": choices, "label": 2} for question, choices in questions]
    task = make({"test": rows}, CHOICE, choice_instruction="")
    selection = task.select()
    items = sorted(selection.items, key=lambda item: int(item.id))
    return items, selection.data_hash != hash_of_uncorrected_prompts(task)


def test_options_that_the_question_letters_are_not_lettered_again(make):
    choices = ["ox", "ox cart", "van", "bus"]
    questions = [
        ("Which?\nA. ox\nB. ox cart\nC. van\nD. bus", choices),
        ("Which? (a) ox (b) ox cart (c) van (d) bus", choices),
        ("Which? (A)ox (B)ox cart (C)van (D)bus", ["(A)ox", "(B)ox cart", "(C)van", "(D)bus"]),
        ("Which?\na) ox\nb) ox cart\nc) van\nd) bus", [*"abcd"]),
        ("Which?\nA: van\nB: ox cart\nC: bus\nD: ox", choices),
    ]
    items, is_corrected = asked(make, questions)
    assert [item.prompt for item in items] == [f"{text}\n\nAnswer:" for text, _ in questions]
    assert ([item.row["answer"] for item in items], is_corrected) == ([*"CCCCA"], True)


def test_options_that_depend_on_their_order_keep_it(make):
    lasts = ["Both A and B", "None of the above", "all of these", "(a) or (b)", "a and b", "A only"]
    lasts += ["Neither 1 nor 2", "Same as option B", "以上都不对"]
    questions = [(f"Number {at}?", ["31", "37", "41", last]) for at, last in enumerate(lasts)]
    questions.append(("Which?\n1. 31\n2. 37\n3. 41\n4. 43", ["31", "37", "41", "43"]))
    questions.append(("Which?", ["A. 31", "B. 37", "C. 41", "D. 43"]))
    items, is_corrected = asked(make, questions)
    assert all("\nA. 31\nB. 37\nC. 41\nD. " in item.prompt for item in items)
    assert ({item.row["answer"] for item in items}, is_corrected) == ({"C"}, True)


def test_other_options_are_shuffled_and_their_runs_keep_their_identity(make):
    choices = ["holds it above his head", "takes both of them", "eats a b vitamin", "waits"]
    items, is_corrected = asked(make, [(f"Then {at}?", choices) for at in range(12)])
    assert (len({item.row["answer"] for item in items}) > 2, is_corrected) == (True, False)
