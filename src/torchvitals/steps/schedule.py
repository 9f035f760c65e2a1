"""Choose the few steps that a costly probe follows, within a share of the job's time."""

import math
from collections.abc import Sequence

from torchvitals.steps.sampling import chosen

SHARE = 0.000_25  # once the early steps are done
ALLOWED_SECONDS = 0.3
ALLOWED_SHARE = 0.01


class Allowance:
    """The most that a probe's steps may cost in all, early ones included. A large model waits until it fits."""

    def __init__(self, now: float) -> None:
        self._began, self._spent_seconds = now, 0.0

    def left_seconds(self, now: float) -> float:
        return ALLOWED_SECONDS + (now - self._began) * ALLOWED_SHARE - self._spent_seconds

    def wait_seconds(self, cost_seconds: float, now: float) -> float:
        return max(0.0, cost_seconds - self.left_seconds(now)) / ALLOWED_SHARE

    def spend(self, seconds: float) -> None:
        self._spent_seconds += seconds


class Schedule:
    """Says which steps a probe follows, and for how long it need not be asked."""

    def __init__(self, number: int, now: float, early: Sequence[tuple[int, float]]) -> None:
        """`early` are steps, counted from this one, each with the most that those before it may have cost."""
        self.due = now
        self._early = [(number + count - 1, allowance) for count, allowance in early]
        self._target = self._early.pop(0)[0]
        self._spent_seconds = 0.0
        self._misses = 0
        self._since = (number, now)  # the last that it followed, from which the pace is measured
        self._reached = (number, now)
        self._repeats = 0

    def wants(self, number: int, now: float) -> bool:
        self._repeats += 1
        if number != self._reached[0]:
            self._reached, self._repeats = (number, now), 0
        if number >= self._target:
            return True
        # Come back half way there. While no train step passes, as in evaluation, come back less and less often.
        halfway = self._pace(number, now) * (self._target - number - 16) / 2
        patience = (now - self._reached[1]) / 8 if self._repeats > 8 else 0.0
        self.due = now + min(10.0, max(halfway, patience))
        return False

    def done(self, number: int, now: float, step_seconds: float, cost_seconds: float) -> None:
        self._spent_seconds += cost_seconds
        self._misses = 0
        self.due = now
        if self._early and self._spent_seconds < self._early[0][1]:
            self._target = max(self._early.pop(0)[0], number + 2)
        else:
            self._early.clear()
            pace = min(step_seconds, self._pace(number + 1, now) or step_seconds)
            steps = max(16.0, cost_seconds / SHARE / max(pace, 1e-6))
            self._target = next_chosen(number, math.ceil(math.log2(steps)))
        self._since = (number + 1, now)

    def missed(self, now: float, cost_seconds: float) -> None:
        """The step was no train step. Try the next at once, then back off until trying fits the budget."""
        self._misses += 1
        self.due = now + (cost_seconds * min(2.0 ** min(self._misses, 30), 1 / SHARE) if self._misses > 2 else 0)

    def _pace(self, number: int, now: float) -> float:
        return (now - self._since[1]) / (number - self._since[0]) if number > self._since[0] else 0.0


def next_chosen(number: int, level: int) -> int:
    """One step of the next block of 2**level steps, picked by hashed coin tosses.

    The steps of a level are among those of every lower one, so ranks coincide even if their levels differ.
    """
    block = (number >> level) + 1
    for height in range(level, 0, -1):
        block = 2 * block + chosen(block * 64 + height, 0.5)
    return block
