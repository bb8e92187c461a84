"""Tables, figures and the HTML page, and that a model's text stays text in each."""

import csv
import html
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from browser import CHROMIUM, page_of
from commandline import read_jsonl
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

from dllm_bench import load_results
from dllm_bench.cli import main
from dllm_bench.report.tables.markup import Column, Table, latex_text, to_markdown
from dllm_bench.store.jsonl import decode_line

HOSTILE = '=1+1 </script><script>window.hit=1</script> 50% a|b $x_1$ \\input{x} [a](b) *c* & "中"'


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Both tiny models, with the hostile text as a prompt, an answer and a token."""
    root = tmp_path_factory.mktemp("sweep")
    run = ["run", "-m", "limit=4", "trace_items=1", "model.device=cpu", f"output_dir={root}"]
    assert main([*run, "task=sudoku", "decoder=vanilla,lsp", "seed=0,1", "data_seed=0"]) == 0
    assert main([*run, "model=tiny_gemma", "decoder=vanilla,oba", "limit=2"]) == 0
    for file in root.glob("tiny_masked-lsp-*/traces/*.npz"):
        arrays = dict(np.load(file))
        pieces = np.where(arrays["piece_ids"] == arrays["token_ids"][0], HOSTILE, arrays["pieces"])
        np.savez(file, **arrays | {"text": np.array(HOSTILE), "pieces": pieces})
    for file in root.glob("tiny_masked-*/items.jsonl"):
        file.write_text(file.read_text().replace("Sudoku:", "<img src=x onerror=window.hit=1>"))
    assert main(["report", str(root)]) == 0
    return root


def test_a_sweep_gets_every_figure_in_both_formats(sweep):
    names = {re.sub("^sweep-|-tiny.*", "", each.stem) for each in sweep.glob("figures/*.png")}
    assert names == {
        *("accuracy_tpf", "accuracy_tps", "entropy", "acceptance_delay", "flip_rate"),
        *("alpha_r", "promoted_stability", "pass_at_k"),
    }
    for png in sweep.glob("figures/*.png"):
        assert png.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
        assert "toy model" in png.with_suffix(".tex").read_text()


def test_a_sweeps_seeds_are_pooled_and_paired_by_item(sweep):
    def right(decoder):
        files = sweep.glob(f"tiny_masked-{decoder}-*/verdicts.jsonl")
        lines = pd.DataFrame([line for file in files for line in read_jsonl(file)])
        return lines.groupby("id")["correct"].mean()

    change = right("lsp") - right("vanilla")
    row = pd.read_csv(sweep / "tables/sweep.csv").set_index("method").loc["lsp"]
    assert (row["n"], row["seeds"], row["baseline"]) == (4, 2, "vanilla")
    assert row["accuracy_change"] == pytest.approx(100 * change.mean())
    p = stats.binomtest(int((change > 0).sum()), int((change != 0).sum())).pvalue
    assert row["mcnemar_p"] == pytest.approx(p)
    single = pd.read_csv(sweep / "summary.csv").query("decoder == 'lsp'").iloc[0]
    assert single["speedup_low"] < single["speedup"] < single["speedup_high"]


def test_text_stays_text_in_csv(sweep):
    with (sweep / "tables/sweep-answers.csv").open(encoding="utf-8", newline="") as file:
        answers = {row["method"]: row["answer"] for row in csv.DictReader(file)}
    assert answers["lsp"] == f"'{HOSTILE}"


def rendered_cells(markdown):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    cells = [each.replace("<br>", "\n") for each in re.findall(r"<td[^>]*>(.*?)</td>", page)]
    assert not any("<" in each for each in cells)
    return [html.unescape(each) for each in cells]


def test_text_stays_text_in_markdown(sweep):
    assert HOSTILE in rendered_cells((sweep / "tables/sweep-answers.md").read_text("utf-8"))


@given(st.text("a1 \n\\`*_{}[]()<>#+-=.!|~$&;:%", min_size=1))
def test_any_text_survives_a_markdown_cell(text):
    table = Table("t", [Column("a"), Column("b")], [[[[text], ["end"]]]])
    first, last = rendered_cells(to_markdown(table))
    assert (first.split(), last) == (text.split(), "end")


@given(st.text())
def test_no_text_reaches_latex_as_a_command(text):
    ours = r"\\[&%$#_{}]|\$([<>|-]|\\times|\\alpha)\$|\\texttt\{\\char\d+\}|\\(d?dag|S|P)\{\}"
    left = re.sub(ours, "", latex_text(text))
    assert left.isascii()
    assert not set(left) & set("\\{}$&#%^_~<>|\n")


@pytest.mark.skipif(not shutil.which("pdftotext") or not shutil.which("pdflatex"), reason="no TeX")
def test_the_latex_compiles_and_shows_the_text(sweep, tmp_path):
    shutil.copytree(sweep / "figures", tmp_path / "figures")
    tables = "\\clearpage\n".join(each.read_text() for each in sweep.glob("*/*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{preamble}\n{tables}\\end{{document}}")
    for command in (["pdflatex", "-halt-on-error", "a.tex"], ["pdftotext", "a.pdf"]):
        subprocess.run(command, cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    text = " ".join((tmp_path / "a.txt").read_text().split())
    assert all(each in text for each in ("=1+1", "<script>", "50%", "a|b", r"\input{x}", "McNemar"))


@pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")
def test_the_page_in_a_browser(sweep, tmp_path):
    with page_of(shutil.copy(sweep / "report.html", tmp_path)) as page:
        widths = page.eval_on_selector_all("img", "images => images.map(i => i.naturalWidth)")
        assert (len(widths), all(widths)) == (len(list(sweep.glob("figures/*.png"))), True)
        assert page.locator("#section-1 table").count() == 2
        assert page.locator("section").first.get_attribute("id") == "leaderboard"

        page.select_option("#replay-choice", label="Runs: tiny_masked, sudoku")
        assert page.inner_text("#replay-prompt").startswith("<img src=x")
        vanilla, lsp = page.locator("#replay-panels article").all()
        assert vanilla.bounding_box()["y"] == lsp.bounding_box()["y"]
        assert (vanilla.locator(".new").count(), "Decoding" in vanilla.inner_text()) == (1, True)
        page.click("#replay-play")
        page.locator("#replay-count", has_text=re.compile("^[2-9] of")).wait_for()
        page.click("#replay-play")
        page.press("#replay-pass", "End")
        assert HOSTILE in lsp.inner_text()
        [first, *_] = read_jsonl(next(sweep.glob("tiny_masked-vanilla-*/samples.jsonl")))
        assert vanilla.locator("pre").inner_text() == first["text"] + "∎"

        row = page.locator("#section-1 table").first.locator("tr", has_text="lsp")
        row.locator("a").first.click()
        assert page.inner_text("dialog h2") == "tiny_masked on sudoku: lsp"
        items = load_results(sweep, items=True).query("decoder == 'lsp'")
        wrong = page.locator("dialog .lost, dialog .wrong").count()
        assert (page.locator("dialog details").count(), wrong) == (8, (~items["correct"]).sum())
        assert page.locator("dialog .prompt").first.inner_text().startswith("<img src=x")
        assert page.evaluate("window.hit") is None


def test_a_terminal_escape_is_spelt_out_in_markdown():
    table = Table("t", [Column("a")], [[[["\x1b[2J"]]]])
    assert rendered_cells(to_markdown(table)) == [r"\x1b[2J"]


def test_a_damaged_trace_costs_only_its_own_panel(sweep, bench, no_figures):
    shutil.copytree(sweep, bench.root)
    for file in bench.root.glob("tiny_masked-lsp-*/traces/*.npz"):
        file.write_bytes(file.read_bytes()[:100])
    outcome = bench.call("report", bench.root)
    assert (outcome.status, "Left out" in outcome.err) == (0, True)
    assert len(pd.read_csv(bench.root / "tables/sweep-answers.csv")) == 3


def test_runs_under_other_conditions_get_rows_of_their_own(bench, no_figures):
    bench.run("-m", "task=sudoku", "limit=1", "gen_length=32,48", "batch_size=1,2")
    assert bench.call("report", bench.root).status == 0
    rows = pd.read_csv(bench.root / "tables/sweep.csv")
    assert sorted(rows["task"]) == [
        f"sudoku gen_length={length} batch_size={size}" for length in (32, 48) for size in (1, 2)
    ]
    assert (rows["tps"].count(), rows["throughput"].count()) == (2, 2)
    assert bench.call("report", bench.folders[0]).status == 0


def test_lines_that_only_pythons_parser_reads():
    assert decode_line(b'{"text": "\\ud800", "x": Infinity}') == {"text": "\ud800", "x": np.inf}


def test_a_custom_task_is_reported_by_what_its_grader_measured(bench, tmp_path, no_figures):
    (data := tmp_path / "items.csv").write_text("question,answer\n1+1,2\n")
    bench.run("task=custom", f"task.data={data}", "gen_length=8")
    assert bench.call("report", bench.root).status == 0
    [row] = pd.read_csv(bench.root / "tables/sweep.csv").to_dict("records")
    assert (row["task"], row["score"], row["accuracy"]) == (
        "custom",
        "correct",
        bench.row()["accuracy"],
    )
    assert "coherence" not in (bench.root / "tables/sweep.md").read_text()
