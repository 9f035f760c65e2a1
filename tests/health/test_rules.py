"""The rules on made-up series, cut into pieces at random as the monitor's ticks cut them."""

import math
import random
from itertools import pairwise

import pytest

from torchvitals.health.curve import MAX_POINTS, Curve
from torchvitals.health.diverging import Diverging
from torchvitals.health.inspector import next_inspection
from torchvitals.health.nonfinite import Nonfinite
from torchvitals.health.updates import Facts, Updates
from torchvitals.steps.metrics import Breakdown

SEEDS = range(15)


def pieces(chance, losses, scales=None):
    count = len(losses)
    columns = (range(1, count + 1), losses, [None] * count, scales or [None] * count, [0.5] * count, [0.1] * count)
    cuts = sorted({0, count, *chance.sample(range(count), 12)})
    return (Updates(*(list(column[start:end]) for column in columns)) for start, end in pairwise(cuts))


def learning(chance, count, noise=0.05):
    return [(2 + 8 * math.exp(-step / 40)) * chance.lognormvariate(0, noise) for step in range(count)]


def divergence(chance, losses, fed=True):
    facts = Facts()
    facts.fed = fed
    rule = Diverging(facts)
    for updates in pieces(chance, losses):
        rule.add(updates, has_rival=False)
    return rule.finding()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_nan_is_found_only_if_it_stays_and_at_its_first_step(seed):
    chance = random.Random(seed)
    losses, first = learning(chance, 400), chance.randrange(100, 380)
    for step in chance.sample(range(90), 6):
        losses[step] = math.inf
    for stays in (False, True):
        rule, end = Nonfinite(Facts()), 400 if stays else first + 15
        for updates in pieces(chance, [math.nan if first <= step < end else x for step, x in enumerate(losses, 0)]):
            rule.add(updates)
        assert getattr(rule.finding(), "step", None) == (first + 1 if stays else None)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_scaler_that_finds_its_level_is_healthy(seed):
    chance, scales, scale = random.Random(seed), [], 2.0**32
    for step in range(1000):
        scales.append(scale)
        scale = scale / 2 if scale > 2 ** chance.randint(10, 12) else scale * 2 if step % 20 == 0 else scale
    rule = Nonfinite(Facts())
    for updates in pieces(chance, learning(chance, 1000), scales):
        rule.add(updates)
        assert rule.finding() is None
    assert rule.skipped == sum(after < before for before, after in pairwise(scales))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_jump_that_stays_is_found_and_one_that_is_learned_away_is_not(seed):
    chance = random.Random(seed)
    at = chance.randrange(200, 400)
    before, stuck = learning(chance, at), [7.5 * chance.lognormvariate(0, 0.03) for _ in range(80)]
    assert divergence(chance, before + stuck).step == at + 1
    assert divergence(chance, before + stuck[:30] + before[-60:]) is None
    assert divergence(chance, before + learning(chance, 70)) is None  # a new task


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fed", [True, False])
def test_noise_is_no_divergence(seed, fed):
    chance = random.Random(seed)
    assert divergence(chance, learning(chance, 3000, noise=chance.uniform(0.1, 1.2)), fed) is None
    assert divergence(chance, [chance.gauss(0, 1 + step) for step in range(2000)], fed) is None


def test_the_curve_stays_bounded_and_ends_at_the_last_step():
    curve, chance = Curve(), random.Random(0)
    for updates in pieces(chance, [float(step) for step in range(1, 20_001)]):
        curve.add(updates, lambda update: update + 5)
    document = curve.as_json()
    assert MAX_POINTS / 2 <= len(document["step"]) <= MAX_POINTS and document["step"][-1] == 20_005
    assert document["loss"] == sorted(document["loss"])


def test_ranks_inspect_the_same_updates_wherever_they_start():
    due = [1]
    while due[-1] < 50_000:
        due.append(next_inspection(due[-1]))
    assert all(next_inspection(update) in due for update in range(0, 49_000, 7))


@pytest.mark.parametrize("noticed_at", [40, 60, 100])
def test_goodput_is_that_of_the_steps_before_the_break_however_late_it_is_noticed(noticed_at):
    breakdown, counted = Breakdown(), []
    for steps in range(20, 101, 20):
        breakdown.since_step = 31 if steps >= noticed_at else None
        counted.append(breakdown.useful_seconds(1, steps, steps / 10))
    assert counted == sorted(counted)
    assert counted[-1] - breakdown.voided_seconds == pytest.approx(3.0)


@pytest.mark.parametrize(
    ("breaks", "useful"),
    [
        ({40: 31, 60: 31}, 7.0),  # it mends after step 60
        ({40: 31, 60: 11, 80: 11, 100: 11}, 1.0),  # an earlier cause comes to light
        ({40: 21, 100: 71}, 5.0),  # it mends, and breaks again
    ],
)
def test_goodput_leaves_out_each_stretch_of_broken_training(breaks, useful):
    breakdown = Breakdown()
    for steps in range(20, 101, 20):
        breakdown.since_step = breaks.get(steps)
        counted = breakdown.useful_seconds(1, steps, steps / 10)
    assert counted - breakdown.voided_seconds == pytest.approx(useful)
