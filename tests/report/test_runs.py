"""`torchvitals runs`."""

import json
import shutil

import pytest

from tests.report import made
from tests.support.browser import open_page
from torchvitals.efficiency.setup import Setup, to_event

MARKUP = "<img src=x onerror=alert(1)>\x1b[2J"


@pytest.fixture
def folder(tmp_path):
    for number, (batch, forward, state) in enumerate(
        [(8, 0.05, "finished"), (32, 0.01, "failed"), (16, 0.03, "finished")]
    ):
        setup = to_event(Setup(batch, 0.01, "float32", False, "cpu", "2.14.1"), made.START)
        options = {
            "batch": batch,
            "state": state,
            "start": made.START + number,
            "events": [setup],
            "name": MARKUP * number,
        }
        written = made.write(made.process(made.STEP | {"forward": forward}, **options), tmp_path / "one")
        shutil.move(written, tmp_path / f"runs/{number}")
    return tmp_path / "runs"


def listed(command, *arguments):
    return json.loads(command("runs", *arguments, "--json").stdout)


def test_it_gives_the_figures_and_only_the_settings_that_differ(command, folder):
    found = listed(command, folder)
    assert found["differing"] == ["name", "batch_size"]
    assert [(row["state"], row["steps"], row["batch_size"]) for row in found["runs"]] == [
        ("finished", 400, 8),
        ("failed", 400, 32),
        ("finished", 400, 16),
    ]
    assert [row["step_seconds"] for row in found["runs"]] == pytest.approx([0.12, 0.08, 0.1], rel=0.01)
    assert found["runs"][0]["size_bytes"] > 1000
    text = command("runs", folder).stdout
    assert "batch" in text and "precision" not in text and "\x1b" not in text


def test_it_sorts_by_a_heading_or_a_key(command, folder):
    for order, batches in ((["step"], [32, 16, 8]), (["samples_per_second", "--reverse"], [32, 16, 8])):
        assert [row["batch_size"] for row in listed(command, folder, "--sort", *order)["runs"]] == batches


def test_a_kept_row_is_dropped_when_the_run_goes_on_or_the_row_is_damaged(command, tmp_path):
    run = made.write(made.process(), tmp_path)
    first = listed(command, tmp_path)["runs"][0]
    (run / "row.json").write_text('{"of": ')
    assert listed(command, tmp_path)["runs"][0] | {"size_bytes": 0} == first | {"size_bytes": 0}
    made.write(made.process(attempt=1, start=made.START + 99, state="failed"), tmp_path)
    assert (first["state"], listed(command, tmp_path)["runs"][0]["state"]) == ("finished", "failed")


def test_a_run_that_cannot_be_read_does_not_hide_the_others(command, folder):
    for metrics in (folder / "1").rglob("metrics-*"):
        metrics.write_bytes(b"\0\xff")
    assert sorted(row["state"] for row in listed(command, folder)["runs"]) == ["finished", "finished", "unreadable"]


def test_the_page_sorts_by_keyboard_and_keeps_the_focus(command, folder):
    command("runs", folder, "--html")
    with open_page(folder / "runs.html", width=390) as page:
        assert page.locator("img").count() == 0
        page.get_by_role("button", name="batch").focus()
        for order in (["8", "16", "32"], ["32", "16", "8"]):
            page.keyboard.press("Enter")
            assert page.locator("td:last-child").all_inner_texts() == order
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
