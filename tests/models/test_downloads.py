"""Which commit is downloaded, what the hub says beforehand, and a disk that fills up."""

import errno
import os

import pytest
from checkpoints import write_checkpoint
from huggingface_hub import constants
from mock_hub import COMMIT, hub_of
from servers import serving

from dllm_bench.config.compose import group_config
from dllm_bench.config.groups import BUILT_IN
from dllm_bench.errors import CheckpointError, StorageError
from dllm_bench.models.sources import files
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.sources.hub_sizes import HubRepo, download_size
from dllm_bench.models.sources.pins import PINNED
from dllm_bench.router_training.prompts import hub_rows

LLADA = "GSAI-ML/LLaDA-8B-Instruct"
PIN = PINNED[LLADA.lower()]
NO_SPACE = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The pinned LLaDA has two layers, and its main branch has moved on to three."""
    pinned = write_checkpoint(tmp_path / "pinned", "llada")
    moved = write_checkpoint(tmp_path / "moved", "llada", layers=3)
    repos = {LLADA: moved, f"{LLADA}@{PIN}": pinned, "lab/m": moved, "lab/gated": moved}
    with serving(hub_of(repos, set(), gated={"lab/gated"})) as endpoint:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield repos


def test_each_pin_is_of_a_model_that_we_ship_a_config_for():
    sources = {group_config("model", name)["source"].lower() for name in BUILT_IN["model"].split()}
    assert PINNED.keys() <= sources


def test_a_new_machine_gets_the_pin_and_keeps_it_when_main_is_fetched_too(hub, monkeypatch):
    first = Checkpoint.locate(LLADA)
    assert (first.commit, first.config["n_layers"]) == (PIN, 2)
    assert Checkpoint.locate(LLADA, "main").commit == Checkpoint.locate("lab/m").commit == COMMIT
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Checkpoint.locate(LLADA) == first


@pytest.mark.parametrize("is_offline", [False, True])
def test_a_machine_that_ran_another_commit_keeps_it(hub, monkeypatch, is_offline):
    earlier = Checkpoint.locate(LLADA, "main")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
    assert Checkpoint.locate(LLADA) == earlier


def test_the_hub_tells_sizes_and_gates_before_a_download(hub, monkeypatch):
    size = sum(file.stat().st_size for file in hub["lab/m"].glob("*.safetensors"))
    assert download_size("lab/m") == HubRepo(size, gated=False, has_access=True)
    assert download_size("lab/gated") == HubRepo(size, gated=True, has_access=False)
    assert download_size(LLADA).bytes < size
    assert download_size("lab/none") == download_size("/a/folder") == HubRepo()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download_size("lab/m") == HubRepo()


def wrapped(cause):
    error = RuntimeError("An error occurred while generating the dataset")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        NO_SPACE,
        OSError(errno.EDQUOT, "Quota"),
        RuntimeError("Data processing error: I/O error: No space left on device (os error 28)"),
        OSError("Not enough disk space. Needed: 3 GiB"),
        wrapped(NO_SPACE),
    ],
)
def test_a_full_disk_is_named_with_hf_home(monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(files, "snapshot_download", fail)
    monkeypatch.setattr("datasets.load_dataset", fail)
    for download in (lambda: Checkpoint.locate("lab/m"), lambda: hub_rows("lab/m", None, [], "")):
        with pytest.raises(StorageError, match=r"lab/m.* disk mounted at /.* GB free.*HF_HOME"):
            download()


def test_fetch_names_a_full_disk_and_not_the_connection(hub, bench, monkeypatch):
    def fail(*_, **__):
        raise NO_SPACE

    monkeypatch.setattr("huggingface_hub.file_download.http_get", fail)
    outcome = bench.call("fetch", "run", "model=llada_8b_instruct", "task=sudoku")
    assert (outcome.status, "HF_HOME" in outcome.err) == (1, True)
    assert "connection" not in outcome.err


def test_a_lost_connection_is_still_called_that():
    with pytest.raises(CheckpointError, match="Check the connection"):
        Checkpoint.locate("lab/m")
