import json
import shutil

import pytest
import torch
from checkpoints import TINY_GEMMA, edit_json
from scripted import answers, totals_prompts

from dllm_bench import BenchError, generate, load_decoder, load_model
from dllm_bench.graders.markup import without_thinking
from dllm_bench.models.devices import hardware
from dllm_bench.models.families.gemma_reader import GemmaReader, device_map
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.spec import ModelSpec


def test_thinking(bench, gemma_folder):
    with pytest.raises(BenchError, match="no such mode"):
        load_model(gemma_folder, thinking=True)
    template = "{{ messages[0].content }}{% if enable_thinking %}?{% endif %}"
    edit_json(gemma_folder / "tokenizer_config.json", chat_template=template)
    sweep = ("-m", "model.thinking=false,true", "limit=1", "gen_length=16")
    bench.run("model=tiny_gemma", f"model.source={gemma_folder}", *sweep)
    lengths = [
        json.loads((each / "samples.jsonl").read_text())["prompt_tokens"] for each in bench.folders
    ]
    assert max(lengths) == min(lengths) + 1


def test_thinking_marks_survive_decoding_though_they_are_special(gemma_folder):
    edit_json(
        gemma_folder / "tokenizer_config.json", extra_special_tokens=["<|channel>", "<channel|>"]
    )
    codec = load_model(gemma_folder, device="cpu").card.codec
    text = codec.decode(codec.tokenize("<|startoftext|><|channel>thought\n12<channel|>13"))
    assert (text, without_thinking(text)) == ("<|channel>thought\n12<channel|>13", "13")


def test_a_checkpoint_with_a_vision_tower_loads_without_it(gemma, gemma_folder):
    config = gemma.network.module.config.to_dict()
    config["vision_config"] |= {"num_hidden_layers": 1, "intermediate_size": 8, "head_dim": 4}
    full = type(gemma.network.module)(type(gemma.network.module.config).from_dict(config))
    assert full.load_state_dict(gemma.network.module.state_dict(), strict=False).missing_keys
    full.save_pretrained(gemma_folder, max_shard_size="500KB")
    (gemma_folder / "model.safetensors").unlink(missing_ok=True)
    shutil.copy(TINY_GEMMA / "generation_config.json", gemma_folder)
    model, decoder = load_model(gemma_folder, device="cpu+cpu"), load_decoder("oba")
    assert not any(
        "vision_tower.encoder.layers" in name for name in model.network.module.state_dict()
    )
    assert not any(
        each.is_meta
        for each in [*model.network.module.parameters(), *model.network.module.buffers()]
    )
    assert answers(generate(model, decoder, totals_prompts(1), 32)) == answers(
        generate(gemma, decoder, totals_prompts(1), 32)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"hidden_size": 64}, "Cannot load"), ({"num_experts": "many"}, "Bad DiffusionGemma config")],
)
def test_a_config_that_does_not_fit_is_refused(gemma_folder, changes, message):
    text = json.loads((gemma_folder / "config.json").read_text())["text_config"]
    edit_json(gemma_folder / "config.json", text_config=text | changes)
    with pytest.raises(BenchError, match=message):
        load_model(gemma_folder, device="cpu")


def test_the_real_config_builds_on_the_meta_device(shared, gemma_folder):
    real = shared / "checkpoint-configs/diffusiongemma-26B-A4B-it"
    shutil.copyfile(real / "config.trimmed.json", gemma_folder / "config.json")
    shutil.copyfile(real / "generation_config.json", gemma_folder / "generation_config.json")
    reader = GemmaReader(Checkpoint(gemma_folder), ModelSpec(source=str(gemma_folder)))
    assert (reader.card.vocabulary, reader.card.end_ids) == (262_144, (1, 106, 50))
    assert (reader.card.sampler["canvas_length"], reader.card.sampler["entropy_bound"]) == (
        256,
        0.1,
    )
    assert 25e9 < reader.parameters() < 26e9

    # Split in three, every tensor has one place, and shared weights share it.
    module, gpus = reader.empty_module(), tuple(torch.device("cuda", at) for at in range(3))
    placed, homes = device_map(module, gpus), {}
    tensors = module.named_parameters(remove_duplicate=False), module.named_buffers()
    for name, tensor in (each for group in tensors for each in group):
        [home] = [device for owner, device in placed.items() if name.startswith(f"{owner}.")]
        assert homes.setdefault(id(tensor), home) == home
    assert set(homes.values()) == set(gpus)


@pytest.mark.parametrize(("gigabytes", "count"), [(80, 1), (48, 2), (24, 3), (8, 4)])
def test_auto_takes_as_few_gpus_as_hold_the_model(monkeypatch, gigabytes, count):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(hardware, "total_memory", lambda device: gigabytes * 10**9)
    assert len(hardware.enough_gpus(51 * 10**9)) == count
