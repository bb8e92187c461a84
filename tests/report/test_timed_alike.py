"""Tables compare only times that were taken alike: in CUDA graphs, and in the same turns."""

import pytest
from commandline import read_jsonl, write_jsonl
from made_up_runs import edit_log, write_sweep_run, write_table

from dllm_bench.metrics.frontier.layout import CurveLayout, PanelLayout, Setting
from dllm_bench.metrics.frontier.results import measure_panel
from dllm_bench.metrics.tables.grid import SUFFIX, read_grid
from dllm_bench.metrics.tables.results import measure
from dllm_bench.metrics.tables.sweeps import sweep_grid
from dllm_bench.report.frontier.tables import decoders_table
from dllm_bench.report.tables.layout import main_table
from dllm_bench.store.folder import find_runs

DECODERS = ("vanilla", "lsp", "watcher")
WORDS = "watcher could not run in CUDA graphs, and those of vanilla did"


def write_runs(root, **last_sample):
    """All ran in graphs, but for the last answer of `watcher`."""
    for name in DECODERS:
        manifest = {"config.baseline": "vanilla"}
        write_sweep_run(root, name, name, manifest=manifest, static_path="static+graphs", flops=50)
    edit_log(root, "watcher", "samples", lambda lines: [*lines[:-1], lines[-1] | last_sample])


def test_a_run_outside_graphs_has_flops_and_no_speed_up(tmp_path):
    write_runs(tmp_path, static_path="plain")
    results = measure(sweep_grid(find_runs(tmp_path), tmp_path), tmp_path)
    _, lsp, watcher = results.rows
    assert "speedup" in lsp.values and "speedup" not in watcher.values
    assert watcher.values["flops_per_token"].value == 5
    assert any(WORDS in note and "FLOPs are" in note for note in main_table(results).notes)


def test_a_failed_capture_costs_only_the_items_that_it_touched(tmp_path):
    write_runs(tmp_path, static_path="static", fallbacks=["Capturing a CUDA graph failed."])
    *_, watcher = measure(sweep_grid(find_runs(tmp_path), tmp_path), tmp_path).rows
    assert len(watcher.keys["speedup"]) == 9


def test_in_a_frontier_only_the_decoder_outside_graphs_has_no_tps(tmp_path):
    write_runs(tmp_path, static_path="plain")
    curves = [CurveLayout(decoder=d, knob=None, settings=[Setting(runs=[d])]) for d in DECODERS]
    baseline = {"baseline": "vanilla", "baseline_runs": ["vanilla"]}
    layout = PanelLayout(model="M", task="sudoku", items=10, curves=curves, **baseline)
    panel = measure_panel(layout, tmp_path / "runs/sweep", tolerance=50)
    assert [bool(curve.estimate("matched_tps")) for curve in panel.curves] == [True, True, False]
    assert all(curve.estimate("matched_flops") for curve in panel.curves)
    assert any(WORDS in note for note in decoders_table(panel).notes)


def test_a_column_of_tps_is_from_the_turns_that_most_rows_took(tmp_path):
    write_table(tmp_path, {("sudoku", method): {"right": [1] * 10} for method in "ABC"})
    for method, seconds in {"A": 4.0, "B": 2.0}.items():  # a claim has timed these two again
        folder = tmp_path / f"runs/ours-table1/sudoku-{method}"
        later = {"timing_id": "later", "seconds": seconds}
        lines = [line | later for line in read_jsonl(folder / "samples.jsonl")]
        write_jsonl(folder / "timings.jsonl", lines)
    rows = measure(read_grid(tmp_path / f"ours-table1{SUFFIX}"), tmp_path).rows
    assert [row.values["tps"].value for row in rows] == [10, 10, 10]
    assert [row.values["speedup"].value for row in rows] == pytest.approx([1, 1, 1])
