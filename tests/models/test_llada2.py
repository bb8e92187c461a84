"""LLaDA-2's network and loader, against transformers' stock model and the makers' logits."""

import json
import shutil

import numpy as np
import pytest
import torch
from checkpoints import edit_json, stored_weights
from safetensors.torch import load_file, save_file
from transformers import Glm4MoeConfig, Glm4MoeForCausalLM

from dllm_bench import BenchError, load_model
from dllm_bench.models.families import weights
from dllm_bench.models.families.formats import checkpoint_tensors
from dllm_bench.models.families.llada2 import LLADA2, read_llada2
from dllm_bench.models.segment import Segment
from dllm_bench.models.sources.checkpoint import BUILTIN_FOLDER

TINY = BUILTIN_FOLDER / "tiny_llada2"
CONFIG = json.loads((TINY / "config.json").read_text())
TOKENS = torch.arange(20, 90)
STOCK_NAMES = {
    "word_embeddings": "embed_tokens",
    "attention.dense": "self_attn.o_proj",
    "attention.query_layernorm": "self_attn.q_norm",
    "attention.key_layernorm": "self_attn.k_norm",
    "expert_bias": "e_score_correction_bias",
}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(TINY, tmp_path / "model")


def stock_model():
    """The tiny checkpoint in transformers' own class, converted without any code of ours."""
    sizes = "vocab_size hidden_size intermediate_size moe_intermediate_size num_hidden_layers "
    sizes += "num_attention_heads num_key_value_heads head_dim num_experts_per_tok n_group "
    sizes += "topk_group routed_scaling_factor first_k_dense_replace rms_norm_eps use_qk_norm"
    config = Glm4MoeConfig(
        **{key: CONFIG[key] for key in sizes.split()},
        n_routed_experts=CONFIG["num_experts"],
        n_shared_experts=CONFIG["num_shared_experts"],
        rope_parameters={key: CONFIG[key] for key in ("rope_theta", "partial_rotary_factor")},
    )
    tensors = {}
    for name, tensor in stored_weights(TINY).items():
        for theirs, stock in STOCK_NAMES.items():
            name = name.replace(theirs, stock)
        tensors[name] = tensor
    heads = [config.num_attention_heads, config.num_key_value_heads, config.num_key_value_heads]
    for index in range(config.num_hidden_layers):
        layer = f"model.layers.{index}"
        fused = tensors.pop(f"{layer}.attention.query_key_value.weight")
        parts = fused.split([count * config.head_dim for count in heads])
        for letter, part in zip("qkv", parts, strict=True):
            tensors[f"{layer}.self_attn.{letter}_proj.weight"] = part
        if index >= config.first_k_dense_replace:
            experts, count = f"{layer}.mlp.experts", config.n_routed_experts
            gate, up, down = (
                torch.stack(
                    [tensors.pop(f"{experts}.{j}.{part}_proj.weight") for j in range(count)]
                )
                for part in ("gate", "up", "down")
            )
            tensors[f"{experts}.gate_up_proj"] = torch.cat([gate, up], dim=1)
            tensors[f"{experts}.down_proj"] = down
    model = Glm4MoeForCausalLM(config).eval()
    model.load_state_dict(tensors)
    return model


@torch.no_grad()
def test_logits_are_the_stock_models_under_blocks_of_32():
    blocks = torch.arange(len(TOKENS)) // 32
    mask = torch.where(blocks <= blocks[:, None], 0.0, -torch.inf)[None, None]
    expected = stock_model()(TOKENS[None], attention_mask=mask).logits[0]
    for kernels, dtype in [("plain", "float32"), ("static", "float32"), ("static", "float64")]:
        model = load_model(TINY, "cpu", dtype, kernels=kernels)
        torch.testing.assert_close(model.logits(TOKENS).float(), expected, atol=2e-4, rtol=0)
        assert (model.runner.path if model.runner else "plain") == kernels


@pytest.mark.parametrize("kernels", ["plain", "static"])
def test_logits_are_the_makers(shared, kernels):
    model = load_model(shared / "reference/llada2", "cpu", "float32", kernels=kernels)
    stored = load_file(shared / "reference/llada2-logits.safetensors")
    assert (model.card.mask_id, model.card.end_ids, len(stored)) == (516, (514,), 6)
    for name in (name for name in stored if name.startswith("logits")):
        ours = model.logits(stored[name.replace("logits", "input_ids")])
        torch.testing.assert_close(ours, stored[name], atol=2e-4, rtol=0)


def test_the_real_config_accounts_for_the_real_checkpoint(shared):
    config = json.loads((shared / "checkpoint-configs/LLaDA2.1-mini/config.json").read_text())
    layout = read_llada2(config)
    network = weights.empty_network(layout, torch.bfloat16)
    views = checkpoint_tensors(network, layout.format).values()
    assert (len(views), sum(view.nbytes for view in views)) == (14_813, 32_511_296_512)
    assert sum(tensor.nbytes for tensor in network.state_dict().values()) == 32_511_296_512
    assert all(view.is_meta for view in views)
    assert layout.unknown_keys == ()


def test_the_expert_bias_is_never_rounded():
    loaded = checkpoint_tensors(load_model(TINY, "cpu", "bfloat16").network, LLADA2)
    torch.testing.assert_close(loaded, load_file(TINY / "model.safetensors"), atol=0, rtol=0)
    bias = loaded["model.layers.1.mlp.gate.expert_bias"]
    assert not bias.equal(bias.bfloat16().float())


def test_experts_too_narrow_for_the_grouped_product_still_run(shared):
    model = load_model(shared / "reference/llada2", "cpu", "bfloat16", kernels="static")
    assert model.logits(TOKENS).isfinite().all()
    assert not model.runner.fallbacks


def test_loading_keeps_little_of_a_shard_mapped(monkeypatch):
    reads, safe_open = [], weights.safe_open

    class Counting:
        def __init__(self, *arguments):
            self.file = safe_open(*arguments)
            reads.append([])

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

        def __getattr__(self, name):
            return getattr(self.file, name)

        def get_tensor(self, name):
            reads[-1].append((tensor := self.file.get_tensor(name)).numel())
            return tensor

    monkeypatch.setattr(weights, "safe_open", Counting)
    load_model(TINY, "cpu")
    assert sum(map(sum, reads)) == sum(tensor.numel() for tensor in stored_weights(TINY).values())
    assert max(sum(sizes[1:]) for sizes in reads) < sum(map(sum, reads)) / 100


@pytest.mark.parametrize("kernels", ["plain", "static"])
def test_cached_blocks_give_the_uncached_logits(kernels):
    model, tokens = load_model(TINY, "cpu", kernels=kernels), TOKENS.numpy()
    cache, stops = model.network.new_cache(70), np.minimum((np.arange(70) // 32 + 1) * 32, 70)
    model.network([Segment(tokens[:32], np.arange(1), 0, cache, stops=stops[:32])])
    found = model.network([Segment(tokens[32:], np.arange(38), 32, cache, stops=stops[32:])])
    torch.testing.assert_close(found, model.logits(tokens)[32:], atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[(key, not allowed[0]) for key, allowed in LLADA2.implemented.items()],
        ("rope_scaling", {"rope_type": "yarn", "factor": 4.0}),
        ("rope_parameters", {"rope_type": "default", "partial_rotary_factor": 1.0}),
        ("score_function", "softmax"),
        ("use_nope", True),
        ("rotary_dim", 32),
        ("partial_rotary_factor", 0.3),
        ("partial_rotary_factor", 2),
        ("num_key_value_heads", 3),
        ("n_group", 3),
        ("n_group", 8),
        ("topk_group", 3),
        ("num_experts_per_tok", 1),
        ("num_experts_per_tok", 5),
        ("num_shared_experts", 0),
        ("hidden_size", 96.5),
        ("num_experts", None),
        ("first_k_dense_replace", -1),
    ],
)
def test_an_unsupported_value_is_refused_by_name(key, value):
    with pytest.raises(BenchError, match=key):
        read_llada2(CONFIG | {key: value})


def test_keys_that_change_nothing_are_accepted():
    config = {key: CONFIG[key] for key in CONFIG.keys() - {"use_qk_norm", "rope_theta"}}
    rope = {key: CONFIG[key] for key in ("rope_theta", "partial_rotary_factor")}
    assert read_llada2(config | {"use_cache": True, "rope_parameters": rope}) == read_llada2(CONFIG)
    assert read_llada2(CONFIG | {"own_trick": 2}).unknown_keys == ("own_trick",)


def test_a_missing_expert_is_named(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors[name := "model.layers.2.mlp.experts.5.up_proj.weight"]
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(BenchError, match=name):
        load_model(folder, "cpu")


def test_another_models_tokenizer_is_refused(folder):
    edit_json(folder / "config.json", vocab_size=1024)
    with pytest.raises(BenchError, match=r"no <\|mask\|> token"):
        load_model(folder, "cpu", tokenizer=str(BUILTIN_FOLDER / "tiny_masked"))


def test_a_lora_adapter_is_merged_into_attention_and_experts(folder):
    stored, random = stored_weights(folder), torch.Generator().manual_seed(0)
    targets, tensors = ["layers.1.attention.query_key_value", "layers.2.mlp.experts.3.up_proj"], {}
    for target in targets:
        rows, columns = stored[name := f"model.{target}.weight"].shape
        down, up = (torch.randn(size, generator=random) for size in [(2, columns), (rows, 2)])
        tensors[f"base_model.model.model.{target}.lora_A.weight"] = down
        tensors[f"base_model.model.model.{target}.lora_B.weight"] = up
        stored[name] = stored[name].float() + up @ down
    save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    merged = checkpoint_tensors(load_model(folder, "cpu").network, LLADA2)
    torch.testing.assert_close(merged, stored, check_dtype=False)
