"""The difference between two sets of measurements, with a 95% interval."""

import math
from collections.abc import Sequence
from statistics import fmean, pvariance, variance
from typing import NamedTuple

# Student's t at 97.5%, by degrees of freedom. Between rows the wider one applies.
_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 8: 2.31, 10: 2.23, 14: 2.14, 20: 2.09, 40: 2.02}


class Change(NamedTuple):
    before: float
    after: float
    margin: float | None = None  # half the interval around `difference`; None where one reading is all there is

    @property
    def difference(self) -> float:
        return self.after - self.before

    @property
    def relative(self) -> float | None:
        return self.difference / self.before if self.before > 0 else None

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.margin is not None and abs(self.difference) > self.margin


def change(before: Sequence[float], after: Sequence[float], trim: float = 0.0) -> Change:
    """Yuen's test on means without the lowest and highest `trim` of each set. With no trim, that is Welch's test."""
    if min(len(before), len(after)) < 2:
        return Change(fmean(before), fmean(after))
    (first, first_variance, first_freedom), (second, second_variance, second_freedom) = (
        _trimmed(values, trim) for values in (before, after)
    )
    total = first_variance + second_variance
    if total == 0:
        return Change(first, second, 0.0)
    freedom = 1 / ((first_variance / total) ** 2 / first_freedom + (second_variance / total) ** 2 / second_freedom)
    return Change(first, second, _t(freedom) * math.sqrt(total))


def change_between_runs(before: Sequence[float], after: Sequence[float]) -> Change:
    """Student's test. Runs on one machine share their noise, which a few of them cannot show for each side apart."""
    freedom = len(before) + len(after) - 2
    if freedom < 1:
        return Change(fmean(before), fmean(after))
    pooled = sum(pvariance(values) * len(values) for values in (before, after)) / freedom
    return Change(fmean(before), fmean(after), _t(freedom) * math.sqrt(pooled / len(before) + pooled / len(after)))


def trimmed_mean(values: Sequence[float], trim: float) -> float:
    return _trimmed(values, trim)[0] if len(values) > 1 else values[0]


def _t(freedom: float) -> float:
    return _T[max(row for row in _T if row <= freedom + 1e-9)]


def _trimmed(values: Sequence[float], trim: float) -> tuple[float, float, int]:
    """The trimmed mean, its variance and its degrees of freedom."""
    cut = int(trim * len(values))
    kept = sorted(values)[cut : len(values) - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    return fmean(kept), variance(winsorized) * (len(values) - 1) / (len(kept) * (len(kept) - 1)), len(kept) - 1
