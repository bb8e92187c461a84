"""A decoder with a bug, as its author meets it on the command line."""

import sys

import pytest
import torch

from dllm_bench.engine.masked.passes import MaskedPasses
from dllm_bench.errors import DecodeError

SOURCE = """\
from dllm_bench import Decoder
from buggy_helper import ITEMS, first


class Buggy(Decoder):
    def decode(self, canvas):
        ITEMS.append(canvas.item)
        while canvas.has_masks():
            prediction = yield canvas.predict(hidden=True)
            canvas.commit({})
"""
HELPER = "ITEMS = []\n\n\ndef first(values):\n    return values[0]\n"
SMALL = ("task=sudoku", "gen_length=4")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a decoder that commits an expression, and returns the arguments that choose it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delenv("DLLM_BENCH_TRACEBACK", raising=False)
    folder = tmp_path / "own"
    (folder / "decoder").mkdir(parents=True)
    (folder / "decoder/buggy.yaml").write_text("_target_: buggy.Buggy\n")

    def write(chosen, helper=HELPER):
        (folder / "buggy.py").write_text(SOURCE.format(chosen))
        (folder / "buggy_helper.py").write_text(helper)
        return ("--config-dir", folder, "decoder=buggy", *SMALL)

    yield write
    for module in ("buggy", "buggy_helper"):
        sys.modules.pop(module, None)


def call(bench, command, arguments):
    more = {"run": ["limit=2", "trace_items=0"], "show": [], "check": []}[command]
    outcome = bench.call(command, *arguments, *more, f"output_dir={bench.root}")
    return outcome.status, outcome.out + outcome.err


@pytest.mark.parametrize("command", ["run", "check", "show"])
@pytest.mark.parametrize(
    ("chosen", "helper", "places"),
    [
        ("first([])", HELPER, ["buggy_helper.py:5, `return values[0]`", "buggy.py:10"]),
        ("__import__('sys').exit()", HELPER, ["sys.exit()", "buggy.py:10"]),
        ("prediction", "ITEMS = [)\n", ["SyntaxError", "buggy_helper.py:1", "buggy.py:2"]),
        ("prediction", "\nimport absent_module\n", ["absent_module", "buggy_helper.py:2"]),
    ],
)
def test_every_command_names_the_file_and_line(bench, write, command, chosen, helper, places):
    status, text = call(bench, command, write(chosen, helper))
    assert status != 0
    assert [place for place in places if place not in text] == [], text
    assert "Traceback" not in text


def test_the_traceback_is_stored_and_printed_on_request(bench, write, monkeypatch):
    monkeypatch.setenv("DLLM_BENCH_TRACEBACK", "1")
    arguments, frame = write("first([])"), 'buggy_helper.py", line 5, in first'
    for command in ("run", "check"):
        assert frame in call(bench, command, arguments)[1]
    assert all(frame in line["traceback"] and line["by_decoder"] for line in bench.log("errors"))
    with pytest.raises(DecodeError) as caught:
        call(bench, "show", arguments)
    assert isinstance(caught.value.__cause__, IndexError)


def test_ctrl_c_names_the_line_that_was_running(bench, write):
    helper = "ITEMS = []\n\n\ndef first(values):\n    raise KeyboardInterrupt\n"
    status, text = call(bench, "run", write("first([])", helper))
    assert (status, "buggy_helper.py:5" in text) == (130, True)


def failed_checks(text):
    return [line.partition("  ")[0] for line in text.splitlines() if "FAILED" in line]


@pytest.mark.parametrize(
    ("chosen", "failing"),
    [
        ("prediction.best(1 + (len(ITEMS) > 3))", "repeats its first answers at the end"),
        ("prediction[prediction.confidence > 0.05]", "does so on flat logits too"),
        ("prediction.best(1 // (ITEMS[-1] == canvas.item))", "does not depend on the batch"),
    ],
)
def test_check_catches_drift_hidden_states_and_a_fault_in_a_batch(bench, write, chosen, failing):
    status, text = call(bench, "check", write(chosen))
    assert (status, failed_checks(text)) == (1, [failing]), text


@pytest.mark.parametrize("error", [RuntimeError("shapes differ"), torch.OutOfMemoryError("full")])
def test_check_catches_a_model_that_fails_only_in_a_batch(bench, monkeypatch, error):
    def run(passes, sequences):
        if len(sequences) > 1:
            raise error
        return real(passes, sequences)

    real = MaskedPasses.run
    monkeypatch.setattr(MaskedPasses, "run", run)
    status, text = call(bench, "check", ["decoder=fast_dllm", *SMALL])
    assert (status, failed_checks(text)) == (1, ["does not depend on the batch"])


def test_check_takes_several_decoders_of_any_kinds(bench, write):
    arguments = [*write("first([])"), "decoder=buggy,llada2_threshold,fast_dllm"]
    status, text = call(bench, "check", arguments)
    assert (status, failed_checks(text)) == (1, ["ends, and leaves no mask"])
    assert text.count("repeats its first answers at the end  ok") == 2
    assert all(name in text for name in ("buggy", "tiny_llada2 llada2_threshold", "fast_dllm"))
