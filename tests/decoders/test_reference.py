"""Against the authors' own code, and the real checkpoints' configs."""

import json
import shutil
from itertools import groupby

import pytest
import torch
from commandline import read_jsonl
from safetensors.torch import load_file

from dllm_bench import generate, load_decoder, load_model
from dllm_bench.models.families.formats import checkpoint_tensors, read_layout
from dllm_bench.models.families.readers import LladaOrDreamReader
from dllm_bench.models.families.weights import empty_network
from dllm_bench.models.sources.checkpoint import Checkpoint
from dllm_bench.models.spec import ModelSpec


@pytest.fixture(scope="module", params=["llada", "dream"])
def reference(request, shared):
    stem = shared / "reference" / request.param
    return load_model(str(stem), device="cpu", dtype="float32", chat_template=True), stem


def test_logits(reference):
    model, stem = reference
    stored = load_file(f"{stem}-logits.safetensors")
    names = [name for name in stored if name.startswith("logits")]
    assert names
    for name in names:
        ours = model.logits(stored[name.replace("logits", "input_ids")])
        torch.testing.assert_close(ours, stored[name], atol=1e-3, rtol=0)


@pytest.mark.parametrize(("kernels", "batch_size"), [("auto", 1), ("auto", 4), ("static", 4)])
def test_decodes(reference, batch_size, kernels):
    _, stem = reference
    model = load_model(stem, "cpu", "float32", kernels=kernels, chat_template=True)
    cases = read_jsonl(f"{stem}-decodes.jsonl")
    assert len(cases) == {"llada": 54, "dream": 51}[stem.name]

    def setting(case):
        return json.dumps([case["decoder"], case["options"], case["gen_length"]])

    for key, group in groupby(sorted(cases, key=setting), setting):
        (name, options, gen_length), alike = json.loads(key), list(group)
        assert len({len(case["prompt_ids"]) for case in alike}) > 1
        results = generate(
            model,
            load_decoder(name, **options),
            [case["question"] for case in alike],
            gen_length=gen_length,
            batch_size=batch_size,
        )
        assert [(each.prompt_ids, each.token_ids, each.passes) for each in results] == [
            (case["prompt_ids"], case["output_ids"], case["passes"]) for case in alike
        ], key
        assert {each.static_path for each in results} == {kernels if model.runner else None}


def test_end_tokens_are_found_by_their_text(reference):
    model, stem = reference
    assert model.card.end_ids == {"llada": (439, 443), "dream": (439, 442)}[stem.name]


@pytest.mark.parametrize(
    ("name", "mask_id"), [("LLaDA-8B-Instruct", 126336), ("Dream-v0-Instruct-7B", 151666)]
)
def test_real_configs_consume_their_index(shared, name, mask_id):
    folder = shared / "checkpoint-configs" / name
    layout = read_layout(json.loads((folder / "config.json").read_text()))
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    network = empty_network(layout, torch.bfloat16)
    views = checkpoint_tensors(network, layout.format)
    assert views.keys() == index["weight_map"].keys()
    assert sum(each.nbytes for each in views.values()) == index["metadata"]["total_size"]
    assert sum(each.nbytes for each in network.parameters()) == index["metadata"]["total_size"]
    assert layout.mask_id == mask_id


@pytest.mark.parametrize(
    ("name", "file", "size", "end_ids", "ending"),
    [
        (
            "LLaDA-8B-Instruct",
            "llada/tokenizer.json",
            126080,
            (126081, 126348),
            "hi<|eot_id|><|start",
        ),
        (
            "Dream-v0-Instruct-7B",
            "dream/vocab.json",
            151643,
            (151643, 151645),
            "hi<|im_end|>\n<|im",
        ),
    ],
)
def test_real_tokenizer_configs(shared, tmp_path, name, file, size, end_ids, ending):
    """The real configs, over a small vocabulary that is padded to the real size."""
    small = shared / "reference" / file
    for each in [*(shared / "checkpoint-configs" / name).iterdir(), *small.parent.glob("merges.*")]:
        shutil.copyfile(each, tmp_path / each.name)
    content = json.loads(small.read_text())
    vocabulary = content
    if small.name == "tokenizer.json":
        vocabulary, content["added_tokens"] = content["model"]["vocab"], []
    for token in [each for each in vocabulary if each.startswith("<|")]:
        del vocabulary[token]
    vocabulary |= {f"filler{at}": at for at in range(len(vocabulary), size)}
    (tmp_path / small.name).write_text(json.dumps(content))

    card = LladaOrDreamReader(Checkpoint(tmp_path), ModelSpec(source=name)).card
    ids = card.codec.encode("hi")
    assert card.end_ids == end_ids
    assert ending in card.codec.tokenizer.decode(ids)
    assert ids.count(card.codec.tokenizer.bos_token_id) == ("LLaDA" in name)
    assert card.codec.decode(ids).endswith("assistant\n\n" if "LLaDA" in name else "assistant\n")
