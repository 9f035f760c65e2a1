"""Reports of real jobs under the real launcher."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.browser import open_page
from tests.support.emulator import emulated
from tests.support.launch import ROOT, cli, finish, launch, start, wait_for
from torchvitals.errors import TorchVitalsError
from torchvitals.runs.reader import read_run

PACED = Path(__file__).parent / "jobs" / "paced.py"


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return launch(PACED, tmp_path_factory.mktemp("baseline"), 150, 0.02)


def test_the_job_prints_at_exit_what_the_command_prints_later(baseline, command):
    text = command("report", baseline.runs).stdout
    assert text in baseline.stderr
    for part in ("150 train at", "samples/s", "Peak memory", "\nforward ", "\n<script> "):
        assert part in text


def test_the_figures_are_the_jobs(baseline):
    found = baseline.report()
    assert (found["steps"], found["state"]) == ({"train": 150, "eval": 0}, "finished")
    assert sum(found["phases"].values()) == pytest.approx(found["wall_seconds"], rel=0.01)
    assert found["phases"]["forward"] >= 0.95 * 150 * 0.02
    assert next(module for module in found["modules"] if module["path"] == "<script>")["forward_self_seconds"] >= 0.02
    assert found["resources"]["peak_host_memory_bytes"] > 50 * 2**20
    assert found["resources"]["peak_device_memory_bytes"] is None


def test_a_module_named_script_stays_text(baseline, command, tmp_path):
    command("report", baseline.runs, "--html", tmp_path / "report.html")
    with open_page(tmp_path / "report.html") as page:
        assert {"<script>", "</script><script>alert(1)</script>"} <= set(
            page.locator("#modules code").all_inner_texts()
        )
        assert "<img src=x onerror=alert(1)>" in page.locator("#modules").inner_text()
        assert page.locator("img").count() == 0
        assert page.locator("#slowest .timeline .forward").count() > 0
        assert page.locator("#time svg, #memory svg").count() >= 4


def test_a_run_is_reported_while_it_goes_and_its_slowdown_is_caught(baseline, command, tmp_path):
    def has_steps():
        try:
            return read_run(runs).processes[0].last.steps() > 0
        except TorchVitalsError:
            return False

    runs, job = tmp_path / "torchvitals-runs", start(PACED, tmp_path, 50, 0.1, tmp_path / "go")
    try:
        wait_for(has_steps)
        assert json.loads(command("report", runs, "--json", "--html", tmp_path / "a.html").stdout)["state"] == "running"
        assert "has been running for" in (tmp_path / "a.html").read_text(encoding="utf-8")
    finally:
        (tmp_path / "go").touch()
        finish(job, tmp_path)
    found = json.loads(command("compare", baseline.runs, runs, "--json", "--fail-on-regression", status=1).stdout)
    assert max(found["phases"], key=lambda phase: found["phases"][phase]["difference"]) == "forward"
    assert next(iter(found["modules"])) == "<script>"


def test_a_job_on_the_emulated_gpu(command, tmp_path):
    job = launch(PACED, tmp_path, 100, 0.02, env=emulated(ON_GPU="1"))
    found = json.loads(command("report", job.runs, "--json", "--html", tmp_path / "a.html").stdout)
    assert found["resources"]["peak_device_memory_bytes"] == job.printed
    assert found["device_phases"]["forward"] > 0
    for chart in ("GPU memory", "Utilisation, whole device", "Power"):
        assert f"<h3>{chart}</h3>" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_a_watched_command(command, tmp_path):
    code = "import time; held = b'x' * 200 * 2**20; time.sleep(1.5)"
    cli("watch", "--interval", "0.2", "--", sys.executable, "-c", code, cwd=tmp_path)
    done = command("report", tmp_path / "torchvitals-runs", "--json", "--html", tmp_path / "a.html")
    assert json.loads(done.stdout)["resources"]["peak_host_memory_bytes"] >= 200 * 2**20
    with open_page(tmp_path / "a.html") as page:
        assert {"ceiling", "capacity"} <= set(page.locator("#memory .legend button").all_inner_texts())
        assert page.locator("#processes tbody tr").count() == 1
        assert page.locator("#time, #modules, #slowest").count() == 0


def test_the_example(tmp_path):
    job = launch(ROOT / "examples" / "train.py", tmp_path, "--steps", 12)
    found = job.report()
    assert "step 12: loss" in job.stdout
    assert found["steps"] == {"train": 12, "eval": 2}
    assert found["tokens_per_second"] == pytest.approx(64 * found["samples_per_second"])
    assert found["phases"]["checkpoint"] > 0
