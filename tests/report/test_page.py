"""The page of a large made-up run, in a real browser."""

import pytest

from tests.report import made
from tests.support.browser import open_page
from torchvitals import names
from torchvitals.cli import main
from torchvitals.findings.events import finding_event
from torchvitals.records import Event, Finding

MARKUP = "</script><!--<script>alert(1)</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    layers = made.layers(3300) | {"blocks.70.mlp": (0.002, 0.5, 0), MARKUP: (0.0, 0.0, 2**40)}
    finding = Finding("oom_risk", "critical", MARKUP, MARKUP, (MARKUP,), module="blocks.70.mlp")
    events = [made.detail(layers), finding_event(finding, made.START), Event(names.OOM_EVENT, made.START + 9, MARKUP)]
    for rank in range(10):
        step = {**made.STEP, **({"data": 0.05, "communication": 0.001} if rank == 6 else {"communication": 0.05})}
        options = {"extra": made.gpu(rank, leak=30 * made.GIB), "name": MARKUP, "events": events * (rank == 6)}
        slow = made.step_request(rank + 1, made.START, {"data": rank + 1.0, "forward": 1.0}, "slow", MARKUP)
        made.write(made.process(step, rank=rank, ranks=10, **options), root, [slow])
    assert main(["report", str(root), "--html", str(root / "report.html")]) == 0
    with open_page(root / "report.html") as page:
        yield page


def module_names(page):
    return page.locator("#modules td code").all_inner_texts()


def test_the_verdict_comes_first_and_every_section_is_drawn(page):
    assert page.locator("h2").first.inner_text() == "Close to running out of memory"
    sections = page.locator("section[id]").evaluate_all("all => all.map(section => section.id)")
    assert sections == ["verdict", "work", "time", "ranks", "memory", "gpu", "modules", "slowest", "events"]
    assert page.locator("figure").count() == page.locator("figure:has(svg path)").count() >= 10
    assert page.locator("svg [d*=NaN]").count() == 0
    assert page.locator("#ranks tr.blamed td").first.inner_text() == "6"
    assert page.locator("#slowest .step > :first-child").first.text_content().split()[:2] == ["11.0", "s"]


def test_markup_stays_text(page):
    page.get_by_role("searchbox").fill("<img")
    for place in ("h1", "#verdict", "#modules", "#slowest", "#events"):
        assert MARKUP in page.locator(place).text_content()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    page.get_by_role("searchbox").fill("")


def test_a_chart_gives_its_figures_and_rescales_without_its_ceiling(page):
    chart = page.locator("#memory figure", has_text="Host memory")
    chart.locator("svg").hover()
    assert "ceiling64.0 GiB" in page.locator("#tip").text_content()
    assert "64 GiB" in chart.locator("svg").text_content()
    chart.get_by_role("button", name="ceiling").click()
    assert "64 GiB" not in chart.locator("svg").text_content()


def test_ten_thousand_modules_sort_fold_and_filter(page):
    assert module_names(page)[:4] == ["(model)", "blocks.70", "mlp", "attention"]
    assert len(module_names(page)) < 60
    page.locator("#modules tr", has_text="blocks.70").get_by_role("button").click()
    assert module_names(page)[:3] == ["(model)", "blocks.70", "blocks.0"]
    page.get_by_role("button", name="Saved for backward").click()
    assert module_names(page)[1] == MARKUP
    page.get_by_role("button", name="Saved for backward").click()
    assert module_names(page)[1] == "blocks.70"
    page.get_by_role("searchbox").fill("blocks.3299.")
    assert module_names(page) == ["blocks.3299.attention", "blocks.3299.mlp"]
    page.get_by_role("searchbox").fill("")


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 380, "height": 800})
    page.locator("#time svg").first.and_(page.locator('[width^="3"]')).wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    page.set_viewport_size({"width": 1280, "height": 900})


def test_charts_and_bars_can_be_read_by_keyboard(page):
    page.locator("#memory figure svg").first.focus()
    last = page.locator("#tip").text_content()
    page.keyboard.press("Home")
    assert "GiB" in last and page.locator("#tip").text_content() not in ("", last)
    page.locator("#slowest .timeline").first.focus()
    page.keyboard.press("End")
    assert page.locator("#tip").text_content().startswith("forward")


def test_a_filter_keeps_a_modules_totals(page):
    def figures():
        return (
            page.locator("#modules tr", has=page.get_by_text("blocks.70", exact=True)).locator("td").all_inner_texts()
        )

    page.get_by_role("searchbox").fill("blocks.70")
    assert "505 ms" in " ".join(figures())
    page.get_by_role("searchbox").fill("")


def test_the_slowest_steps_say_that_they_are_a_sample_and_a_caught_failure_is_shown(tmp_path):
    steps = [made.step_request(number, made.START + number, {"forward": 0.04}) for number in range(1, 30)]
    steps.append(made.step_request(50, made.START + 30, {"forward": 0.001}, "error"))
    steps[-1]["resourceSpans"][0]["scopeSpans"][0]["spans"][-1]["status"] = {"code": 2, "message": "ValueError: caught"}
    made.write(made.process(made.STEP | {"data": 0.01}), tmp_path, steps)
    assert main(["report", str(tmp_path), "--html", str(tmp_path / "page.html")]) == 0
    text = (tmp_path / "page.html").read_text()
    assert "Of all steps, 400 took over 50.0 ms" in text and "ValueError: caught" in text
