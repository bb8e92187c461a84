import gc
import ipaddress
import os
import shutil
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Before any Hugging Face import; child processes inherit these too.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", TOKENIZERS_PARALLELISM="false")
# Each test gets a cache folder of its own, but these two are slow to fill.
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
os.environ.setdefault("HF_HOME", str(USER_CACHE / "huggingface"))
os.environ.setdefault("MPLCONFIGDIR", str(USER_CACHE / "matplotlib"))
os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[*HealthCheck],
)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("DLLM_BENCH_TEST_DATA", Path(__file__).parents[2] / "shared"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all that torch and transformers imported
    gc.set_threshold(20_000)  # Hydra makes many small objects for each command


def pytest_addoption(parser):
    parser.addoption("--simulated-gpu", action="store_true", help="see tests/simulated_gpu")


def pytest_configure(config):
    if config.getoption("--simulated-gpu"):
        from simulated_gpu.device import install

        install()


def pytest_collection_modifyitems(config, items):
    """Without a GPU, test_cuda_tests.py runs the CUDA tests in a process of their own."""
    import torch

    if not torch.cuda.is_available():
        cuda_tests = [item for item in items if item.get_closest_marker("cuda")]
        config.hook.pytest_deselected(items=cuda_tests)
        items[:] = [item for item in items if item not in cuda_tests]


@pytest.fixture
def simulated_gpu(request):
    """The simulated GPU's counters, set to zero, for a test that is marked `cuda`."""
    if not request.config.getoption("--simulated-gpu"):
        pytest.skip("only the simulated GPU can tell")
    from simulated_gpu.state import gpu

    for counter in (gpu.counts, gpu.waits, gpu.operators, gpu.attention_kernels):
        counter.clear()
    return gpu


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        message = f"no reference data at {SHARED}; set DLLM_BENCH_TEST_DATA"
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(message)  # or CI would pass without the reference tests
        pytest.skip(message)
    return SHARED.resolve()


@pytest.fixture(scope="session", autouse=True)
def working_tree_as_shipped(tmp_path_factory):
    """So that a stale list of the shipped code fails only the test that checks it."""
    from dllm_bench import shipped_code

    file = tmp_path_factory.mktemp("shipped") / "code.json"
    shipped_code.record_hashes(file)
    os.environ[shipped_code.HASHES_VARIABLE] = str(file)
    shipped_code.shipped_hashes.cache_clear()


@pytest.fixture(scope="session", autouse=True)
def quick_hydra():
    from quick_hydra import speed_up_hydra

    with pytest.MonkeyPatch.context() as patch:
        speed_up_hydra(patch)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power, and the suite would wait for tens of thousands of writes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(autouse=True)
def own_user_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def no_ray_in_this_process(monkeypatch):
    """On a machine with several GPUs it would start by default, outside test_ray's namespace."""
    from dllm_bench.runs.workers import Workers

    gpus = Workers.gpus
    monkeypatch.setattr(Workers, "gpus", lambda self: min(1, gpus(self)))


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **keywords):
        if host not in (None, "localhost") and not _is_loopback(host):
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


def _is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@pytest.fixture(scope="session")
def tiny():
    from dllm_bench import load_model

    return load_model("tiny_masked", device="cpu", dtype="float32")


@pytest.fixture(scope="session", params=["llada", "dream"])
def random_model(request, tmp_path_factory):
    from checkpoints import write_checkpoint

    from dllm_bench import load_model

    folder = write_checkpoint(tmp_path_factory.mktemp(request.param), request.param)
    return load_model(folder, device="cpu", dtype="float32", chat_template=True)


@pytest.fixture
def bench(tmp_path, capsys):
    from commandline import Bench

    return Bench(tmp_path / "runs", capsys)


@pytest.fixture(scope="session")
def gemma():
    from dllm_bench import load_model

    return load_model("tiny_gemma", device="cpu")


@pytest.fixture
def gemma_folder(tmp_path):
    from checkpoints import TINY_GEMMA

    return shutil.copytree(TINY_GEMMA, tmp_path / "gemma")


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("dllm_bench.report.writing.write_figures", lambda *_: [])


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr("dllm_bench.runs.workers.Workers.gpus", lambda self: 0)


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small table that `reproduce` has run."""
    from reproducing import LSP

    from dllm_bench.cli import main

    root = tmp_path_factory.mktemp("finished")
    assert main(["reproduce", *LSP, "limit=6", "speed_items=3", f"output_dir={root}"]) == 0
    return root


@pytest.fixture
def stored(finished, bench):
    return shutil.copytree(finished, bench.root)
