"""Checkpoints as users save them: other config keys, weight files, tokenizers and end tokens."""

import json
import runpy
import shlex
import shutil

import pytest
import torch
from checkpoints import TINY, edit_json, stored_weights, write_bert, write_checkpoint
from safetensors.torch import save_file

from dllm_bench import BenchError, generate, load_decoder, load_model
from dllm_bench.hashing import hash_files
from dllm_bench.models.families.formats import read_layout
from dllm_bench.models.loading import ModelLoader
from dllm_bench.models.spec import ModelSpec
from dllm_bench.store.migration import earlier_revisions


@pytest.fixture
def folder(tmp_path):
    return write_checkpoint(tmp_path / "model", "dream")


def loader_of(folder, **options):
    return ModelLoader(ModelSpec(source=folder, device="cpu", **options))


def logits_of(folder, **options):
    return loader_of(folder, **options).load().logits([5, 6, 7])


def remove(folder, pattern):
    for path in list(folder.glob(pattern)):
        path.unlink()


class TestConfig:
    @pytest.mark.parametrize("family", ["llada", "dream"])
    def test_a_key_that_changes_the_network_is_refused_by_name(self, tmp_path, family):
        config = json.loads((write_checkpoint(tmp_path, family) / "config.json").read_text())
        changes = [
            ("rope_parameters", {"rope_type": "yarn", "factor": 4.0}),
            ("rope_parameters", {"rope_type": "default", "partial_rotary_factor": 0.5}),
            ("rope_parameters", {"rope_type": "default", "rope_theta": 7.0}),
            ("rope_scaling", {"type": "linear", "factor": 2.0}),
            ("partial_rotary_factor", 0.5),
            ("quantization_config", {"quant_method": "fp8"}),
            ("use_sliding_window", True),
            ("layer_types", ["full_attention", "sliding_attention"]),
            ("attention_bias", family == "llada"),
            ("mlp_bias", True),
            ("hidden_act", "gelu"),
            ("head_dim", 4),
            ("final_logit_softcapping", 30.0),
            ("is_causal", True),
            ("num_experts", 4),
            ("architectures", ["LLaDAMoEModel"]),
            ("weight_tying" if family == "llada" else "tie_word_embeddings", True),
        ]
        for key, value in changes:
            with pytest.raises(BenchError, match=key):
                read_layout(config | {key: value})

    def test_the_layout_of_transformers_5_is_the_same_model(self, folder, caplog):
        expected = logits_of(folder)
        rope = {"rope_type": "default", "rope_theta": 10000.0}
        same = {"head_dim": 8, "layer_types": ["full_attention"] * 2, "sliding_window": 4096}
        edit_json(folder / "config.json", rope_theta=None, rope_parameters=rope, **same)
        assert logits_of(folder).equal(expected)
        assert not caplog.records

    def test_an_unknown_key_is_refused_unless_it_is_allowed(self, folder):
        usual = logits_of(folder)
        edit_json(folder / "config.json", time_conditioning=True, unsloth_version="2026.1")
        with pytest.raises(BenchError, match=r"use: time_conditioning\. .*allow_unknown_keys=true"):
            loader_of(folder)
        assert logits_of(folder, allow_unknown_keys=True).equal(usual)

    @pytest.mark.parametrize(
        ("mask_id", "named_mask", "message"),
        [
            (99, "<|mdm_mask|>", r"its mask is <\|mdm_mask\|>, with the id 3"),
            (0, "<|mdm_mask|>", "its mask is"),
            (99, None, "its ordinary token"),
            (1, None, "its end token"),
        ],
    )
    def test_a_mask_id_that_the_tokenizer_contradicts(self, folder, mask_id, named_mask, message):
        edit_json(folder / "tokenizer_config.json", mask_token=named_mask)
        assert loader_of(folder).card.mask_id == 3
        edit_json(folder / "config.json", mask_token_id=mask_id)
        with pytest.raises(BenchError, match=f"mask_token_id={mask_id}.*{message}"):
            loader_of(folder)

    @pytest.mark.parametrize("name", ["LLaDA-8B-Instruct", "Dream-v0-Instruct-7B"])
    def test_every_key_of_a_real_config_is_known(self, shared, name):
        config = json.loads((shared / "checkpoint-configs" / name / "config.json").read_text())
        assert read_layout(config).unknown_keys == ()

    @pytest.mark.parametrize("key", ["quantization_config", "transformers_weights"])
    def test_other_storage_is_refused_in_any_family(self, gemma_folder, tmp_path, key):
        for stock in (gemma_folder, write_bert(tmp_path / "bert")):
            edit_json(stock / "config.json", **{key: {"quant_method": "new"}})
            with pytest.raises(BenchError, match=key):
                loader_of(stock)


class TestWeights:
    def test_a_plain_folders_released_identity_is_still_known(self, folder):
        names = ["config.json", "model.safetensors.index.json", "tokenizer.json"]
        names += ["tokenizer_config.json", "model-0.safetensors", "model-1.safetensors"]
        loader = loader_of(folder)
        assert earlier_revisions(loader.checkpoint) == [hash_files(folder / name for name in names)]
        assert loader.extra_conditions == {}

    def test_a_single_file_comes_before_shards_and_their_index(self, folder):
        before, weights = loader_of(folder).checkpoint.revision, stored_weights(folder)
        expected = 2 * logits_of(folder)
        weights["lm_head.weight"] = 2 * weights["lm_head.weight"]
        save_file(weights, folder / "model.safetensors")
        assert logits_of(folder).equal(expected)
        assert loader_of(folder).checkpoint.revision != before
        remove(folder, "model-*")
        assert logits_of(folder).equal(expected)

    def test_the_command_in_the_message_converts_a_pickle(self, folder, monkeypatch):
        expected = logits_of(folder)
        torch.save(stored_weights(folder), folder / "pytorch_model.bin")
        remove(folder, "model*")
        with pytest.raises(BenchError, match="To convert") as refusal:
            loader_of(folder)
        monkeypatch.chdir(folder)
        exec(shlex.split(str(refusal.value).partition("python -c ")[2])[0], {})
        assert logits_of(folder).equal(expected)

    def test_a_masked_lms_unused_tensors_are_named(self, tmp_path, caplog):
        weights = {name: w.clone() for name, w in stored_weights(write_bert(tmp_path)).items()}

        def load_with(name):
            save_file(weights | {name: torch.ones(2)}, tmp_path / "new", {"format": "pt"})
            (tmp_path / "new").replace(tmp_path / "model.safetensors")
            load_model(tmp_path, "cpu")

        load_with("bert.pooler.dense.bias")
        assert not caplog.records
        load_with("classifier.bias")
        assert "does not use: classifier.bias" in caplog.text
        with pytest.raises(BenchError, match=r"layer\.1\.output.*no place"):
            load_with("bert.encoder.layer.1.output.dense.bias")


class TestTokenizer:
    @pytest.mark.parametrize("family", ["dream", "bert", "gemma"])
    def test_a_missing_one_can_be_named(self, tmp_path, folder, gemma_folder, family):
        whole = {"dream": folder, "gemma": gemma_folder}.get(family) or write_bert(tmp_path / "b")
        bare = shutil.copytree(whole, tmp_path / "bare", ignore=shutil.ignore_patterns("tok*"))
        with pytest.raises(BenchError, match=r"model\.tokenizer="):
            loader_of(bare)
        given = loader_of(bare, tokenizer=whole).card.codec
        assert given.encode("a b") == loader_of(whole).card.codec.encode("a b")

    def test_its_content_and_not_its_path_is_a_condition(self, folder):
        own, same = (loader_of(folder, tokenizer=path).extra_conditions for path in (folder, TINY))
        edit_json(folder / "tokenizer_config.json", chat_template="{{ messages[0].content }}")
        assert own == same != loader_of(folder, tokenizer=folder).extra_conditions

    @pytest.mark.parametrize("changes", [{"mask_token_id": 99}, {"vocab_size": 99}])
    def test_another_models_is_refused(self, folder, changes):
        edit_json(folder / "config.json", **changes)
        with pytest.raises(BenchError, match="another model's tokenizer"):
            loader_of(folder, tokenizer=TINY)

    @pytest.mark.parametrize(
        ("tags", "conditions"),
        [
            (["<answer>", "</answer>"], {"answer_tags": ["</answer>", "<answer>"]}),
            (["<think>", "</think>", "<|reserved|>"], {}),
        ],
    )
    def test_answer_tags_that_stay_in_the_text_are_a_condition(self, folder, tags, conditions):
        tokenizer = loader_of(folder).card.codec.tokenizer
        tokenizer.add_tokens(tags, special_tokens=True)
        tokenizer.save_pretrained(folder)
        assert loader_of(folder).extra_conditions == conditions


class TestChatTemplate:
    @pytest.mark.parametrize("off", [False, "false"])
    def test_its_absence_is_refused_unless_it_is_turned_off(self, folder, off):
        edit_json(folder / "tokenizer_config.json", chat_template=None)
        with pytest.raises(BenchError, match=r"chat_template=FILE.*model\.chat_template=false"):
            loader_of(folder)
        assert loader_of(folder, chat_template=off).extra_conditions == {}

    def test_a_file_gives_one_and_its_text_is_a_condition(self, folder, tmp_path):
        def given(name, text):
            (tmp_path / name).write_text(text)
            return loader_of(folder, chat_template=tmp_path / name)

        template = "Q: {{ messages[0].content }}"
        jinja = given("chat.jinja", template)
        assert jinja.card.codec.decode(jinja.card.codec.encode("hi")) == "Q: hi"
        from_json = given("other.json", json.dumps({"chat_template": template}))
        edited = given("chat.jinja", template + "?")
        assert from_json.extra_conditions == jinja.extra_conditions != edited.extra_conditions

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            (None, "readable template file"),
            ("", "holds no chat template"),
            ("{% for", "cannot be rendered"),
            ("Q: {prompt}", "leaves out the prompt"),
        ],
    )
    def test_a_bad_file_is_refused(self, folder, text, message):
        if text is not None:
            (folder / "chat.jinja").write_text(text)
        with pytest.raises(BenchError, match=message):
            loader_of(folder, chat_template=folder / "chat.jinja")


class TestEndTokens:
    @pytest.mark.parametrize("role", ["pad_token", "generation_config", "by_text"])
    def test_a_checkpoints_own_is_added_and_is_a_condition(self, folder, role):
        usual = loader_of(folder).card
        tokenizer, own = usual.codec.tokenizer, len(usual.codec.tokenizer)
        if role == "pad_token":
            tokenizer.add_special_tokens({"pad_token": "<fill>"})
        elif role == "generation_config":
            tokenizer.add_tokens(["<stop>"], special_tokens=True)
            (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [1, own]}))
        else:
            tokenizer.add_tokens(["<|dlm_pad|>"])
        tokenizer.save_pretrained(folder)
        loader = loader_of(folder)
        assert loader.card.end_ids == (*usual.end_ids, own)
        assert loader.extra_conditions == {"extra_end_ids": [own]}

    @pytest.mark.parametrize("start_mask_or_word", [0, 3, 99])
    def test_a_pad_id_with_another_role_ends_nothing(self, folder, start_mask_or_word):
        usual = loader_of(folder).card.end_ids
        edit_json(folder / "config.json", pad_token_id=start_mask_or_word)
        assert loader_of(folder).card.end_ids == usual


@pytest.mark.parametrize("family", ["llada", "dream"])
def test_the_shared_variants(shared, tmp_path, family):
    base = shared / "reference" / family
    variants = runpy.run_path(str(shared / "faults/checkpoint_variants.py"))["VARIANTS"]
    refusals = {
        "rope_parameters_yarn": "rope_parameters=",
        "no_tokenizer": r"model\.tokenizer=",
        "no_chat_template": "has no chat template",
        "pytorch_bin": "To convert",
        "llada_moe_config": "LLaDA-MoE, is not supported",
    }
    reference, changed = loader_of(base), {}
    expected = logits_of(base)
    for name, (make, families) in variants.items():
        if family not in families:
            continue
        folder = shutil.copytree(base, tmp_path / name, copy_function=shutil.copyfile)
        folder.chmod(0o755)
        make(folder, base)
        if name in refusals:
            with pytest.raises(BenchError, match=refusals[name]):
                loader_of(folder)
        elif not (logits := logits_of(folder)).equal(expected):
            changed[name] = logits
            assert loader_of(folder).checkpoint.revision != reference.checkpoint.revision
    assert changed.keys() == {"lora_beside_base", "lora_only", "single_file_beside_shards"}
    assert changed["lora_only"].equal(changed["lora_beside_base"])
    assert logits_of(tmp_path / "no_tokenizer", tokenizer=base).equal(expected)

    if family == "dream":
        decodes = (shared / "reference/dream-decodes.jsonl").read_text().splitlines()
        prompts, decoder = [json.loads(decodes[0])["question"]], load_decoder("fast_dllm")
        [padded], [usual] = (
            generate(
                load_model(source, "cpu", chat_template=True),
                decoder,
                prompts,
                128,
                stop_at_eos=True,
            )
            for source in (tmp_path / "own_pad_token", base)
        )
        assert (padded.answer_tokens, padded.passes) == (usual.answer_tokens, usual.passes)
