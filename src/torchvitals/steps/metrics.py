"""The training metrics, from the ledger's exact totals. Ask for them inside `Reader.caught_up`."""

from bisect import bisect_right
from collections.abc import Iterator

from torchvitals import names
from torchvitals.records import Histogram, Point
from torchvitals.steps.calls import REPLAY
from torchvitals.steps.ledger import Generations, Totals
from torchvitals.steps.reader import Reader

_EMPTY = Histogram(0, 0.0, float("inf"), 0.0, (0,) * (len(names.STEP_BUCKETS) + 1))
# A step is closed by what follows it. If nothing has for this long, its update is counted anyway.
_PENDING_SECONDS = 1.0


def with_durations(histogram: Histogram, durations: list[float]) -> Histogram:
    ordered = sorted(durations)
    edges = [0, *(bisect_right(ordered, bound) for bound in names.STEP_BUCKETS), len(ordered)]
    return Histogram(
        histogram.total + len(ordered),
        histogram.seconds + sum(ordered),
        min(histogram.shortest, ordered[0]),
        max(histogram.longest, ordered[-1]),
        tuple(count + edges[i + 1] - edges[i] for i, count in enumerate(histogram.buckets)),
    )


class DeviceWork:
    """The device's time in the compute of train steps. None until one has been timed."""

    seconds: float | None = None


class Breakdown:
    """Steps are no useful work for as long as training is broken."""

    def __init__(self) -> None:
        self.since_step: int | None = None
        self.voided_seconds = 0.0  # that were counted as useful before the break was noticed
        self._seen = (0, 0.0)  # the steps and their compute, at the last call
        self._useful_seconds = 0.0
        self._counted_to = 0  # the last step that stands as useful

    def useful_seconds(self, first_step: int, steps: int, seconds: float) -> float:
        (steps_then, then), self._seen = self._seen, (steps, seconds)
        sound = steps if self.since_step is None else max(0, self.since_step - first_step)
        if sound > steps_then:
            self._useful_seconds += (seconds - then) * min(1.0, (sound - steps_then) / max(steps - steps_then, 1))
        elif self.since_step is None:
            self._useful_seconds += seconds - then
        elif sound < self._counted_to:
            late = then / steps_then * (self._counted_to - sound)
            self.voided_seconds = min(self.voided_seconds + late, self._useful_seconds)
        self._counted_to = min(sound, steps)
        return self._useful_seconds


class TrainingMetrics:
    def __init__(self, reader: Reader, device_work: DeviceWork, breakdown: Breakdown) -> None:
        self._reader, self._device_work, self._breakdown = reader, device_work, breakdown
        self._useful_seconds = 0.0
        self.histograms: dict[str, Histogram] = {}
        self._phase_seconds = [0.0] * len(names.PHASES)
        self._train_steps = 0

    def phase_seconds(self, now: float) -> list[float]:
        # A record can reach the tape a moment after its time, and a counter must never fall.
        self._phase_seconds = list(map(max, self._phase_seconds, self._reader.phase_seconds(now)))
        return self._phase_seconds

    def take_durations(self) -> dict[str, list[float]]:
        """Move the steps that have closed since the last call into the histograms. Returns them by mode."""
        fresh = {}
        for mode, totals in self._reader.ledger.totals.items():
            if durations := list(totals.durations):
                totals.durations.clear()
                self.histograms[mode] = with_durations(self.histograms.get(mode, _EMPTY), durations)
                fresh[mode] = durations
        return fresh

    def points(self, now: float, state: str, counts_batches: bool) -> Iterator[Point]:
        """Of ranks that work on the same batches, one `counts_batches`."""
        ledger, lead = self._reader.ledger, self._reader.lead
        patience = 0.0 if state in ("finished", "failed") else _PENDING_SECONDS
        pending = lead is not None and lead.awaits_close and now - lead.since >= patience
        self._train_steps = max(self._train_steps, ledger.totals["train"].steps + pending)
        for mode, totals in ledger.totals.items():
            attributes = {names.MODE: mode}
            yield Point(names.STEPS, self._train_steps if mode == "train" else totals.steps, attributes)
            if counts_batches:
                yield from _sizes(totals, attributes)
            if totals.steps:
                yield Point(names.LOOP_TIME, totals.loop_end - totals.loop_start, attributes)
            if totals.elements:
                yield Point(names.INPUT_ELEMENTS, totals.elements, attributes)
            for statistic, seconds in ledger.stretch.paces[mode].statistics().items():
                yield Point(names.STEADY_STEP, seconds, {**attributes, names.STATISTIC: statistic})
        for phase, seconds in enumerate(self.phase_seconds(now)):
            if seconds or phase != REPLAY:
                yield Point(names.PHASE_TIME, seconds, {names.PHASE: names.PHASES[phase]})
        on_device = self._device_work.seconds
        self._useful_seconds = max(self._useful_seconds, ledger.useful_seconds if on_device is None else on_device)
        train = ledger.totals["train"]
        yield Point(
            names.USEFUL_TIME, self._breakdown.useful_seconds(train.first_number, train.steps, self._useful_seconds)
        )
        if self._breakdown.voided_seconds:
            yield Point(names.VOIDED_TIME, self._breakdown.voided_seconds)
        yield Point(names.STRETCH, ledger.stretch.number)
        yield from _generations(ledger.generations)
        yield Point(names.CHECKPOINTS, ledger.checkpoints)
        if train.steps:
            yield Point(names.CHECKPOINT_AGE, max(0.0, now - max(ledger.last_save_end or 0.0, train.loop_start)))
        yield Point(names.STEP_AGE, max(0.0, now - (ledger.last_step_end or ledger.start)))
        if ledger.loader_workers is not None:
            yield Point(names.LOADER_WORKERS, ledger.loader_workers)
        for persistent, seconds in ledger.loader_start_seconds.items():
            yield Point(names.LOADER_START_TIME, seconds, {names.PERSISTENT: persistent})
        for name in names.STATES:
            yield Point(names.RUN_STATE, int(name == state), {names.STATE: name})


def _sizes(totals: Totals, attributes: dict[str, str]) -> Iterator[Point]:
    if totals.samples and 2 * totals.unsized_steps <= totals.steps:
        yield Point(names.SAMPLES, totals.samples, attributes)
        yield Point(names.UNSIZED_STEPS, totals.unsized_steps, attributes)
    if totals.tokens:
        yield Point(names.TOKENS, totals.tokens, attributes)
        if totals.masked_tokens >= 0.99 * totals.tokens:
            yield Point(names.PADDING, totals.padding, attributes)


def _generations(totals: Generations) -> Iterator[Point]:
    for name, value in (
        (names.GENERATIONS, totals.calls),
        (names.GENERATION_TIME, totals.seconds),
        (names.NEW_TOKENS, totals.new_tokens),
        (names.FIRST_TOKEN_TIME, totals.first_token_seconds),
    ):
        if totals.calls and value is not None:
            yield Point(name, value)
