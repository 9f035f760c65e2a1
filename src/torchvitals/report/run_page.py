"""A run as one offline HTML page."""

import heapq
from dataclasses import asdict, replace
from datetime import datetime, timezone
from typing import Any, NamedTuple

from torchvitals import names
from torchvitals.modules.costs import memory_advice
from torchvitals.records import Event, Process, Run, Span
from torchvitals.report import flame, page, words
from torchvitals.report.charts import Chart, Clock
from torchvitals.report.load_charts import cpu_charts, gpu_charts, process_charts
from torchvitals.report.memory_charts import memory_charts
from torchvitals.report.module_tree import module_tree
from torchvitals.report.resources import peak_host_bytes
from torchvitals.report.step_timelines import timeline
from torchvitals.report.summary import Summary, finite, latest_attempt, profile_of
from torchvitals.report.throughput import step_seconds
from torchvitals.report.time_charts import time_charts
from torchvitals.report.value_charts import value_charts
from torchvitals.runs.reader import failed_steps, kept_steps, slowest_steps
from torchvitals.text import format_bytes, format_seconds
from torchvitals.version import __version__

_SLOWEST_STEPS = 8
_FAILED_RANKS = 4
_CAUGHT = 4
_EVENTS = 40
_TABLES = (names.DETAIL_EVENT, names.LINES_EVENT, names.CHECKPOINT_EVENT, names.SETUP_EVENT, names.FINDING_UPDATE_EVENT)


class Rank(NamedTuple):
    number: int
    host: str
    state: str
    steps: int
    step_seconds: float | None
    phases: dict[str, float]
    seconds: float
    peak_host_bytes: int | None
    peak_device_bytes: float | None


def render(run: Run, summary: Summary, captures_page: str | None = None) -> str:
    clock = Clock(run.processes)
    charts = {
        "time": time_charts(clock) if summary.training else [],
        "values": value_charts(run.processes, summary.findings),
        "memory": memory_charts(clock) + cpu_charts(clock),
        "gpu": gpu_charts(clock),
        "processes": process_charts(clock),
    }
    blamed = {finding.module for finding in summary.findings}
    data = {
        "seconds": clock.end,
        "charts": {section: [_chart_json(chart) for chart in found] for section, found in charts.items()},
        "modules": module_tree(summary.modules, blamed) if summary.modules else None,
    }
    failures = _failed_steps(run)
    slowest = [step for step in slowest_steps(run, _SLOWEST_STEPS) if step not in failures]
    return page.render(
        "run/page.html",
        summary=summary,
        words=words,
        version=__version__,
        started=datetime.fromtimestamp(summary.start, timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
        machine=_machine(run),
        charts=charts,
        data=finite(data),
        ranks=[_rank(process) for process in latest_attempt(run)] if summary.ranks > 1 else [],
        advice=memory_advice(summary.modules),
        timelines=[timeline(rank, root) for rank, root in failures + slowest],
        failures=failures,
        sample_note=_sample_note(run, slowest),
        flame=flame.boxes(profile_of(run, summary.phases)),
        events=_events(run),
        captures_page=captures_page,
    )


def _chart_json(chart: Chart) -> dict[str, Any]:
    # Full precision would make the file three times the size.
    for line in chart.lines:
        line.points = [(round(time, 3), value and float(f"{value:.5g}")) for time, value in line.points]
    return asdict(chart)


def _failed_steps(run: Run) -> list[tuple[int, Span]]:
    """The step that each of the first ranks to fail ended in, and the latest of those whose error the script caught."""
    failed = sorted((p for p in run.processes if p.state == "failed"), key=lambda process: process.last.time)
    fatal, caught = [], []
    for process in failed[:_FAILED_RANKS]:  # the later ones only lost their peers
        last = max(kept_steps(replace(run, processes=[process])), key=lambda step: step[1].end, default=None)
        fatal += [last] if last and last[1].error else []
    for rank, root in failed_steps(run):
        owner = next((p for p in failed if p.rank == rank and p.start <= root.end <= p.last.time + 1), None)
        if owner is None or owner.last.steps() >= int(str(root.attributes[names.STEP_NUMBER])):
            caught.append((rank, root))
    return fatal + [step for step in heapq.nlargest(_CAUGHT, caught, lambda step: step[1].end) if step not in fatal]


def _sample_note(run: Run, slowest: list[tuple[int, Span]]) -> str:
    """Every step is in the histogram, but few have spans."""
    histograms = [each for process in run.processes for each in process.last.step_durations.values()]
    note = "These are the slowest of a sample: only some steps get spans."
    shortest = min((root.seconds for _, root in slowest), default=0.0)
    for index, bound in enumerate(names.STEP_BUCKETS):
        over = sum(sum(histogram.buckets[index + 1 :]) for histogram in histograms)
        if bound >= shortest and over > sum(root.seconds > bound for _, root in slowest):
            longest = format_seconds(max(histogram.longest for histogram in histograms))
            return f"{note} Of all steps, {over:,} took over {format_seconds(bound)}, and the longest {longest}."
    return note


def _rank(process: Process) -> Rank:
    last = process.last
    phases = last.by(names.PHASE_TIME, names.PHASE)
    return Rank(
        number=process.rank,
        host=str(process.resource.get("host.name", "")),
        state=process.state,
        steps=last.steps(),
        step_seconds=step_seconds([process], "mean").get("train"),
        phases={phase: phases[phase] for phase in names.PHASES if phase in phases},
        seconds=sum(phases.values()),
        peak_host_bytes=peak_host_bytes([process]),
        peak_device_bytes=max((point.value for point in last.series(names.ALLOCATOR_PEAK)), default=None),
    )


def _machine(run: Run) -> list[str]:
    """A few words each on where the run ran, as far as it recorded that."""
    resource = run.processes[-1].resource
    hosts = {str(host) for process in run.processes if (host := process.resource.get("host.name"))}
    facts = [f"{len(hosts)} machines"] if len(hosts) > 1 else list(hosts)
    if cores := resource.get(names.HOST_CORES):
        facts.append(f"{cores} cores")
    for key, wording in ((names.HOST_MEMORY, "{} of memory"), (names.HOST_MEMORY_LIMIT, "limited to {}")):
        if isinstance(size := resource.get(key), int):
            facts.append(wording.format(format_bytes(size)))
    gpus = {
        point.attributes.get(names.HW_ID): str(point.attributes.get(names.HW_NAME, "GPU"))
        for process in run.processes
        for point in process.last.series(names.GPU_MEMORY_LIMIT)
    }
    facts += [f"{list(gpus.values()).count(name)} x {name}" for name in sorted(set(gpus.values()))]
    if driver := resource.get(names.GPU_DRIVER):
        facts.append(f"driver {driver}")
    return facts


def _events(run: Run) -> list[tuple[int, Event]]:
    """The latest that a person would want to read, by time, each with its rank."""
    events = [(p.rank, event) for p in run.processes for event in p.events if event.name not in _TABLES]
    # Recompiles can come in thousands, and must not push an OOM off the list.
    events.sort(key=lambda item: (names.SEVERITIES.index(item[1].severity), item[1].time))
    return sorted(events[-_EVENTS:], key=lambda item: item[1].time)
