"""Hydra's habits, through the real command line."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from commandline import in_subprocess
from scripted import use_in_runs

from dllm_bench.config import groups
from dllm_bench.config.compose import compose_file

GLOBAL = "# @package _global_\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into the user's config folder, and returns the flags that name the folder."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(name, text):
        (path := tmp_path / "mine" / f"{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return "--config-dir", tmp_path / "mine"

    return write


def shown(bench, *arguments):
    outcome = bench.call("run", *arguments, "--cfg", "job")
    assert outcome.status == 0, outcome.err
    return yaml.safe_load(outcome.out)


def stored_config(folder):
    return json.loads((folder / "run.json").read_text())["config"]


def test_cfg_job_prints_what_then_runs(bench):
    overrides = ["task=sudoku", "limit=1", "decoder.temperature=0.5", f"output_dir={bench.root}"]
    overrides += ["trace_items=0", "model.device=cpu"]
    config = shown(bench, *overrides)
    assert (config["gen_length"], config["decoder"]["block_length"]) == (32, 16)  # both presets
    assert not bench.root.exists()
    bench.run(*overrides)
    assert stored_config(bench.folder).items() <= config.items()
    assert shown(bench, "task=sudoku", "-p", "task")["clues"] == 5


def test_info_and_help(bench):
    info = bench.call("run", "task=gsm8k", "--info", "defaults")
    assert (info.status, "task/gsm8k" in info.out) == (0, True)
    before = logging.root.level, [*logging.root.handlers]
    assert "GridSweeper" in bench.call("run", "--info").out
    assert (logging.root.level, logging.root.handlers) == before
    help = bench.call("run", "--help")
    assert (help.status, "experiment: caches, demo" in help.out) == (0, True)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("dllm-bench re", "reproduce report regrade"),
        ("dllm-bench run decoder=f", "decoder=fast_dllm decoder=fast_dllm_v2 decoder=flowblock"),
        ("dllm-bench run -m output_dir=é decoder=lsp decoder.min_m", "decoder.min_margin="),
        ("dllm-bench run +experiment=d", "+experiment=demo"),
    ],
)
def test_shell_completion(bench, monkeypatch, line, offered):
    monkeypatch.setenv("COMP_LINE", line)
    assert bench.call("-sc", "query=bash").out.strip() == offered


def test_completion_works_in_a_real_bash():
    script = 'eval "$(dllm-bench run -sc install=bash)"; COMP_LINE="dllm-bench run task=gs"; '
    script += 'COMP_CWORD=2; hydra_bash_completion; echo "${COMPREPLY[@]}"'
    path = f"PATH={Path(sys.executable).parent}:$PATH; "
    done = subprocess.run(["bash", "-c", path + script], capture_output=True, text=True)
    assert done.stdout.strip() == "task=gsm8k", done.stderr


def test_an_experiment_beats_the_presets_and_the_command_line_beats_it(bench, write):
    # 32 is also the decoder's own default, which the protocol's preset changes to 16.
    text = "defaults:\n  - override /task: sudoku\n  - override /decoder: vanilla\n"
    text += "gen_length: 48\nlimit: 3\ndecoder:\n  block_length: 32\ntask:\n  clues: 7\n"
    bench.run(*write("experiment/mine", GLOBAL + text), "+experiment=mine", "limit=1")
    config = stored_config(bench.folder)
    assert bench.folder.name.startswith("tiny_masked-vanilla-sudoku")
    assert (config["gen_length"], config["limit"], config["stop_at_eos"]) == (48, 1, True)
    assert (config["decoder"]["block_length"], config["task"]["clues"]) == (32, 7)


def test_a_value_in_the_users_file_beats_a_preset_and_an_inherited_one_does_not(bench, write):
    inherits = "defaults:\n  - fast_dllm\n  - _self_\nthreshold: 0.5\n"
    assert shown(bench, *write("decoder/a", inherits), "decoder=a")["decoder"]["block_length"] == 16
    flags = write("decoder/a", inherits + "block_length: 32\n")
    assert shown(bench, *flags, "decoder=a")["decoder"]["block_length"] == 32
    write("primary", "defaults:\n  - config\n  - _self_\ngen_length: 256\n")
    config = shown(bench, *flags, "--config-name", "primary")
    assert (config["gen_length"], config["protocol"]) == (256, "tiny")


def test_a_file_that_the_user_adds_to_conf_beats_a_preset_too(bench, monkeypatch):
    monkeypatch.setitem(groups.BUILT_IN, "decoder", "vanilla")
    compose_file.cache_clear()
    try:
        assert shown(bench, "decoder=fast_dllm")["decoder"]["block_length"] == 32
    finally:
        compose_file.cache_clear()


def test_experiments_can_be_swept_and_can_sweep(bench, write):
    params = "hydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      decoder: vanilla,lsp\n"
    flags = write("experiment/both", GLOBAL + params + "      decoder.min_margin: 1,3\n")
    bench.run(*flags, "+experiment=both", "task=sudoku", "limit=1")
    assert sorted(bench.summary()["decoder"]) == ["lsp", "lsp", "vanilla"]
    write("experiment/a", GLOBAL + "seed: 4\n")
    write("experiment/b", GLOBAL + "seed: 5\n")
    bench.run(*flags, "-m", "+experiment=a,b", "task=sudoku", "limit=1")
    assert sorted(bench.summary()["seed"]) == [0, 0, 0, 4, 5]


@pytest.mark.parametrize(("name", "runs"), [("demo", 7), ("caches", 4)])
def test_the_shipped_experiments(bench, name, runs):
    bench.run(f"+experiment={name}", "limit=1")
    assert list(bench.summary()["status"]) == ["complete"] * runs


def test_interpolation_sees_each_points_own_values(bench, monkeypatch):
    monkeypatch.setenv("OUT", str(bench.root))
    folder = "${oc.env:OUT}/${tag}-${hydra:runtime.choices.task}-s${seed}-${gen_length}"
    bench.run("-m", "seed=0,1", "task=sudoku", "limit=1", "+tag=x", f"output_dir={folder}")
    bench.run("seed=2", "limit=1", "output_dir=${oc.env:OUT}/s${seed}")
    assert {path.parents[1].name for path in bench.root.glob("*/*/run.json")} == {
        *("x-sudoku-s0-32", "x-sudoku-s1-32", "s2")
    }
    config = shown(bench, "task=sudoku", "decoder.block_length=${gen_length}")
    assert config["decoder"]["block_length"] == 32


def test_reproduce_interpolates_too(bench, monkeypatch, no_figures):
    monkeypatch.setenv("OUT", str(bench.root))
    table = ["paper=lsp", "scale=tiny", "task=sudoku", "limit=1", "model.device=cpu"]
    assert bench.call("reproduce", *table, "output_dir=${oc.env:OUT}/paper").status == 0
    assert (bench.root / "paper/summary.csv").exists()


def test_a_removed_key_takes_its_default_in_place_of_the_preset(bench, write):
    assert shown(bench, "task=writingprompts", "~limit")["limit"] is None
    assert shown(bench, "model=llada_1_5", "task=gsm8k", "~task.suffix")["task"]["suffix"] == ""
    flags = write("experiment/mine", GLOBAL + "decoder:\n  factor: 2\n")
    bench.run(*flags, "+experiment=mine", "~decoder.factor", "~decoder.block_length", "limit=1")
    decoder = stored_config(bench.folder)["decoder"]
    assert (decoder["factor"], decoder["block_length"]) == (None, 32)


@pytest.mark.parametrize(
    "prompt",
    ["Pay ${{ start }}, or \\${x}.", "It's {{ start }} \\boxed{} é\\", "${a}^2$ = {{ steps }}\n"],
)
@pytest.mark.parametrize("sweep", [[], ["-m", "seed=0,0"]])
def test_a_prompt_template_needs_no_quotes(bench, prompt, sweep):
    bench.run(f"task.prompt={prompt}", "limit=1", "gen_length=4", *sweep)
    assert stored_config(bench.folder)["task"]["prompt"] == prompt


def test_a_suite_and_a_models_folder(bench):
    folder = groups.CONF.parent / "checkpoints/tiny_masked"
    bench.run(f"model={folder}", "suite=planning", "limit=1", "gen_length=4")
    summary = bench.summary()
    assert (set(summary["model"]), set(summary["protocol"])) == ({str(folder)}, {"tiny"})
    assert sorted(summary["task"]) == ["countdown", "sudoku"]


def test_a_search_gets_each_metric_and_loads_the_model_once(bench, monkeypatch, tiny):
    loads = use_in_runs(monkeypatch, tiny)
    search = ["+experiment=fastest_threshold", "hydra.sweeper.n_trials=6", "limit=16"]
    search.append("objective.accuracy_tolerance=7")  # one item
    assert "Best parameters" in bench.run(*search).err
    summary = bench.summary()
    trials = summary[summary["decoder"] == "fast_dllm"]
    kept = trials[trials["accuracy_change"] >= -7]
    [results] = bench.root.glob("jobs/*/optimization_results.yaml")
    assert (len(loads), len(trials), len(summary)) == (1, 6, 7)
    assert kept["tpf"].max() < trials["tpf"].max()  # the fastest of all loses accuracy
    assert yaml.safe_load(results.read_text())["best_value"] == pytest.approx(kept["tpf"].max())


def test_a_search_from_the_command_line_alone(bench):
    search = [
        "-m",
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=2",
        "hydra.sweeper.sampler.seed=0",
    ]
    search += ["hydra.sweeper.direction=maximize", "decoder.threshold=interval(0.5,1.0)"]
    done = in_subprocess("run", *search, "limit=2", "workers=1", f"output_dir={bench.root}")
    assert done.returncode == 0, done.stderr
    [results] = bench.root.glob("jobs/*/optimization_results.yaml")
    best = yaml.safe_load(results.read_text())
    assert best["best_value"] == bench.summary()["accuracy"].max()
    assert list(best["best_params"]) == ["decoder.threshold"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("protocol/p", "presets:\n  - set: {gen_lenght: 8}", "Did you mean gen_length"),
        (
            "protocol/p",
            "presets:\n  - set: {decoder.treshold: 1}",
            "Did you mean decoder.threshold",
        ),
        (
            "protocol/p",
            "presets:\n  - set: {decodr.threshold: 1}",
            "Did you mean decoder.threshold",
        ),
        (
            "protocol/p",
            "presets:\n  - {when: {task: mbpp}, set: {task.shot: 1}}",
            "mean task.shots",
        ),
        ("protocol/p", "presets:\n  - {when: {tsak: mbpp}, set: {}}", "Did you mean task"),
        ("protocol/p", "presets:\n  - {when: {task: gsm9k}, set: {}}", "Did you mean gsm8k"),
        ("protocol/p", "presets:\n  - {wen: {}, set: {}}", "Did you mean presets.when"),
        ("protocol/p", "preset:\n  - set: {}", "Did you mean presets"),
        ("protocol/p", "presets:\n  set: {}", "must be a list"),
        (
            "task/p",
            "defaults: [sudoku, _self_]\npresets:\n  - set: {limt: 1}",
            "Did you mean limit",
        ),
        ("experiment/p", GLOBAL + "gen_lenght: 8", "Did you mean gen_length"),
        ("experiment/p", "limit: 8", "# @package _global_"),
        ("experiment/p", "limit: [", "p.yaml"),
    ],
)
def test_a_mistake_in_a_users_file_is_named(bench, write, name, text, message):
    outcome = bench.attempt(*write(name, text), name.replace("/", "="))
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+experiment=demoo", "Did you mean demo"),
        ("seed=1,2", "--multirun"),
        ("-m workers=1,2", "cannot be swept"),
        ("output_dir=${nowhere}", "nowhere"),
        ("~gen_lenght", "Did you mean gen_length"),
        ("~decoder", "needs a decoder"),
        ("+experiment=fastest_threshold limit=1 objective.metric=tfp", "Did you mean tps or tpf"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(bench, overrides, message):
    outcome = bench.attempt(*overrides.split())
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
