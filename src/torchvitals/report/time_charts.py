"""Step time and phases over the course of a run, as means over ranks."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from torchvitals import names
from torchvitals.records import Process
from torchvitals.report.charts import MAX_POINTS, Chart, Clock, Line, Track, spread, value_at
from torchvitals.text import format_seconds

_Points = list[tuple[float, float | None]]
_MARKS = 40
_CLIP_FACTOR = 4  # a first step that compiles for a minute must not flatten the rest of the chart


def time_charts(clock: Clock) -> list[Chart]:
    attempts = [list(group) for _, group in groupby(clock.processes, lambda process: process.attempt)]
    charts = [_step_time(clock, attempts), _phases(clock, attempts)]
    for chart in charts:
        chart.marks = _marks(clock)
    return [chart for chart in charts if chart.lines]


def _step_time(clock: Clock, attempts: Sequence[Sequence[Process]]) -> Chart:
    chart = Chart("Step time", "seconds", [], stepped=True)
    for mode, color in (("train", "forward"), ("eval", "optimizer")):
        points = [point for attempt in attempts for point in _mean_steps(clock, attempt, mode)]
        if points:
            chart.lines.append(Line(mode, points, color))
    values = sorted(value for line in chart.lines[:1] for _, value in line.points if value is not None)
    if values and values[-1] > _CLIP_FACTOR * (usual := values[int(0.85 * (len(values) - 1))]):
        chart.top = 2 * usual
        chart.note = f"The peak, {format_seconds(values[-1])}, is off the scale."
    return chart


def _mean_steps(clock: Clock, attempt: Sequence[Process], mode: str) -> Iterator[tuple[float, float | None]]:
    counts: list[Track] = []
    seconds: list[Track] = []
    for process in attempt:
        durations = [(shot.time - clock.start, shot.step_durations.get(mode)) for shot in process.snapshots]
        origin = (process.start - clock.start, 0.0)
        counts.append([origin, *((time, found.total if found else 0) for time, found in durations)])
        seconds.append([origin, *((time, found.seconds if found else 0.0) for time, found in durations)])
    times = _times(clock, attempt)
    drawn_to = None
    for (start, end), count, spent in zip(pairwise(times), _gains(counts, times), _gains(seconds, times), strict=True):
        if count > 0:
            # The line covers the time that these steps took, and breaks where the job did something else for long.
            began = max(times[0] if drawn_to is None else drawn_to, end - spent / len(attempt))
            if drawn_to is None or began - drawn_to > max(spent / count, end - start):
                yield began, None
            yield end, spent / count
            drawn_to = end


def _phases(clock: Clock, attempts: Sequence[Sequence[Process]]) -> Chart:
    shares: dict[str, _Points] = {phase: [] for phase in names.PHASES}
    for attempt in attempts:
        times = _times(clock, attempt)
        tracks: dict[str, list[Track]] = {phase: [] for phase in names.PHASES}
        for process in attempt:
            shots = [(shot.time - clock.start, shot.by(names.PHASE_TIME, names.PHASE)) for shot in process.snapshots]
            for phase, found in tracks.items():
                origin = (process.start - clock.start, 0.0)
                found.append([origin, *((time, spent.get(phase, 0.0)) for time, spent in shots if spent)])
        # Time in the step under way may be booked to one phase and moved to another later, so a gain can be negative.
        gains = {phase: [max(0.0, gain) for gain in _gains(found, times)] for phase, found in tracks.items()}
        totals = [sum(column) for column in zip(*gains.values(), strict=True)]
        for phase, points in shares.items():
            points.append((times[0], None))
            for time, gain, total in zip(times[1:], gains[phase], totals, strict=True):
                points.append((time, gain / total if total > 0 else None))
    visible = [phase for phase, points in shares.items() if any((value or 0) >= 0.005 for _, value in points)]
    lines = [Line(phase, shares[phase], phase) for phase in visible]
    return Chart("Share of the wall clock, by phase", "share", lines, top=1.0, stepped=True, stacked=True)


def _times(clock: Clock, attempt: Sequence[Process]) -> list[float]:
    longest = max(attempt, key=lambda process: process.wall_seconds)
    times = {longest.start, *(shot.time for shot in longest.snapshots)}
    return spread(sorted(time - clock.start for time in times), MAX_POINTS)


def _gains(counters: Sequence[Track], times: Sequence[float]) -> list[float]:
    totals = [sum(value_at(counter, time) for counter in counters) for time in times]
    return [after - before for before, after in pairwise(totals)]


def _marks(clock: Clock) -> list[tuple[float, str]]:
    labels = {names.OOM_EVENT: "out of memory", names.RECOMPILE_EVENT: "recompile", names.CAPTURE_EVENT: "capture"}
    marks = {
        (event.time - clock.start, labels[event.name])
        for process in clock.processes
        for event in process.events
        if event.name in labels
    }
    return spread(sorted(marks), _MARKS)
