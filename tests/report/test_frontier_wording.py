"""A frontier's opening lines and captions, for a reader who has not read the docs."""

import json

from made_up_runs import write_run

from dllm_bench.metrics.frontier.layout import CurveLayout, FrontierLayout, PanelLayout, Setting
from dllm_bench.report.frontier.writing import write_frontiers
from dllm_bench.report.page.cell_items import embedded_items
from dllm_bench.report.page.render import items_behind


def frontier_of_one_item(root):
    """`mine` is faster than vanilla, and wrong. Its file gives a label.

    The runs hold two more items, as after a larger limit.
    """
    curves = []
    for name, right, passes in (("vanilla", 1, 10), ("mine", 0, 2)):
        write_run(root / name, "sudoku", [right, 0, 1], passes=passes)
        curves.append(CurveLayout(decoder=name, knob=None, settings=[Setting(runs=[name])]))
    file = root / "mine/run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"display": {"label": "Our own"}}))
    baseline = {"baseline": "vanilla", "baseline_runs": ["vanilla"]}
    panel = PanelLayout(model="M", task="sudoku", items=1, curves=curves, **baseline)
    FrontierLayout(tolerance=1, panels=[panel]).save(root / "ours.frontier.json")
    [section], _ = write_frontiers(root)
    return section


def test_a_frontier_explains_its_terms_in_plain_words(tmp_path, monkeypatch):
    drawings = []
    save = "dllm_bench.report.figures.frontier.save_figure"
    monkeypatch.setattr(save, lambda drawing, *_: drawings.append(drawing))
    section = frontier_of_one_item(tmp_path)
    by_tpf, _, by_aup = section.ranking
    assert "tokens per forward pass" in by_tpf and "mine never reaches that accuracy" in by_tpf
    assert "accuracy under parallelism" in by_aup
    text = section.to_markdown() + " ".join(drawings[0].notes)
    assert [word for word in ("none.", "1 items", "1 points", "stop_at") if word in text] == []
    assert list(drawings[0].legend)[:2] == ["Vanilla", "Our own"]


def test_a_frontiers_numbers_open_only_the_items_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("dllm_bench.report.figures.frontier.save_figure", lambda *_: None)
    section = frontier_of_one_item(tmp_path)
    lines = section.decoders.lines + section.settings.lines
    cells = embedded_items([cell for line in lines for cell in items_behind(line)])["cells"]
    assert len(cells) > 6 and {len(cell["items"]) for cell in cells} == {1}
