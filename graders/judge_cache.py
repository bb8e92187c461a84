"""A judge's scores by server, model and message, so that no story is paid for twice."""

import json
from contextlib import suppress
from pathlib import Path
from threading import Lock

from dllm_bench.graders.judge_endpoint import Messages, Reply
from dllm_bench.graders.judge_settings import JudgeSettings
from dllm_bench.hashing import digest
from dllm_bench.locations import user_cache

LOCKS: dict[Path, Lock] = {}


class CachedReply:
    def __init__(self, judge: JudgeSettings, model: str, messages: Messages) -> None:
        self._judge = judge
        self._model = model
        self._messages = messages
        # Runs often share a story. A thread that holds this lock asks on behalf of them all.
        self.lock = LOCKS.setdefault(self._file(model), Lock())

    def read(self) -> Reply | None:
        try:
            entry = dict(json.loads(self._file(self._model).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        model = entry.pop("model", None)
        return Reply(json.dumps(entry), model)

    def write(self, scores: dict[str, float], real_model: str | None) -> None:
        """Also under the model that really replied, which the user may name next."""
        for model in {self._model, real_model or self._model}:
            file = self._file(model)
            with suppress(OSError):  # the run's own folder still gets the verdict
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(scores | {"model": real_model}), encoding="utf-8")

    def _file(self, model: str) -> Path:
        folder = Path(self._judge.cache_dir or user_cache() / "judge").expanduser()
        return folder / digest(self._judge.base_url, model, self._messages)
