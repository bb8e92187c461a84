"""The claims on the report's page."""

import pytest
from browser import CHROMIUM, page_of
from made_up_runs import write_table

from dllm_bench.metrics.claims.layout import Claim, ClaimTest, PaperClaims

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")


def speed_claim(above, over="each"):
    where = {"table": "ours-table1", "models": ["M"], "tasks": ["A", "B"], "over": over}
    test = ClaimTest(metric="tps", method="Ours", against="Base", above=above, **where)
    text = f"<b>Ours</b> is over {above} times as fast as the baseline on every task"
    return Claim(claim=text, published="1.2 to 3.4 times, in 12 of 12 cells", tests=[test])


def test_twelve_claims_can_be_scanned_on_one_screen_of_any_width(bench, no_figures):
    seconds = {"Base": 2.0, "Ours": 1.0}
    runs = {
        (task, method): {"right": [1] * count, "seconds": seconds[method]}
        for task, count in (("A", 20), ("B", 30))
        for method in seconds
    }
    write_table(bench.root, runs)
    claims = [speed_claim(1, "mean"), *[speed_claim(1)] * 5, *[speed_claim(3)] * 5, speed_claim(2)]
    PaperClaims(paper="ours", is_tiny=True, claims=claims).save(bench.root)
    assert bench.call("report", bench.root).status == 0
    with page_of(bench.root / "report.html") as page:
        assert page.inner_text("#claims .tally").split("\n") == ["6 hold 5 fail 1 undecided"]
        assert "on the toy models" in page.inner_text("#claims .paper")
        look = "badge => getComputedStyle(badge).backgroundColor"
        assert len({badge.evaluate(look) for badge in page.locator("td > .verdict").all()}) == 3
        for width in (1400, 800, 390):
            page.set_viewport_size({"width": width, "height": 700})
            table = page.locator("#claims table").bounding_box()
            heading = page.locator("#claims h2").bounding_box()
            assert table["y"] + table["height"] - heading["y"] < 700
            assert page.evaluate("document.documentElement.scrollWidth") == width
        claim = page.locator("#claims .claim").first
        claim.get_by_text("<b>Ours</b> is over").click()
        assert claim.locator("li").bounding_box()["width"] > 330
        page.locator("#claims .ours a").first.click()
        sections = page.locator("dialog section").all()
        for section in sections:
            section.get_by_text("Show the items").click()
        assert [section.locator("details").count() for section in sections] == [20, 30]
