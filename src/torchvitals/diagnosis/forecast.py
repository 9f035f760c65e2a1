"""How close a pool of memory is to running out. docs/memory.md explains the rules; benchmarks/oom scores them."""

from collections import deque
from statistics import fmean, median
from typing import NamedTuple

from torchvitals.diagnosis.trend import Growth, Trend

ALERT = 0.8
_HORIZON_SECONDS = 3600.0
_HORIZON_SAMPLES = 100  # for jobs in which an hour is only a few steps
_WARM_UP_SAMPLES = 10
_RECENT_SAMPLES = 16
_SPREAD_SAMPLES = 128
_CALM_SAMPLES, _CALM_SECONDS = 20, 10.0  # before an alert is withdrawn


class Sample(NamedTuple):
    """A pool during one step, in bytes. Only a device's allocator has those with a default."""

    time: float
    floor: float  # in use between steps
    high: float  # the most that was seen in use during the step
    limit: float
    peak: float | None = None  # the most ever in use, unless the job has reset it
    reserved: float = 0  # the most during the step
    stranded: float = 0  # free inside split blocks, at `high`
    retries: int = 0
    capped: bool = False  # the limit is a setting, not the hardware


class Forecast(NamedTuple):
    usage_bytes: float  # at the recent peak
    limit_bytes: float
    risk: float
    cause: str | None = None  # leak, growing_inputs, varied_inputs, fragmentation, other_process, cap or full
    eta_seconds: float | None = None
    growth: Growth | None = None  # of whatever takes the headroom fastest
    leak: Growth | None = None
    retries: int = 0  # recent ones

    @property
    def headroom_bytes(self) -> float:
        return max(self.limit_bytes - self.usage_bytes, 0)


class Forecaster:
    """Takes a pool's samples in order. `full_at` is the share in use at which even a steady job is at risk."""

    def __init__(self, full_at: float | None = None, least_bytes: float = 2**20) -> None:
        self.reach = 1.5
        """Growth is trusted to go on for this many times as far as it has come."""
        self._full_at = full_at
        self._floors, self._squeeze = Trend(min, least_bytes), Trend(min, least_bytes)
        self._inputs = Trend(max, least_bytes)
        self._swings: deque[float] = deque(maxlen=_SPREAD_SAMPLES)
        self._waste: deque[float] = deque(maxlen=_RECENT_SAMPLES)
        self._retries: deque[int] = deque(maxlen=_SPREAD_SAMPLES)
        self._times: deque[float] = deque(maxlen=_RECENT_SAMPLES)
        self._unseen = _UnseenPeak()
        self._count = 0
        self._record_swing, self._record_time = 0.0, 0.0
        self._tail: float | None = None
        self._alert: tuple[Forecast, int, float] | None = None

    def add(self, sample: Sample) -> Forecast:
        self._count += 1
        self._times.append(sample.time)
        self._floors.add(sample.time, sample.floor)
        self._squeeze.add(sample.time, -sample.limit)
        usage = sample.high if sample.peak is None else self._follow_allocator(sample)
        forecast = Forecast(usage, sample.limit, self._level_risk(usage, sample.limit), "full")
        if self._tail is not None:
            forecast = max(forecast, self._spread_risk(sample, usage, self._tail), key=lambda f: f.risk)
        forecast = self._with_growth(forecast, sample)
        if sample.capped and forecast.cause in ("full", "varied_inputs", "growing_inputs"):
            forecast = forecast._replace(cause="cap")
        return self._hold(forecast, sample.time)

    def _follow_allocator(self, sample: Sample) -> float:
        """The bytes in use at the recent peak, which lies between our readings."""
        swing = max(sample.high - sample.floor, 0)
        if self._count == _WARM_UP_SAMPLES:
            self._swings.clear()
        self._swings.append(swing)
        self._retries.append(sample.retries)
        if self._count > _WARM_UP_SAMPLES // 2:
            self._inputs.add(sample.time, swing)
        if swing > self._record_swing and self._count >= _WARM_UP_SAMPLES:
            self._record_swing, self._record_time = swing, sample.time
        if self._count % 4 == 0:
            self._tail = _tail(self._swings)
        recent = self._swings if self._tail is not None else list(self._swings)[-_RECENT_SAMPLES:]
        seen = sample.floor + max(recent)
        unseen = self._unseen.estimate(sample, seen, warming_up=self._count <= _WARM_UP_SAMPLES)
        usage = max(seen, min(seen + unseen, sample.reserved))
        # Blocks never fit together exactly, so the end comes before the last byte is in use.
        waste = min(sample.stranded, max(sample.reserved - usage, 0), 0.3 * (usage - sample.floor))
        self._waste.append(waste + (0.01 * sample.limit if sample.stranded else 0))
        return usage

    def _level_risk(self, usage: float, limit: float) -> float:
        share = min(usage / limit, 1.0) if limit > 0 else 1.0
        if self._full_at is None:  # with fixed shapes, a device can run for ever with nothing to spare
            return 0.7 * share**2
        if share < self._full_at:
            return 0.7 * (share / self._full_at) ** 2
        return ALERT + (1 - ALERT) * (share - self._full_at) / (1 - self._full_at)

    def _spread_risk(self, sample: Sample, usage: float, tail: float) -> Forecast:
        """Varied inputs: a larger batch is yet to come, and it will find the cache cut up by the others."""
        retries = max(self._retries[-1] - self._retries[0], 0)
        swing = usage - sample.floor
        larger, cut_up = swing * tail, swing * (0.22 if retries >= 3 else 0.05 if sample.stranded else 0)
        cause = "fragmentation" if cut_up > larger and retries >= 3 else "varied_inputs"
        risk = _risk((sample.limit - usage) / max(larger + cut_up, 1))
        risk = risk if usage > sample.limit / 2 else min(risk, 0.5)
        return Forecast(usage, sample.limit, risk, cause, retries=retries)

    def _with_growth(self, forecast: Forecast, sample: Sample) -> Forecast:
        floors, inputs = self._floors.growth, self._inputs.growth
        if inputs and sample.time - self._record_time > inputs.seconds / 2:
            inputs = None  # the job has been through larger inputs before
        candidates = (("leak", floors), ("growing_inputs", inputs), ("other_process", self._squeeze.growth))
        growths = {cause: growth for cause, growth in candidates if growth}
        if not growths:
            return forecast
        cause, growth = max(growths.items(), key=lambda item: item[1].bytes_per_second)
        rate = sum(each.bytes_per_second for each in growths.values())
        # The batch and the outputs outlive their step, so growing inputs lift the floor too.
        leak = None if floors and inputs and inputs.bytes_per_second > floors.bytes_per_second / 4 else floors
        room = max(forecast.headroom_bytes - fmean(self._waste or [0]), 0)
        pace = (self._times[-1] - self._times[0]) / (len(self._times) - 1)
        horizon = max(_HORIZON_SECONDS, _HORIZON_SAMPLES * pace)
        grown = sum(each.grown_bytes for each in growths.values())
        risk = _risk(max(room / rate / horizon, room / (self.reach * grown)))
        if forecast.headroom_bytes > sample.limit / 2:
            risk = min(risk, 0.5)
        if risk > forecast.risk or min(risk, forecast.risk) >= ALERT:
            forecast = forecast._replace(risk=max(risk, forecast.risk), cause=cause)
        if grown < 0.002 * sample.limit:  # too little to put a date on
            return forecast._replace(growth=growth, leak=leak)
        return forecast._replace(eta_seconds=room / rate, growth=growth, leak=leak)

    def _hold(self, forecast: Forecast, time: float) -> Forecast:
        """Keep an alert up through a lull, or whoever is paged sees it flap."""
        if forecast.risk >= ALERT:
            self._alert = forecast, self._count, time
        elif self._alert:
            alert, count, since = self._alert
            recent = self._count - count < _CALM_SAMPLES or time - since < _CALM_SECONDS
            if recent and forecast.headroom_bytes <= forecast.limit_bytes / 2:
                return forecast._replace(risk=ALERT, cause=alert.cause, growth=forecast.growth or alert.growth)
            self._alert = None
        return forecast


class _UnseenPeak:
    """How far a step's true peak lies above our readings.

    Resetting the allocator's peak would tell, but the job may be reading it. So it shows only when a record is set.
    """

    def __init__(self) -> None:
        self._peak: float | None = None
        self._gaps: deque[float] = deque(maxlen=3)  # as shares of the step's swing

    def estimate(self, sample: Sample, seen: float, warming_up: bool) -> float:
        peak, swing = sample.peak or 0, max(seen - sample.floor, 1)
        usual = 0.8 + 0.35 * sample.floor / swing  # backward's temporaries, or the optimizer's
        gap = max(peak - seen, 0) / swing
        if peak != self._peak and not (warming_up and gap > usual):
            self._gaps.append(gap)
        self._peak = peak
        believed = [each for each in self._gaps if each <= usual][-1:]
        if len(self._gaps) == 3:  # an unusual gap must recur: one spike proves nothing
            believed.append(median(self._gaps))
        return swing * min(max(believed, default=0.25), gap)


def _tail(swings: deque[float]) -> float | None:
    """By what share a future step may exceed the largest so far. None unless the steps vary."""
    if len(swings) < _RECENT_SAMPLES:
        return None
    ordered = sorted(swings)
    if ordered[-1] - ordered[len(ordered) // 4] <= 0.1 * ordered[-1] or len(set(ordered)) < 6:
        return None
    # Above a high threshold, excesses are about exponential; inputs that have a longest length leave almost none.
    top = max(4, len(ordered) // 10)
    excess = (fmean(ordered[-top:]) - ordered[-top - 1]) / ordered[-1]
    return excess * min(len(ordered) / 20, 2.5)  # among few steps, the top ones are far apart in any case


def _risk(distance: float) -> float:
    """1 at no distance, `ALERT` at a distance of 1, and falling towards 0."""
    return 1 / (1 + max(distance, 0) * (1 - ALERT) / ALERT)
