import pytest
from hydra import compose, initialize_config_dir

import dllm_bench
from dllm_bench import BenchError, load_decoder
from dllm_bench.config.compose import compose_file, group_config
from dllm_bench.config.groups import BUILT_IN, names_in
from dllm_bench.config.point import SweepPoint
from dllm_bench.config.presets import preset_values
from dllm_bench.config.sweep import resolve_runs


def resolve(*overrides):
    [spec] = resolve_runs(list(overrides))
    return spec


def test_the_public_surface():
    assert sorted(dllm_bench.__all__) == [
        *("BenchError", "BlockCausalDecoder", "BlockDecoder", "Decoder", "Grader", "Item"),
        *("Selection", "Task", "Verdict", "generate", "load_decoder", "load_model"),
        *("load_results", "load_task"),
    ]


@pytest.mark.parametrize("group", ["model", "decoder", "task", "protocol", "judge"])
def test_every_shipped_config_resolves(group):
    needed = {"task": "task.name=any", "judge": "task=writingprompts"}
    needed["decoder"] = "model.kind=null"
    overrides = [f"{group}=glob(*)", needed.get(group, "seed=0")]
    assert len(resolve_runs(overrides, True)) == len(names_in(group))


@pytest.mark.parametrize("protocol", names_in("protocol"))
def test_every_preset_names_a_real_key(protocol):
    for preset in group_config("protocol", protocol)["presets"]:
        when = {g: n if isinstance(n, str) else n[0] for g, n in preset.get("when", {}).items()}
        assert preset["set"].keys() <= SweepPoint(when | {"protocol": protocol}).keys


def test_the_tiny_model_brings_its_protocol():
    tiny, real = resolve("task=sudoku"), resolve("task=sudoku", "model=llada_1_5")
    assert (tiny.names["protocol"], tiny.settings.gen_length) == ("tiny", 32)
    assert (real.names["protocol"], real.settings.gen_length) == ("eb_decode", 512)
    assert (tiny.settings.stop_at_eos, real.settings.stop_at_eos) == (True, False)


def test_the_command_line_beats_the_protocol():
    spec = resolve("task=sudoku", "gen_length=48", "decoder.block_length=8", "+task.clues=6")
    assert (spec.settings.gen_length, spec.decoder.block_length, spec.task.clues) == (48, 8, 6)
    assert spec.changed == {"decoder.block_length": 8, "task.clues": 6}
    assert resolve("decoder.block_length=16", "decoder.temperature=0").changed == {}


def test_the_protocols_presets_beat_the_tasks_and_those_the_models():
    keys = ["seed", "limit", "gen_length"]
    configs = {
        group: {"presets": [{"set": dict.fromkeys(keys[at:], group)}]}
        for at, group in enumerate(["model", "task", "protocol"])
    }
    assert preset_values(configs, {}) == {
        "seed": "model",
        "limit": "task",
        "gen_length": "protocol",
    }


@pytest.mark.parametrize("group", BUILT_IN)
def test_every_shipped_file_is_listed_as_built_in(group):
    assert sorted(BUILT_IN[group].split()) == names_in(group)


@pytest.mark.parametrize("model", ["dream_7b_instruct", "dream_7b_base"])
def test_dream_defaults_to_its_authors_sampler(model):
    decoder = resolve(f"model={model}", "decoder=vanilla").decoder
    assert (decoder.rank, decoder.schedule, decoder.block_length) == ("entropy", "timestep", None)
    assert resolve(f"model={model}", "decoder=fast_dllm").decoder.block_length == 32


def test_a_sweep_gives_an_option_to_the_decoders_that_have_it():
    specs = resolve_runs(["decoder=vanilla,fast_dllm", "decoder.threshold=0.5,0.7"], True)
    assert [getattr(spec.decoder, "threshold", None) for spec in specs] == [None, 0.5, 0.7]


def test_a_sweep_keeps_each_models_runs_together():
    specs = resolve_runs(["seed=range(2)", "model=llada_1_5,tiny_masked"], True)
    assert [spec.names["model"] for spec in specs] == ["llada_1_5"] * 2 + ["tiny_masked"] * 2


@pytest.mark.parametrize("folder", ["007", "my runs/été (2)", "a=b", "~/runs"])
def test_paths_are_taken_as_typed(folder):
    assert resolve(f"output_dir={folder}").settings.output_dir == folder


def test_a_calling_program_keeps_its_own_hydra(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    compose_file.cache_clear()
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert load_decoder("fast_dllm").threshold == 0.9
        assert compose("theirs").answer == 42


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("decoder=fast_dlm", "Did you mean fast_dllm"),
        ("model=llada", "llada_1_5"),
        ("task=gsm", "Did you mean gsm8k"),
        ("task=zzz", "Choose from: .*sudoku"),
        ("protocol=tiney", "Did you mean tiny"),
        ("baseline=vanila", "Did you mean vanilla"),
        ("gen_lenght=3", "Did you mean gen_length"),
        ("dtype=float32", r"model\.dtype"),
        ("decoder.treshold=0.5", r"Did you mean decoder\.threshold"),
        ("decoder=vanilla decoder.threshold=0.5", "Unknown vanilla key 'decoder.threshold'"),
        ("decoder.threshold=1.5", "decoder.threshold=1.5.*less than or equal to 1"),
        ("decoder.threshold=nan", "finite"),
        ("decoder.cache=duel", "'prefix' or 'dual'"),
        ("model.dtype=int8", "bfloat16"),
        ("limit=0", "limit=0"),
        ("limit=true", "limit=True"),
        ("batch_size=2.5", "batch_size=2.5"),
        ("stop_at_eos=maybe", "boolean"),
        ("seed=1,2", "takes one value"),
        ("limit", "key=value"),
        ("decoder=vanilla decoder.steps=5", "steps=5"),
        ("decoder=vanilla decoder.steps=8 decoder.tokens_per_step=2", "not both"),
        ("task.min_steps=9", "min_steps is above max_steps"),
    ],
)
def test_bad_input_is_named(overrides, message):
    with pytest.raises(BenchError, match=message):
        resolve_runs(overrides.split())


def test_load_decoder_refuses_unknown_options():
    with pytest.raises(BenchError, match=r"Did you mean decoder\.threshold"):
        load_decoder("fast_dllm", treshold=0.5)
