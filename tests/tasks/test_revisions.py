"""`task.revision` and `task.publishable`, against a hub on loopback."""

import mock_hub
import pytest
from lm_eval_tasks import yaml_task
from servers import serving

from dllm_bench import BenchError, load_task

OLD, NEW = "a1" * 20, "b2" * 20


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`hub(commit, task)` selects online, while the hub's data set is at that commit."""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))

    def select(commit, task):
        rows = [{"question": f"Asked at {commit}?", "answer": "#### 1"}]
        folder = tmp_path / commit
        if not folder.exists():
            mock_hub.write_data_set(folder, {"test": rows}, "main")
        handler = mock_hub.hub_of({"me/Sums": folder}, set())
        with serving(handler) as url, monkeypatch.context() as online:
            online.setattr(mock_hub, "COMMIT", commit)
            for module in ("datasets.config", "huggingface_hub.constants"):
                online.setattr(f"{module}.HF_HUB_OFFLINE", False)
            online.setattr("datasets.config.HF_ENDPOINT", url)
            online.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
            online.setattr("datasets.config.USE_PARQUET_EXPORT", False)
            online.setattr("huggingface_hub.constants.ENDPOINT", url)
            files = url + "/{repo_id}/resolve/{revision}/{filename}"
            online.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", files)
            return task.select()

    return select


@pytest.fixture(params=["ours", "lm-eval's"])
def sums(request, tmp_path, monkeypatch):
    if request.param == "ours":
        return lambda **options: load_task("gsm8k", hub="me/Sums", **options)
    config = {"dataset_path": "me/Sums", "dataset_name": "main"}
    config |= {"doc_to_text": "question", "doc_to_target": "answer"}
    return lambda **options: yaml_task(tmp_path, monkeypatch, config, **options)


def test_the_commit_that_was_used_is_recorded_and_a_named_one_holds_offline(hub, sums):
    def used(selection):
        assert selection.revision in selection.items[0].prompt
        return selection.revision

    assert used(hub(NEW, sums())) == NEW
    assert used(sums(revision=NEW).select()) == NEW
    with pytest.raises(BenchError, match=f"at task.revision={OLD}.*dllm-bench fetch"):
        sums(revision=OLD).select()

    assert used(hub(OLD, sums(revision=OLD))) == OLD
    assert used(sums().select()) == NEW
    assert used(sums(revision=OLD).select()) == OLD


def test_a_revision_of_items_that_are_not_from_the_hub_is_refused(tmp_path):
    (tmp_path / "sums.jsonl").write_text('{"question": "1 + 1?", "answer": "2"}')
    for task, options in (("gsm8k", {"data": tmp_path / "sums.jsonl"}), ("sudoku", {})):
        assert load_task(task, **options).select(1).revision is None
        with pytest.raises(BenchError, match="do not come from the hub"):
            load_task(task, revision="v2", **options).select(1)


def test_neither_option_is_part_of_a_runs_identity():
    for name in ("gsm8k", "mmlu"):
        changed, usual = load_task(name, revision=OLD, publishable=False), load_task(name)
        assert changed.prompt_settings() == usual.prompt_settings()
        assert changed.grading_settings() == usual.grading_settings()


def test_gpqa_is_not_publishable_under_any_of_its_names():
    assert not load_task("gpqa").publishable
    for name in ("gpqa_diamond_cot_n_shot", "leaderboard_gpqa_main", "leaderboard"):
        assert not load_task("lm_eval", name=name).publishable
    for name in ("mmlu", "leaderboard_bbh", "supergpqa"):
        assert load_task("lm_eval", name=name).publishable
    with pytest.raises(BenchError, match="forbid"):
        load_task("gpqa", publishable=True)
