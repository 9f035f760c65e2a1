"""One optimizer: what the training thread notes of it, and the rules that another thread feeds from that."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from math import isfinite
from typing import Any

from torchvitals.budget import Budget
from torchvitals.health import modules
from torchvitals.health.bugs import Bugs, Inspection, bug
from torchvitals.health.diverging import Diverging
from torchvitals.health.inspector import Inspector, all_weights, next_inspection
from torchvitals.health.nonfinite import Nonfinite
from torchvitals.health.replicas import fingerprint
from torchvitals.health.scalars import Later, Reading, Scalars, local, number
from torchvitals.health.updates import Facts, Updates
from torchvitals.hooks import alive
from torchvitals.monitor import Job
from torchvitals.records import Finding

FIELDS = 7  # of an update: the numbers asked of the GPU so far, and a column of `Updates` each
MAX_WAITING = 20_000 * FIELDS
_NAMES_FROM = 20  # the first update at which suspects are looked for
_OFTEN = 32  # updates between inspections, while they fit in this share of the time
_SHARE, _BURST_SECONDS = 0.0002, 0.03
_BATCHES = 3  # in a fingerprint
_MAX_ANCHORS = 256


class Track:
    def __init__(self, job: Job, scalars: Scalars, optimizer: Any, from_start: bool) -> None:
        """`optimizer` is None in a job that updates its weights by hand. Ranks count alike only `from_start`."""
        self._in_step = from_start and "PostLocalSGD" not in type(optimizer).__name__
        self.facts, self.count, self.due = Facts(), 0, 1
        self.optimizer: Callable[[], Any] = weakref.ref(optimizer) if optimizer is not None else lambda: None
        self.sentinel: Callable[[], Any] = lambda: None  # a weight that any bad gradient reaches
        # Flat, since a tuple for each update would set off the job's garbage collections.
        self.numbers: deque[Any] = deque()
        self.inspector = Inspector(scalars)
        self.nonfinite, self.diverging, self.bugs = Nonfinite(self.facts), Diverging(self.facts), Bugs()
        self.fingerprints: dict[tuple[str, str], int] = {}  # by what it is of, and the process group
        self.is_open = False  # the update before this one was inspected
        self.group: str | None = None  # of its DDP model, while it waits for a batch to fingerprint
        self._job, self._scalars = job, scalars
        self._later: deque[tuple[int, Callable[[], None]]] = deque(maxlen=64)
        self._visit: modules.Visit | None = None
        self._scheduled, self._refusals, self._budget = 1, 0, Budget(_SHARE, _BURST_SECONDS)
        self._wants_trace, self._traced_at = False, 0
        self._batches: deque[tuple[float | None, ...]] = deque(maxlen=_BATCHES)
        self._eval_mode: Finding | None = None

    # On the training thread.

    def inspect(self, optimizer: Any) -> None:
        """After an update that is `due`. Those on the schedule are always inspected, and others within a budget."""
        on_schedule, was_open, self.is_open = self.count >= self._scheduled, self.is_open, False
        self._scheduled = next_inspection(self.count)
        self.due = min(self._scheduled, self.count + _OFTEN)
        if on_schedule or was_open or self._wants_trace or self._budget.allows():
            with self._budget.spending():
                self._inspect(optimizer, on_schedule, was_open)
        else:
            self._refusals += 1
            self.due = min(self._scheduled, self.count + _OFTEN * min(self._refusals, _OFTEN))

    def trace(self) -> None:
        """Follow the next step from module to module, to see where a NaN arises. On any thread."""
        if self.count >= 2 * self._traced_at:
            self._wants_trace, self._traced_at, self.due = True, self.count, 0

    def fingerprint_batch(self, checksums: list[Reading]) -> None:
        group, self.group = self.group, None
        if group is not None and checksums:
            self._when_read(partial(self._add_batch, group, self.count, checksums))

    def note_eval_mode(self, model: Any, optimizer: Any, since: int) -> None:
        """`model` has trained before, and has now been in eval mode for some updates."""
        owned = set(map(id, all_weights(optimizer)))
        parts = list(modules.named(model))
        trains = any(id(w) in owned and w.grad is not None for _, part in parts for w in modules.weights(part))
        affected = [path for path, part in parts if not part.training and _depends_on_mode(part)]
        if trains and affected and self._eval_mode is None:
            step, more = self.facts.step_of(since), f" and {len(affected) - 3} more" * (len(affected) > 3)
            summary = (
                f"{type(model).__name__} has been training in eval mode since step {step:,}, so its dropout is off "
            )
            summary += f"or its batch norm fixed: {', '.join(affected[:3])}{more}."
            advice = "Call model.train() after each validation."
            self._eval_mode = bug("eval_mode", "warning", summary, advice, self.facts.place, step, affected[0])

    def _inspect(self, optimizer: Any, on_schedule: bool, was_open: bool) -> None:
        facts, step, self._refusals = self.facts, self._job.activity().step, 0
        del facts.anchors[1 : 1 + (len(facts.anchors) >= _MAX_ANCHORS)]
        facts.anchors.append((self.count, step))
        facts.fed |= bool(alive.iterators.facts)
        facts.place = facts.place or modules.users_line()
        if optimizer is not None:
            weights = self.inspector.look(optimizer)
            if was_open:
                self._close_inspection(self.count - 1, step)
            if on_schedule or self._wants_trace or not was_open:
                self._open_inspection(optimizer, weights, step, on_schedule)

    def _open_inspection(self, optimizer: Any, weights: list[Any], step: int, on_schedule: bool) -> None:
        update = self.count
        vectors = (weight for weight in weights[:64] if weight.dim() == 1 and weight.grad is not None)
        if (sentinel := next(vectors, weights[0] if weights else None)) is not None and local(sentinel) is not None:
            self.sentinel = weakref.ref(sentinel)
        rates = [group.get("lr") for group in optimizer.param_groups]
        rate = max(rates) if rates and all(isinstance(rate, int | float) for rate in rates) else None
        checksums, suspects = self.inspector.inspect(optimizer, weights, update >= _NAMES_FROM)
        self._when_read(
            lambda: self.bugs.inspected(Inspection(update, step, rate, tuple(map(number, checksums)), suspects))
        )
        if on_schedule and self._in_step and (found := self.inspector.replicas(weights)):
            self.group = found[0]
            self._when_read(partial(self._set_fingerprint, "weights", found[0], update, found[1]))
        traces, self._wants_trace = self._wants_trace, False
        if traces or (self.inspector.wants_visit and update >= 8):
            self._visit = modules.Visit(self._scalars if traces else None)
        self.is_open, self.due = True, update + 1

    def _close_inspection(self, update: int, step: int) -> None:
        leftovers = self.inspector.leftovers()
        self._when_read(lambda: self.bugs.leftovers(update, step, [list(map(number, sizes)) for sizes in leftovers]))
        visit, self._visit = self._visit, None
        if visit is not None and visit.end():
            self.inspector.in_graph = visit.in_graph or {0}
            if visit.inputs:
                self._when_read(
                    partial(self._name_module, update, visit, {id(part): path for path, part in modules.named()})
                )

    def _when_read(self, action: Callable[[], None]) -> None:
        self._later.append((self._scalars.asked, action))

    # On the monitor's thread.

    def take(self, most: int) -> Updates | None:
        """The first updates whose numbers have all arrived."""
        collected, numbers = self._scalars.collected, self.numbers
        while self._later and self._later[0][0] <= collected:
            self._later.popleft()[1]()
        count = min(len(numbers) // FIELDS, most)
        flat = [numbers.popleft() for _ in range(count * FIELDS)]
        ready = FIELDS * sum(asked <= collected for asked in flat[::FIELDS]) if self._scalars.asked else len(flat)
        numbers.extendleft(reversed(flat[ready:]))
        if not ready:
            return None
        if self._scalars.asked:
            flat = [number(value) if type(value) is Later else value for value in flat[:ready]]
        updates = Updates(*(flat[column::FIELDS] for column in range(1, FIELDS)))
        if updates.scales[-1] is None:
            return updates
        return updates._replace(losses=list(map(_unscaled, updates.losses, updates.scales)))

    def findings(self) -> Iterator[Finding]:
        if broken := self.nonfinite.finding():
            yield broken
        yield from filter(None, (self.diverging.finding(), self._eval_mode))
        # Weights that are NaN, or whose updates are skipped, do not change either.
        yield from (each for each in self.bugs.findings(self.facts.place) if not broken or each.cause != "frozen")

    def _set_fingerprint(self, of: str, group: str, update: int, checksums: list[Any]) -> None:
        values = list(map(number, checksums))
        if values and None not in values:
            self.fingerprints[of, group] = fingerprint(update, values)

    def _add_batch(self, group: str, update: int, checksums: list[Reading]) -> None:
        self._batches.append(tuple(map(number, checksums)))
        # An input that never varies says nothing.
        if len(set(self._batches)) == _BATCHES and all(None not in batch for batch in self._batches):
            self._set_fingerprint("batches", group, update, list(self._batches))

    def _name_module(self, update: int, visit: modules.Visit, paths: dict[int, str]) -> None:
        bad = (before for before, total in visit.inputs if not isfinite(number(total) or 0.0))
        self.facts.first_bad_output = update, paths.get(next(bad, 0))


def _unscaled(loss: float | None, scale: float | None) -> float | None:
    if loss is None or scale is None or not isfinite(loss):
        return loss
    return loss / scale if scale > 0 else None


def _depends_on_mode(module: Any) -> bool:
    kinds, own = " ".join(kind.__name__ for kind in type(module).__mro__), vars(module)
    if "_BatchNorm" in kinds:
        return bool(own.get("track_running_stats"))
    rate = own.get("p") if "_DropoutNd" in kinds else own.get("dropout", own.get("drop_prob"))
    return isinstance(rate, float) and rate > 0
