"""Findings as `torch.finding` events, and back."""

from dataclasses import replace

from torchvitals import names
from torchvitals.records import Event, Finding, Location, Severity, Value

_ADVICE = "torch.finding.advice"
_EVIDENCE = "torch.finding.evidence"
_COST = "torch.finding.cost"
_CAUSE = "torch.finding.cause"
_STEP = "torch.finding.step"
_CODE = ("code.file.path", "code.line.number", "code.function.name")


def finding_event(finding: Finding, time: float) -> Event:
    attributes: dict[str, Value | None] = {
        names.FINDING_KIND: finding.kind,
        names.FINDING_SEVERITY: finding.severity,
        _ADVICE: finding.advice,
        _EVIDENCE: list(finding.evidence) or None,
        _COST: finding.cost_seconds,
        _CAUSE: finding.cause,
        _STEP: finding.step,
        names.MODULE_PATH: finding.module,
    }
    if place := finding.location:
        attributes |= zip(_CODE, (place.file, place.line, place.function), strict=True)
    known = {key: value for key, value in attributes.items() if value is not None}
    return Event(names.FINDING_EVENT, time, finding.summary, known, finding.severity)


def update_event(finding: Finding, time: float, state: str) -> Event:
    event = finding_event(finding, time)
    return replace(event, name=names.FINDING_UPDATE_EVENT, attributes=event.attributes | {names.FINDING_STATE: state})


def finding_from(event: Event, rank: int | None) -> Finding:
    get = event.attributes.get
    evidence, cost, module, cause = get(_EVIDENCE), get(_COST), get(names.MODULE_PATH), get(_CAUSE)
    file, line, function = map(get, _CODE)
    severities: dict[object, Severity] = {"info": "info", "warning": "warning", "critical": "critical"}
    return Finding(
        kind=str(get(names.FINDING_KIND, "")),
        severity=severities.get(str(get(names.FINDING_SEVERITY)), event.severity),
        summary=event.body,
        advice=str(get(_ADVICE, "")),
        evidence=tuple(map(str, evidence)) if isinstance(evidence, (list, tuple)) else (),
        cost_seconds=float(cost) if isinstance(cost, (int, float)) else None,
        rank=rank,
        module=None if module is None else str(module),
        cause=None if cause is None else str(cause),
        location=Location(str(file), line, str(function)) if isinstance(line, int) else None,
        step=step if isinstance(step := get(_STEP), int) else None,
    )
