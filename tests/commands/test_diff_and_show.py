"""`diff`, `show` and `load_results`, on runs of the first release and on hostile text."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from browser import CHROMIUM, page_of
from commandline import read_jsonl, write_jsonl
from made_up_runs import write_run
from scipy import stats

from dllm_bench import BenchError, load_results
from dllm_bench.report.diff import columns_of
from dllm_bench.store.folder import find_runs

FORMATS = Path(__file__).parents[1] / "formats"
LSP, VANILLA = sorted(FORMATS.glob("v1/runs/lsp-table1-tiny/tiny_masked-*"))
[UNTRACED] = FORMATS.glob("v1-sweep/*-fast_dllm-*")
HOSTILE = "</script><img src=x onerror=window.hit=1>\\input{x}\x1b[2J\x1b]0;x\x07\x9b\r\u202e中"


def edit(run, log, **changes):
    file = run / f"{log}.jsonl"
    write_jsonl(file, [line | changes for line in read_jsonl(file)])


def is_plain(text):
    return text.replace("\n", "").isprintable()


@pytest.fixture
def hostile(tmp_path):
    """The text is a prompt, an answer and a token. A token is remasked, and another replaced."""
    run = shutil.copytree(LSP, tmp_path / "hostile")
    edit(run, "items", prompt=HOSTILE)
    edit(run, "samples", text=HOSTILE)
    [file] = run.glob("traces/*.npz")
    canvas = np.array([[0, 1, -1], [0, -1, -1], [0, -1, -1], [2, 0, 3]])
    top = np.array([[0, 1, 1], [-1, -1, 3], [-1, 0, 3], [-1, 0, 3]])
    arrays = {"canvas": canvas, "top_token": top, "entropy": top * 0.0, "token_ids": canvas[-1]}
    arrays |= {"commit_pass": [3, 3, 3], "answer_tokens": 2, "text": HOSTILE}
    np.savez(file, **arrays, piece_ids=range(4), pieces=["a", "b", HOSTILE, ""])
    return run


def test_diff_of_released_runs(bench):
    outcome = bench.call("diff", VANILLA, LSP)
    lines = [line.split() for line in outcome.out.splitlines()]
    assert outcome.status == 0 and ["decoder", "vanilla", "lsp"] in lines
    assert "seed" not in [line[0] for line in lines if line]
    assert "Lost (right only in A): 2" in outcome.out
    assert ["4▶213,", "│", "4▶123,"] in lines


def test_diff_pairs_the_items_that_both_runs_have(bench, tmp_path):
    write_run(tmp_path / "a", "sudoku", [0] * 9 + [1, 1, 1, 0])
    write_run(tmp_path / "b", "sudoku", [1] * 9 + [0, 1])
    text = " ".join(bench.call("diff", tmp_path / "a", tmp_path / "b", "--answers=2").out.split())
    assert "Items in common: 11 (2 only in A)" in text and "The configs are the same" in text
    assert f"p = {stats.binomtest(1, 10).pvalue:.2g}, so B is more accurate" in text
    assert "Gained (right only in B): 9" in text and "Lost (right only in A): 1 (item 9)" in text
    assert text.count("Item item") == 2


@pytest.mark.parametrize("command", ["diff", "show"])
def test_runs_with_equal_ids_and_other_items_have_none_in_common(bench, hostile, command):
    edit(hostile, "items", row={})
    outcome = bench.call(command, VANILLA, hostile)
    assert (outcome.status, "no items in common" in outcome.err) == (1, True)


def test_text_stays_text_in_diff(bench, hostile):
    text = bench.call("diff", hostile, VANILLA).out
    assert is_plain(text) and r"\x1b[2J" in text and "whose prompt differs" in text
    assert len({columns_of(line.split("│")[0]) for line in text.split("\n") if "│" in line}) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["diff", FORMATS, LSP], 2, "Name one"),
        (["diff", "/no/such/run", LSP], 1, "not a folder"),
        (["diff", VANILLA, LSP, "--item=73dd7ae7bb9"], 2, "Did you mean 73dd7ae7bb96"),
        (["show", LSP, "item=x"], 2, "Unknown item"),
        (["show", LSP, "decoder=lsp"], 2, "as it was run"),
        (["show", "prompt=a", "item=b"], 2, "not both"),
        (["show", "promt=a"], 2, "Did you mean prompt"),
        (["show", "task=sudoku,countdown"], 2, "one task"),
        (["show", f"html={FORMATS}"], 2, "is a folder"),
        (["show", "prompt=a", "gen_length=1000000"], 2, "exceeds"),
    ],
)
def test_bad_arguments(bench, arguments, status, message):
    outcome = bench.call(*arguments)
    assert (outcome.status, message in outcome.err, outcome.out) == (status, True, "")


def test_show_rebuilds_the_canvas_of_a_released_trace(bench):
    outcome = bench.call("show", LSP, f"output_dir={bench.root}")
    assert "   3   +1  1342,↵4[1]░" in outcome.out and "flipped: '4' → '1' at 6" in outcome.out
    assert (
        f"Done in 9 passes, wrong:\n{read_jsonl(LSP / 'samples.jsonl')[0]['text']}" in outcome.out
    )
    assert (bench.root / "show.html").exists()


def test_show_decodes_an_untraced_item_again_and_says_if_it_differs(bench, tmp_path):
    run, page = shutil.copytree(UNTRACED, tmp_path / "run"), f"html={tmp_path}/a.html"
    text = bench.call("show", run, page).out
    assert "decoded again" in text and text.endswith(
        f"right:\n{read_jsonl(run / 'samples.jsonl')[0]['text']}\n"
    )
    edit(run, "samples", text="another")
    text = " ".join(bench.call("show", run, page).out.split())
    assert "differs from the stored one" in text and "right" not in text


def test_show_decodes_a_prompt_as_it_is_typed(bench):
    prompt = "Make 24, from ${x} '3' = [4]"
    sweep = ["decoder.threshold=0,0.5", "gen_length=16", "model.device=cpu"]
    outcome = bench.call("show", f"prompt={prompt}", *sweep, f"output_dir={bench.root}")
    assert outcome.out.startswith(f"Prompt:\n{prompt}\n") and outcome.out.count("Done in") == 2
    assert "fast_dllm threshold=0.5 (" in outcome.out


def test_show_prints_remasks_and_replacements_as_plain_text(bench, hostile):
    text = bench.call("show", hostile, f"output_dir={bench.root}").out
    assert is_plain(text) and "remasked: 'b' at 1" in text and "(no change)" in text
    assert "replaced: 'a' → '</script>" in text and "flipped: 'b' → '∎' at 2" in text


@pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")
def test_the_page_of_show_in_a_browser(bench, hostile):
    assert bench.call("show", hostile, VANILLA, f"output_dir={bench.root}").status == 0
    with page_of(bench.root / "show.html") as page:
        edited, vanilla = page.locator("article").all()
        assert edited.bounding_box()["y"] == vanilla.bounding_box()["y"]
        page.fill("#replay-pass", "2")
        assert [edited.locator(kind).inner_text() for kind in (".remasked", ".flipped")] == [
            "b",
            "∎",
        ]
        page.fill("#replay-pass", "4")
        assert edited.locator(".replaced").text_content() == HOSTILE
        assert (vanilla.locator(".new").count(), page.evaluate("window.hit")) == (1, None)
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_load_results_of_released_runs(tmp_path):
    root = shutil.copytree(FORMATS, tmp_path / "formats")
    before = sorted(root.rglob("*"))
    runs, items = load_results(root).set_index("run"), load_results(str(root), items=True)
    sums = items.groupby("run")[["correct", "answer_tokens", "passes"]].sum().loc[runs.index]
    assert len(runs) == len(list(root.rglob("run.json"))) and len(items) == runs["n"].sum()
    assert runs["tpf"].tolist() == pytest.approx((sums["answer_tokens"] / sums["passes"]).tolist())
    assert runs["accuracy"].tolist() == pytest.approx((100 * sums["correct"] / runs["n"]).tolist())
    options = {run.path.name: run.manifest["config"]["decoder"] for run in find_runs(root)}
    thresholds = {name: own["threshold"] for name, own in options.items() if own.get("threshold")}
    assert thresholds and runs["decoder.threshold"].dropna().to_dict() == thresholds
    assert sorted(root.rglob("*")) == before
    with pytest.raises(BenchError, match="not a folder"):
        load_results(root / "none")


def test_load_results_keeps_text_and_failed_items(hostile):
    first, second = read_jsonl(hostile / "samples.jsonl")
    write_jsonl(hostile / "samples.jsonl", [first])
    write_jsonl(hostile / "errors.jsonl", [{"id": second["id"], "error": "Out of memory."}])
    items = load_results(hostile, items=True)
    assert (items["text"][0], items["error"][1]) == (HOSTILE, "Out of memory.")
    assert items["correct"].isna().tolist() == [False, True]


def test_reading_stored_runs_needs_no_torch(tmp_path):
    code = f"""
import sys
from dllm_bench import cli, load_results
load_results({str(FORMATS)!r}, items=True), load_results({str(FORMATS)!r})
runs = {[str(VANILLA), str(LSP)]}
sys.exit(cli.main(["diff", *runs]) or cli.main(["show", *runs]) or "torch" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


def test_show_imports_no_code_that_a_stored_run_names(bench, tmp_path, monkeypatch):
    bench.run("task=sudoku", "limit=1")
    (tmp_path / "planted.py").write_text("raise SystemExit('the planted module was imported')\n")
    monkeypatch.syspath_prepend(tmp_path)
    file = bench.folder / "run.json"
    file.write_text(file.read_text().replace("dllm_bench.decoders.fast_dllm.", "planted."))
    outcome = bench.call("show", bench.folder, f"output_dir={bench.root}")
    assert outcome.status == 0, outcome.err
    assert "decoded again" in outcome.err
