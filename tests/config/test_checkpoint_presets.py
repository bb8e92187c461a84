"""`model=FOLDER` and `model=HUB_ID` get the presets of the model that they are."""

import shutil

import pytest
from checkpoints import TINY, edit_json, write_adapter, write_checkpoint

from dllm_bench import generate, load_decoder, load_model
from dllm_bench.config.compose import group_config
from dllm_bench.config.frontier import parse_frontier
from dllm_bench.config.groups import BUILT_IN, user_configs
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.errors import CheckpointError, ConfigError
from dllm_bench.models.sources import files
from dllm_bench.models.sources.checkpoint import BUILTIN_FOLDER

HUB_MODELS = [name for name in BUILT_IN["model"].split() if not name.startswith("tiny")]


def values(*overrides):
    """All that the run is, but for what its model is called and where that lies."""
    [spec] = resolve_runs(list(overrides))
    config = spec.to_config()
    del config["model"]["source"]
    return config, spec.names["decoder"], spec.names["protocol"]


def folder_of(tmp_path, model_type):
    (tmp_path / "config.json").write_text(f'{{"model_type": "{model_type}"}}')
    return tmp_path


@pytest.mark.parametrize("name", HUB_MODELS)
def test_a_hub_id_runs_as_its_config_does(name):
    source = group_config("model", name)["source"]
    snapshot = f"/cache/models--{source.replace('/', '--')}/snapshots/abc"
    for spelling in (source, source.lower(), snapshot):
        assert values(f"model={spelling}", "task=mbpp") == values(f"model={name}", "task=mbpp")


@pytest.mark.parametrize(
    "others",
    [
        ["decoder=vanilla"],
        ["decoder=adablock"],
        ["decoder=klass", "task=math500"],
        ["protocol=fast_dllm", "task=humaneval"],
    ],
)
def test_presets_in_other_files_that_name_the_model_apply_too(others):
    by_id = values("model=Dream-org/Dream-v0-Base-7B", *others)
    assert by_id == values("model=dream_7b_base", *others)
    assert by_id[0]["decoder"] != values("model=llada_1_5", *others)[0]["decoder"]
    assert by_id == values("model.source=Dream-org/Dream-v0-Base-7B", *others)


@pytest.mark.parametrize(
    ("model_type", "others", "name"),
    [
        ("diffusion_gemma", [], "diffusion_gemma"),
        ("llada", ["decoder=adablock"], "llada_8b_instruct"),
        ("llada", ["decoder=eb_decode", "decoder.min_block=16"], "llada_1_5"),
        ("Dream", ["decoder=vanilla", "model.chat_template=false"], "dream_7b_base"),
        ("Dream", ["decoder=vanilla", "model.chat_template=true"], "dream_7b_instruct"),
        ("llada2_moe", ["decoder=flowblock", "task=mbpp"], "llada2_1_mini"),
        ("roberta", ["decoder=lsp"], "masked_lm"),
    ],
)
def test_a_folder_follows_its_model_type(tmp_path, model_type, others, name):
    folder = folder_of(tmp_path, model_type)
    assert values(f"model={folder}", *others) == values(f"model={name}", *others)


@pytest.mark.parametrize(
    ("model_type", "others", "message"),
    [
        ("Dream", [], "dream_7b_instruct or like dream_7b_base.*`model.chat_template=true`"),
        ("llada", ["decoder=eb_decode"], "llada_1_5.*`decoder.min_block=8`"),
        ("llada2_moe", [], "llada2_0_mini.*`decoder=token_editing`"),
    ],
)
def test_what_the_files_do_not_say_is_asked_for(tmp_path, model_type, others, message):
    folder = folder_of(tmp_path, model_type)
    with pytest.raises(ConfigError, match=message):
        values(f"model={folder}", *others)


@pytest.mark.parametrize("command", ["run", "frontier", "check", "show", "train-routers", "fetch"])
def test_every_command_asks(bench, tmp_path, command):
    outcome = bench.call(command, f"model={folder_of(tmp_path, 'Dream')}")
    assert outcome.status == 2
    assert f"model=dream_7b_instruct model.source={tmp_path}" in outcome.err


def test_a_frontier_and_its_baseline_get_the_presets():
    [sweep] = parse_frontier(["model=Dream-org/Dream-v0-Base-7B", "decoder=klass"])[1]
    [baseline], [spec] = sweep.baseline_specs(), sweep.specs_at(0.1)
    assert (baseline.decoder.rank, spec.decoder.block_length) == ("entropy", None)
    assert baseline.model.chat_template is spec.model.chat_template is False


def test_an_unknown_hub_id_follows_its_config_file(tmp_path, monkeypatch):
    asked = []

    def download(hub_id, revision, allow_patterns):
        asked.append((hub_id, revision))
        return folder_of(tmp_path, "diffusion_gemma")

    monkeypatch.setattr(files, "snapshot_download", download)
    specs = resolve_runs(["model=lab/gemma-tuned", "model.revision=v2", "seed=0,1"], multirun=True)
    assert [spec.names["protocol"] for spec in specs] == ["oba", "oba"]
    assert asked == [("lab/gemma-tuned", "v2")]


def test_a_checkpoint_that_cannot_be_read_never_runs_without_presets():
    with pytest.raises(CheckpointError, match="Cannot fetch lab/out-of-reach"):
        values("model=lab/out-of-reach")


@pytest.mark.parametrize("name", ["tiny_masked", "tiny_gemma", "tiny_llada2"])
def test_a_tiny_model_is_known_by_its_config_or_by_its_weights(tmp_path, name):
    folder, expected = (
        shutil.copytree(BUILTIN_FOLDER / name, tmp_path / "a"),
        values(f"model={name}"),
    )
    tuned = shutil.copytree(folder, tmp_path / "b", ignore=shutil.ignore_patterns("*.safetensors"))
    edit_json(folder / "config.json", transformers_version="9")
    assert values(f"model={folder}") == values(f"model={tuned}") == expected


def test_an_adapter_follows_its_base(tmp_path):
    write_adapter(tmp_path, TINY)
    assert values(f"model={tmp_path}") == values("model=tiny_masked")


def test_a_preset_may_still_name_the_folder(tmp_path):
    (tmp_path / "protocol").mkdir()
    preset = f"presets: [{{when: {{model: {TINY}}}, set: {{gen_length: 24}}}}]"
    (tmp_path / "protocol/mine.yaml").write_text(preset)
    with user_configs(str(tmp_path)):
        assert values(f"model={TINY}", "protocol=mine")[0]["gen_length"] == 24


def test_a_copy_of_the_tiny_model_scores_as_it_does(bench, tmp_path):
    bench.run(f"model={shutil.copytree(TINY, tmp_path / 'copy')}", "limit=4", "batch_size=4")
    assert (bench.row()["accuracy"], bench.row()["protocol"]) == (100, "tiny")


def test_python_gives_dreams_base_model_no_template_and_asks_about_a_folder(tmp_path):
    snapshots = tmp_path / "models--Dream-org--Dream-v0-Base-7B/snapshots"
    snapshots.mkdir(parents=True)
    base = write_checkpoint(snapshots / "abc", "dream")
    assert not load_model(str(base), "cpu").card.codec.uses_chat_template

    folder, decoder = shutil.copytree(base, tmp_path / "dream"), load_decoder("fast_dllm")
    unsure, instruct = load_model(folder, "cpu"), load_model(folder, "cpu", chat_template=True)
    with pytest.raises(ConfigError, match="chat_template=True for an instruct model"):
        generate(unsure, decoder, ["a b"], 4)
    [by_ids] = generate(unsure, decoder, [instruct.encode("a b")], 4)
    assert by_ids.token_ids == generate(instruct, decoder, ["a b"], 4)[0].token_ids
