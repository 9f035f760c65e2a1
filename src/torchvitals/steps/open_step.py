"""The step that one thread is in, and the booking of it once it is known what it was."""

from torchvitals.guard import attempt
from torchvitals.steps.calls import (
    CHECKPOINT,
    COMMUNICATION,
    FORWARD,
    OTHER,
    STARTUP,
    Call,
    Size,
    Step,
    StepProbe,
    finished_call,
)
from torchvitals.steps.failure import Failure
from torchvitals.steps.ledger import Ledger
from torchvitals.steps.phases import PhaseClock
from torchvitals.steps.stretches import WARM_UP_STEPS

MIN_LONE_SECONDS = 0.01  # a shorter wait outside any step gets no span


class OpenStep(PhaseClock):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger.start, STARTUP if ledger.lead is None or ledger.lead.resting == STARTUP else OTHER)
        self.ledger = ledger
        self.is_present = False  # the record being read is what this thread is doing now, so probes can act on it
        self.offers = 0
        self.following: list[StepProbe] = []
        self._useful_mark = 0.0
        self._clear()

    def _clear(self) -> None:
        self.start: float | None = None
        self.calls = []
        self.notable = False
        self.compiled_at = -1.0  # the end of its latest compilation

    @property
    def compute_seconds(self) -> float:
        return sum(self.seconds[FORWARD:COMMUNICATION])

    def _open(self, now: float) -> None:
        self.start = now
        if self.resting == STARTUP:
            if self.ledger.lead is self:
                self.ledger.between.append(finished_call(STARTUP, self.ledger.start, now))
            self.end_startup(now)
        if self.is_present and self.ledger.lead is self:
            self._offer(now)

    def _book_useful_time(self, counts: bool) -> None:
        """The compute since the last call is useful if it went into train steps."""
        useful = self.compute_seconds
        if counts and self.ledger.lead is self:
            self.ledger.useful_seconds += useful - self._useful_mark
        self._useful_mark = useful

    def _book(
        self,
        mode: str,
        start: float,
        end: float,
        calls: list[Call],
        size: Size,
        failure: Failure | None,
        notable: bool,
        compiled_at: float,
        ends_probes: bool,
    ) -> None:
        """Count a step, and queue it if it is worth spans. Most are not, and for those no `Step` is made."""
        ledger, step = self.ledger, None
        totals = ledger.totals[mode]
        number = totals.first_number + totals.steps
        if ends_probes and self.following:
            self.end_probes(step := Step(mode, number, start, end, calls, size, failure), end)
        if failure is not None:
            reason: str | None = "failed"
        else:
            pace = ledger.count(mode, start, end, size)
            if step is not None and step.perturbed:
                reason = "detail"
            else:
                reason = totals.sampler.judge(number, end - start, len(calls) + 1, end, notable)
                if pace.seen > WARM_UP_STEPS and compiled_at < start:
                    pace.host.add(end - start)
                    if step is not None:
                        step.pace = pace
        if ledger.keep_next and mode == "train":
            ledger.keep_next = False
            reason = reason if reason in ("failed", "slow") else "event"
        if reason:
            step = step or Step(mode, number, start, end, calls, size, failure)
            step.kept = reason
            ledger.kept.append(step)

    def _discard(self, now: float) -> None:
        self.end_probes(None, now)
        self._drop_calls()

    def _drop_calls(self) -> None:
        for call in self.calls:
            if call.phase >= COMMUNICATION and call.outer is None:
                self._keep_lone(call)
        self._book_useful_time(counts=False)
        self._clear()

    def _keep_lone(self, call: Call) -> None:
        seconds = call.end - call.start
        worth_it = seconds >= MIN_LONE_SECONDS or call.phase == CHECKPOINT or call.failure is not None
        if worth_it and self.ledger.totals["train"].sampler.affords(seconds, 1, call.end):
            self.ledger.between.append(call)

    def _offer(self, now: float) -> None:
        self.offers += 1
        number = self.ledger.next_number("train")
        for probe in self.ledger.probes:
            if probe.due <= now and probe not in self.following:
                self.following.append(probe)
                if not attempt(probe.name, probe.begin, number, now):
                    self.following.pop()

    def end_probes(self, step: Step | None, now: float) -> None:
        while self.following:
            attempt(self.following[0].name, self.following[0].end, step, now)
            del self.following[0]
