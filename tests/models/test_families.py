"""Llama, Qwen2, Qwen3, SDAR and Fast-dLLM v2 checkpoints, and the table of families."""

import json
import shutil

import pytest
import torch
import transformers
from checkpoints import TINY, edit_json, stored_weights, write_adapter
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.processors import TemplateProcessing

from dllm_bench import generate, load_decoder, load_model
from dllm_bench.config.checkpoints import configs_for
from dllm_bench.config.compose import group_config
from dllm_bench.config.groups import names_in
from dllm_bench.errors import BenchError
from dllm_bench.models.families.fast_dllm_v2 import FAST_DLLM_V2
from dllm_bench.models.families.formats import checkpoint_tensors
from dllm_bench.models.families.llama import read_llama
from dllm_bench.models.families.sdar import SDAR
from dllm_bench.models.families.table import FAMILIES, TINY_MODELS
from dllm_bench.models.families.weights import empty_network
from dllm_bench.models.loading import ModelLoader, reader_for
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.spec import ModelSpec

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
STOCK = {
    "llama": {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 500.0}},
    "qwen2": {},
    "qwen3": {"head_dim": 16},  # which is not the width over the heads
}
TOKENS = torch.arange(7, 287, 7)
HEAD = "lm_head.weight"
EMBEDDING = "model.embed_tokens.weight"


def write_stock(folder, model_type="llama", tied=False):
    """A random model as transformers saves it, with the toy model's tokenizer."""
    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=400,
        hidden_size=48,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        max_position_embeddings=256,
        tie_word_embeddings=tied,
        eos_token_id=399,
        **json.loads(json.dumps(STOCK[model_type])),
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.3 * torch.randn_like(weight)  # the norms and biases too
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(TINY / name, folder)
    return model


def loader(folder, **options):
    return ModelLoader(ModelSpec(source=str(folder), device="cpu", **options))


def assert_same_logits(folder, stock):
    ours = loader(folder).load().logits(TOKENS)
    torch.testing.assert_close(ours, stock(TOKENS[None]).logits[0], atol=2e-4, rtol=0)


@pytest.fixture
def llama(tmp_path):
    write_stock(tmp_path)
    return tmp_path


def test_every_config_of_the_table_has_its_kind_and_a_peer_or_is_one():
    for family in FAMILIES.values():
        assert {group_config("model", name)["kind"] for name in family.configs} == {family.kind}
    for name in set(names_in("model")) - set(TINY_MODELS.values()):
        config = group_config("model", name)
        assert group_config("model", config.get("peer", name))["kind"] == "autoregressive"


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("model_type", STOCK)
def test_a_stock_model_has_transformers_logits_and_greedy_tokens(tmp_path, model_type, tied):
    stock = write_stock(tmp_path, model_type, tied)
    assert configs_for(str(tmp_path), None) == FAMILIES[model_type].configs
    assert_same_logits(tmp_path, stock)
    model = load_model(tmp_path, device="cpu")
    prompts = [TOKENS[:length] for length in (1, 9, 40)]
    answers = generate(model, load_decoder("autoregressive"), prompts, 12, True, batch_size=2)
    for prompt, answer in zip(prompts, answers, strict=True):
        expected = stock.generate(
            prompt[None], max_new_tokens=12, do_sample=False, eos_token_id=model.card.end_ids
        )[0, len(prompt) :].tolist()
        assert answer.token_ids[: len(expected)] == expected


@pytest.mark.parametrize("model_type", STOCK)
def test_a_config_as_transformers_4_saves_it(tmp_path, model_type):
    stock = write_stock(tmp_path, model_type)
    config = json.loads((tmp_path / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config["rope_scaling"] = None
    if model_type == "llama":
        config |= {"rope_theta": rope["rope_theta"], "rope_scaling": LLAMA3_ROPE}
    else:
        config |= {"sliding_window": 8, "use_sliding_window": False}
    (tmp_path / "config.json").write_text(json.dumps(config | {"a_trainers_note": "x"}))
    assert_same_logits(tmp_path, stock)


@pytest.mark.parametrize("stored", ["both", "head alone", "another head", "rope tables"])
def test_a_tied_matrix_is_read_however_it_is_stored(tmp_path, stored):
    stock = write_stock(tmp_path, tied=True)
    weights = stored_weights(tmp_path)
    weights[HEAD] = weights[EMBEDDING].clone()
    if stored == "head alone":
        del weights[EMBEDDING]
    if stored == "another head":
        weights[HEAD] += 0.1
    if stored == "rope tables":
        weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(4)
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    assert_same_logits(tmp_path, type(stock).from_pretrained(tmp_path))


def test_a_tied_matrix_must_be_stored(tmp_path):
    write_stock(tmp_path, tied=True)
    weights = stored_weights(tmp_path)
    del weights[EMBEDDING]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(BenchError, match="lacks 2 of its config's tensors"):
        loader(tmp_path)


def test_an_adapter_on_a_tied_head_leaves_the_embeddings_alone(tmp_path):
    base = tmp_path / "base"
    stock = write_stock(base, "qwen3", tied=True)
    weights = stored_weights(base)
    save_file(weights | {HEAD: weights[EMBEDDING].clone()}, base / "model.safetensors")
    products = write_adapter(tmp_path / "tuned", base, targets=("q_proj",))
    first = torch.randn(2, 48, generator=torch.Generator().manual_seed(0))
    file = tmp_path / "tuned/adapter_model.safetensors"
    head = {"lora_A.weight": first, "lora_B.weight": torch.full((400, 2), 0.1)}
    save_file(load_file(file) | {f"lm_head.{name}": head[name] for name in head}, file)
    edit_json(tmp_path / "tuned/adapter_config.json", target_modules=["q_proj", "lm_head"])
    products[HEAD] = head["lora_B.weight"] @ first
    stock.lm_head.weight = torch.nn.Parameter(weights[EMBEDDING].clone(), requires_grad=False)
    for name, product in products.items():
        stock.get_parameter(name).add_(3 * product)
    assert_same_logits(tmp_path / "tuned", stock)
    edit_json(tmp_path / "tuned/adapter_config.json", ensure_weight_tying=True)
    with pytest.raises(BenchError, match="ensure_weight_tying"):
        loader(tmp_path / "tuned")


@pytest.mark.parametrize(
    "changes",
    [
        {"use_sliding_window": True},
        {"layer_types": ["full_attention", "sliding_attention"]},
        {"rope_parameters": {"rope_type": "yarn", "factor": 4.0}},
        {"rope_scaling": {"type": "linear", "factor": 2.0}},
        {"rope_parameters": LLAMA3_ROPE | {"high_freq_factor": 1.0}},
        {"attention_bias": True},
        {"mlp_bias": True},
        {"hidden_act": "gelu"},
        {"partial_rotary_factor": 0.5},
        {"is_causal": False},
        {"num_experts": 8},
        {"quantization_config": {"quant_method": "awq"}},
        {"own_trick": 2, "auto_map": {"AutoModel": "own.Model"}},
        {"model_type": "mistral"},
    ],
    ids=str,
)
def test_what_is_not_implemented_is_refused_by_name(llama, changes):
    edit_json(llama / "config.json", **changes)
    with pytest.raises(BenchError, match=next(iter(changes))):
        loader(llama)


def test_an_answer_ends_where_generate_the_tokenizer_or_the_template_ends_it(llama):
    edit_json(llama / "generation_config.json", eos_token_id=[398, 397, 4000], pad_token_id=5)
    card = loader(llama).card
    assert card.end_ids == (398, 397, *card.codec.ids_of(["<|endoftext|>", "<|eot_id|>"]))
    (llama / "generation_config.json").unlink()
    card = loader(llama, chat_template=False).card
    assert card.end_ids == (399, card.codec.tokenizer.eos_token_id)


@pytest.mark.parametrize("adds_start", [False, True])
def test_a_prompt_gets_a_start_token_at_most_once(llama, adds_start, caplog):
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    start = tokenizer.bos_token
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        f"{start} $A" if adds_start else "$A", special_tokens=[(start, tokenizer.bos_token_id)]
    )
    tokenizer.chat_template = "{{ bos_token }}{{ messages[0].content }}"
    tokenizer.save_pretrained(llama)
    once = [tokenizer.bos_token_id, *tokenizer.encode("12", add_special_tokens=False)]
    assert loader(llama).card.codec.encode("12") == once
    (llama / "chat_template.jinja").unlink()
    codec = loader(llama).card.codec
    assert "gets raw text" in caplog.text
    assert codec.encode("12") == (once if adds_start else once[1:]) == tokenizer.encode("12")
    assert codec.encode(f"{start}12") == once


def test_qwen3_thinks_only_if_asked_and_llama_3_has_a_fixed_date(llama):
    (llama / "chat_template.jinja").write_text(
        "{{ date_string if date_string is defined else strftime_now('%d %b %Y') }}"
        "{% if enable_thinking is defined and enable_thinking is false %} no thoughts{% endif %}"
    )
    chat = [{"role": "user", "content": "?"}]
    assert loader(llama).card.codec.chat_text(chat) == "26 Jul 2024 no thoughts"
    assert loader(llama, thinking=True).card.codec.chat_text(chat) == "26 Jul 2024"


def test_only_a_block_causal_model_has_a_block_length(llama):
    with pytest.raises(BenchError, match="is for block-causal models"):
        loader(llama, block_length=4)


@pytest.mark.parametrize(
    ("family", "mask_id", "end_ids", "shift", "block_length"),
    [("sdar", 446, (422, 420), 0, 4), ("fast_dllm_v2", 452, (432,), 1, 32)],
)
def test_the_reference_checkpoints(shared, family, mask_id, end_ids, shift, block_length):
    model = load_model(shared / "reference" / family, device="cpu")
    card = model.card
    assert (card.mask_id, card.end_ids, card.shift) == (mask_id, end_ids, shift)
    assert card.block_length == block_length
    recorded = load_file(shared / f"reference/{family}-logits.safetensors")
    for index in range(len(recorded) // 2):
        logits = model.logits(recorded[f"input_ids.{index}"].flatten())
        torch.testing.assert_close(logits, recorded[f"logits.{index}"].squeeze(), atol=5e-4, rtol=0)
    for line in (shared / f"reference/{family}-decodes.jsonl").read_text().splitlines():
        case = json.loads(line)
        assert model.encode(case["question"]) == case["prompt_ids"]


@pytest.mark.parametrize(
    ("path", "config", "option", "block_length"),
    [
        ("SDAR-8B-Chat", {}, None, 4),
        ("SDAR-8B-Chat-b32", {}, None, 32),
        ("models--JetLM--SDAR-8B-Chat-b16/snapshots/abc", {}, None, 16),
        ("sweep-b64/SDAR-8B-Chat", {}, None, 4),
        ("tuned", {"block_size": 8, "mask_token_id": 446}, None, 8),
        ("tuned-b64", {"block_size": 8}, None, 8),
        ("SDAR-8B-Chat-b32", {"block_size": 8}, 16, 16),
    ],
)
def test_sdars_block_length(shared, tmp_path, path, config, option, block_length):
    folder = shutil.copytree(
        shared / "reference/sdar", tmp_path / path, copy_function=shutil.copyfile
    )
    edit_json(folder / "config.json", **config)
    found = loader(folder, block_length=option)
    assert found.card.block_length == block_length
    assert found.extra_conditions.get("block_length", 4) == block_length  # so it names the run


@pytest.mark.parametrize(
    ("name", "format", "total_bytes"),
    [
        ("SDAR-4B-Chat", SDAR, 8_822_848_512),
        ("SDAR-8B-Chat", SDAR, 16_381_470_720),
        ("Fast_dLLM_v2_7B", FAST_DLLM_V2, 15_231_233_024),
        ("Fast_dLLM_v2_1.5B", FAST_DLLM_V2, 2 * 1_543_714_304),  # Qwen2.5-1.5B's parameters
    ],
)
def test_the_real_configs_and_tensor_names(shared, name, format, total_bytes):
    folder = shared / "checkpoint-configs" / name
    layout = read_llama(json.loads((folder / "config.json").read_text()), format)
    assert layout.unknown_keys == ()
    tensors = checkpoint_tensors(empty_network(layout, torch.bfloat16), format)
    assert sum(tensor.nbytes for tensor in tensors.values()) == total_bytes
    for index in folder.glob("*.index.json"):
        assert tensors.keys() == json.loads(index.read_text())["weight_map"].keys()


@pytest.mark.parametrize(
    ("name", "stored_up_to", "mask_id", "end_ids", "system_turn"),
    [
        ("SDAR-8B-Chat", 151664, 151669, (151645, 151643), ""),
        ("Fast_dLLM_v2_7B", 151665, 151665, (151645,), "You are a helpful assistant."),
    ],
)
def test_the_real_tokenizer_configs(
    shared, tmp_path, name, stored_up_to, mask_id, end_ids, system_turn
):
    """Over a stand-in for Qwen's vocabulary, whose added tokens stop where the real file's do."""
    for file in (shared / "checkpoint-configs" / name).iterdir():
        shutil.copyfile(file, tmp_path / file.name)
    added = json.loads((tmp_path / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    tokenizer = Tokenizer(WordLevel({f"w{id}": id for id in range(151643)}, "w0"))
    tokenizer.add_tokens([added[str(id)]["content"] for id in range(151643, stored_up_to + 1)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    card = reader_for(Checkpoint(tmp_path), ModelSpec(source=name)).card
    assert (card.mask_id, card.end_ids) == (mask_id, end_ids)
    opening = f"<|im_start|>system\n{system_turn}<|im_end|>\n" if system_turn else ""
    assert card.codec.chat_text([{"role": "user", "content": "?"}]) == (
        f"{opening}<|im_start|>user\n?<|im_end|>\n<|im_start|>assistant\n"
    )
