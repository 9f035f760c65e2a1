"""Turn the findings that hold into events, when they change, and into `torch.finding.active`."""

from collections.abc import Iterable, Iterator

from torchvitals import names
from torchvitals.findings.events import update_event
from torchvitals.records import Event, Finding, Point

UPDATE_SECONDS = 240.0


class ActiveFindings:
    def __init__(self, kinds: Iterable[str]) -> None:
        self._labels = {kind: {names.FINDING_KIND: kind} for kind in kinds}
        self._holding: dict[tuple[str, str | None, str, bool], Finding] = {}
        self._told: dict[tuple[str, str | None], tuple[Finding, float]] = {}  # the warnings, and when last

    def update(self, findings: Iterable[Finding]) -> tuple[list[Finding], bool]:
        """Returns those that are new, and whether anything changed."""
        before = self._holding
        self._holding = {(f.kind, f.cause, f.severity, f.location is None): f for f in findings}
        raised = [finding for key, finding in self._holding.items() if key not in before]
        return raised, before.keys() != self._holding.keys()

    def updates(self, now: float, ended: bool) -> Iterator[Event]:
        """So that a log store knows, from its last few minutes, which warnings hold and with what figures."""
        holding = {(f.kind, f.cause): f for f in self._holding.values() if f.severity != "info"}
        for key in self._told.keys() - holding.keys():
            yield update_event(self._told.pop(key)[0], now, "passed")
        for key, finding in holding.items():
            told_at = self._told[key][1] if key in self._told else now
            if ended or now - told_at >= UPDATE_SECONDS:
                yield update_event(finding, told_at := now, "ended" if ended else "holds")
            self._told[key] = finding, told_at

    def points(self, ended: bool) -> Iterator[Point]:
        """A run that has ended cleanly has nothing left to act on."""
        active = set() if ended else {kind for kind, _, severity, _ in self._holding if severity != "info"}
        return (Point(names.FINDING_ACTIVE, int(kind in active), labels) for kind, labels in self._labels.items())
