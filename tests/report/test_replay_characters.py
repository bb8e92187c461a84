"""Characters that span several tokens of a byte-level tokenizer, in both views of a replay."""

import numpy as np
import pytest
from browser import CHROMIUM, page_of
from scripted import answering, scripted, use_in_runs

ANSWER = "東京 é ≤ 🙂\nمصر"


@pytest.fixture
def run(bench, monkeypatch, tiny):
    """Vanilla commits the answer's bytes one by one, from left to right."""
    assert len(tiny.card.codec.tokenize("東")) == 3
    use_in_runs(monkeypatch, scripted(tiny, answering(tiny, lambda prompt: ANSWER, 32)))
    in_order = ["decoder=vanilla", "decoder.block_length=1"]
    bench.run(*in_order, "task=sudoku", "gen_length=32", "limit=1", "trace_items=1")
    return bench.folders[0]


def store_as_an_older_release(run, codec):
    """It decoded each token alone."""
    [file] = run.glob("traces/*.npz")
    arrays = dict(np.load(file))
    pieces = [codec.decode([id]) for id in arrays["piece_ids"].tolist()]
    assert "\ufffd" in pieces
    np.savez(file, **arrays | {"pieces": pieces})


def test_the_terminal_shows_a_character_once_its_last_byte_is_there(bench, run):
    text = bench.call("show", run, f"output_dir={bench.root}").out
    assert "   2   +1  [◌]░" in text and "   3   +1  [東]░" in text and "+1  東[京]░" in text
    assert "東京 é ≤ 🙂↵مصر[∎]" in text and "\ufffd" not in text


@pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")
def test_the_page_shows_the_true_text_of_new_and_older_traces(bench, run, tiny):
    bench.call("show", run, f"html={bench.root}/new.html")
    store_as_an_older_release(run, tiny.card.codec)
    older = bench.call("show", run, f"html={bench.root}/older.html").out
    assert older.endswith(f"{ANSWER}\n") and "\ufffd" not in older
    with page_of(bench.root / "new.html") as page:
        page.fill("#replay-pass", "3")
        assert page.inner_text("article .new") == "東"
        page.press("#replay-pass", "End")
        assert page.locator("article pre").all_inner_texts() == [f"{ANSWER}∎"]
    with page_of(bench.root / "older.html") as page:
        page.press("#replay-pass", "End")
        assert page.inner_text("article .answer pre") == ANSWER
        assert "\ufffd" not in page.inner_text("body")
