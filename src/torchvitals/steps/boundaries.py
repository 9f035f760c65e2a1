"""Find the steps in one thread's calls.

* An optimizer call marks an update. The step closes at the next fetch, or where work resumed if the same optimizer
  steps again. With no loader it closes at the first forward after every optimizer has stepped.
* A fetched batch that goes forward with no backward is an eval step.
* Fetches are not steps, because frameworks fetch ahead. Batches wait in their `Feed` until a forward takes them.
"""

from typing import NamedTuple

from torchvitals.steps.calls import BACKWARD, DATA, NO_SIZE
from torchvitals.steps.failure import Failure
from torchvitals.steps.ledger import Ledger
from torchvitals.steps.open_step import OpenStep
from torchvitals.steps.phases import MAX_CALLS
from torchvitals.steps.sizes import MAX_PARTS, Fetched, Forward, size_of
from torchvitals.steps.tape import Feed

MAX_UNDECIDED = 64  # batches that may wait for one shared backward
STEPS_TO_LEARN = 16  # steps in a row with as many optimizers, before that number is trusted


class Batch(NamedTuple):
    first_call: int
    start: float
    end: float
    fetched: list[Fetched]  # one, or none with no loader
    forwards: list[Forward]


class StepFinder(OpenStep):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self.feed: Feed | None = None
        self.live_optimizers = 0  # 0 if unknown
        self._marked_modes: set[str] = set()
        self._usual_optimizers = 0  # how many stepped in the last step
        self._usual_for_steps = 0  # and in how many steps in a row

    def _clear(self) -> None:
        super()._clear()
        self.marked: str | None = None
        self.updated: list[int] = []  # by which optimizers
        self._parts: set[int] = set()  # and beginning with which parameters
        self.fed = self._backed = self._new_optimizer = False
        self._may_guess = True  # the size, from the model's inputs
        self._resumed: tuple[int, float] | None = None  # where work resumed after the latest update
        # What is known to belong to a train step.
        self._fetched: list[Fetched] = []
        self._forwards: list[Forward] = []
        self._backwards = 0
        self._undecided: list[Batch] = []
        # The batch under way: from its fetch, or from the backward before it.
        self._batch_at = (0, 0.0)
        self._forwarded = self._learning = False
        self.taken: Fetched | None = None
        self._inputs: list[Forward] = []

    @property
    def is_in_next_step(self) -> bool:
        """The open step is done, though not yet closed, and the work under way is the next one's."""
        return self._resumed is not None and not self.fed and self.live_optimizers <= len(self.updated)

    # Boundaries.

    def _begin(self, now: float) -> None:
        self._batch_at = (len(self.calls), now)
        self._open(now)

    def _before_compute(self, now: float) -> None:
        if self.current is None and not self.marked:
            if self._round_is_over():
                self._close("train", now)
            elif self.updated:
                self._resumed = self._resumed or (len(self.calls), now)
        if self.start is None:
            self._begin(now)

    def _optimizers_are_done(self) -> bool:
        learned = self._usual_for_steps >= STEPS_TO_LEARN
        return len(self.updated) >= (self._usual_optimizers if learned else self.live_optimizers or MAX_CALLS)

    def _round_is_over(self) -> bool:
        return bool(self.updated) and not self.fed and self._optimizers_are_done()

    def _split(self, now: float) -> None:
        """Close the step where work resumed after its update. That work is the start of the next."""
        if self._resumed is None:
            self._close("train", now)
            return
        index, time = self._resumed
        rest, inputs, taken = self.calls[index:], self._inputs, self.taken
        del self.calls[index:]
        self._close("train", time)
        self.start, self.calls, self._batch_at, self._inputs, self.taken = time, rest, (0, time), inputs, taken
        self._backwards = sum(call.phase == BACKWARD and not call.label for call in rest)
        self._backed, self._learning = self._backwards > 0, True
        self.fed = any(call.phase == DATA for call in rest)
        if taken is None:
            self._take_batch()
        self._forwarded = True

    def _settle(self, now: float, final: bool = False) -> None:
        """A new batch is coming; if `final`, from a new pass. Close whatever the last one amounted to."""
        if self.updated:
            self._close("train", now)
            return
        # A forward in training mode may yet get its backward, when losses are summed over batches.
        undecided = self._learning and not final and len(self._undecided) < MAX_UNDECIDED
        if self.taken is not None:
            self._undecided.append(Batch(*self._batch_at, now, [self.taken], self._inputs))
        if self._undecided and not undecided:
            batches, self._undecided = self._undecided, []
            self._book_evals(batches, len(self.calls), ends_probes=not self._backed)
            del self.calls[batches[0].first_call :]
        if self._backed or self._undecided:
            self._batch_at = (len(self.calls), now)
            self._forwarded, self._learning, self.taken, self._inputs = False, False, None, []
        else:
            self._discard(now)

    def _book_evals(self, batches: list[Batch], end_call: int, ends_probes: bool) -> None:
        if "eval" in self._marked_modes:
            return
        sized, size = None, NO_SIZE
        for index, (first_call, start, end, fetched, forwards) in enumerate(batches, 1):
            last = index == len(batches)
            calls = self.calls[first_call : end_call if last else batches[index].first_call]
            if sized != (fetched, forwards):
                sized, size = (fetched, forwards), size_of(fetched, forwards, 0, True)
            self._book("eval", start, end, calls, size, None, self.notable, self.compiled_at, last and ends_probes)

    def _close(
        self, mode: str, end: float, failure: Failure | None = None, stated: tuple[int | None, int | None] | None = None
    ) -> None:
        """`stated` are the samples and tokens that the job gave to its marker."""
        start = self.start
        if start is None or (mode in self._marked_modes and not self.marked):
            self._discard(end)
            return
        trained, optimizers = mode == "train" and failure is None, len(self.updated)
        if trained:
            if self.fed and self.feed is not None:
                self.ledger.loader_workers, self.feed.trains = self.feed.workers, True
            self._usual_for_steps = self._usual_for_steps + 1 if optimizers == self._usual_optimizers else 1
            self._usual_optimizers = optimizers
            if self._new_optimizer or not self.ledger.stretch.steps:
                self.ledger.consider_stretch({forward[0] for forward in self._forwards}, start)
        size = size_of(self._fetched, self._forwards, self._backwards, self._may_guess and optimizers <= 1)
        if stated is not None:
            samples, tokens = stated
            size = size if samples is None else (samples, *size[1:])
            size = size if tokens is None else (size[0], tokens, None, size[3], size[4])
        calls, notable, compiled_at = self.calls, self.notable, self.compiled_at
        self._clear()  # first: if the job's signal handler raises in what follows, the step must not count twice
        self._book_useful_time(trained)
        self._book(mode, start, end, calls, size, failure, notable, compiled_at, True)

    # Batches.

    def _take_batch(self) -> None:
        """At the first forward of a batch."""
        self._forwarded = True
        if (feed := self.feed) is not None and feed.batches:
            self.taken, self.fed = feed.batches.popleft(), True

    def _absorb_batches(self) -> None:
        """The batches so far belong to the open train step."""
        if self._undecided:
            for batch in self._undecided:
                self._absorb(batch.fetched[0], batch.forwards)
            self._undecided = []
        self._absorb(self.taken, self._inputs)
        self._forwarded, self.taken, self._inputs = False, None, []
        self._batch_at = (len(self.calls), self.since)

    def _absorb(self, fetched: Fetched | None, forwards: list[Forward]) -> None:
        if fetched is not None and len(self._fetched) < MAX_PARTS:
            self._fetched.append(fetched)
        if len(self._forwards) < MAX_PARTS:
            self._forwards += forwards
