"""What a user's decoder file may say, and how its faults are reported."""

import pytest

from dllm_bench import load_decoder
from dllm_bench.config.groups import user_configs
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.errors import ConfigError

FAST_DLLM = "_target_: dllm_bench.decoders.fast_dllm.FastDllm\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "decoder").mkdir()
    with user_configs(str(tmp_path)):
        yield tmp_path / "decoder"


def spec_of(folder, text):
    (folder / "mine.yaml").write_text(text)
    [spec] = resolve_runs(["decoder=mine"])
    return spec


@pytest.mark.parametrize(
    ("lines", "display"),
    [
        ("", {}),
        ("label: Ours <α>\ncolour: teal", {"label": "Ours <α>", "colour": "#008080"}),
        ("colour: '#1B9'", {"colour": "#11bb99"}),
    ],
)
def test_a_label_and_a_colour_are_no_options(folder, lines, display):
    spec = spec_of(folder, FAST_DLLM + lines)
    assert spec.display == display
    assert load_decoder("mine") == load_decoder("fast_dllm")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("colour: #1b9e77", "needs its quotes"),
        ("colour: 'red; display: none'", "must be a name"),
        ("colour: none", "must be a name"),
        ("label: ''", "one line of text"),
        ('label: "a\\nb"', "one line of text"),
        ("label: [a]", "one line of text"),
    ],
)
def test_a_bad_one_is_refused(folder, line, message):
    with pytest.raises(ConfigError, match=f"In decoder/mine.yaml: .*{message}"):
        spec_of(folder, FAST_DLLM + line)


def test_a_decoders_own_option_of_that_name_stays_an_option(folder):
    (folder / "labelled.py").write_text(
        "from dllm_bench.decoders.fast_dllm import FastDllm\n"
        "class Labelled(FastDllm):\n    label: int = 0\n"
    )
    spec = spec_of(folder, "_target_: labelled.Labelled\nlabel: 7\ncolour: red")
    assert (spec.decoder.label, spec.display) == (7, {"colour": "#ff0000"})


@pytest.mark.parametrize(
    ("module", "line", "cause"),
    [
        ("with_a_typo", "x = nmpy.zeros(1)", "NameError"),
        ("with_bad_syntax", "def f(:", "SyntaxError"),
        ("with_a_missing_import", "import not_installed_here", "ModuleNotFoundError"),
        ("that_exits", "raise SystemExit(0)", "sys.exit"),
    ],
)
def test_an_error_in_importing_it_names_the_file_and_line(folder, module, line, cause):
    (folder / f"{module}.py").write_text(f"import os\n\n{line}\n")
    with pytest.raises(ConfigError, match=rf"{cause}.*{module}\.py:3"):
        spec_of(folder, f"_target_: {module}.Mine")


def test_a_users_file_replaces_ours_of_the_same_name(folder, bench):
    (folder / "lsp.yaml").write_text(FAST_DLLM + "block_length: 4")
    outcome = bench.call("run", "decoder=lsp", "--cfg", "job")
    assert "FastDllm" in outcome.out and "block_length: 4" in outcome.out


def test_an_experiment_with_one_of_our_names_is_never_taken_for_ours(folder):
    (folder.parent / "experiment").mkdir()
    (folder.parent / "experiment/caches.yaml").write_text("# @package _global_\nlimit: 7")
    with pytest.raises(ConfigError, match="Rename it"):
        resolve_runs(["+experiment=caches"])


def test_a_file_that_extends_itself_is_refused(folder):
    (folder / "lsp.yaml").write_text("defaults: [lsp, _self_]\nsnap: false")
    with pytest.raises(ConfigError, match="give it another name"):
        resolve_runs(["decoder=lsp"])
