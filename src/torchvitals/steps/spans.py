"""Build span trees from the steps and calls that were kept."""

from collections.abc import Callable, Iterator
from itertools import groupby

from torchvitals import names
from torchvitals.records import Event, Span, Value
from torchvitals.steps.calls import DATA, FORWARD, GC, INFERENCE, OPTIMIZER, Call, Step
from torchvitals.steps.failure import Failure

LONG_ROW = 16

WallTime = Callable[[float], float]


def step_span(step: Step, wall_time: WallTime) -> Span:
    attributes: dict[str, Value] = {names.STEP_NUMBER: step.number, names.MODE: step.mode, names.STEP_KEPT: step.kept}
    if samples := step.size[0]:
        attributes[names.BATCH_SIZE] = samples
    if step.device_seconds is not None:
        attributes[names.STEP_DEVICE_TIME] = sum(step.device_seconds)
        by_phase = zip(names.PHASES, step.device_seconds, strict=True)
        attributes |= {f"{names.STEP_DEVICE_TIME}.{phase}": seconds for phase, seconds in by_phase if seconds}
    root = Span(f"{step.mode}_step", wall_time(step.start), wall_time(step.end), attributes)
    _record(root, step.failure)
    for span in [*sorted(_call_spans(step.calls, wall_time), key=lambda span: span.start), *step.spans]:
        root.start, root.end = min(root.start, span.start), max(root.end, span.end)
        _place(root, span)
    return root


def _call_spans(calls: list[Call], wall_time: WallTime) -> Iterator[Span]:
    """A long row of like calls, as in a rollout or an unrolled RNN, is one span that says how many they were."""
    timed = [call for call in calls if call.end > call.start]  # not those inside a replayed graph
    own = (call for call in timed if call.phase != GC)  # a collection falls anywhere, and must not split a row
    for _, group in groupby(own, lambda call: (call.phase, call.label, call.outer, call.failure)):
        row = list(group)
        if len(row) < LONG_ROW:
            yield from (call_span(call, wall_time) for call in row)
        else:
            span = call_span(row[0], wall_time)
            span.end, span.attributes[names.CALLS] = wall_time(row[-1].end), len(row)
            yield span
    yield from (call_span(call, wall_time) for call in timed if call.phase == GC)


def call_span(call: Call, wall_time: WallTime) -> Span:
    phase = names.PHASES[call.phase]
    attributes: dict[str, Value] = {names.PHASE: phase}
    if call.phase == DATA and call.info is not None:
        attributes[names.BATCH_SIZE] = call.info
    elif call.phase in (FORWARD, INFERENCE) and call.info:
        attributes[names.INPUT_SHAPES] = [str(list(shape)) for shape in call.info]
    elif call.phase == OPTIMIZER:
        _, rate, skipped = call.info
        if rate is not None:
            attributes[names.LEARNING_RATE] = float(rate)
        if skipped:
            attributes[names.UPDATE_SKIPPED] = True
    name = f"{'dataloader' if call.phase == DATA else phase} {call.label}".rstrip()
    span = Span(name, wall_time(call.start), wall_time(call.end), attributes)
    _record(span, call.failure)
    return span


def phase_seconds(root: Span) -> dict[str, float]:
    """A step's exclusive time by phase."""
    seconds: dict[str, float] = {}

    def visit(span: Span, phase: str) -> None:
        inner = [child for child in span.children if names.PHASE in child.attributes]
        seconds[phase] = seconds.get(phase, 0.0) + max(0.0, span.seconds - sum(child.seconds for child in inner))
        for child in inner:
            visit(child, str(child.attributes[names.PHASE]))

    visit(root, "other")
    return seconds


def _place(parent: Span, span: Span) -> None:
    """Put `span` under the innermost call that holds it."""
    for child in reversed(parent.children):
        holds = child.start <= span.start and span.end <= child.end and span.start < child.end
        if holds and names.PHASE in child.attributes and names.MODULE_PATH not in child.attributes:
            _place(child, span)
            return
    parent.children.append(span)


def _record(span: Span, failure: Failure | None) -> None:
    if failure is None:
        return
    span.error = f"{failure.type}: {failure.message}"
    span.attributes[names.ERROR_TYPE] = failure.type
    details: dict[str, Value] = {
        "exception.type": failure.type,
        "exception.message": failure.message,
        "exception.stacktrace": failure.stack,
    }
    span.events.append(Event("exception", span.end, "", details))
