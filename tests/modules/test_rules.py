import random

import pytest

from torchvitals.modules import costs
from torchvitals.modules.costs import ModuleCost, memory_advice, module_costs, parents
from torchvitals.modules.monitor import EARLY
from torchvitals.modules.tally import _without
from torchvitals.records import Event
from torchvitals.steps.schedule import SHARE, Schedule, next_chosen


def event(seconds, **more):
    columns = {costs.PATHS: list(seconds), costs.FORWARD_SECONDS: list(seconds.values())}
    return Event("torch.detail", 0.0, "", columns | more)


def blocks(count):
    costs = [ModuleCost("", "Net", 0, 0, 100)]
    for index in range(count):
        costs.append(ModuleCost(f"h.{index}", "Block", 0.001, 0, 200, input_bytes=100))
        costs.append(ModuleCost(f"h.{index}.mlp", "Linear", 0.002, 0, 900, input_bytes=100))
    return costs


def test_costs_are_medians_and_bad_events_are_passed_over():
    events = [event({"": seconds}) for seconds in (1.0, 90.0, 2.0, float("nan"), -1.0, "3")]
    events += [Event("torch.detail", 0.0, "", {costs.PATHS: 5}), event({"": 7.0}, **{costs.FORWARD_SECONDS: []})]
    (cost,) = module_costs(events)
    assert (cost.forward_self_seconds, cost.forward_samples, cost.forward_device_seconds) == (2, (1, 90, 2), None)


def test_a_module_that_is_usually_folded_is_small():
    tables = ({"": 1.0}, {"": 1.0, "hiccup": 5.0}, {"": 1.0})
    found = module_costs([event(table, **{costs.FOLDED: 9}) for table in tables])
    assert [cost.forward_self_seconds for cost in found] == [1, 0]


def test_containers_are_passed_over_in_the_tree():
    assert parents(["", "h.0", "h.0.mlp.fc", "h.01"]) == {"h.0": "", "h.0.mlp.fc": "h.0", "h.01": ""}


def test_advice_names_the_blocks_and_no_more_than_needed():
    advice = memory_advice(blocks(6))
    assert (advice.checkpoint_bytes, advice.recompute_seconds) == (5000, pytest.approx(0.018))
    assert advice.text.startswith("Checkpoint h.0 to h.5 (torch.utils.checkpoint) to save about 4.9 KiB of 6.5 KiB")
    assert memory_advice(blocks(6), needed_bytes=1500).modules == ("h.0", "h.1", "h.2")


def test_no_advice_where_nothing_would_be_saved():
    assert memory_advice([]) is None
    assert memory_advice(blocks(1)) is None  # backward would rebuild all of it at once


def simulate(step_seconds, cost_seconds, steps, seed=0):
    generator, now, schedule, taken, offers = random.Random(seed), 0.0, Schedule(1, 0.0, EARLY), [], 0
    for number in range(1, steps + 1):
        offers += now >= schedule.due
        wanted = now >= schedule.due and schedule.wants(number, now)
        now += (60 if number == 1 else 0) + step_seconds * generator.uniform(0.8, 1.2)
        if wanted:
            taken.append(number)
            schedule.done(number, now, step_seconds + cost_seconds, cost_seconds)
    return taken, offers


@pytest.mark.parametrize(("step_seconds", "cost_seconds"), [(0.001, 0.003), (0.1, 0.05), (2.0, 0.8)])
def test_detail_steps_come_early_and_then_fit_the_budget(step_seconds, cost_seconds):
    taken, offers = simulate(step_seconds, cost_seconds, 200_000)
    later = [number for number in taken if number > 30]
    assert taken[:2] == [3, 6]
    assert SHARE / 4 < len(later) * cost_seconds / (200_000 * step_seconds) <= SHARE * 1.1
    assert offers < 1000 + 200_000 * step_seconds / 2
    assert len(set(later) & set(simulate(step_seconds, cost_seconds, 200_000, seed=1)[0])) > 0.8 * len(later)


def test_the_steps_of_a_level_are_among_those_below_and_follow_no_period():
    sparse, dense = ({next_chosen(block << level, level) for block in range(2**16 >> level)} for level in (8, 5))
    assert {number for number in sparse if number < 2**16} <= dense
    assert all(0.15 < sum(number % 4 == rest for number in dense) / len(dense) < 0.35 for rest in range(4))


def test_the_clock_stands_still_in_pauses_that_overlap():
    generator = random.Random(6)
    for _ in range(200):
        pauses = sorted(tuple(sorted(generator.sample(range(40), 2))) for _ in range(generator.randrange(5)))
        times = sorted(generator.choices(range(40), k=8))
        expected = [sum(not any(a <= tick < b for a, b in pauses) for tick in range(time)) for time in times]
        assert list(_without(pauses, times)) == expected
