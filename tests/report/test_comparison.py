import json
import random

import pytest

from tests.report import made
from torchvitals import names
from torchvitals.report.blocks import blocks
from torchvitals.report.changes import change
from torchvitals.report.comparison import compare_runs
from torchvitals.report.comparison_text import render

GIB = made.GIB
SLOW_BACKWARD = {**made.STEP, "backward": 0.08}


def compare(before, after, threshold=0.1):
    return compare_runs([made.run(before)], [made.run(after)], threshold)


def test_the_interval_is_welchs():
    # Means 3 and 8, variances 2.5 and 10: a standard error of sqrt(2.5) with 5.9 degrees of freedom, rounded down.
    found = change([1, 2, 3, 4, 5], [4, 6, 8, 10, 12])
    assert (found.difference, found.margin) == pytest.approx((5, 2.57 * 2.5**0.5))


@pytest.mark.parametrize(("size", "trim"), [(3, 0), (12, 0), (6, 0.25), (12, 0.25)])
def test_intervals_hold_the_true_difference_95_times_in_100(size, trim):
    chance = random.Random(size)
    trials = [
        change([chance.gauss(10, 1) for _ in range(size)], [chance.gauss(12, 2) for _ in range(size)], trim)
        for _ in range(1000)
    ]
    assert 930 <= sum(abs(found.difference - 2) <= found.margin for found in trials) <= 990


def test_a_20_percent_slowdown_is_caught_and_identical_runs_are_not():
    def regressions(step):
        pairs = ((made.process(noise=0.1, seed=s), made.process(step, noise=0.1, seed=s + 100)) for s in range(30))
        return sum(bool(compare(*pair).regressions) for pair in pairs)

    assert (regressions(made.STEP), regressions(SLOW_BACKWARD)) == (0, 30)


def test_the_verdict_names_the_phase_and_the_module():
    layers = made.layers(3)
    before = made.process(noise=0.02, events=[made.detail(layers)])
    after = made.process(SLOW_BACKWARD, noise=0.02, events=[made.detail(layers | {"blocks.1.mlp": (0.002, 0.024, 0)})])
    comparison = compare(before, after)
    verdict = " ".join(render(comparison).partition("\n\n")[0].split())
    assert verdict.startswith("REGRESSION: time of the typical step +20%")
    assert "phase backward" in verdict and "module blocks.1.mlp" in verdict
    assert max(map(len, render(comparison).splitlines())) <= 80
    found = json.loads(json.dumps(comparison.as_json(), allow_nan=False))
    low, high = found["phases"]["backward"]["interval"]
    assert found["regression"] and low < 0.02 < high
    assert found["modules"]["blocks.1.mlp"]["interval"] is None  # one detail step each
    assert found["memory"]["activations"]["difference"] == -(2**27)
    assert render(compare(after, before)).startswith("Faster")


def test_a_change_is_ruled_out_only_by_a_narrow_interval():
    assert render(compare(made.process(noise=0.01), made.process(noise=0.01, seed=1))).startswith("No change")
    assert render(compare(made.process(noise=0.5), made.process(noise=0.5))).startswith("No clear change")


def test_the_threshold_decides():
    assert not compare(made.process(), made.process(SLOW_BACKWARD), threshold=0.25).regressions


def test_warm_up_and_the_end_of_the_script_are_left_out():
    def step(progress):
        return {**made.STEP, "compile": 1.0} if progress <= 0.05 or progress == 1 else made.STEP

    comparison = compare(made.process(), made.process(step))
    assert comparison.time["mean_step"].difference == pytest.approx(0, abs=1e-9)
    assert comparison.time["wall"].difference == pytest.approx(30)


def test_a_burst_of_load_neither_raises_an_alarm_nor_hides_a_slowdown():
    def with_burst(step):
        return lambda progress: {**step, "other": 0.3} if 0.5 < progress < 0.6 else step

    assert not compare(made.process(), made.process(with_burst(made.STEP))).regressions
    assert compare(made.process(with_burst(made.STEP)), made.process(SLOW_BACKWARD)).regressions


def test_a_larger_batch_is_judged_by_the_sample():
    double = {phase: 1.6 * seconds for phase, seconds in made.STEP.items()}
    comparison = compare(made.process(), made.process(double, batch=64))
    assert not comparison.regressions
    assert comparison.improvements["mean_sample"].relative == pytest.approx(-0.2)


@pytest.mark.parametrize(
    ("before", "after", "regressions"),
    [
        (made.host(4 * GIB), made.host(5 * GIB), ["peak_host"]),
        (made.host(400 * 2**20), made.host(500 * 2**20), []),
        (made.gpu(0), made.gpu(0, leak=5 * GIB), ["peak_device"]),
    ],
)
def test_peak_memory_can_regress(before, after, regressions):
    assert list(compare(made.process(extra=before), made.process(extra=after)).regressions) == regressions


def test_a_snapshot_that_caught_the_counters_apart_is_no_change_of_batch_size():
    after = made.process()
    after.snapshots[20].points[names.SAMPLES] = after.snapshots[25].points[names.SAMPLES]
    assert "mean_sample" not in compare(made.process(), after).time


def test_the_step_under_way_at_a_snapshot_does_not_blur_the_phases():
    process, chance = made.process({"forward": 0.1}, steps=36, shots=12), random.Random(0)
    for shot in process.snapshots:
        forward = shot.points[names.PHASE_TIME].pop()
        shot.add(forward._replace(value=forward.value + chance.random() / 10))
    assert [block.phases["forward"] for block in blocks([process], "train")] == pytest.approx([0.1] * 9)


def test_too_short_a_run_is_not_judged():
    comparison = compare(made.process(steps=3, shots=1), made.process(SLOW_BACKWARD, steps=3, shots=1))
    assert not comparison.regressions
    assert render(comparison).startswith("Speed is not judged")
    assert comparison.time["mean_step"].relative == pytest.approx(0.2)


def test_watched_runs_are_compared_on_memory():
    comparison = compare_runs([made.watched()], [made.watched(seconds=60)], 0.1)
    assert comparison.memory["peak_device"].before == 5 * GIB
    assert "a watched run has no steps" in render(comparison)


@pytest.mark.parametrize("seed", range(20))
def test_blocks_hold_the_true_step_time_however_the_snapshots_fall(seed):
    chance = random.Random(seed)
    ranks = [made.process(steps=chance.randint(50, 5000), shots=200, rank=rank) for rank in range(chance.randint(1, 3))]
    for process in ranks:
        process.snapshots[:-1] = [shot for shot in process.snapshots[:-1] if chance.random() < 0.2]
    found = blocks(ranks, "train")
    assert 4 <= len(found) <= 12
    for block in found:
        assert block.step_seconds == pytest.approx(0.1) == sum(block.phases.values())


def test_a_run_that_crashed_is_a_regression_however_quick():
    assert compare(made.process(), made.process(made.STEP | {"backward": 0.01}, state="failed")).is_worse
    assert not compare(made.process(state="failed"), made.process()).is_worse


def test_with_several_runs_a_side_what_the_noise_between_runs_explains_is_no_regression():
    def side(*factors):
        steps = ({phase: seconds * factor for phase, seconds in made.STEP.items()} for factor in factors)
        return [made.run(made.process(step, noise=0.01, shots=12)) for step in steps]

    assert compare_runs(side(1), side(1.15), 0.1).is_worse
    assert not compare_runs(side(0.8, 1, 1.2), side(0.95, 1.15, 1.35), 0.1).is_worse
    assert compare_runs(side(0.98, 1, 1.02), side(1.18, 1.2, 1.22), 0.1).is_worse


def test_a_compiled_model_is_compared_with_all_its_parts():
    whole = made.detail({"": (0.004, 0.008, 0)})
    whole.attributes["torch.module.classes"] = ["compiled Layer"]
    eager = made.detail(made.layers(3) | {"": (0.0001, 0.0001, 0)})
    text = render(compare(made.process(noise=0.02, events=[eager]), made.process(noise=0.02, events=[whole])))
    [row] = [line for line in text.splitlines() if "(model)" in line]
    assert "-57" in row and "blocks.0" not in text
