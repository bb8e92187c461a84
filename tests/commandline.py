"""Drives the command line, in this process or in another."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dllm_bench.cli import main
from dllm_bench.report.summary import readable_runs, write_summary

COMMAND = [sys.executable, "-m", "dllm_bench"]
CLOCKS = ("seconds", "decode_seconds", "model_seconds", "stalled_seconds")
CLOCKS += ("discarded_seconds", "timing_id", "peak_memory_bytes")


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().split("\n") if line]


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def untimed(samples):
    return {s["id"]: {key: s[key] for key in s if key not in CLOCKS} for s in samples}


def in_subprocess(*arguments, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Bench:
    def __init__(self, root, capsys):
        self.root, self._capsys = root, capsys

    def call(self, *arguments):
        status = main([str(each) for each in arguments])
        return Outcome(status, *self._capsys.readouterr())

    def attempt(self, *overrides):
        defaults = [f"output_dir={self.root}", "trace_items=0", "model.device=cpu"]
        return self.call("run", *defaults, *overrides)

    def run(self, *overrides):
        outcome = self.attempt(*overrides)
        assert outcome.status == 0, outcome.err
        return outcome

    @property
    def folders(self):
        return sorted(file.parent for file in self.root.glob("*/run.json"))

    @property
    def folder(self):
        [only] = self.folders
        return only

    def log(self, name="samples"):
        return read_jsonl(self.folder / f"{name}.jsonl")

    def summary(self):
        write_summary(self.root, readable_runs(self.root)[0])
        return pd.read_csv(self.root / "summary.csv")

    def row(self):
        [row] = self.summary().to_dict("records")
        return row
