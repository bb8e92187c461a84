"""Stored tables with chosen numbers, in the released format, so that a test needs no decoding."""

import json
from functools import reduce
from pathlib import Path

from commandline import read_jsonl, write_jsonl

from dllm_bench.metrics.tables.grid import Cell, Grid

[TEMPLATE] = Path(__file__).parent.glob("formats/v1/runs/lsp-table1-tiny/*-lsp-*")


def write_run(folder, task, right, seconds=1.0, trace=None, **sample):
    """A run that was timed on a GPU. `right` has a flag for each item, which has 10 tokens."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest = json.loads((TEMPLATE / "run.json").read_text())
    manifest["identity"]["conditions"] |= {"device_type": "cuda", "task": task}
    manifest["config"]["limit"] = None
    (folder / "run.json").write_text(json.dumps(manifest))
    clocks = dict.fromkeys(("seconds", "decode_seconds", "model_seconds"), seconds)
    changes = {
        "items": {},
        "samples": {"answer_tokens": 10, "timing_id": "together"} | clocks | sample,
        "verdicts": {},
        "traces": trace or {},
    }
    for log, change in changes.items():
        line = read_jsonl(TEMPLATE / f"{log}.jsonl")[0] | change
        lines = [line | {"id": f"item {at}"} for at in range(len(right))]
        if log == "verdicts":
            lines = [own | {"correct": bool(flag)} for own, flag in zip(lines, right, strict=True)]
        write_jsonl(folder / f"{log}.jsonl", lines)


def write_table(root, runs, name="ours-table1", denoising_only=False, **cell):
    """`runs` holds write_run's arguments by task and method. The first method is the baseline."""
    cells = []
    for (task, method), arguments in runs.items():
        path = f"runs/{name}/{task}-{method}"
        write_run(root / path, task, **arguments)
        labels = {"model": "M", "task": task, "method": method, "baseline": next(iter(runs))[1]}
        cells.append(Cell(**labels, accuracy_runs=[path], speed_runs=[path], **cell))
    layout = {"columns": ["accuracy", "speedup"], "figures": [], "denoising_only": denoising_only}
    Grid(name=name, title="Ours", cells=cells, **layout).save(root)


def edit_log(root, run, log, edit):
    """Replaces the lines of one log of the run TASK-METHOD with `edit(lines)`."""
    [folder] = root.glob(f"runs/*/{run}")
    file = folder / f"{log}.jsonl"
    write_jsonl(file, edit(read_jsonl(file) if file.exists() else []))


def fail_items(root, run, count, **error):
    """The run's first items end in an error while they are decoded."""
    edit_log(root, run, "samples", lambda lines: lines[count:])
    edit_log(root, run, "errors", lambda _: [{"id": f"item {at}"} | error for at in range(count)])


def write_sweep_run(root, name, decoder, right=(1,) * 10, options=None, manifest=None, **sample):
    """A run of a sweep, in root/runs/sweep/NAME. `options` are those that the user changed.

    `manifest` holds further values by their dotted path, such as `config.seed`.
    """
    folder = root / "runs/sweep" / name
    write_run(folder, "sudoku", right, **sample)
    content = json.loads((folder / "run.json").read_text())
    usual = {"_target_": f"made_up.{decoder}", "temperature": 0.0, "block_length": 32}
    if decoder == "vanilla":
        usual["tokens_per_step"] = 1
    values = {
        "names.decoder": decoder,
        "identity.decoder": decoder,
        "identity.decoder_options": usual | (options or {}),
        "config.decoder": usual | (options or {}),
        "changed": {f"decoder.{key}": value for key, value in (options or {}).items()},
    }
    for path, value in (values | (manifest or {})).items():
        *parents, key = path.split(".")
        reduce(dict.get, parents, content)[key] = value
    (folder / "run.json").write_text(json.dumps(content))
    return folder
