import json
import shutil

import pytest
import torch
from checkpoints import edit_json, stored_weights, write_bert, write_checkpoint
from safetensors.torch import load_file, save_file
from transformers import BertForMaskedLM, Qwen2Config, Qwen2ForCausalLM

from dllm_bench import BenchError, generate, load_decoder, load_model
from dllm_bench.models.devices import hardware
from dllm_bench.models.families.formats import DREAM, checkpoint_tensors
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.spec import ModelSpec


@pytest.fixture
def folder(tmp_path):
    return write_checkpoint(tmp_path / "checkpoint", "llada")


def test_every_parameter_comes_from_the_checkpoint(tmp_path):
    network = load_model(write_checkpoint(tmp_path, "dream"), "cpu", kernels="plain").network
    stored, loaded = stored_weights(tmp_path), checkpoint_tensors(network, DREAM)
    assert all(torch.equal(loaded[name], stored[name]) for name in stored)
    assert sum(map(torch.numel, stored.values())) == sum(map(torch.numel, network.parameters()))
    assert not list(network.buffers())


def test_dream_equals_qwen2_without_its_causal_mask(tmp_path):
    model = load_model(write_checkpoint(tmp_path, "dream"), device="cpu")
    config = json.loads((tmp_path / "config.json").read_text())
    del config["model_type"]
    qwen = Qwen2ForCausalLM(Qwen2Config(**config, tie_word_embeddings=False)).eval()
    qwen.load_state_dict(stored_weights(tmp_path))
    tokens = torch.arange(10, 40)
    expected = qwen(tokens[None], attention_mask=torch.zeros(1, 1, 30, 30)).logits[0]
    torch.testing.assert_close(model.logits(tokens), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", ["bfloat16", torch.float64])
def test_dtype(folder, dtype):
    logits = load_model(folder, device="cpu", dtype=dtype).logits([5, 6, 7])
    assert str(dtype) in str(logits.dtype)


def test_the_chat_template_follows_the_config_and_not_the_name(folder):
    base = shutil.copytree(folder, folder.with_name("Model-Base"))
    instruct = shutil.copytree(folder, folder.with_name("Model-Instruct"))
    edit_json(instruct / "tokenizer_config.json", chat_template=None)

    def prompt(source, **options):
        model = load_model(source, device="cpu", **options)
        return model.card.codec.tokenizer.decode(model.encode("hi"))

    assert prompt(base) == "<|startoftext|>hi<|eot_id|>"
    assert prompt(base, chat_template=False) == "<|startoftext|>hi"
    with pytest.raises(BenchError, match="has no chat template"):
        prompt(instruct)


def test_an_id_past_the_tokenizer_decodes(random_model):
    codec = random_model.card.codec
    assert len(codec.tokenizer) < 399
    assert codec.decode([*codec.tokenize("a"), 399, *codec.tokenize("b")]) == "a b"


def test_remote_code_is_never_run(folder):
    (folder / "remote.py").write_text("raise SystemExit('remote code ran')")
    edit_json(folder / "config.json", auto_map={"AutoConfig": "remote.C", "AutoModel": "remote.M"})
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["remote.T", None]})
    assert load_model(folder, device="cpu").logits([5]).shape == (1, 400)


def drop_tensor(folder):
    tensors = load_file(folder / "model-0.safetensors")
    save_file(dict(list(tensors.items())[1:]), folder / "less")
    (folder / "less").replace(folder / "model-0.safetensors")


def truncate(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-40])


def configure(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def remove(name):
    return lambda folder: (folder / name).unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (remove("config.json"), "no config.json"),
        (remove("model-1.safetensors"), "lacks model-1.safetensors"),
        (remove("tokenizer.json"), "no tokenizer.json"),
        (remove("tokenizer_config.json"), "no tokenizer_config.json"),
        (truncate("config.json"), "Cannot read .*config.json"),
        (truncate("tokenizer.json"), "Cannot read the tokenizer"),
        (truncate("model-1.safetensors"), "model-1.safetensors is truncated"),
        (drop_tensor, "lacks 1 of"),
        (configure(model_type="gpt2"), "model_type='gpt2'"),
        (configure(alibi=True), "alibi=True"),
        (configure(block_type="sequential"), "block_type='sequential'"),
        (configure(n_layers=1), "blocks.1.*no place"),
        (configure(mlp_hidden_size=64), "has shape"),
        (configure(n_heads=5), "5 heads"),
        (configure(mask_token_id=None), "mask_token_id"),
    ],
)
def test_a_bad_checkpoint_is_refused_with_its_cause(folder, damage, message):
    damage(folder)
    with pytest.raises(BenchError, match=message):
        load_model(folder, device="cpu")


def test_a_model_larger_than_memory_is_refused_before_loading(folder, monkeypatch):
    monkeypatch.setattr(hardware, "total_memory", lambda device: 1000)
    with pytest.raises(BenchError, match=r"model\.dtype=bfloat16"):
        load_model(folder, device="cpu")


def test_cuda_and_bf16_are_chosen_when_present(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    device = hardware.choose_device("auto")
    assert (device.type, hardware.choose_dtype("auto", device)) == ("cuda", torch.bfloat16)
    with pytest.raises(BenchError, match="sees 1 GPUs"):
        hardware.choose_device("cuda:1")


class TestMaskedLM:
    @pytest.fixture
    def bert(self, tmp_path):
        return load_model("masked_lm", source=write_bert(tmp_path), device="cpu")

    def test_logits_are_the_stock_models(self, bert, tmp_path):
        tokens = torch.tensor([2, 5, 6, 4, 4])
        expected = BertForMaskedLM.from_pretrained(tmp_path)(tokens[None]).logits[0]
        torch.testing.assert_close(bert.logits(tokens), expected)

    def test_it_gets_the_raw_prompt_and_ends_at_its_separator(self, bert):
        assert (bert.encode("a b"), bert.card.end_ids) == ([2, 5, 6], (3,))

    @pytest.mark.parametrize("name", ["vanilla", "fast_dllm"])
    def test_padding_changes_nothing(self, bert, name):
        prompts, decoder = ["a", "b c d e f g h"], load_decoder(name)
        alone, batched = (generate(bert, decoder, prompts, 8, batch_size=size) for size in (1, 2))
        assert [each.token_ids for each in alone] == [each.token_ids for each in batched]

    def test_its_weights_are_counted_before_they_are_read(self, bert):
        loader = ModelLoader(ModelSpec(source=str(bert.card.checkpoint.folder)))
        assert loader.parameters == sum(map(torch.numel, bert.network.module.parameters()))

    def test_a_cache_is_refused(self, bert):
        with pytest.raises(BenchError, match="cache=none"):
            generate(bert, load_decoder("fast_dllm", cache="dual"), ["a"], 8)
