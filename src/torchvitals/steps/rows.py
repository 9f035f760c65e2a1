"""Find eval steps with no loader.

A row is the forwards that no backward can follow, between two train steps. Each time that a model comes round again is
a new batch. A row may also be a part of training, as a teacher's or a target network's forwards are. So it is
evaluation only if it is long, generates, or runs a model that trains, in eval mode or on a batch of another shape.
"""

from torchvitals.steps.boundaries import Batch, StepFinder
from torchvitals.steps.calls import FORWARD, Model
from torchvitals.steps.ledger import Ledger
from torchvitals.steps.sizes import Forward

MAX_TEACHER_BATCHES = 4
# Quick steps are booked together, which costs half as much.
AT_ONCE, AT_ONCE_SECONDS = 64, 0.005


class RowFinder(StepFinder):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._row: list[tuple[int, float, Forward]] = []  # not yet booked; each with its call's index and start
        self._in_batch: list[Model] = []  # the models of the row's latest batch
        self._repeats = 0  # since a batch was last booked
        self._is_long = False
        self._evaluated: set[Model] = set()  # not empty once the row is known to be evaluation

    def _is_between_steps(self) -> bool:
        if self.current is not None or self.marked:
            return False
        batch_waits = self.fed and self.feed is not None and self.feed.batches
        return bool(self._row or self.updated or not (batch_waits or self._forwarded or self._backed))

    def _join_row(self, now: float, forward: Forward) -> None:
        model, training = forward[0], forward[4]
        if self._may_wait(now, forward):
            self._row.append((len(self.calls), now, forward))
            return
        if self._round_is_over() and not self._row:
            self._close("train", now)
        sure = model.generates or (model.shapes is not None and not training)
        again, succeeds = model in self._in_batch, self._is_successor(model)
        if again or succeeds or model.generates or (sure and not self._evaluated):
            self.ledger.is_job |= again or bool(model.generates)  # a launcher may try its model once
            self._repeats += 1
            if sure or succeeds or model in self._evaluated or self._repeats >= MAX_TEACHER_BATCHES:
                self._evaluated.update(forward[0] for _, _, forward in self._row)
                self._is_long, self._repeats = self._is_long or again, 0
                self._close_row(len(self._row), now)
            self._in_batch = []
        if sure:
            self._evaluated.add(model)
        if self.start is None:
            self._begin(now)
        self._row.append((len(self.calls), now, forward))
        self._in_batch.append(model)

    def _may_wait(self, now: float, forward: Forward) -> bool:
        """The same model has come round again, in a row that is known to be evaluation."""
        row = self._row
        if not (self._is_long and 0 < len(row) < AT_ONCE and now - row[0][1] < AT_ONCE_SECONDS):
            return False
        plain = not (forward[0].generates or forward[6] or self.following or self.notable)
        return plain and self._in_batch == [forward[0]] and forward[0] in self._evaluated

    def _is_successor(self, model: Model) -> bool:
        """A long row may go on with another model of the same class, as when the best one is loaded for a test."""
        is_new = self._is_long and model not in self._evaluated
        return is_new and any(model.label == other.label for other in self._in_batch if other in self._evaluated)

    def _end_row(self, now: float, trains: bool, backward: bool = False) -> None:
        """If a train step `trains` on from here, the end of the row may be the start of that."""
        row = self._row
        through_last = backward and bool(self.calls) and self.calls[-1].phase == FORWARD  # it trains in eval mode
        earlier = row[: -len(self._in_batch)] if through_last else row
        cut = max((index for index, (_, _, forward) in enumerate(earlier, 1) if self._evaluates(forward)), default=0)
        if not trains and (cut or not self.updated):
            cut = len(row)
        if cut:
            self._close_row(cut, now)
        else:
            self._inputs += [forward for _, _, forward in row]
            if self.updated:
                self._resumed = self._resumed or row[0][:2]
        self._forget_row()

    def _forget_row(self) -> None:
        self._row, self._in_batch, self._repeats, self._is_long, self._evaluated = [], [], 0, False, set()

    def _evaluates(self, forward: Forward) -> bool:
        model, shapes, training = forward[0], forward[1], forward[4]
        if model in self._evaluated:
            return True
        return model.shapes is not None and (not training or shapes[:1] != model.shapes[:1])

    def _close_row(self, cut: int, now: float) -> None:
        """Book the first `cut` forwards as eval steps. The others start the next step."""
        row, calls, self._row = self._row, self.calls, []
        first_call, began = row[0][:2] if row else (len(calls), now)
        end_call, end = row[cut][:2] if cut < len(row) else (len(calls), now)
        if self.updated:
            self.calls = calls[:first_call]
            self._close("train", began)
        batches = _batches(row[:cut], end)
        if batches and cut == len(row) and (row[-1][2][0].generates or row[-1][2][6]):
            batches[-1] = batches[-1]._replace(end=self.since)  # a server's wait for a request is no part of a step
        self.calls = calls
        self._book_evals(batches, end_call, ends_probes=len(batches) == 1 and cut == len(row))
        self.calls = [] if self.start is None else calls[:first_call]
        if cut == len(row):
            self._discard(now)
        else:
            self._drop_calls()  # probes go on into that step
            self.start, self.calls, self._batch_at = end, calls[end_call:], (0, end)
            self._inputs = [forward for _, _, forward in row[cut:]]


def _batches(row: list[tuple[int, float, Forward]], end: float) -> list[Batch]:
    batches: list[tuple[int, float, list[Forward]]] = []
    models: list[Model] = []
    for index, start, forward in row:
        if not batches or forward[0] in models:
            batches.append((index, start, []))
            models = []
        models.append(forward[0])
        batches[-1][2].append(forward)
    ends = [start for _, start, _ in batches[1:]] + [end]
    return [Batch(index, start, until, [], group) for (index, start, group), until in zip(batches, ends, strict=False)]
