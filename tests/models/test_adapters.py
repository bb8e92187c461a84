"""LoRA adapters, against arithmetic of our own and against PEFT's unmerged forward pass."""

import json
import math
import shutil

import pytest
import torch
from checkpoints import edit_json, stored_weights, write_adapter, write_bert, write_checkpoint
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import BertForMaskedLM, Qwen2Config, Qwen2ForCausalLM

from dllm_bench import BenchError, load_model
from dllm_bench.models.families.formats import FORMATS, checkpoint_tensors
from dllm_bench.models.families.merging import CheckpointModules
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.spec import ModelSpec

TOKENS = torch.arange(5, 20)


@pytest.fixture
def base(tmp_path):
    return write_checkpoint(tmp_path / "base", "llada")


def loader_of(folder):
    return ModelLoader(ModelSpec(source=str(folder), device="cpu"))


@pytest.mark.parametrize(
    ("family", "where", "settings", "scale"),
    [
        ("llada", "base", {}, 6 / 2),
        ("llada", "alone", {"use_rslora": True}, 6 / math.sqrt(2)),
        ("dream", "base", {"alpha_pattern": {"q_proj": 1, "v_proj": 1}}, 1 / 2),
        ("dream", "alone", {}, 6 / 2),
    ],
)
def test_the_merged_weight_is_w_plus_scale_b_a(tmp_path, family, where, settings, scale):
    base = write_checkpoint(tmp_path / "base", family)
    products = write_adapter(tmp_path / where, base, **settings)
    network = load_model(tmp_path / where, "cpu", kernels="plain").network
    expected = {name: w + scale * products.get(name, 0) for name, w in stored_weights(base).items()}
    assert len(products) == 4
    torch.testing.assert_close(checkpoint_tensors(network, FORMATS[family]), expected)


def test_a_bf16_weight_is_rounded_once_in_the_merge(base):
    products = write_adapter(base, base)
    network = load_model(base, "cpu", "bfloat16", kernels="plain").network
    loaded, stored = checkpoint_tensors(network, FORMATS["llada"]), stored_weights(base)
    for name, product in products.items():
        assert loaded[name].equal((stored[name].bfloat16().float() + 3 * product).bfloat16())


def test_peft_gets_the_networks_own_memory(base):
    network = load_model(base, "cpu", kernels="plain").network

    def storages(module):
        return {weight.untyped_storage().data_ptr() for weight in module.parameters()}

    assert storages(CheckpointModules(network, FORMATS["llada"])) == storages(network)


def trained(module, folder, base, **settings):
    """PEFT's own model with its trainable tensors moved at random, saved as a trainer would."""
    torch.manual_seed(0)
    wrapped = get_peft_model(module, LoraConfig(r=2, **settings)).eval()
    for weight in wrapped.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    wrapped.save_pretrained(folder)
    edit_json(folder / "adapter_config.json", base_model_name_or_path=str(base))
    return wrapped


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": "all-linear", "use_dora": True},
        {"target_modules": ["k_proj", "up_proj"], "rank_pattern": {"k_proj": 3}, "bias": "all"},
        {"target_modules": ["q_proj"], "layers_to_transform": [0], "lora_bias": True},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "embed_tokens", "norm"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["mlp"]},
        {"target_modules": ["q_proj"], "trainable_token_indices": [6, 7]},
    ],
    ids=str,
)
def test_dream_equals_pefts_unmerged_qwen2(tmp_path, settings):
    base = write_checkpoint(tmp_path / "base", "dream")
    config = json.loads((base / "config.json").read_text())
    del config["model_type"]
    qwen = Qwen2ForCausalLM(Qwen2Config(**config, tie_word_embeddings=False))
    qwen.load_state_dict(stored_weights(base))
    wrapped = trained(qwen, tmp_path / "tuned", base, **settings)
    expected = wrapped(TOKENS[None], attention_mask=torch.zeros(1, 1, 15, 15)).logits[0]
    logits = load_model(tmp_path / "tuned", "cpu").logits(TOKENS)
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)
    assert (logits - load_model(base, "cpu").logits(TOKENS)).abs().max() > 0.1


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("where", ["base", "alone"])
@pytest.mark.parametrize("targets", [["query", "value"], ["word_embeddings"]], ids=str)
def test_a_masked_lm_equals_pefts_unmerged_model(tmp_path, where, targets):
    base = write_bert(tmp_path / "base")
    before = load_model(base, "cpu").logits(TOKENS)
    bert = BertForMaskedLM.from_pretrained(base)
    wrapped = trained(bert, tmp_path / where, base, target_modules=targets)
    logits = load_model(tmp_path / where, "cpu").logits(TOKENS)
    torch.testing.assert_close(logits, wrapped(TOKENS[None]).logits[0], atol=1e-4, rtol=0)
    assert (logits - before).abs().max() > 0.1


def test_all_linear_leaves_out_the_output_layer(tmp_path):
    base = write_checkpoint(tmp_path, "dream")
    targets = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
    write_adapter(base, base, targets)
    expected = load_model(base, "cpu").logits(TOKENS)
    edit_json(base / "adapter_config.json", target_modules="all-linear")
    assert load_model(base, "cpu").logits(TOKENS).equal(expected)


def test_an_adapters_own_tokenizer_comes_before_its_bases(base, tmp_path):
    write_adapter(tuned := tmp_path / "tuned", base, base_model_name_or_path="../base")
    assert loader_of(tuned).card.codec.encode("hi") == loader_of(base).card.codec.encode("hi")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(base / name, tuned)
    edit_json(tuned / "tokenizer_config.json", chat_template="Q{{ messages[0].content }}")
    codec = loader_of(tuned).card.codec
    assert codec.decode(codec.encode("hi")) == "Qhi"


def test_the_revision_follows_the_adapter_and_its_base_but_not_their_paths(base, tmp_path):
    def revision(folder=tmp_path / "tuned"):
        return loader_of(folder).checkpoint.revision

    write_adapter(tmp_path / "tuned", base)
    seen = [revision(base), revision()]
    write_adapter(tmp_path / "moved", shutil.copytree(base, tmp_path / "copy"))
    assert revision(tmp_path / "moved") == seen[-1]
    write_adapter(tmp_path / "tuned", base, lora_alpha=7)
    seen.append(revision())
    change_tensors(lambda tensors: {name: 2 * t for name, t in tensors.items()})(tmp_path / "tuned")
    seen.append(revision())
    halved = {name: weight / 2 for name, weight in stored_weights(base).items()}
    save_file(halved, base / "model.safetensors")
    seen += [revision(), revision(base)]
    write_adapter(base, base)
    seen.append(revision(base))
    assert len(set(seen)) == 7


def configure(**changes):
    return lambda folder: edit_json(folder / "adapter_config.json", **changes)


def change_tensors(change):
    def apply(folder):
        save_file(change(load_file(folder / "adapter_model.safetensors")), folder / "changed")
        (folder / "changed").replace(folder / "adapter_model.safetensors")

    return apply


def rename(old, new):
    return lambda folder: (folder / old).rename(folder / new)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (configure(base_model_name_or_path="/no/such/base"), "base model /no/such/base cannot"),
        (configure(base_model_name_or_path="lab/absent"), "base model lab/absent cannot"),
        (configure(base_model_name_or_path=None), "names no base model"),
        (lambda folder: write_adapter(*[folder.with_name("base")] * 2), "an adapter too"),
        (configure(peft_type="PREFIX_TUNING"), "peft_type='PREFIX_TUNING'"),
        (configure(init_lora_weights="pissa"), "init_lora_weights='pissa'"),
        (configure(layer_replication=[[0, 2], [1, 2]]), "layer_replication="),
        (configure(use_next_years_lora=True), "use_next_years_lora=True"),
        (configure(r=3), "has shape"),
        (configure(target_modules=["q_proj"]), "v_proj.* has no place"),
        (configure(target_modules=["query"]), "Cannot merge .*query"),
        (configure(use_dora=True), "lacks 4 .*lora_magnitude_vector"),
        (change_tensors(lambda old: old | {"score.weight": torch.ones(2)}), "score.weight, which"),
        (change_tensors(lambda old: dict(list(old.items())[1:])), "lacks 1 of"),
        (rename("adapter_config.json", "other.json"), "no adapter_config.json"),
        (rename("adapter_model.safetensors", "adapter_model.bin"), "convert its adapter_model.bin"),
    ],
)
def test_a_bad_adapter_is_refused_before_the_weights_load(base, tmp_path, damage, message):
    write_adapter(tmp_path / "tuned", base)
    damage(tmp_path / "tuned")
    with pytest.raises(BenchError, match=message):
        loader_of(tmp_path / "tuned")


def test_diffusion_gemma_refuses_an_adapter(gemma_folder):
    write_adapter(gemma_folder, gemma_folder)
    with pytest.raises(BenchError, match="LoRA adapter, which is not supported for DiffusionGemma"):
        loader_of(gemma_folder)
