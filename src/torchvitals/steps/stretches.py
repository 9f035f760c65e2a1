"""A stretch is the part of a run that trains one model. A sweep has one for each trial."""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate

from torchvitals.names import MODES

WARM_UP_STEPS = 2
_BUCKETS_PER_E = 200  # so a percentile is right to a quarter of a per cent
_LEAST_STEPS = 3  # else trainers that take turns would each start one
_MANY = 64
_LEAST_SECONDS_WHEN_MANY = 10.0  # a loop that copies its model all the time is no sweep


class Durations:
    """Any number of durations, in bounded memory."""

    def __init__(self) -> None:
        self.count, self.seconds = 0, 0.0
        self._buckets: Counter[int] = Counter()

    def add(self, seconds: float) -> None:
        self.count += 1
        self.seconds += seconds
        self._buckets[round(math.log(seconds + 1e-9) * _BUCKETS_PER_E)] += 1

    def percentiles(self, *shares: float) -> list[float]:
        buckets = sorted(self._buckets)
        reached = list(accumulate(map(self._buckets.__getitem__, buckets)))
        return [math.exp(buckets[bisect_left(reached, share * reached[-1])] / _BUCKETS_PER_E) for share in shares]


class Pace:
    """The steady steps of one mode: not the first ones, nor those that compile or that a probe slowed down."""

    def __init__(self) -> None:
        self.seen = 0
        self.host, self.device = Durations(), Durations()

    def statistics(self) -> dict[str, float]:
        """A host that runs ahead has many short steps and a few long ones, so percentiles go by the device's clock."""
        if not self.host.count:
            return {}
        median, p95 = (self.device if self.device.count >= 3 else self.host).percentiles(0.5, 0.95)
        return {"mean": self.host.seconds / self.host.count, "median": median, "p95": p95}


class Stretch:
    def __init__(self, number: int) -> None:
        self.number = number
        self.start = self.end = 0.0  # of its train steps
        self.steps = self.samples = self.sized_steps = self.most_samples = self.tokens = self.parameters = 0
        self.paces = {mode: Pace() for mode in MODES}

    @property
    def may_end(self) -> bool:
        long_enough = self.number < _MANY or self.end - self.start >= _LEAST_SECONDS_WHEN_MANY
        return self.steps >= _LEAST_STEPS and long_enough
