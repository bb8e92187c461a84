"""What a click on a number opens, and what must stay out of a report."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from browser import CHROMIUM, page_of
from commandline import read_jsonl, write_jsonl
from made_up_runs import TEMPLATE, edit_log, write_run, write_table

from dllm_bench.metrics.behind import CellItems
from dllm_bench.report.page import cell_items
from dllm_bench.report.page.stored_answers import expected_answer
from dllm_bench.report.privacy import WITHHELD, may_publish

needs_browser = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")
LONG_PROMPT = "It begins here.\n\n" + "A solved example.\n\n" * 60 + "What is 6 times 7?"
ARABIC = "ما هي عاصمة مصر؟"
SECRET = "quokka"


def change_items(root, run, log, changes):
    """`changes` holds new values by the item's number."""

    def edit(lines):
        return [line | changes.get(number, {}) for number, line in enumerate(lines)]

    edit_log(root, run, log, edit)


def open_number(page, heading, method):
    """Clicks a number in the first table that has this column."""
    page.keyboard.press("Escape")
    table = page.locator("table", has=page.get_by_text(heading, exact=True)).first
    column = table.locator("thead tr").last.locator("th").all_inner_texts().index(heading)
    table.locator("tr", has_text=method).locator("td").nth(column).locator("a").click()
    return page.locator("dialog")


@needs_browser
def test_a_number_opens_its_own_items_with_the_reason_for_each(bench, no_figures):
    base = {"right": [1, 1, 1], "passes": 32, "seconds": 2.5}
    extended = {"right": [0, 0, 1, 0, 1], "passes": 1, "seconds": 0.25}
    write_table(bench.root, {("sums", "Base"): base, ("sums", "Ours"): extended})
    items = {0: {"prompt": LONG_PROMPT, "row": {"answer": "6 * 7\n#### 42"}}, 1: {"prompt": ARABIC}}
    change_items(bench.root, "sums-Ours", "items", items)
    texts = {0: {"text": "So " * 2000 + "it is 41."}, 1: {"text": " \n"}}
    change_items(bench.root, "sums-Ours", "samples", texts)
    verdicts = {0: {"extracted": "41", "detail": "<b>one too few</b>"}, 1: {"extracted": None}}
    change_items(bench.root, "sums-Ours", "verdicts", verdicts)
    edit_log(bench.root, "sums-Ours", "samples", lambda lines: lines[:3] + lines[4:])
    error = {"id": "item 3", "error": "IndexError in mine.py, line 9", "by_decoder": True}
    edit_log(bench.root, "sums-Ours", "errors", lambda _: [error])
    bench.call("report", bench.root)
    with page_of(bench.root / "report.html") as page:
        page.set_viewport_size({"width": 390, "height": 800})
        dialog = open_number(page, "Accuracy change", "Ours")
        assert "from 3 answers: 1 right and 2 wrong" in dialog.inner_text()
        assert dialog.locator("details").count() == 3

        dialog = open_number(page, "Accuracy", "Ours")
        assert "from 5 answers: 2 right and 3 wrong" in dialog.inner_text()
        assert "which has 3 of them: 0 gained and 2 lost" in dialog.inner_text()
        wrong, empty, failed, *_ = dialog.locator("details").all()
        assert wrong.locator(".prompt").text_content() == LONG_PROMPT
        wrong.get_by_text("Show the whole prompt").click()
        assert wrong.locator(".prompt").evaluate("box => box.scrollHeight == box.clientHeight")
        assert wrong.locator("dd").all_inner_texts()[:3] == ["42", "41", "<b>one too few</b>"]
        assert wrong.locator("h3").all_inner_texts() == [
            "lsp: wrong, 1 pass, 0.25 s",
            "Against lsp: right, 32 passes, 2.5 s",
        ]
        assert "it is 41." in wrong.inner_text()
        for item in (empty, failed):
            item.locator("summary").click()
        assert "The answer is empty." in empty.inner_text()
        assert empty.locator(".prompt").evaluate("box => getComputedStyle(box).direction") == "rtl"
        assert "The decoder failed" in failed.inner_text()
        assert "mine.py, line 9" in failed.inner_text()
        assert dialog.evaluate("box => box.scrollWidth <= box.clientWidth")


@pytest.mark.parametrize(
    ("row", "verdict", "expected"),
    [
        ({"answer": "B"}, {"expected": "B. zinc"}, "B. zinc"),
        ({"answer": "9", "solution": "A long derivation"}, {}, "9"),
        ({"numbers": [1, 2], "target": 0, "solution": "..."}, {}, "0"),
        ({"task": "mine", "doc": {"target": "plum"}}, {}, "plum"),
        ({"test_list": ["assert f(1)", "assert f(2)"]}, {}, "assert f(1)\nassert f(2)"),
        ({"prompt": "Write a story."}, {}, ""),
    ],
)
def test_the_expected_answer_of_each_kind_of_row(row, verdict, expected):
    assert expected_answer(row, verdict) == expected


def test_a_partial_score_is_not_called_right(tmp_path):
    write_run(tmp_path, "sudoku", [0])
    embedded = cell_items.embedded_items([CellItems("", (tmp_path,), (), "cell_accuracy")])
    assert embedded["cells"][0]["summary"] == "This number is from 1 answer."
    assert "cell_accuracy 72.7" in embedded["pool"]


def test_many_long_items_keep_the_page_small_and_the_counts_true(tmp_path, monkeypatch):
    monkeypatch.setattr(cell_items, "PAGE_BYTES", 60_000)
    shots, cells = "".join(f"Example {number}. " * 50 + "\n\n" for number in range(8)), []
    for name in "abcd":
        write_run(tmp_path / name, "sums", [1] * 290 + [0] * 10)
        for log, key, start in (("items", "prompt", shots), ("samples", "text", name * 400)):
            file = tmp_path / name / f"{log}.jsonl"
            write_jsonl(file, [line | {key: start + line["id"]} for line in read_jsonl(file)])
        cells.append(CellItems(name, (tmp_path / name,), (), "correct"))
    embedded = cell_items.embedded_items(cells)
    assert len(json.dumps(embedded, separators=(",", ":"))) < 63_000
    for cell in embedded["cells"]:
        assert "300 answers: 290 right and 10 wrong" in cell["summary"]
        assert 15 < len(cell["items"]) < 300
        assert f"This page holds {len(cell['items'])}" in cell["summary"]


def manifest_of(task, **options):
    return {"names": {"task": task}, "config": {"task": options}}


@pytest.mark.parametrize(
    ("manifest", "is_public"),
    [
        (manifest_of("gpqa", name="gpqa_main_zeroshot"), False),
        (manifest_of("lm_eval", name="leaderboard_gpqa_diamond", publishable=True), False),
        (manifest_of("lm_eval", name="leaderboard"), False),
        (manifest_of("custom", data="/data/GPQA/diamond.csv"), False),
        (manifest_of("custom", hub="Idavidrein/gpqa"), False),
        (manifest_of("custom", data="exam.csv", publishable=False), False),
        (manifest_of("custom", data="/gpqa_study/data/own/sums.csv", publishable=True), True),
        (manifest_of("gsm8k", data=None), True),
    ],
)
def test_which_runs_may_be_published(manifest, is_public):
    assert may_publish(manifest) == is_public


@pytest.fixture
def restricted(bench):
    """A traced GPQA run from before the option `publishable`, with SECRET in all of its text."""
    run = shutil.copytree(TEMPLATE, bench.root / "run")
    manifest = json.loads((run / "run.json").read_text())
    manifest["names"]["task"] = manifest["identity"]["conditions"]["task"] = "gpqa"
    (run / "run.json").write_text(json.dumps(manifest))
    changes = {
        "items": {"prompt": SECRET, "row": {"answer": SECRET}},
        "samples": {"text": SECRET},
        "verdicts": dict.fromkeys(("extracted", "expected", "detail"), SECRET),
    }
    for log, change in changes.items():
        file = run / f"{log}.jsonl"
        write_jsonl(file, [line | change for line in read_jsonl(file)])
    [file] = run.glob("traces/*.npz")
    arrays = dict(np.load(file))
    np.savez(file, **arrays | {"text": SECRET, "pieces": [SECRET] * len(arrays["pieces"])})
    return run


def test_a_report_has_a_restricted_tasks_numbers_and_none_of_its_text(bench, restricted):
    assert bench.call("report", bench.root).status == 0
    shown = bench.call("show", restricted, f"output_dir={bench.root}")
    assert (shown.status, SECRET in shown.out, "html=" in shown.err) == (0, True, True)
    files = [file for file in bench.root.rglob("*.*") if restricted not in file.parents]
    assert [file.name for file in files if SECRET.encode() in file.read_bytes()] == []
    assert {"sweep-entropy.png", "sweep-answers.csv"} <= {file.name for file in files}
    assert pd.read_csv(bench.root / "tables/sweep.csv")["tpf"].tolist() == [40 / 16]
    page = (bench.root / "report.html").read_text()
    assert "0 right and 2 wrong" in page and "9 passes" in page
    assert WITHHELD.partition("'s")[2] in page
