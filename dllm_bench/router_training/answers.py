"""Keeps the answers that a training has generated, so that it generates none of them twice."""

from functools import cache
from pathlib import Path

import numpy as np

from dllm_bench.engine.results import Prompt
from dllm_bench.router_training.examples import Answers, prompt_key
from dllm_bench.router_training.shards import read_shard, write_shard


class AnswerStore:
    """Only the index is in memory. The answers are in one file for each chunk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._places: dict[str, tuple[Path, int]] = {}
        for path in sorted(folder.glob("answers-*.npz")):
            self._index(path, read_shard(path)["keys"].tolist())

    def known(self, prompts: list[Prompt]) -> Answers:
        read = cache(read_shard)
        places = {key: self._places[key] for key in map(prompt_key, prompts) if key in self._places}
        return {key: read(path)["tokens"][row] for key, (path, row) in places.items()}

    def add(self, answers: Answers) -> None:
        new = {key: tokens for key, tokens in answers.items() if key not in self._places}
        if new:
            path = self._folder / f"answers-{next(iter(new))}.npz"
            write_shard(path, {"keys": np.array([*new]), "tokens": np.array([*new.values()])})
            self._index(path, [*new])

    def _index(self, path: Path, keys: list[str]) -> None:
        self._places |= {key: (path, row) for row, key in enumerate(keys)}
