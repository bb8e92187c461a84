"""No checkpoint makes transformers fetch a kernel from the hub."""

import json

import pytest
from checkpoints import edit_json, write_adapter, write_bert
from transformers.integrations import hub_kernels

from dllm_bench import generate, load_decoder, load_model
from dllm_bench.errors import CheckpointError

KERNELS = {"attn_implementation": "someone/attention", "experts_implementation": "sonicmoe"}


@pytest.fixture(autouse=True)
def no_fetching(monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    for name in ("get_kernel_hub", "_kernels_kernelize"):
        monkeypatch.setattr(
            hub_kernels, name, lambda *_, **__: pytest.fail("it asked for a kernel")
        )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_gemma_ignores_the_kernels_that_its_config_names(gemma_folder, device):
    file = gemma_folder / "config.json"
    edit_json(file, **KERNELS, text_config=json.loads(file.read_text())["text_config"] | KERNELS)
    model = load_model(gemma_folder, device, kernels="plain")
    [result] = generate(model, load_decoder("vanilla", max_denoising_steps=1), [[9, 8]], 16)
    assert result.committed_tokens == 16


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_masked_lm_ignores_the_kernels_that_its_config_names(tmp_path, device):
    base = write_bert(tmp_path / "base")
    edit_json(base / "config.json", **KERNELS)
    write_adapter(tmp_path / "adapter", base, targets=("query",))
    for source in (base, tmp_path / "adapter"):
        assert load_model(source, device).logits([5, 6]).isfinite().all()


@pytest.mark.parametrize("model_type", ["mra", "yoso"])
def test_a_model_that_fetches_its_own_kernel_is_refused(tmp_path, model_type):
    edit_json(write_bert(tmp_path) / "config.json", model_type=model_type)
    with pytest.raises(CheckpointError, match="No remote code"):
        load_model(tmp_path, "cpu")
