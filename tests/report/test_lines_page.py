"""The table of lines and the flame graph, in a real browser."""

from tests.report import made
from tests.support.browser import open_page
from torchvitals.lines import profile
from torchvitals.lines.profile import LOOP, NATIVE, OWN, Frame, Region
from torchvitals.records import Run
from torchvitals.report import run_page, terminal
from torchvitals.report.summary import summarize

NAME = 'f<img src=x onerror="document.title=1">\x1b[2J'


def test_lines_are_shown_as_text_and_a_box_gives_its_figures_by_keyboard(tmp_path):
    process = made.process()
    path = (Frame("/a/train.py", 9, "<module>", LOOP), Frame("/a/train.py", 3, NAME, OWN), Frame("", 0, NAME, NATIVE))
    stacks = {("data", path): 1.0, ("backward", path[:1]): 1.0}
    process.events.append(profile.to_event(stacks, [Region(NAME, 4, 2.0)], process.start, process.last.time))
    run = Run("run", [process])
    assert "\x1b" not in terminal.render(run)
    (tmp_path / "page.html").write_text(run_page.render(run, summarize(run)))
    with open_page(tmp_path / "page.html") as page:
        assert page.locator("#lines img").count() == 0
        assert page.locator("#lines td", has_text="<img src=x").count() == 3
        page.locator(".flame").focus()
        assert page.locator("#tip").inner_text().startswith("train.py:9: ")
        page.keyboard.press("ArrowRight")
        assert "(train.py:3): " in page.locator("#tip").inner_text()
