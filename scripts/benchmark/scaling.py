"""Whole commands at two sizes: their time should grow linearly, and their memory barely."""

import json
import os
import subprocess
import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory, TemporaryFile
from time import perf_counter

from dllm_bench.store.folder import ITEMS, MANIFEST, SAMPLES, VERDICTS, RunFolder, find_runs
from dllm_bench.store.jsonl import encode_line
from scripts.benchmark.timing import peak_bytes, section

GROWTH = 10
TASK_ITEMS = 1319
GEN_LENGTH = 512
DECODERS_A_TASK = 10
RUN = ["run", "task=running_totals", "batch_size=16", "workers=1", "wandb.mode=disabled"]


def measured(*arguments: str) -> dict[str, str]:
    started = perf_counter()
    with TemporaryFile() as log:
        command = [sys.executable, "-m", "dllm_bench", *arguments]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise RuntimeError(log.read().decode(errors="replace")[-2000:])
    peak = peak_bytes(usage)
    return {"Seconds": f"{perf_counter() - started:.1f}", "Peak MB": f"{peak / 1e6:.0f}"}


def more_items(items: int) -> str:
    """The run with one item shows the cost of starting up."""
    with TemporaryDirectory() as folder:
        rows = [
            {"Items": count} | measured(*RUN, f"limit={count}", f"output_dir={folder}/{count}")
            for count in (1, items, GROWTH * items)
        ]
    return section("`run` with Fast-dLLM on tiny_masked, batched", rows)


def write_like_gsm8k(real: RunFolder, folder: Path, seed: int, items: int) -> None:
    """Logs of GSM8K's size at length 512, made from a real run's first lines."""
    random = Random(seed)
    item, sample, verdict = (next(real.lines(log)) for log in (ITEMS, SAMPLES, VERDICTS))

    def answer() -> dict[str, object]:
        tokens = [random.randrange(126_000) for _ in range(GEN_LENGTH)]
        return {"token_ids": tokens, "text": "word " * 200, "seconds": random.uniform(1, 2)}

    logs = {
        ITEMS: (item | {"prompt": "word " * 70, "row": "word " * 110} for _ in range(items)),
        SAMPLES: (sample | answer() for _ in range(items)),
        VERDICTS: (verdict | {"correct": random.random() < 0.8} for _ in range(items)),
    }
    folder.mkdir()
    for name, lines in logs.items():
        numbered = (line | {"id": str(index)} for index, line in enumerate(lines))
        (folder / name).write_bytes(b"".join(map(encode_line, numbered)))


def add_runs(real: RunFolder, logs: list[Path], root: Path, numbers: range) -> None:
    """Ten decoder settings for each seed and task; the logs are links, to spare the disk."""
    for number in numbers:
        group, place = divmod(number, DECODERS_A_TASK)
        manifest = json.loads((real.path / MANIFEST).read_bytes())
        identity = manifest["identity"]
        seed = group % 2
        task = f"task{group // 2}"
        identity["conditions"] |= {"task": task, "seed": seed}
        identity["decoder_options"]["threshold"] = place / 10
        identity["timed"] = True
        manifest["config"]["seed"] = seed
        manifest["names"] |= {"task": task, "decoder": "fast_dllm" if place else "vanilla"}
        manifest["changed"] = {"decoder.threshold": place / 10} if place else {}
        folder = root / f"run{number}"
        folder.mkdir(parents=True)
        (folder / MANIFEST).write_text(json.dumps(manifest))
        for file in logs[place].iterdir():
            (folder / file.name).hardlink_to(file)


def more_runs(runs: int, items: int = TASK_ITEMS) -> str:
    with TemporaryDirectory() as name:
        folder = Path(name)
        rows = []
        measured(*RUN, "limit=1", f"output_dir={folder}/real")
        [real] = find_runs(folder / "real")
        logs = [folder / f"logs{index}" for index in range(DECODERS_A_TASK)]
        for seed, log_folder in enumerate(logs):
            write_like_gsm8k(real, log_folder, seed, items)
        for numbers in (range(runs), range(runs, GROWTH * runs)):
            add_runs(real, logs, folder / "runs", numbers)
            rows.append({"Runs": numbers.stop} | measured("report", str(folder / "runs")))
    return section(f"`report` on runs of {items:,} items at length {GEN_LENGTH}", rows)
