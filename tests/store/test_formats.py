"""Folders as the releases stored them. They must open, whole, in every later release."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from commandline import read_jsonl

from dllm_bench.metrics.tables.grid import Departure, read_grid
from dllm_bench.models.networks import onednn

FORMATS = Path(__file__).parents[1] / "formats"


def test_version_1_opens_whole(bench, no_figures):
    root = shutil.copytree(FORMATS / "v1", bench.root)
    [timed] = root.glob("runs/lsp-table1-tiny/*-lsp-*/samples.jsonl")
    samples = pd.DataFrame(read_jsonl(timed))
    for command in ("report", "regrade"):
        assert bench.call(command, root).status == 0
        rows = pd.read_csv(root / "tables/lsp-table1-tiny.csv").set_index("method")
        assert rows[["status", "n"]].to_numpy().tolist() == [["complete", 2]] * 2
        assert rows.loc["LSP", ["speedup", "accuracy_change", "flip_rate"]].notna().all()
        assert rows["passes"]["LSP"] == samples["passes"].mean()
        answers = pd.read_csv(root / "tables/lsp-table1-tiny-answers.csv", index_col="method")
        assert answers["answer"]["LSP"] == samples["text"][0]


# Each folder, with the command that made it and the tables that its release wrote.
COMMANDS = {
    "v1-first-gemma": ["run -m model=tiny_gemma decoder=vanilla,flowblock limit=2 batch_size=2"],
    "v1-second-sweep": [
        "run -m decoder=vanilla,eb_decode,wino task=countdown limit=3 batch_size=2",
        "run model=tiny_llada2 decoder=flowblock limit=2",
    ],
    "v1-second-frontier": ["frontier task=sudoku decoder=vanilla,fast_dllm limit=4"],
    "v1-second-oba": [
        "reproduce paper=oba scale=tiny table=table1 limit=2 speed_items=2 seed=0 decoder=oba"
    ],
}
SUMMARY = ["n", "accuracy", "tpf", "tps", "speedup", "throughput", "alpha_fit", "r", "flip_rate"]
ESTIMATES = {
    "summary.csv": ("run", SUMMARY),
    "frontier.csv": ("decoder", ["n", "matched_tpf", "matched_tps", "aup"]),
    "claims.csv": ("claim", ["verdict", "estimate", "items"]),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_released_folder_gives_the_estimates_that_its_release_gave(name, bench, no_figures):
    root = shutil.copytree(FORMATS / name, bench.root, ignore=shutil.ignore_patterns("*.csv"))
    assert bench.call("report", root).status == 0
    tables = list((FORMATS / name).glob("*.csv"))
    assert tables
    for table in tables:
        key, columns = ESTIMATES[table.name]
        released = pd.read_csv(table, index_col=key).sort_index()
        today = pd.read_csv(root / table.name, index_col=key).sort_index()
        if table.name == "summary.csv" and "side_by_side" in released:
            # Those ratios mixed in items that were timed apart from the baseline's.
            apart = released.index[released["side_by_side"].eq(False)]
            for frame in (released, today):
                frame.loc[apart, ["speedup", "r"]] = None
        pd.testing.assert_frame_equal(today[columns], released[columns])


def stored_answers(root):
    return {
        (file.parent.name, sample["id"]): sample["token_ids"]
        for file in root.rglob("samples.jsonl")
        for sample in read_jsonl(file)
    }


@pytest.mark.skipif(not onednn.is_usable(torch.float32), reason="these runs used oneDNN")
@pytest.mark.parametrize("name", COMMANDS)
def test_a_released_command_finds_its_folder_finished(name, bench, no_figures):
    root = shutil.copytree(FORMATS / name, bench.root)
    before = stored_answers(root)
    for command in COMMANDS[name]:
        arguments = [*command.split(), "trace_items=0", "model.device=cpu", f"output_dir={root}"]
        outcome = bench.call(*arguments)
        assert outcome.status == 0, outcome.err
    assert stored_answers(root) == before


def test_a_released_grids_sentences_become_departures():
    cell = read_grid(FORMATS / "v1/lsp-table1-tiny.grid.json").cells[0]
    assert (cell.departures, cell.unlike) == ([Departure.TINY_SCALE], [])
    assert cell.differences_from_paper == ["this is the tiny scale"]
