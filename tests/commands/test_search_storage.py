"""A search that keeps its study in SQLite."""

import sqlite3
from contextlib import closing


def test_a_search_continues_its_stored_study(bench, tmp_path):
    search = ["+experiment=fastest_threshold", "objective.accuracy_tolerance=null", "limit=1"]
    search += ["task=sudoku", "hydra.sweeper.n_trials=1", "hydra.sweeper.study_name=mine"]
    for _ in range(2):
        bench.run(*search, f"hydra.sweeper.storage=sqlite:///{tmp_path}/study.db")
    with closing(sqlite3.connect(tmp_path / "study.db")) as study:
        assert study.execute("select state from trials").fetchall() == [("COMPLETE",)] * 2
