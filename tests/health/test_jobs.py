"""Real jobs that run without an error, and do not learn."""

import json
import struct
from pathlib import Path

import pytest

from tests.health.jobs.plain import LOOPS
from tests.support.browser import open_page
from tests.support.collector import Collector
from tests.support.emulator import emulated
from tests.support.launch import ROOT, cli, launch
from tests.support.scenarios import Scenarios
from torchvitals import names
from torchvitals.health import curve
from torchvitals.health.recorded import NAMES
from torchvitals.report.summary import summarize
from torchvitals.runs.reader import read_run

JOBS = Path(__file__).parent / "jobs"
BUG = "training_bug"
LATER = pytest.approx(151, abs=41)  # the first inspection after step 110
BROKEN = {
    "nan_batch": ("nonfinite", "batch", 40, "The weights have been NaN"),
    "nan_batches_under_a_scaler": ("nonfinite", "batch", 40, "skips every update"),
    "nan_gradient": ("nonfinite", "gradient", 40, "the loss was finite"),
    "nan_gradient_clipped": ("nonfinite", "gradient", 40, "A gradient went first"),
    "nan_gradients_under_a_scaler": ("nonfinite", "overflow", 40, "skipped every update"),
    "nan_module": ("nonfinite", "forward", 40, "The output of body.3"),
    "diverges": ("diverging", "loss", 61, "has not come back"),
    "never_cleared": (BUG, "never_cleared", 2, "from step 2 on"),
    "eval_mode": (BUG, "eval_mode", 26, "body.2"),
    "no_rate": (BUG, "frozen", 1, "never change: the learning rate is 0"),
    "rate_runs_out": (BUG, "frozen", LATER, "the learning rate is 0"),
    "replaced_later": (BUG, "frozen", LATER, "of head (10% of all) have not changed since"),
    "copied_model": (BUG, "frozen", 1, "The weights never change: the optimizer holds other tensors"),
    "replaced_head": (BUG, "frozen", 1, "of head (10% of all) never change: the optimizer holds other tensors"),
    "detached": (BUG, "frozen", 1, "of body.0 (90% of all) never change: they run in every forward, but are cut"),
    "reentrant": (BUG, "frozen", 1, "of body.0"),
    "new_loss_tensor": (BUG, "frozen", 1, "no gradient"),
    "same_order": (BUG, "same_order", 26, "set_epoch"),
    "same_batches": (BUG, "same_batches", None, "2 workers"),
}
IN_FRAMEWORKS = {
    **{f"{runner}-healthy": None for runner in ("trainer", "with_lightning", "ranks")},
    **{
        f"{runner}-{fault}": BROKEN[fault][:3]
        for runner in ("trainer", "with_lightning")
        for fault in ("no_rate", "detached", "same_batches")
    },
    **{f"with_lightning-{fault}": BROKEN[fault][:3] for fault in ("copied_model", "never_cleared", "eval_mode")},
    "trainer-nan": ("nonfinite", "forward", 40),
    "with_lightning-nan": ("nonfinite", "batch", 40),
    "ranks-nan": ("nonfinite", "batch", 40),
    "ranks-bypassed": (BUG, "replicas_differ", None),
    "ranks-no_sampler": (BUG, "same_batches_on_ranks", None),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Scenarios(JOBS / "plain.py", tmp_path_factory.mktemp("health"))


@pytest.fixture(scope="module")
def frameworks(tmp_path_factory):
    return launch(JOBS / "frameworks.py", tmp_path_factory.mktemp("frameworks"), env={"PYTHONPATH": ROOT})


def about_health(run):
    return [finding for finding in summarize(run).findings if finding.kind in NAMES and finding.severity != "info"]


@pytest.mark.parametrize("name", LOOPS)
def test_the_first_finding_is_right_and_training_is_bit_identical(plain, name):
    bare, ours = plain.results(name)
    assert bare == ours
    if name.startswith("healthy"):
        assert about_health(plain.run(name)) == []
    else:
        first = summarize(plain.run(name)).findings[0]
        assert (first.kind, first.cause, first.step) == BROKEN[name][:3], first
        assert BROKEN[name][3] in first.summary and first.location.file.endswith("plain.py")
        assert about_health(plain.run(name)) == [first]


@pytest.mark.parametrize("name", IN_FRAMEWORKS)
def test_under_frameworks_and_on_ranks(frameworks, name):
    assert frameworks.printed[name] is None
    found = about_health(read_run(frameworks.folder / "runs" / name))
    assert [(f.kind, f.cause, f.step) for f in found] == [IN_FRAMEWORKS[name]] * bool(IN_FRAMEWORKS[name])
    assert name != "ranks-nan" or found[0].rank == 1


def test_a_divergence_gives_the_rate_and_the_checkpoint(plain):
    (finding,) = about_health(plain.run("diverges"))
    assert finding.evidence == ("the learning rate there was 30", "the last checkpoint before it is of step 30")


def test_steps_after_the_break_are_no_goodput_and_are_counted(plain):
    run = plain.run("nan_batches_under_a_scaler")
    last, summary = run.processes[0].last, summarize(run)
    compute = sum(summary.phases[phase] for phase in ("forward", "backward", "optimizer"))
    assert 0 < summary.goodput * summary.wall_seconds < compute
    assert (last.value(names.NONFINITE_UPDATES), last.value(names.SKIPPED_UPDATES)) == (61, 60)


def test_the_page_draws_the_values_by_step(plain, tmp_path):
    cli("report", plain.run("nan_batch").folder, "--html", tmp_path / "page.html")
    with open_page(tmp_path / "page.html") as page:
        assert page.locator("#values h3").all_inner_texts()[:3] == ["Loss", "Gradient norm", "Learning rate"]
        assert page.locator("#values .mark title").first.text_content() == "nonfinite at step 40"
        assert "NaN" not in page.locator("#values").inner_html()


@pytest.mark.parametrize("export", [None, "true"])
def test_values_reach_a_collector_only_when_asked_for(warm, tmp_path, export):
    script = """
        import torch
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.25)
        for step in range(200):
            optimizer.zero_grad()
            (0 * model(torch.ones(1, 1)).sum() + 7319.5 + 27.25 * (model.bias - model.bias.detach()).sum()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    """
    with Collector() as collector:
        env = {"OTEL_PYTHON_TORCH_EXPORT_VALUES": export, "OTEL_PYTHON_TORCH_RUN_DIR": "torchvitals-runs"}
        result = warm.launch(script, tmp_path, env=collector.env | env)
    received = json.dumps(collector.requests)
    assert [text in received for text in ("7319.5", '"asDouble": 27.25')] == [bool(export)] * 2
    assert collector.snapshots()[-1].value(names.CURRENT_RATE) == 0.25
    series = curve.read(result.run().processes[0].folder)
    assert [series[name][-1] for name in curve.SERIES] == [(200, 7319.5), (200, 27.25), (200, 0.25)]


def test_numbers_on_their_way_from_a_gpu_add_up_and_give_the_garbage_collector_nothing_to_count(tmp_path):
    printed = launch(JOBS / "readings.py", tmp_path, env=emulated(), instrument=False).printed
    losses = [struct.unpack("f", bytes([60 + index % 8]) * 4)[0] for index in range(1000)]
    assert printed["values"] == pytest.approx([2 * loss + 0.5 for loss in losses])
    assert printed["objects"] < 10
