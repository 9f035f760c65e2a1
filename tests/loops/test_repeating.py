"""The fast lane in real jobs. The other loops are too short for it, and keep every step, which rules it out."""

from pathlib import Path

import pytest

from tests.support.scenarios import Scenarios, outline

STEPS = 200
UPDATE = "backward, optimizer SGD"
EXPECTED = {  # train steps and samples
    **dict.fromkeys(("no_loader", "slow_step", "checkpoint", "stall", "ended_thread", "compiled"), (STEPS, 4 * STEPS)),
    **dict.fromkeys(("failure", "alarm"), (STEPS - 1, 4 * STEPS - 4)),
    "short_last_batches": (STEPS, 4 * STEPS - 4),
}


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    script, folder = Path(__file__).parent / "jobs" / "repeating.py", tmp_path_factory.mktemp("repeating")
    return Scenarios(script, folder, env={"OTEL_PYTHON_TORCH_KEEP_ALL_STEPS": "false"})


def disturbed_step(loops, name):
    number = loops.results(name)[1]["disturbed"]
    return number, next(step for step in loops.steps(name) if step.attributes["torch.step.number"] == number)


@pytest.mark.parametrize("name", sorted({*EXPECTED, "loop_inside_compiled_code"} - {"failure", "alarm"}))
def test_training_is_bit_identical(loops, name):
    bare, ours = loops.results(name)
    assert ours["job"] == bare["job"]


@pytest.mark.parametrize("name", EXPECTED)
def test_totals_are_exact(loops, name):
    process = loops.run(name).processes[0]
    last = process.last
    assert loops.results(name)[1]["in_lane"] > 20
    assert (last.steps("train"), last.value("torch.samples")) == EXPECTED[name]
    assert last.step_durations["train"].total == last.steps("train")
    assert last.value("torch.phase.time") == pytest.approx(process.wall_seconds, abs=0.02)


def test_a_slow_step_gets_its_spans_with_its_own_learning_rate(loops):
    number, step = disturbed_step(loops, "slow_step")
    fetch, forward, _, update = (call for call in step.children if call.attributes["torch.phase"] != "gc")
    assert step.attributes["torch.step.kept"] == "slow"
    assert outline(step) == f"dataloader, forward Disturbed, {UPDATE}"
    assert forward.seconds >= 0.3
    assert (fetch.attributes["torch.batch.size"], list(forward.attributes["torch.input.shapes"])) == (4, ["[4, 8]"])
    assert update.attributes["torch.optimizer.learning_rate"] == pytest.approx(0.01 / number)


def test_a_call_inside_another_is_seen(loops):
    _, step = disturbed_step(loops, "checkpoint")
    assert outline(step) == f"dataloader, forward Disturbed(checkpoint torch.save), {UPDATE}"


@pytest.mark.parametrize(("name", "error"), [("failure", "ZeroDivisionError"), ("alarm", "TimeoutError")])
def test_a_failed_step_gets_its_spans(loops, name, error):
    [step] = [step for step in loops.steps(name) if step.error]
    assert step.attributes["torch.step.number"] == loops.results(name)[1]["disturbed"]
    assert (outline(step), step.attributes["error.type"]) == ("dataloader, forward Disturbed", error)


def test_a_stall_is_reported_with_its_step_and_phase_while_it_lasts(loops):
    number, step = disturbed_step(loops, "stall")
    process = loops.run("stall").processes[0]
    first = next(event for event in process.events if event.attributes.get("torch.finding.kind") == "stall")
    assert first.time < step.end
    assert first.attributes["torch.step.number"] == number
    assert "forward" in first.body
    during = [snapshot for snapshot in process.snapshots if step.start + 1 < snapshot.time < step.end - 0.1]
    assert {snapshot.steps("train") for snapshot in during} == {number - 1}
    assert all(snapshot.by("torch.phase.time", "torch.phase")["forward"] > 0.9 for snapshot in during)
