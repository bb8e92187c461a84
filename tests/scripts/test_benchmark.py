"""The benchmark runs, and compares like with like. Nothing here judges a time."""

import json
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from checkpoints import write_checkpoint
from torch.utils._python_dispatch import TorchDispatchMode

from dllm_bench import generate, load_decoder, load_model
from dllm_bench.cli import main
from dllm_bench.models.families.formats import read_layout
from dllm_bench.models.families.gemma_reader import text_only_config
from scripts import gpu_check
from scripts.benchmark import counts, scaling, shapes
from scripts.benchmark import gemma as gemma_benchmark
from scripts.benchmark.masked import Workload
from scripts.benchmark.plain_loop import all_logits, plain_decode
from scripts.benchmark.suite import GEMMA_BYTES
from scripts.benchmark.timing import Timer
from scripts.benchmark.tiny import task_row

ONCE = Timer(torch.device("cpu"), rounds=1)


def test_the_shapes_are_the_real_configs(shared):
    def config(name):
        return json.loads((shared / "checkpoint-configs" / name).read_text())

    def parameters(config):
        from transformers import DiffusionGemmaForBlockDiffusion

        with torch.device("meta"):
            stack = DiffusionGemmaForBlockDiffusion(config).model.decoder
        return {name: each.shape for name, each in stack.named_parameters()}

    assert read_layout(config("LLaDA-8B-Instruct/config.json")).architecture == shapes.LLADA
    assert read_layout(config("Dream-v0-Instruct-7B/config.json")).architecture == shapes.DREAM
    real = text_only_config(config("diffusiongemma-26B-A4B-it/config.trimmed.json"))
    assert parameters(real) == parameters(shapes.gemma_config())


@pytest.mark.parametrize("family", ["llada", "dream"])
def test_the_plain_loop_runs_the_same_model(tmp_path, family):
    model, prompt = (
        load_model(write_checkpoint(tmp_path, family), "cpu", kernels="plain"),
        [9, 8, 7],
    )
    found = all_logits(model.network, torch.tensor(prompt))
    torch.testing.assert_close(found, model.logits(prompt), atol=1e-4, rtol=0)
    if family == "llada":
        [ours] = generate(model, load_decoder("vanilla", block_length=4, steps=4), [prompt], 8)
        assert plain_decode(model.network, prompt, model.card.mask_id, 8, 4, 2) == ours.token_ids


def test_cases_take_turns_and_the_warm_up_is_dropped():
    order = []
    times = replace(ONCE, rounds=2).in_turn({n: lambda n=n: order.append(n) for n in "ab"})
    assert ("".join(order), [len(each) for each in times.values()]) == ("abbaab", [2, 2])


def test_every_masked_section_runs():
    shape = replace(shapes.EIGHTH, layers=1, width=64, ffn_width=32, vocabulary=400)
    workload = Workload("small", shape, ONCE, 4, gen_length=64, dtype=torch.float32)
    text = "".join(workload.sections())
    assert all(each in text for each in ("× Floor", "Plain loop", "8 passes", "lsp", "LPS"))
    assert task_row(ONCE, 2, "sudoku", "fast_dllm")["Same answers"] == "2 of 2"


def test_every_gemma_section_runs(gemma):
    model = shapes.random_gemma(ONCE.device, deepcopy(gemma.network.module.config))
    assert "generate" in gemma_benchmark.native_decode("small", model, [[9, 8]], ONCE)
    assert "4 × 500" in gemma_benchmark.sampler_step(4, 500, ONCE)


def test_the_random_gemma_allocates_its_shared_weights_once():
    config = shapes.gemma_config()
    module = shapes.empty_gemma(config)
    with counts.Meter() as meter:
        shapes.allocate(module, counts.META)
    assert 50e9 < meter.peak < GEMMA_BYTES


def test_the_random_gemma_builds_nothing_twice_on_its_device(gemma):
    class OnTheCpu(TorchDispatchMode):
        bytes = 0

        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            result = operation(*arguments, **(keywords or {}))
            if "empty" in operation.__name__ and result.is_cpu and result.ndim == 3:
                self.bytes += result.nbytes
            return result

    config = deepcopy(gemma.network.module.config)
    config.text_config.num_experts = 64  # so that they outweigh the tiny model, which also loads
    with OnTheCpu() as allocated:
        module = shapes.random_gemma(ONCE.device, config).network.module
    experts = sum(weight.nbytes for weight in module.parameters() if weight.ndim == 3)
    assert experts <= allocated.bytes < 1.5 * experts
    assert all(tensor.isfinite().all() for tensor in module.state_dict().values())
    built = type(module)(config)
    for name, buffer in module.named_buffers():
        torch.testing.assert_close(buffer.float(), built.get_buffer(name), rtol=0.01, atol=0)


def test_the_made_up_runs_are_paired_as_real_ones(monkeypatch, capsys, no_figures):
    monkeypatch.setattr(scaling, "measured", lambda *arguments: {"status": main([*arguments])})
    text = scaling.more_runs(2, items=3)
    assert [line.split("|")[2].strip() for line in text.splitlines()[-2:]] == ["0", "0"]
    assert "speed-up" in capsys.readouterr().out


def test_the_meter_counts_kernels_and_live_bytes():
    with counts.Meter() as meter:
        first = torch.zeros(1000, device="meta")
        (first.view(10, 100) + 1).mul_(2)
        first.sum()
    assert (meter.launches, meter.peak, meter.alive) == (4, 8000, 4000)


@pytest.mark.parametrize("shape", [shapes.LLADA, shapes.DREAM])
def test_a_batch_of_16_with_entropy_fits_in_21_gb(shape):
    _, peak = counts.masked_pass(shape, "static+graphs", 16, is_cached=False)
    assert 17 < peak <= 21  # the weights and the logits alone are over 17


def test_the_gpu_check_keeps_each_steps_output_and_fails_if_one_does(tmp_path):
    fine, broken = (gpu_check.Step(code, ["-c", code]) for code in ("print(6 * 7)", "1 / 0"))
    stuck = gpu_check.Step("stuck", ["-c", "import signal; signal.pause()"], max_seconds=0)
    assert gpu_check.check([fine], "", tmp_path / "file")
    assert not gpu_check.check([stuck, broken, fine], "", tmp_path / "file")
    text = (tmp_path / "file").read_text()
    assert all(part in text for part in ("ran out of time", "ZeroDivisionError", "42"))


def test_the_gpu_check_has_a_steps_output_in_its_file_before_the_step_ends(tmp_path):
    file, seen = tmp_path / "file", tmp_path / "seen"
    code = f"import shutil; print(6 * 7); shutil.copy({str(file)!r}, {str(seen)!r})"
    assert gpu_check.check([gpu_check.Step("Copying", ["-c", code])], "A card\n", file)
    assert seen.read_text().split() == ["A", "card", "==", "Copying", "42"]


def test_the_gpu_check_names_each_test_and_leaves_time_to_compile():
    steps = gpu_check.steps_for("cuda")
    assert [step.title for step in steps if "-v" in step.arguments] == ["CUDA tests"]
    assert min(step.max_seconds for step in steps) >= 11 * 120  # two minutes a compilation
