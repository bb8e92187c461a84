"""Tasks in lm-eval's YAML form, loaded without the seconds that indexing its own tasks takes."""

import json

import pytest

from dllm_bench import load_task


def yaml_task(folder, monkeypatch, config, **options):
    pytest.importorskip("lm_eval")
    from lm_eval.tasks import TaskManager

    monkeypatch.setattr(
        "dllm_bench.tasks.lm_eval_loading.task_manager",
        lambda path: TaskManager(include_path=path, include_defaults=False),
    )
    (folder / "own.yaml").write_text(json.dumps({"task": "own", "test_split": "test"} | config))
    return load_task("lm_eval", name="own", include_path=folder, **options)
