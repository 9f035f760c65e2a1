"""The run's page on a small touch screen."""

from tests.report import made
from tests.support.browser import open_page
from torchvitals.report import run_page
from torchvitals.report.summary import summarize


def test_a_tap_reads_a_value_and_each_table_shows_its_key_figure(tmp_path):
    events = [made.detail(made.layers(3))]
    run = made.run(*(made.process(rank=rank, ranks=2, extra=made.gpu(rank), events=events) for rank in (0, 1)))
    (tmp_path / "page.html").write_text(run_page.render(run, summarize(run)))
    with open_page(tmp_path / "page.html", width=390, has_touch=True) as page:
        page.locator("#memory figure svg").first.tap()
        assert "GiB" in page.locator("#tip").inner_text()
        page.locator('.stack > [title*="backward"]').first.tap()
        assert "backward" in page.locator("#tip").inner_text()
        keys = page.locator("th[data-key], th[aria-sort$=ending]")
        assert keys.count() >= 2
        assert max(keys.evaluate_all("all => all.map(key => key.getBoundingClientRect().right)")) <= 390
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
