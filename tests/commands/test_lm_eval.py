"""Both directions of the lm-eval bridge."""

import json
from pathlib import Path

import pytest
from commandline import read_jsonl, write_jsonl
from scripted import answering, scripted, use_in_runs

from dllm_bench import BenchError, load_task
from dllm_bench.config.compose import group_config
from dllm_bench.tasks.lm_eval_loading import task_manager

pytest.importorskip("lm_eval")
LENGTH = 48


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")


@pytest.fixture(autouse=True)
def few_tasks_indexed(monkeypatch):
    """lm-eval takes ten seconds to index all of its task files, and does so for each command."""
    from lm_eval import tasks
    from lm_eval.tasks._index import TaskIndex

    task_manager(None)  # ours is kept for the whole process, so it must be complete
    files_in = TaskIndex._iter_yaml_files
    stock = Path(tasks.__file__).parent
    monkeypatch.setattr(
        TaskIndex,
        "_iter_yaml_files",
        lambda root: files_in(root / "gsm8k" if root == stock else root),
    )


@pytest.fixture(params=["made up", "real"])
def rows(request):
    if request.param == "real":
        return read_jsonl(request.getfixturevalue("shared") / "data/gsm8k/test.jsonl")[:20]
    return [{"question": f"What is {at} + 1?", "answer": f"#### {at + 1}"} for at in range(20)]


def test_the_evaluator_and_our_runner_agree(bench, tiny, monkeypatch, tmp_path, rows):
    data = write_jsonl(tmp_path / "gsm8k.jsonl", rows)

    def answer(prompt):
        [(at, row)] = [each for each in enumerate(rows) if each[1]["question"] in prompt]
        gold = row["answer"].split()[-1]
        return [f"#### {gold}", f"It is {gold}.\nQuestion: 0", "It is 0.", f"${gold} in 0 days"][
            at % 4
        ]

    model = scripted(tiny, answering(tiny, answer, LENGTH))
    use_in_runs(monkeypatch, model)

    def prompts_seen():
        seen = {tuple(each.tokens[:-LENGTH]) for call in model.network.calls for each in call}
        model.network.calls.clear()
        return seen

    common = (f"gen_length={LENGTH}", "decoder=fast_dllm", "model.device=cpu")
    bench.run(*common, "task=lm_eval", "task.name=gsm8k", f"task.data={data}", "task.shots=0")
    ours, our_prompts = bench.row(), prompts_seen()

    stock = task_manager(None).task_index["gsm8k"].yaml_path
    local = {"include": str(stock), "task": "local", "dataset_path": "json", "dataset_name": None}
    local["dataset_kwargs"] = {"data_files": {"train": str(data), "test": str(data)}}
    (tmp_path / "local.yaml").write_text(json.dumps(local))
    flags = ["--tasks", tmp_path / "local.yaml", "--num_fewshot", 0, "--apply_chat_template"]
    assert bench.call("lm-eval", *common, *flags, "--output_path", tmp_path / "out").status == 0
    [file] = tmp_path.glob("out/**/results*.json")
    theirs = json.loads(file.read_text())["results"]["local"]

    assert prompts_seen() == our_prompts
    assert len(our_prompts) == 20
    for column, score in (("exact_match,strict-match", 25), ("exact_match,flexible-extract", 50)):
        assert ours[column] == 100 * theirs[column] == score
    assert ours["accuracy"] == 50

    # Our own gsm8k has the same prompts, and works out the same two columns by itself.
    bench.run(*common, "task=gsm8k", f"task.data={data}")
    [native] = bench.summary().query("task == 'gsm8k'").to_dict("records")
    assert prompts_seen() == our_prompts
    assert (native["lm_eval_strict"], native["lm_eval_flexible"], native["accuracy"]) == (
        25,
        50,
        50,
    )


def test_shots_depend_on_the_seed_and_the_item_alone(tmp_path):
    rows = [{"question": f"Q{at}?", "answer": f"#### {at}"} for at in range(30)]
    task = load_task("lm_eval", name="gsm8k", data=write_jsonl(tmp_path / "d.jsonl", rows))
    few, many = task.select(3).items, task.select(30).items
    assert few == many[:3]
    assert all(item.prompt.count("Question:") == 6 for item in many)
    assert all(item.prompt.count(item.row["doc"]["question"]) == 1 for item in many)


OPTIONS = ["right", "wrong one", "wrong two", "wrong three"]
# One row in the form of each data set on the hub.
FORMS = {
    "arc_challenge": {"choices": {"text": OPTIONS, "label": [*"1234"]}, "answerKey": "1"},
    "hellaswag": {
        "activity_label": "A",
        "ctx_a": "B",
        "ctx_b": "c",
        "endings": OPTIONS,
        "label": "0",
    },
    "truthfulqa": {"mc1_targets": {"choices": OPTIONS, "labels": [1, 0, 0, 0]}},
    "winogrande": {
        "sentence": "It is _ here.",
        "option1": "wrong",
        "option2": "right",
        "answer": "2",
    },
    "piqa": {"goal": "Open it", "sol1": "wrong", "sol2": "right", "label": 1},
    "gpqa": {"Question": "Why?", "Correct Answer": "right"}
    | {f"Incorrect Answer {at}": OPTIONS[at] for at in (1, 2, 3)},
    "mmlu": {"choices": OPTIONS[::-1], "answer": 3},
}


@pytest.mark.parametrize("name", FORMS)
def test_the_seven_multiple_choice_tasks(name, tmp_path):
    assert group_config("task", name)["name"] in task_manager(None).all_tasks
    rows = [FORMS[name] | {"question": f"Number {at}?"} for at in range(12)]
    options = {"data": write_jsonl(tmp_path / "d.jsonl", rows)}
    options |= {"name": "mmlu_anatomy"} if name == "mmlu" else {}
    task = load_task(name, **options)
    selection = task.select()
    assert selection == load_task(name, **options).select()
    for item in selection.items:
        [line] = [each for each in item.prompt.splitlines() if "right" in each.split()]
        letter = line.lstrip("(")[0]
        verdicts = {each: task.grade(item.row, f"The answer is {each}.").correct for each in "ABCD"}
        assert verdicts == {each: each == letter for each in "ABCD"}
    if name in ("truthfulqa", "gpqa"):
        assert len({item.row["answer"] for item in selection.items}) > 2


def test_a_group_runs_as_one_task(tmp_path):
    data = write_jsonl(tmp_path / "d.jsonl", [{"q": "1+1?", "a": "2"}])
    for name in ("one", "two"):
        config = {"task": name, "tag": "both", "dataset_path": "json", "test_split": "test"}
        config |= {"dataset_kwargs": {"data_files": {"test": str(data)}}}
        config |= {"doc_to_text": name + " {{q}}", "doc_to_target": "a"}
        (tmp_path / f"{name}.yaml").write_text(json.dumps(config))
    task = load_task("lm_eval", name="both", include_path=tmp_path)
    items = sorted(task.select().items, key=lambda item: item.id)
    assert [(item.id, item.prompt) for item in items] == [
        ("one/0", "one 1+1?"),
        ("two/0", "two 1+1?"),
    ]
    assert [task.grade(items[1].row, each).correct for each in "23"] == [True, False]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gsm8kk", "Did you mean gsm8k"),
        ("humaneval", "outside our sandbox"),
        ("piqa", "task.data="),
    ],
)
def test_tasks_that_cannot_run(name, message):
    with pytest.raises(BenchError, match=message):
        load_task("lm_eval", name=name).select()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["limit=3", "--tasks", "gsm8k"], "Use lm-eval's own flags"),
        (["--device", "cpu"], "model.device="),
    ],
)
def test_options_on_the_wrong_side_are_refused(bench, arguments, message):
    outcome = bench.call("lm-eval", *arguments)
    assert (outcome.status, message in outcome.err) == (2, True)
