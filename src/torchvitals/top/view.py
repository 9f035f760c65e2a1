"""What `top` shows, as lines of text with a style each."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from torchvitals import names
from torchvitals.diagnosis import diagnose
from torchvitals.findings.events import finding_from
from torchvitals.findings.ranking import ranked
from torchvitals.findings.window import Interval, steady
from torchvitals.health import curve
from torchvitals.memory.hindsight import time_to_oom
from torchvitals.records import Finding, Point, Process, Run
from torchvitals.report import words
from torchvitals.text import format_bytes, format_seconds, printable

_BLOCKS = "▁▂▃▄▅▆▇█"
_STYLES = {"critical": "bold red", "warning": "bold yellow"}
_RECENT_SECONDS = 30.0
_LABEL, _FIGURE = 11, 12
_WAITS = ("data", "communication")
_POOLS = {"device": "GPU memory", "host": "Host memory"}

Line = tuple[str, str]


class View(NamedTuple):
    head: list[Line]
    ranks: list[Line]  # a heading, and then a row for each, those at fault first


def view(run: Run, now: float, width: int) -> View:
    if not run.processes:
        return View([(f"Waiting for the first figures of run {printable(run.id)}", "bold")], [])
    found = _holding(run, now)
    head = [*_title(run, now), *_verdict(run, found, width), ("", ""), *_trends(run, width), *_memory(run)]
    return View([*head, ("", "")], list(_ranks(run, found, now)))


def _holding(run: Run, now: float) -> list[Finding]:
    """The job has judged a longer past than is read here, so its latest word on each finding stands."""
    latest: dict[object, tuple[Finding, bool]] = {}
    for process in run.processes:
        for event in process.events:
            if event.name in (names.FINDING_EVENT, names.FINDING_UPDATE_EVENT):
                finding = finding_from(event, process.rank)
                holds = event.attributes.get(names.FINDING_STATE) != "passed"
                latest[process.rank, finding.kind, finding.cause] = finding, holds
    recorded = [finding for finding, holds in latest.values() if holds]
    found = [finding for finding in diagnose(run, recorded, now) if finding.severity != "info"]
    kinds = {finding.kind for finding in found}
    active = {
        kind for p in run.processes for kind, on in p.last.by(names.FINDING_ACTIVE, names.FINDING_KIND).items() if on
    }
    return ranked(found + [f for f in recorded if f.kind in active - kinds - {"stall"} and f.severity != "info"], ())


def _title(run: Run, now: float) -> Iterator[Line]:
    first, states = run.processes[0], {process.state for process in run.processes}
    state = "running" if "running" in states else min(states, key=lambda name: (name == "finished", name))
    seconds = (now if state == "running" else max(process.last.time for process in run.processes)) - first.start
    attempt = f", attempt {first.attempt}" * (first.attempt > 0)
    yield printable(f"{first.resource.get('service.name', '')}, run {run.id}{attempt}"), "bold"
    parts = [f"{state.capitalize()} {'for' if state == 'running' else 'after'} {format_seconds(seconds)}"]
    mode = "train" if first.last.steps() or not first.last.steps("eval") else "eval"
    parts.append(f"{first.last.steps(mode):,} {mode} steps")
    if ages := [age for process in run.processes if (age := process.step_age(now)) is not None]:
        parts.append(f"the last on record {format_seconds(max(ages))} ago")
    yield ", ".join(parts), ""


def _verdict(run: Run, found: Sequence[Finding], width: int) -> Iterator[Line]:
    if not found:
        judged = any(map(steady, run.processes))
        yield ("No problem found in the recent steps", "bold green") if judged else ("Too few steps to judge", "bold")
        return
    first, others = found[0], ", ".join(dict.fromkeys(map(words.title, found[1:])))
    yield (
        printable(f"{first.severity.upper()}, {words.title(first)}") + f"; also {others}" * bool(others),
        _STYLES[first.severity],
    )
    for label, text, most in (("  ", first.summary, 3), ("  Try: ", first.advice, 2)):
        yield from ((line, "") for line in words.wrap(label, text, width=width, most_lines=most))


def _trends(run: Run, width: int) -> Iterator[Line]:
    first = run.processes[0]
    mode = {names.MODE: "train" if first.last.steps() else "eval"}
    # From one step count to the next, so that a step that is longer than the gap between snapshots has one point.
    edges = {shot.value(names.STEPS, mode): shot for shot in reversed(first.snapshots) if shot.step_durations}
    parts = [Interval(*pair) for pair in pairwise(reversed(edges.values())) if pair[1].time > pair[0].time]

    def step_seconds(part: Interval) -> float | None:
        before, after = (shot.step_durations.get(mode[names.MODE]) for shot in (part.first, part.last))
        if not before or not after or after.total <= before.total:
            return None
        return (after.seconds - before.seconds) / (after.total - before.total)

    yield from _sparkline("Step time", list(map(step_seconds, parts)), format_seconds, width)
    for metric, unit in ((names.TOKENS, "Tokens/s"), (names.SAMPLES, "Samples/s"), (names.STEPS, "Steps/s")):
        if own := first.last.value(metric, mode):
            ranks = 1 if metric == names.STEPS else sum(p.last.value(metric, mode) or 0 for p in run.processes) / own
            rates = [(part.grown(metric, mode) or 0) / part.seconds * ranks for part in parts]
            yield from _sparkline(unit, rates, words.count, width)
            break
    losses = [loss for _, loss in curve.read(first.folder).get("loss", ())]
    yield from _sparkline("Loss", losses, "{:.4g}".format, width, from_zero=False)
    yield from _sparkline("MFU", [shot.value(names.MFU) for shot in first.snapshots], words.share, width)
    recent = _recent(first)
    phases = recent.device_phases if any(recent.device_phases.values()) else recent.phases
    if total := sum(phases.values()):
        largest = sorted(phases.items(), key=lambda item: -item[1])[:5]
        text = ", ".join(
            f"{phase} {words.share(seconds / total)}" for phase, seconds in largest if seconds > total / 100
        )
        yield f"{'Phases' if phases is recent.phases else 'GPU phases':<{_LABEL + 1}}{text}", ""


def _recent(process: Process) -> Interval:
    since = process.last.time - _RECENT_SECONDS
    return Interval(
        next((s for s in reversed(process.snapshots) if s.time <= since), process.snapshots[0]), process.last
    )


def _sparkline(
    label: str, values: Sequence[float | None], show: Callable[[float], str], width: int, from_zero: bool = True
) -> Iterator[Line]:
    room = max(1, width - _LABEL - _FIGURE - 2)
    stride = max(1, -(-len(values) // room))
    points = [curve.mean(values[start : start + stride]) for start in range(0, len(values), stride)]
    if known := [point for point in points if point is not None]:
        low = 0.0 if from_zero else min(known)
        span = max(known) - low or math.inf
        bars = "".join(" " if point is None else _BLOCKS[round((point - low) / span * 7)] for point in points)
        yield f"{label:<{_LABEL}}{'-' if values[-1] is None else show(values[-1]):>{_FIGURE}}  {bars}", ""


def _memory(run: Run) -> Iterator[Line]:
    """Of each pool, that of the rank which is closest to running out."""
    for pool, label in _POOLS.items():
        pools = [(p, point) for p in run.processes for point in p.last.series(names.MEMORY_USAGE, {names.POOL: pool})]
        if pools:
            process, (_, used, where) = max(pools, key=lambda pair: (_risk(*pair), pair[1].value))
            limit, eta = process.last.value(names.MEMORY_LIMIT, where) or used, time_to_oom(process, where)
            text = f"{format_bytes(used)} of {format_bytes(limit)}"
            text += f" on rank {process.rank}" * (len(run.processes) > 1)
            text += "" if eta is None else f", runs out in {format_seconds(eta)}"
            filled = round(10 * min(1.0, used / limit)) if limit else 0
            yield f"{label:<{_LABEL + 1}}{'█' * filled:░<10}  {text}", "" if eta is None else "yellow"


def _risk(process: Process, pool: Point) -> float:
    return process.last.value(names.OOM_RISK, pool.attributes) or 0.0


def _ranks(run: Run, found: Sequence[Finding], now: float) -> Iterator[Line]:
    def row(*cells: str) -> str:
        return "{:>4} {:<12} {:<11}{:>10}{:>10}{:>6}{:>6}{:>10}{:>8}".format(*cells)

    yield row("Rank", "host", "state", "steps", "last step", "data", "comm.", "memory", "GPU"), "bold"
    blamed = {rank for finding in found[:1] for rank in finding.ranks} if len(run.processes) > 1 else set()
    for process in sorted(run.processes, key=lambda process: process.rank not in blamed):
        last, recent, age = process.last, _recent(process), process.step_age(now)
        phases = recent.device_phases if any(recent.device_phases.values()) else recent.phases
        waits = [words.share(phases.get(p, 0) / sum(phases.values())) if any(phases.values()) else "" for p in _WAITS]
        memory = last.value(names.RESERVED) or last.value(names.TREE_MEMORY) or last.value(names.PROCESS_MEMORY)
        busy = [point.value for point in last.series(names.GPU_UTILIZATION)]
        cells = (
            *(str(process.rank), words.shorten(str(process.resource.get("host.name", "")), 12), process.state),
            *(f"{last.steps():,}", "" if age is None else format_seconds(age), *waits),
            *(format_bytes(memory) if memory else "", words.share(fmean(busy)) if busy else ""),
        )
        yield row(*cells), _STYLES[found[0].severity] if process.rank in blamed else ""
