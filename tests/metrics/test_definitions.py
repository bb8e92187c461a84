"""A measure is defined once, and every view gives the same figure for it."""

import numpy as np
import pandas as pd
import pytest
from made_up_runs import edit_log, write_sweep_run

from dllm_bench.metrics.claims.layout import Claim, ClaimTest, PaperClaims
from dllm_bench.metrics.definitions import MEASURES, RATE, measure_in_cell
from dllm_bench.metrics.measure import Measure, Source, per
from dllm_bench.metrics.objectives import Objective
from dllm_bench.metrics.scores import JUDGED
from dllm_bench.metrics.tables.grid import MEAN, Cell, Grid

ITEMS = 24
TASKS = ("one", "two")
PAPER = """
table1:
  title: Ours
  set: {protocol: tiny}
  models: {Tiny: tiny_masked}
  tasks: {Sudoku: {task: sudoku}}
  methods: {Vanilla: {decoder: vanilla}, Cached: {decoder: fast_dllm, decoder.cache: dual}}
  columns: [accuracy, positions_per_token, latency_ratio]
  figures: []
claims:
  - claim: The cache saves work
    tests: [{metric: positions_per_token, method: Cached, against: Vanilla, below: 1}]
"""


def write_varied_run(root, task, decoder, random):
    name = f"{task}-{decoder}"
    labels = {"names.task": task, "identity.conditions.task": task}
    right = random.random(ITEMS) < 0.7
    write_sweep_run(root, name, decoder, right, manifest=labels, trace={"pairs": 100})

    def varied(*fields):
        return lambda lines: [
            line | {field: int(random.integers(5, 40)) for field in fields} for line in lines
        ]

    edit_log(root, name, "samples", varied("passes", "seconds", "computed_positions"))
    edit_log(root, name, "traces", varied("flips"))
    paths = [f"runs/sweep/{name}"]
    labels = {"model": "M", "task": task, "method": decoder, "baseline": "vanilla"}
    return Cell(**labels, accuracy_runs=paths, speed_runs=paths)


def report_with_claim(bench, column, **test):
    """The rows of `mine` in the summary and the table, and the claim's row."""
    random = np.random.default_rng(0)
    cells = []
    for method in ("vanilla", "mine"):
        cells += [write_varied_run(bench.root, task, method, random) for task in TASKS]
        cells.append(Cell(model="M", task=MEAN, method=method, baseline="vanilla"))
    Grid(name="ours", title="Ours", columns=[column], figures=[], cells=cells).save(bench.root)
    test = ClaimTest(table="ours", method="mine", above=0.5, models=["M"], **test)
    PaperClaims(paper="ours", claims=[Claim(claim="It gains", tests=[test])]).save(bench.root)
    assert bench.call("report", bench.root).status == 0

    def read(file):
        return pd.read_csv(bench.root / file)

    summary = read("summary.csv").query("decoder == 'mine'").set_index("task")
    table = read("tables/ours.csv").query("method == 'mine'").set_index("task")
    return summary, table, read("claims.csv").loc[0, ["estimate", "low", "high"]].tolist()


def figure(frame, task, column):
    return frame.loc[task, [column, f"{column}_low", f"{column}_high"]].tolist()


@pytest.mark.parametrize(
    ("column", "test"),
    [
        ("speedup", {"metric": "speedup"}),
        ("speedup", {"metric": "tps", "against": "vanilla"}),
        ("accuracy_change", {"metric": "accuracy", "against": "vanilla"}),
        ("accuracy", {"metric": "accuracy"}),
        ("latency_ratio", {"metric": "latency_ratio"}),
        ("positions_per_token", {"metric": "positions_per_token"}),
        ("alpha", {"metric": "alpha"}),
        ("flip_rate", {"metric": "flip_rate"}),
    ],
)
def test_the_summary_a_table_and_a_claim_give_the_same_figure(bench, column, test):
    summary, table, claim = report_with_claim(bench, column, tasks=["one"], **test)
    assert claim[1] < claim[0] < claim[2]
    assert figure(summary, "one", column) == pytest.approx(claim)
    assert figure(table, "one", column) == pytest.approx(claim)


@pytest.mark.parametrize(
    ("column", "metric"), [("speedup", "tps"), ("accuracy_change", "accuracy")]
)
def test_a_table_and_a_claim_take_the_same_mean_over_tasks(bench, column, metric):
    test = {"metric": metric, "against": "vanilla", "over": "mean", "tasks": list(TASKS)}
    _, table, claim = report_with_claim(bench, column, **test)
    assert figure(table, MEAN, column) == pytest.approx(claim)


def test_a_measure_whose_count_was_not_stored_has_no_value(bench, monkeypatch):
    joules = Measure("joules", "Joules", "", Source.SAMPLES, per("joules", "passes"), RATE)
    monkeypatch.setitem(MEASURES, "joules", joules)
    _, _, claim = report_with_claim(bench, "accuracy", metric="joules", tasks=["one"])
    assert np.isnan(claim).all()
    assert "did not store" in (bench.root / "claims.csv").read_text()


def test_a_search_reads_either_end_of_an_interval(bench):
    summary, _, _ = report_with_claim(bench, "speedup", metric="speedup", tasks=["one"])
    mine, vanilla = (bench.root / f"runs/sweep/one-{name}" for name in ("mine", "vanilla"))
    ids = [f"item {index}" for index in range(ITEMS)]
    objective = Objective(["speedup", "speedup_low", "speedup_high"])
    assert objective.needs_baseline and objective.compares_times
    assert objective.values(mine, vanilla, ids) == pytest.approx(figure(summary, "one", "speedup"))
    assert objective.values(vanilla, vanilla, ids) == [1, 1, 1]


def test_every_stand_in_is_a_measure_of_the_same_kind():
    for name, measure in MEASURES.items():
        stand_in = measure_in_cell(name, JUDGED[0], denoising_only=True)
        assert (stand_in.source, stand_in.needs_baseline) == (
            measure.source,
            measure.needs_baseline,
        )


def test_a_papers_file_may_name_any_measure(bench, tmp_path, no_figures):
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/ours.yaml").write_text(PAPER)
    options = ["paper=ours", "limit=8", "trace_items=0", f"output_dir={bench.root}"]
    outcome = bench.call("reproduce", "--config-dir", tmp_path, *options, "model.device=cpu")
    assert outcome.status == 0, outcome.err
    assert "Positions per token" in outcome.out and "Latency ratio" in outcome.out
    assert pd.read_csv(bench.root / "claims.csv")["verdict"].tolist() == ["holds"]
