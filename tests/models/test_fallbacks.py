"""Each way in which the static pass gives up, and what its clocks leave out."""

import pytest
import torch
from commandline import read_jsonl
from replay import Recording, use_recorded_graphs
from scripted import answers, totals_prompts, use_in_runs

from dllm_bench import generate, load_decoder, load_model
from dllm_bench.models.devices import clock
from dllm_bench.models.devices.hardware import is_out_of_memory
from dllm_bench.models.static import graphs, runner
from dllm_bench.models.static.attention import Attention
from dllm_bench.models.static.cache import Cache
from dllm_bench.models.static.layout import Layout

DECODERS = {
    "tiny_masked": ("fast_dllm", {"cache": "dual", "block_length": 16}),
    "tiny_gemma": ("oba", {}),
}
OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory")
SWEEP = ("-m", "decoder=vanilla,fast_dllm", "task=sudoku", "model.kernels=static")


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    runner.warn_once.cache_clear()
    use_recorded_graphs(monkeypatch, "compiled")
    monkeypatch.setattr(runner, "compiled", lambda function: function)


@pytest.fixture(scope="module", params=DECODERS)
def family(request):
    """A way to load the model, and a check of its tokens that returns the paths they took."""
    (name, options), prompts = DECODERS[request.param], totals_prompts(3, min_steps=2, max_steps=3)
    decoder = load_decoder(name, **options)
    expected = answers(generate(load_model(request.param, "cpu"), decoder, prompts, 32))

    def paths_of(model, batch_size=2):
        results = generate(model, decoder, prompts, 32, batch_size=batch_size)
        assert answers(results) == expected
        return {result.static_path for result in results}

    return lambda: load_model(request.param, "cpu", kernels="static"), paths_of


def wrongly(function):
    def wrong(*given):
        result = function(*given)
        return result.flip(-1) if torch.is_tensor(result) else result

    return wrong


FAULTS = {
    "Compiling the static pass failed": (
        lambda: (runner, "compiled", lambda _: raising(RuntimeError("no C compiler"))),
        "static+graphs",
    ),
    "Capturing a CUDA graph failed": (
        lambda: (graphs.CudaGraphs, "capture", raising(RuntimeError("not permitted"))),
        "static+compiled",
    ),
    "'static+graphs+compiled' differs": (lambda: (runner, "compiled", wrongly), "static+graphs"),
    "'static+graphs' differs": (lambda: (Recording, "replay", lambda _: None), "static"),
    "'static' differs": (lambda: (Attention, "__call__", wrongly(Attention.__call__)), "plain"),
    "ran out of memory in its check": (lambda: (Cache, "grow", raising(OUT_OF_MEMORY)), "plain"),
    "The path 'static' failed": (lambda: (Cache, "erase", raising(KeyError("layer"))), "plain"),
}


# Both families share the runner, so the slower one gets only a fault at each level.
GEMMAS_FAULTS = ["'static+graphs' differs", "'static' differs"]
CASES = [("tiny_masked", fault) for fault in FAULTS]
CASES += [("tiny_gemma", fault) for fault in GEMMAS_FAULTS]


@pytest.mark.parametrize(("family", "message"), CASES, indirect=["family"])
def test_a_fault_at_loading(family, monkeypatch, caplog, message):
    (load, paths_of), (fault, path) = family, FAULTS[message]
    monkeypatch.setattr(*fault())
    assert paths_of(load()) == {path}
    assert caplog.text.count(message) == 1


def test_a_capture_that_fails_later_starts_the_items_in_flight_again(family, monkeypatch, caplog):
    load, paths_of = family
    model, capture = load(), graphs.CudaGraphs.capture
    attempts = iter([capture, raising(RuntimeError("not permitted"))])
    monkeypatch.setattr(graphs.CudaGraphs, "capture", lambda *given: next(attempts)(*given))
    # A batched run rations its captures, so an item could end before the second one.
    assert paths_of(model, batch_size=1) == {"static+compiled"}
    assert caplog.text.count("Capturing a CUDA graph failed") == 1


@pytest.mark.parametrize(("slots", "path"), [(1, "static+graphs+compiled"), (0, "plain")])
def test_memory_that_runs_out_costs_the_batch_and_then_the_path(family, monkeypatch, slots, path):
    load, paths_of = family
    model, grow = load(), Cache.grow
    monkeypatch.setattr(
        Cache,
        "grow",
        lambda self, *size: (raising(OUT_OF_MEMORY) if size[0] > slots else grow)(self, *size),
    )
    assert paths_of(model, batch_size=3) == {path}


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_capture_that_lacks_memory_costs_the_batch_and_not_the_graphs(monkeypatch, error):
    model = load_model("tiny_masked", "cpu", kernels="static")
    capture, attempts = graphs.CudaGraphs.capture, iter([raising(error)])
    monkeypatch.setattr(graphs.CudaGraphs, "capture", lambda *a: next(attempts, capture)(*a))
    decoder = load_decoder("vanilla", block_length=4)
    results = generate(model, decoder, [[9], [8]], 4, batch_size=2)
    assert {(r.static_path, r.batch_size) for r in results} == {("static+graphs+compiled", 1)}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("CUDA driver error: out of memory", True),
        ("Triton Error [CUDA]: out of memory", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes", True),
        ("CUDA error: an illegal memory access was encountered", False),
        ("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED", False),
    ],
)
def test_a_lack_of_memory_is_known_in_every_form(message, expected):
    wrapped = ValueError("The compiler failed")
    wrapped.__cause__ = RuntimeError(message)
    assert is_out_of_memory(wrapped.__cause__) == is_out_of_memory(wrapped) == expected


def test_an_error_after_the_check_ends_on_the_plain_path(family, monkeypatch):
    load, paths_of = family
    model = load()
    monkeypatch.setattr(Attention, "__call__", raising(RuntimeError("no kernel")))
    assert paths_of(model, batch_size=1) == {"plain"}
    assert "no kernel" in model.runner.fallbacks[-1]


def test_a_run_records_its_path_and_never_combines_two(bench, monkeypatch):
    FakeTime(monkeypatch)  # so that no item is timed again on the later path
    model = load_model("tiny_masked", "cpu", kernels="static")
    use_in_runs(monkeypatch, model)
    bench.run(*SWEEP, "limit=1")
    assert bench.summary()[["tps", "speedup"]].notna().all(axis=None)
    assert set(bench.summary()["device"].str.endswith("(static+graphs+compiled)")) == {True}
    model.runner.give_up("graphs", "Capturing failed.")
    runner.warn_once.cache_clear()  # as if a worker had said it
    assert bench.run(*SWEEP, "limit=3").err.count("Capturing failed.") == 1
    samples = read_jsonl(bench.folders[0] / "samples.jsonl")
    assert [s["static_path"] for s in samples] == [
        "static+graphs+compiled",
        *["static+compiled"] * 2,
    ]
    summary = bench.summary()
    assert summary["timed_n"].tolist() == summary["paired_timed_n"].tolist() == [2, 2]
    assert summary["device"].str.endswith("(static+compiled)").all()
    assert summary["notes"].str.contains("from 2 of its 3 answers").all()
    assert summary["tpf"].notna().all()


class FakeTime:
    """A replay takes the device 1 s, the host takes 1 s more, and a capture takes 100 s."""

    def __init__(self, monkeypatch):
        self.now, time = 0.0, self

        class Event:
            def __init__(self, _):
                self.at = time.now

            def synchronize(self):
                pass

            def elapsed_time(self, end):
                return 1000 * (end.at - self.at)

        monkeypatch.setattr(clock, "recorded_event", Event)
        for module in ("engine.loop", "models.devices.clock"):
            monkeypatch.setattr(f"dllm_bench.{module}.perf_counter", lambda: self.now)
        for owner, name, seconds in (
            (Recording, "replay", 1),
            (graphs.CudaGraphs, "capture", 100),
            (Layout, "indices", 1),
        ):
            monkeypatch.setattr(owner, name, self.taking(seconds, getattr(owner, name)))

    def taking(self, seconds, function):
        def slow(*given):
            self.now += seconds
            return function(*given)

        return slow


def test_capturing_is_on_neither_clock_and_host_work_is_not_on_the_devices(monkeypatch):
    time, model = FakeTime(monkeypatch), load_model("tiny_masked", "cpu", kernels="static")
    time.now = 0
    [result] = generate(model, load_decoder("fast_dllm", cache="dual"), totals_prompts(1), 64)
    assert (result.seconds, result.device_seconds) == (2 * result.passes, result.passes)
    assert time.now >= result.seconds + 200


def test_gemmas_encoder_is_not_in_its_denoising_time(monkeypatch):
    FakeTime(monkeypatch)
    model = load_model("tiny_gemma", "cpu", kernels="static")
    [result] = generate(model, load_decoder("oba"), totals_prompts(1), 64)
    assert result.device_seconds == result.passes
    assert result.encoder_device_seconds == sum(result.encoder_passes.values()) > 1


def test_a_report_takes_r_from_the_device_and_warns_of_the_rest(bench, monkeypatch):
    FakeTime(monkeypatch)
    printed = bench.run(*SWEEP, "limit=2").out
    summary = bench.summary()
    assert summary["r_clock"].tolist() == ["device"] * 2
    assert summary["outside_device"].tolist() == [50, 50]
    assert summary["decode_tps"].tolist() == (2 * summary["tps"]).tolist()
    assert "outside the device" in printed
