"""`dllm-bench frontier`: its arguments, its runs, and what it writes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from commandline import read_jsonl, write_jsonl
from made_up_runs import write_run, write_table

from dllm_bench import load_results
from dllm_bench.commands.frontier import FrontierSearch
from dllm_bench.config.frontier import parse_frontier
from dllm_bench.config.groups import names_in
from dllm_bench.config.knobs import file_knob
from dllm_bench.config.pairs import decoder_class
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.metrics.frontier.layout import CurveLayout, FrontierLayout, PanelLayout, Setting
from dllm_bench.report.figures.palette import FIXED
from dllm_bench.report.frontier.writing import write_frontiers
from dllm_bench.runs.budget import Budget

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = ["task=sudoku", "model.device=cpu", "trace_items=0"]


@pytest.fixture
def no_frontier_figures(monkeypatch, no_figures):
    monkeypatch.setattr("dllm_bench.report.frontier.writing.write_frontier_figures", lambda *_: [])


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (folder := tmp_path / "own/decoder").mkdir(parents=True)
    shutil.copy(EXAMPLES / "low_entropy.py", folder.parent)
    yield folder / "low_entropy.yaml"
    sys.modules.pop("low_entropy", None)


def knobs(*overrides, **keywords):
    _, sweeps = parse_frontier(list(overrides), **keywords)
    return {s.names["decoder"]: (s.knob.option, s.knob.values) for s in sweeps}


def test_every_decoder_has_a_valid_knob_and_a_colour_of_its_own():
    names = names_in("decoder")
    for name in set(names) - {"autoregressive"}:  # it has no speed to trade
        cls = decoder_class(name)
        for kind in cls.model_kinds:
            knob = file_knob(name, kind)
            assert len({repr(cls.checked({knob.option: value})) for value in knob.values}) > 2
    assert len({FIXED[name][0] for name in names}) == len(names)


def test_the_command_line_overrides_a_knob():
    given = ["decoder.threshold=0.6,0.7", "knob.adablock.block_length=range(8,24,8)"]
    assert knobs("decoder=fast_dllm,adablock,vanilla", *given) == {
        "fast_dllm": ("threshold", [0.6, 0.7]),
        "adablock": ("block_length", [8, 16]),
        "vanilla": ("tokens_per_step", file_knob("vanilla", "masked").values),
    }


def test_a_knob_follows_the_kind_of_model_and_includes_the_default(gemma_folder):
    by_name = knobs("model=tiny_gemma", "decoder=vanilla")
    assert by_name == knobs(f"model={gemma_folder}", "decoder=vanilla", kind_of=lambda _: "uniform")
    assert (by_name["vanilla"][0], by_name["vanilla"][1][-1]) == ("entropy_bound", None)


def test_a_knob_is_no_option_of_a_run():
    [spec] = resolve_runs(["decoder=fast_dllm"])
    assert "knob" not in json.dumps([spec.to_config(), spec.changed])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["knob.fast_dllm.treshold=0.5,0.9"], "Did you mean knob.fast_dllm.threshold"),
        (["knob.fast_dllm.threshold=0.5,7"], "decoder.threshold=7"),
        (["knob.lsp.min_margin=1,2"], "fits none of the decoders"),
        (["knob=threshold"], "knob.DECODER.OPTION=VALUES"),
        (["decoder.threshold=0.5,0.9", "decoder.cache=none,dual"], "only one knob"),
        (["gen_length=32,64"], "gen_length takes one value"),
        (["tolerance=-1"], "tolerance=-1"),
        (["tolerence=1"], "Did you mean tolerance"),
        (["task=writingprompts"], "right or wrong"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(bench, arguments, message):
    outcome = bench.call("frontier", *arguments, f"output_dir={bench.root}")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not bench.root.exists()


@pytest.mark.parametrize(
    ("knob", "message"),
    [
        ("bound", "an option and a list of values"),
        ("{option: bond, values: [1]}", "Did you mean bound"),
        ("{option: bound, value: [1]}", "Did you mean knob.values"),
    ],
)
def test_a_bad_knob_names_its_file(bench, own, knob, message):
    own.write_text(f"_target_: low_entropy.LowEntropy\nknob: {knob}\n")
    outcome = bench.call("frontier", "-cd", own.parents[1], "decoder=low_entropy")
    assert outcome.status == 2
    assert "decoder/low_entropy.yaml" in outcome.err and message in outcome.err


def test_a_users_decoder_needs_only_its_knob_and_the_command_resumes(
    bench, own, no_frontier_figures
):
    own.write_text("_target_: low_entropy.LowEntropy\nknob: {option: bound, values: [0.2, 9]}\n")
    command = ["frontier", "-cd", own.parents[1], "decoder=low_entropy", *SMALL, "limit=4"]
    command += ["refine=1", f"output_dir={bench.root}"]
    outcome = bench.call(*command)
    assert outcome.status == 0, outcome.err
    [row] = pd.read_csv(bench.root / "frontier.csv").to_dict("records")
    assert (row["decoder"], row["knob"], row["n"], row["timed_n"]) == ("low_entropy", "bound", 4, 2)
    assert row["aup_low"] <= row["aup"] <= row["aup_high"] and row["side_by_side"]
    runs = load_results(bench.root)
    first, added, last = sorted(runs["decoder.bound"].dropna())
    assert first < added < last and set(runs["n"]) == {4}

    samples = [read_jsonl(folder / "samples.jsonl") for folder in bench.folders]
    assert bench.call(*command).out == outcome.out
    assert [read_jsonl(folder / "samples.jsonl") for folder in bench.folders] == samples


def test_when_the_time_is_up_every_setting_has_the_same_items(
    bench, monkeypatch, no_frontier_figures
):
    monkeypatch.setattr(Budget, "seconds_left", 0.0)
    sweep = ["decoder.threshold=0.1,0.9", "limit=100", "hours=1", "batch_size=4"]
    outcome = bench.call("frontier", *SMALL, *sweep, f"output_dir={bench.root}")
    assert (outcome.status, outcome.err.count("The time is up")) == (0, 1)
    assert load_results(bench.root)["n"].tolist() == [4] * 3
    assert "only 4 of the 100 items" in outcome.out and "There is no TPS" in outcome.out


def test_a_finished_frontier_is_the_same_with_no_time_left(bench, monkeypatch, no_frontier_figures):
    command = ["frontier", *SMALL, "decoder=fast_dllm", "decoder.threshold=0.1,0.99", "limit=2"]
    command += ["refine=2", f"output_dir={bench.root}"]
    first = bench.call(*command)
    table = (bench.root / "frontier.csv").read_text()
    assert pd.read_csv(bench.root / "frontier.csv")["settings"].tolist() == [4]
    monkeypatch.setattr(Budget, "seconds_left", 0.0)
    again = bench.call(*command, "hours=0.0001")
    assert (again.status, again.out) == (0, first.out)
    assert (bench.root / "frontier.csv").read_text() == table


def test_two_frontiers_at_once_keep_and_print_their_own(bench, monkeypatch, no_frontier_figures):
    def frontier(task):
        settings = ["decoder=fast_dllm", "decoder.threshold=0.1,0.2", "limit=1", "refine=0"]
        return bench.call("frontier", *SMALL[1:], *settings, task, f"output_dir={bench.root}").out

    def run_and_let_the_other_finish(search):
        run(search)
        monkeypatch.setattr(FrontierSearch, "run", run)
        printed.append(frontier("task=countdown"))

    run, printed = FrontierSearch.run, []
    monkeypatch.setattr(FrontierSearch, "run", run_and_let_the_other_finish)
    printed.append(frontier("task=sudoku"))
    tasks = [("countdown" in text, "sudoku" in text) for text in printed]
    assert tasks == [(True, False), (False, True)]
    assert pd.read_csv(bench.root / "frontier.csv")["task"].tolist() == ["countdown", "sudoku"]


def write_frontier(root, curves, items=300):
    """`curves` has each decoder's settings, as the passes for 10 tokens and the wrong items."""
    layouts = []
    for name, settings in curves.items():
        for at, (passes, wrong) in enumerate(settings):
            right = [item >= wrong for item in range(items)]
            write_run(root / f"{name}-{at}", "sudoku", right, passes / 100, passes=passes)
        own = [Setting(value=at, runs=[f"{name}-{at}"]) for at in range(len(settings))]
        layouts.append(CurveLayout(decoder=name, knob="k", settings=own))
    baseline = {"baseline": "vanilla", "baseline_runs": ["vanilla-0"]}
    panel = PanelLayout(model="M_1 & <b>", task="sudoku", items=items, curves=layouts, **baseline)
    FrontierLayout(tolerance=2, panels=[panel]).save(root / "M-sudoku.frontier.json")


def frontier_rows(root):
    write_frontiers(root)
    return pd.read_csv(root / "frontier.csv").set_index("decoder")


def test_the_files_of_a_frontier(tmp_path):
    vanilla, fast, poor = [(10, 0), (8, 150)], [(4, 0), (2, 12)], [(2, 90), (1, 200)]
    write_frontier(tmp_path, {"vanilla": vanilla, "fast": fast, "twin": fast, "poor": poor})
    rows = frontier_rows(tmp_path)
    assert rows.loc["fast", ["matched_tpf", "matched_tps"]].tolist() == pytest.approx(
        [10 / 3, 1000 / 3], rel=1e-4
    )
    assert rows.loc["poor", ["matched_tpf", "matched_tpf_low", "matched_tps"]].isna().all()
    assert "never comes within 2 points" in rows.loc["poor", "reason"] and rows["aup"].notna().all()
    assert rows.loc["fast", "matched_tpf_ahead_of"] == "vanilla poor"
    words = (tmp_path / "frontier.md").read_text()
    assert "fast and twin have a higher speed at this accuracy than vanilla and poor." in words
    assert "The data cannot decide: fast against twin." in words
    for figure in (figures := list(tmp_path.glob("figures/*.pdf"))):
        assert b"/MediaBox [ 0 0 234 " in figure.read_bytes()  # 3.25 inches
        assert b"/Subtype /Image" not in figure.read_bytes()
    assert len(figures) == 2

    [latex] = (file.read_text() for file in tmp_path.glob("tables/*.tex"))
    assert latex.count(r"\textbf{3.33} [") == 2 and r"\textbf{1." not in latex
    assert "Protocol: tiny" in next(line for line in latex.splitlines() if r"\caption" in line)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no TeX")
def test_the_tables_compile_as_they_are(bench, no_frontier_figures):
    write_frontier(bench.root, {"vanilla": [(10, 0), (5, 6)], "my_own": [(4, 0), (2, 9)]}, 10)
    assert bench.call("report", bench.root).status == 0
    command = ["pdflatex", "-halt-on-error", "tables.tex"]
    subprocess.run(command, cwd=bench.root, check=True, stdin=subprocess.DEVNULL)
    assert "Overfull" not in (bench.root / "tables.log").read_text(errors="replace")


def test_a_damaged_baseline_leaves_the_other_cells_their_items(bench, no_figures):
    runs = {("sudoku", method): {"right": [1, 0]} for method in ("base", "other")}
    write_table(bench.root, runs)
    next(bench.root.glob("runs/*/*-base/run.json")).write_text("{")
    assert bench.call("report", bench.root).status == 1
    assert "M on sudoku: other" in (bench.root / "report.html").read_text("utf-8")


def test_a_range_that_ends_too_early_loses_to_nobody(tmp_path, no_frontier_figures):
    write_frontier(tmp_path, {"vanilla": [(10, 0), (9, 0)], "fast": [(4, 0), (2, 200)]})
    rows = frontier_rows(tmp_path)
    assert "a wider range may go faster" in rows.loc["vanilla", "reason"]
    assert rows["matched_tpf_ahead_of"].isna().all()


def test_a_frontier_that_was_run_again_replaces_its_entry_in_the_shared_file(
    tmp_path, no_frontier_figures
):
    write_frontier(tmp_path, {"vanilla": [(10, 0)], "old": [(4, 0)]}, 10)
    (tmp_path / "M-sudoku.frontier.json").rename(tmp_path / "frontier.json")
    assert frontier_rows(tmp_path).index.tolist() == ["vanilla", "old"]
    write_frontier(tmp_path, {"vanilla": [(10, 0)], "new": [(4, 0)]}, 10)
    assert frontier_rows(tmp_path).index.tolist() == ["vanilla", "new"]


def test_a_frontier_counts_failures_as_wrong_and_compares_one_grader(tmp_path, no_frontier_figures):
    write_frontier(tmp_path, {"vanilla": [(10, 0)], "brittle": [(2, 0)], "other": [(4, 0)]}, 10)
    samples, verdicts = tmp_path / "brittle-0/samples.jsonl", tmp_path / "other-0/verdicts.jsonl"
    write_jsonl(samples, read_jsonl(samples)[3:])
    errors = [{"id": f"item {at}", "by_decoder": True} for at in range(3)]
    write_jsonl(samples.with_name("errors.jsonl"), errors)
    write_jsonl(verdicts, [line | {"grader_version": 99} for line in read_jsonl(verdicts)])
    [section], _ = write_frontiers(tmp_path)
    _, brittle, other = section.panel.curves
    [point] = brittle.points
    assert (section.panel.items, point.accuracy.value, point.tpf) == (10, 70, 5)
    assert "5.00§" in section.settings.lines and "3 items at k=0" in brittle.notes[0]
    assert not other.points and "dllm-bench regrade" in other.notes[0]


def test_missing_runs_and_timings_made_apart_are_named(tmp_path, no_frontier_figures):
    write_frontier(
        tmp_path, {"vanilla": [(10, 0), (5, 6)], "a": [(4, 0), (2, 9)], "b": [(1, 0)]}, 10
    )
    shutil.rmtree(tmp_path / "a-1")
    (tmp_path / "b-0/verdicts.jsonl").unlink()
    file = tmp_path / "a-0/samples.jsonl"
    write_jsonl(file, [line | {"timing_id": "later"} for line in read_jsonl(file)])
    rows = frontier_rows(tmp_path)
    assert "Left out" in rows.loc["a", "reason"] and "graded" in rows.loc["b", "reason"]
    assert rows["settings"].tolist() == [2, 1, 0] and not rows["side_by_side"].any()
    shutil.rmtree(tmp_path / "vanilla-0")
    assert frontier_rows(tmp_path)["reason"].str.contains("baseline").all()
