"""A decoder from outside the package, and `dllm-bench check`."""

import re
import runpy
import shutil
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
from commandline import write_jsonl
from scripted import answering, scripted, use_in_runs

from dllm_bench import Decoder, generate, load_model, load_task
from dllm_bench.commands import check as conformance
from dllm_bench.config.groups import names_in, user_configs
from dllm_bench.config.sweep import resolve_runs
from dllm_bench.runs.execute import execute_all
from dllm_bench.runs.plan import plan_runs

PROJECT = Path(__file__).parents[2]
EXAMPLE = (PROJECT / "examples/low_entropy.py").read_text()
DOCUMENTED = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/own-decoder.md").read_text(), re.S)
PIECES = [code for code in DOCUMENTED if not code.startswith('"""')]
KINDS = ("self_correcting", "settled", "lookahead", "local_cache")


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A copy of the examples. Earlier tests may have imported others under the same names."""

    def forget_the_examples():
        for file in folder.glob("*.py"):
            sys.modules.pop(file.stem, None)

    folder = shutil.copytree(PROJECT / "examples", tmp_path / "own")
    others = [entry for entry in sys.path if not Path(entry, "low_entropy.py").exists()]
    monkeypatch.setattr(sys, "path", others)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    forget_the_examples()
    yield folder
    forget_the_examples()


def test_the_docs_show_the_example_as_it_is():
    examples = [EXAMPLE, *((PROJECT / f"examples/{name}.py").read_text() for name in KINDS)]
    assert [code for code in DOCUMENTED if code.startswith('"""')] == examples
    assert DOCUMENTED[0] == EXAMPLE
    assert max(len(example.splitlines()) for example in examples) <= 30
    assert set(re.findall(r"^from (dllm\S*)", "".join(examples), re.MULTILINE)) == {"dllm_bench"}


@pytest.mark.parametrize("piece", PIECES, ids=range(len(PIECES)))
def test_the_docs_pieces_run_as_lines_of_a_decoder(tiny, piece):
    names = {}
    exec(f"def piece(canvas):\n{textwrap.indent(piece, '    ')}", names)

    class Documented(Decoder):
        def decode(self, canvas):
            yield from names["piece"](canvas)
            canvas.commit((canvas.masks(), canvas.end_ids[0]))

    assert generate(tiny, Documented(), ["Start at 3."], 24)[0].passes


@pytest.mark.parametrize("name", ["low_entropy", *KINDS[:-1]])
def test_an_example_runs_on_a_block_causal_model_as_it_is(own, shifted_blocks, name):
    [decoder] = [
        value
        for value in runpy.run_path(own / f"{name}.py").values()
        if isinstance(value, type) and Decoder in value.__bases__
    ]
    [result] = generate(shifted_blocks, decoder(), [[10, 11, 12]], 12)
    assert result.committed_tokens == 13  # up to the end of the fourth block


@pytest.fixture(scope="module")
def shifted_blocks():
    model = load_model("tiny_llada2", "cpu", "float32", block_length=4)
    return replace(model, card=replace(model.card, shift=1))


def test_an_example_of_each_kind_runs_from_outside_the_package(bench, own):
    sweep = ("-m", f"decoder=fast_dllm,{','.join(KINDS)}", "task=running_totals", "limit=3")
    bench.run(
        "--config-dir", own, *sweep, "decoder.threshold=0.3", "decoder.doubt=0.9", "trace_items=1"
    )
    rows = bench.summary().set_index("decoder")
    assert set(rows["status"]) == {"complete"}
    assert rows["remasked"].dropna().index.tolist() == ["self_correcting"]
    assert rows["candidates"].dropna().index.tolist() == ["lookahead"]
    assert rows["tpf"]["settled"] > 1
    per_pass = rows["positions_per_token"] * rows["tpf"]
    assert per_pass["local_cache"] < per_pass["fast_dllm"] < per_pass["lookahead"]
    assert rows["passes_cached"].dropna().index.tolist() == ["local_cache"]


def test_a_users_file_keeps_a_name_that_a_later_release_took(bench, own):
    (own / "decoder/low_entropy.yaml").rename(own / "decoder/klass.yaml")
    bench.run("--config-dir", own, "decoder=klass", "decoder.bound=0.5", "task=sudoku", "limit=1")
    assert "low_entropy.LowEntropy" in (bench.folder / "run.json").read_text()


class TestOwnGrader:
    OWN = "task.grader=last_line.LastLine"

    @pytest.fixture
    def run(self, tmp_path, monkeypatch, tiny):
        self.loads = use_in_runs(monkeypatch, scripted(tiny, answering(tiny, lambda _: "7\n12", 8)))
        rows = [{"question": f"Q{at}", "answer": answer} for at, answer in enumerate(["7", "12"])]
        data = write_jsonl(tmp_path / "rows.jsonl", rows)
        return ("task=custom", f"task.data={data}", "gen_length=8")

    def test_it_grades_a_stored_run_again_with_no_decoding(self, bench, own, run):
        bench.run(*run, "task.grader=exact")
        samples = bench.log()
        assert bench.row()["accuracy"] == 0
        assert bench.call("regrade", bench.root, "--config-dir", own, self.OWN).status == 0
        row = bench.row()
        assert (row["accuracy"], row["words"], row["grader"]) == (50, 2, "LastLine v1")
        assert (len(self.loads), bench.log()) == (1, samples)

    def test_it_grades_a_run_and_an_edit_grades_again(self, bench, own, run):
        bench.run("--config-dir", own, *run, self.OWN)
        file = own / "last_line.py"
        file.write_text(file.read_text().replace("found == expected", "True"))
        bench.run("--config-dir", own, *run, self.OWN)
        assert (len(self.loads), bench.row()["accuracy"]) == (1, 100)

    def test_it_serves_a_built_in_task(self, own):
        with user_configs(str(own)):
            task = load_task("gsm8k", grader="last_line.LastLine")
            row = {"question": "?", "answer": "3 + 4 = 7\n#### 7"}
            assert [task.grade(row, text).correct for text in ("So 7.", "7\nDone.")] == [
                True,
                False,
            ]

    @pytest.mark.parametrize(
        ("target", "cause"),
        [("absent.Grader", "--config-dir"), ("pathlib.Path", "not a subclass"), ("maht", "maths")],
    )
    def test_a_wrong_name_is_refused_before_decoding(self, bench, run, target, cause):
        outcome = bench.attempt(*run, f"task.grader={target}")
        assert (outcome.status, cause in outcome.err, self.loads) == (2, True, [])

    def test_a_wrong_verdict_is_an_error_and_no_score(self, bench, own, run):
        file = own / "last_line.py"
        file.write_text(file.read_text().replace("found == expected", "'no'"))
        bench.attempt("--config-dir", own, *run, self.OWN)
        assert (bench.row()["graded"], bench.row()["errors"]) == (0, 2)


def test_it_runs_against_ours_and_an_edit_starts_a_new_run(bench, own):
    sweep = ("--config-dir", own, "-m", "decoder=vanilla,low_entropy", "task=sudoku", "limit=4")
    bench.run(*sweep)
    row = bench.summary().set_index("decoder").loc["low_entropy"]
    assert (row["accuracy"], row["alpha"] > 1) == (100, True)
    (own / "low_entropy.py").write_text(EXAMPLE.replace("< self.bound", "<= self.bound"))
    bench.run(*sweep)
    assert len(bench.folders) == 3
    assert "low_entropy" in bench.call("list", "--config-dir", own).out
    assert "low_entropy" not in names_in("decoder")


HELPER = "def count(confident):\n    return {}\n"
USES = {
    "from helper import count": "helper.py",
    "from relay import count": "helper.py",
    "from parts.inner.helper import count": "parts/inner/helper.py",
    "from parts.relative import count": "parts/inner/helper.py",
    "def count(n):\n    import helper\n    return helper.count(n)": "helper.py",
    "held = __import__('hel' + 'per')\ncount = held.count": "helper.py",
}


@pytest.fixture
def with_helper(own):
    def write(use):
        (own / "parts/inner").mkdir(parents=True)
        (own / "parts/relative.py").write_text("from .inner.helper import count\n")
        (own / "relay.py").write_text("from helper import *\n")
        (own / USES[use]).write_text(HELPER.format(1))
        body = EXAMPLE.replace("max(1, count)", "count(sure)").replace("count = (", "sure = (")
        (own / "low_entropy.py").write_text(f"{body}\n{use}\n")
        return own / USES[use]

    yield write
    for name in [
        name for name in sys.modules if name.split(".")[0] in ("helper", "relay", "parts")
    ]:
        del sys.modules[name]


@pytest.mark.parametrize("use", USES)
def test_an_edited_helper_starts_a_new_run_with_the_new_code(bench, own, with_helper, use):
    helper = with_helper(use)
    run = ("--config-dir", own, "decoder=low_entropy", "task=sudoku", "limit=1")
    bench.run(*run, "stop_at_eos=false")
    (own / "unrelated.py").write_text("")
    bench.run(*run, "stop_at_eos=false")
    assert bench.row()["passes"] == 32
    helper.write_text(HELPER.format(4))
    bench.run(*run, "stop_at_eos=false")
    assert sorted(bench.summary()["passes"]) == [8, 32]


def test_a_helper_that_is_edited_before_its_late_import_is_refused(own, with_helper):
    helper = with_helper(next(use for use in USES if use.startswith("def")))
    with user_configs(str(own)):
        plans = plan_runs(resolve_runs(["decoder=low_entropy", "limit=1", f"output_dir={own}/out"]))
    helper.write_text(HELPER.format(4))
    execute_all(plans)
    assert "has changed since" in (plans[0].path / "errors.jsonl").read_text()
    assert not (plans[0].path / "samples.jsonl").exists()


def test_an_edit_during_a_sweep_does_not_rename_its_waiting_runs(own):
    with user_configs(str(own)):
        started, waiting = plan_runs(resolve_runs(["decoder=low_entropy", "limit=1"]) * 2)
    before = started.path
    (own / "low_entropy.py").write_text(EXAMPLE + "# edited\n")
    assert waiting.path == before


def test_a_variant_of_ours_is_only_a_yaml_file(bench, own):
    (own / "decoder/bold.yaml").write_text("defaults:\n  - fast_dllm\n  - _self_\nthreshold: 0.0\n")
    bench.run("--config-dir", own, "decoder=bold", "task=sudoku", "limit=1")
    assert bench.row()["passes"] == 2


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("decoder/low_entropy.yaml", "bound: 1", "needs a line like `_target_"),
        ("decoder/low_entropy.yaml", "_target_: [", "Cannot read"),
        ("decoder/low_entropy.yaml", "_target_: low_entropy.Other", "no attribute 'Other'"),
        ("decoder/low_entropy.yaml", "_target_: low_entropy.LowEntropy\nbond: 1", "decoder.bound"),
        ("low_entropy.py", "def broken(", "SyntaxError"),
        ("low_entropy.py", "class LowEntropy: ...", "not a complete subclass"),
    ],
)
def test_mistakes_in_those_files_are_named(bench, own, file, content, message):
    (own / file).write_text(content)
    outcome = bench.attempt("--config-dir", own, "decoder=low_entropy")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize("name", [*names_in("decoder"), "low_entropy"])
def test_our_decoders_pass_the_check(bench, own, name):
    task = ["gen_length=32"] if name in ("oba", "flowblock") else ["task=sudoku"]
    if name in ("vanilla", "dkv_cache", "dllm_cache", "d2cache", "dpad"):  # one token a pass
        task.append("gen_length=16")
    outcome = bench.call("check", "--config-dir", own, f"decoder={name}", *task, "limit=2")
    assert (outcome.status, "FAILED" in outcome.out) == (0, False), outcome.out


@pytest.mark.parametrize(
    ("old", "new", "failing"),
    [
        ("while canvas", "if canvas", "ends, and leaves no mask"),
        ("prediction = yield", "while True: pass\n                prediction = yield", "ends, and"),
        ("max(1, count)", "max(int(prediction.confidence.max() > 0.1), count)", "does so on flat"),
        ("max(1, count)", "1 + next(TICKS) % 29 // 3", "is deterministic"),
        ("max(1, count)", "1 + 3 * bool(prediction._rows[0])", "does not depend on the batch"),
    ],
)
def test_the_check_catches_each_fault(bench, own, monkeypatch, old, new, failing):
    monkeypatch.setattr(conformance, "SECONDS", 1 if "True" in new else 120)
    source = EXAMPLE.replace(old, new) + "\nTICKS = iter(range(10**9))\n"
    (own / "low_entropy.py").write_text(source)
    outcome = bench.call("check", "--config-dir", own, "decoder=low_entropy", "task=sudoku")
    assert outcome.status == 1
    assert next(line for line in outcome.out.splitlines() if "FAILED" in line).startswith(failing)
