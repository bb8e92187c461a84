"""Drives `reproduce`, and reads its tables."""

import pandas as pd

LSP = ["paper=lsp", "scale=tiny", "table=table1", "task=sudoku", "model.device=cpu"]
SMALL_ROUTERS = [f"routers.{each}_prompts=10" for each in ("lbs", "lps")]
SMALL_ROUTERS += [f"routers.{each}_epochs=1" for each in ("lbs", "lps", "filter")]


def reproduce(bench, *overrides):
    return bench.call("reproduce", f"output_dir={bench.root}", *overrides)


def table(root, name="lsp-table1-tiny"):
    return pd.read_csv(root / "tables" / f"{name}.csv")
