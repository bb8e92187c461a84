"""The DataFrames of `load_results`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from dllm_bench.errors import StorageError
from dllm_bench.metrics.contrasts import value_on
from dllm_bench.metrics.definitions import MEASURES
from dllm_bench.metrics.likeness import decoder_options
from dllm_bench.metrics.recorded import Recorded, with_recorded
from dllm_bench.metrics.run_data import RunData
from dllm_bench.metrics.scores import CORRECT, further_scores_by_key, scores_by_key
from dllm_bench.metrics.summary import (
    ITEM_COLUMNS,
    OF_RUN,
    OF_SAMPLE,
    RESERVED,
    describe,
    folder_of,
)
from dllm_bench.report.summary import readable_runs, summary_frame
from dllm_bench.store.folder import ERRORS, ITEMS, VERDICTS, RunFolder


def item_rows(run: RunFolder, root: Path) -> Iterator[tuple[dict[str, Any], Recorded]]:
    """Each item that was tried, with what its decoder recorded. Only `counted` ones have scores."""
    described = describe(run)
    shared = {key: described[key] for key in OF_RUN} | {"folder": folder_of(run, root)}
    shared |= decoder_options(run.manifest)
    data = RunData.read(run)
    samples = data.samples | data.after_gap
    scored = set(data.scored)
    right = scores_by_key(data, CORRECT)
    further = further_scores_by_key(data)
    items, verdicts, errors = map(run.read, (ITEMS, VERDICTS, ERRORS))
    for id in items | samples:
        row: dict[str, Any] = {name: given[id] for name, given in further.items() if id in given}
        row |= shared | {"id": id, "prompt": items.get(id, {}).get("prompt")}
        row |= {"correct": bool(right[id]) if id in right else None, "counted": id in scored}
        if id in samples:
            sample = samples[id]
            verdict = verdicts.get(id, {})
            row |= {key: sample.get(key) for key in OF_SAMPLE}
            row |= {key: verdict.get(key) for key in ("extracted", "error")}
            tpf = value_on([sample], MEASURES["tpf"]) if "passes" in sample else None
            yield row | {"tpf": tpf}, sample.get("recorded", {})
        elif id in errors:
            yield row | {"error": errors[id].get("error")}, {}


def results_frame(root: Path, items: bool) -> pd.DataFrame:
    runs, _ = readable_runs(root)
    if not runs:
        raise StorageError(f"None of the runs in {root} can be read.")
    if not items:
        options = pd.DataFrame([decoder_options(run.manifest) for run in runs])
        return summary_frame(root, runs).join(options).reset_index(drop=True)
    rows = with_recorded([row for run in runs for row in item_rows(run, root)], RESERVED)
    further = sorted({name for row in rows for name in row} - set(ITEM_COLUMNS))
    return pd.DataFrame(rows, columns=ITEM_COLUMNS + further).astype({"correct": "boolean"})
