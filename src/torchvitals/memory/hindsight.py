"""Judge a forecast that was made live, which may have come true, lapsed, or been about someone else."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from torchvitals import names
from torchvitals.memory.forecast import ALERT
from torchvitals.records import Finding, Process, Scalar

_FUTURE = re.compile(r" (?:may run out|will run out in about [^:]*): ")


def time_to_oom(process: Process, pool: Mapping[str, Scalar]) -> float | None:
    """For a job that is running. The host's pool may be the whole machine, whose growth is no forecast for the job."""
    eta = process.last.value(names.OOM_ETA, pool) if process.state == "running" else None
    if eta is None or pool.get(names.POOL) != "host" or (process.last.value(names.OOM_RISK, pool) or 0.0) >= ALERT:
        return eta
    growing = list(takewhile(lambda shot: shot.value(names.OOM_ETA, pool) is not None, reversed(process.snapshots)))
    before = process.snapshots[-min(len(growing) + 3, len(process.snapshots))]
    own, whole = (
        (process.last.value(metric, where) or 0.0) - (before.value(metric, where) or 0.0)
        for metric, where in ((names.TREE_MEMORY, {}), (names.MEMORY_USAGE, pool))
    )
    return eta if own > whole / 4 else None


def settle(recorded: Sequence[Finding], processes: Sequence[Process]) -> list[Finding]:
    ran_out = any(f.kind == "oom" for f in recorded)
    running = [process for process in processes if process.state == "running"]
    settled = []
    for finding in recorded:
        holds = any(p.last.value(names.FINDING_ACTIVE, {names.FINDING_KIND: finding.kind}) for p in running)
        if finding.kind in ("oom_risk", "memory_leak") and (ran_out or not holds):
            finding = replace(finding, evidence=tuple(e for e in finding.evidence if not e.startswith("at this rate")))
            if _FUTURE.search(finding.summary):
                past = " was seen to be running out beforehand: " if ran_out else " came close to running out: "
                summary = _FUTURE.sub(past, finding.summary, count=1)
                finding = replace(finding, summary=summary, severity="info" if ran_out else "warning")
        settled.append(finding)
    return settled
