"""The summary in 80 columns. A job prints it at exit, so this imports nothing beyond the standard library."""

from collections.abc import Callable, Iterator, Sequence

from torchvitals import names
from torchvitals.records import Finding, Run
from torchvitals.report import words
from torchvitals.report.summary import Summary, summarize
from torchvitals.text import format_bytes, format_seconds, module_name

PAGE_HINT = "For charts: torchvitals report --html"
_FINDINGS_IN_BRIEF = 4
_EVIDENCE_LINES = 8
_MODULES = 3
_LINES = 5
_PROCESSES = 5
_STRETCHES = 8
_BAR_COLUMNS = 24
_LABEL = 12


def render(run: Run) -> str:
    return render_summary(summarize(run), [PAGE_HINT] if run.folder else [])


def render_summary(summary: Summary, footer: Sequence[str] = ()) -> str:
    sections = [
        *_verdict(summary),
        *(list(part(summary)) for part in (_figures, _stretches, _phases, _lines, _regions, _modules, _processes)),
    ]
    sections.append([line for warning in summary.warnings[:3] for line in words.wrap("Note: ", warning)])
    sections.append([line for text in footer for line in words.wrap("", text, keep_paths=True)])
    return "\n\n".join("\n".join(line.rstrip() for line in section) for section in sections if section)


def _verdict(summary: Summary) -> Iterator[list[str]]:
    problems = words.leading(summary)
    if not problems:
        yield words.wrap("torchvitals: ", words.quiet_verdict(summary)) + words.wrap("  ", words.quiet_detail(summary))
    for index, finding in enumerate(problems):
        heading = f"{finding.severity.upper()}, {words.title(finding)} ({finding.kind})"
        yield [*words.wrap("Also: " if index else "torchvitals: ", heading), *_finding(finding, summary)]
    rest = summary.findings[len(problems) :]
    lines = []
    for finding in rest[:_FINDINGS_IN_BRIEF]:
        lines += words.wrap("Note: " if finding.severity == "info" else "Also: ", finding.summary)
    if len(rest) > _FINDINGS_IN_BRIEF:
        lines.append(f"and {len(rest) - _FINDINGS_IN_BRIEF} more: see torchvitals report --html")
    yield lines


def _finding(finding: Finding, summary: Summary) -> Iterator[str]:
    yield from words.wrap("  ", finding.summary)
    for line in finding.evidence[:_EVIDENCE_LINES]:
        yield from words.wrap("  - ", line)
    if cost := words.cost(finding, summary):
        yield f"  Cost: {cost}"
    yield from words.wrap("  Try: ", finding.advice)


def _row(label: str, *parts: str | None) -> list[str]:
    return words.wrap(label.ljust(_LABEL), ", ".join(filter(None, parts)))


def _figures(summary: Summary) -> Iterator[str]:
    yield from _row("Run", f"{summary.name} {words.outcome(summary)}")
    modes = [mode for mode in names.MODES if summary.steps[mode]] or ["train"] * summary.training
    for index, mode in enumerate(modes):
        yield from _row("" if index else "Steps", words.steps(summary, mode))
    for label, text in words.facts(summary):
        yield from _row(label, text)
    if summary.goodput is not None and summary.steps["train"]:
        yield from _row("Goodput", f"{words.share(summary.goodput)} of the wall clock went to useful training work")
    used = summary.resources
    yield from _row("Peak memory", _peak(used.peak_host_memory_bytes, used.host_memory_limit_bytes, "on the host"))
    yield from _row(
        "Peak memory" if used.peak_host_memory_bytes is None else "",
        _peak(used.peak_device_memory_bytes, used.device_memory_limit_bytes, "on the GPU"),
        "for the whole device" if used.whole_device else None,
        f"{format_bytes(used.peak_device_reserved_bytes)} reserved" if used.peak_device_reserved_bytes else None,
    )
    cores = "cores" if summary.ranks == 1 else "cores in all"
    yield from _row(
        "Mean load",
        None if used.mean_cpu_cores is None else f"CPU {used.mean_cpu_cores:.2f} {cores}",
        None if used.mean_gpu_utilization is None else f"GPU {words.share(used.mean_gpu_utilization)}",
    )
    for index, text in enumerate(words.left_out(summary)):
        yield from _row("" if index else "Left out", text)


def _stretches(summary: Summary) -> Iterator[str]:
    shown = summary.stretches[-_STRETCHES:]
    if shown:
        yield f"{'Stretch':<8}{'parameters':>14}{'steps':>10}{'median':>10}{'95th':>10}{'samples/s':>12}"
    for each in shown:
        times = "".join(f"{_known(format_seconds, t):>10}" for t in (each.median_step_seconds, each.p95_step_seconds))
        size, rate = _known(words.count, each.parameters), _known(words.count, each.samples_per_second)
        yield f"{each.number:<8}{size:>14}{each.steps:>10,}{times}{rate:>12}"


def _peak(peak: int | None, limit: int | None, where: str) -> str | None:
    if peak is None:
        return None
    return f"{format_bytes(peak)} of {format_bytes(limit)} {where}" if limit else f"{format_bytes(peak)} {where}"


def _phases(summary: Summary) -> Iterator[str]:
    total = sum(summary.phases.values())
    if total <= 0:
        return
    device = summary.device_phases
    yield f"{'Phase':<15}{'host':>9}{'':>6}  {'':<{_BAR_COLUMNS}}{'device' if device else '':>10}"
    for phase, seconds in sorted(summary.phases.items(), key=lambda item: -item[1]):
        if max(seconds, device.get(phase, 0.0)) >= total / 1000:
            bar = "#" * round(_BAR_COLUMNS * seconds / total)
            beside = format_seconds(device[phase]) if phase in device else ""
            figures = f"{format_seconds(seconds):>9}{words.share(seconds / total):>6}"
            yield f"{phase:<15}{figures}  {bar:<{_BAR_COLUMNS}}{beside:>10}"


def _lines(summary: Summary) -> Iterator[str]:
    shown = [line for line in summary.lines[:_LINES] if line.share >= 0.02] if summary.settled else []
    if shown:
        yield f"{'Where in your code':<33}{'':>5}  {'phase':<11}calls"
    for line in shown:
        place, call = words.shorten(str(line.location), 33), words.shorten(line.call or "", 29)
        yield f"{place:<33}{words.share(line.share):>5}  {line.phase.replace('communication', 'comm.'):<11}{call}"


def _regions(summary: Summary) -> Iterator[str]:
    if summary.regions:
        yield _columns("Your spans and ranges", "calls", "time")
    for name, calls, seconds in summary.regions[:_LINES]:
        yield _columns(name, f"{calls:,}", format_seconds(seconds))


def _modules(summary: Summary) -> Iterator[str]:
    slowest = sorted(summary.modules, key=lambda module: -module.self_seconds)[:_MODULES]
    on_device = any(module.forward_device_seconds is not None for module in slowest)
    if slowest:
        yield _columns(f"Slowest modules, own {'GPU ' * on_device}time a step", "forward", "backward", "saved")
    for module in slowest:
        forward = module.forward_device_seconds if on_device else module.forward_self_seconds
        backward = module.backward_device_seconds if on_device else module.backward_self_seconds
        times = (_known(format_seconds, forward), _known(format_seconds, backward))
        yield _columns(module_name(module.path, module.class_name), *times, format_bytes(module.saved_bytes))


def _processes(summary: Summary) -> Iterator[str]:
    if len(summary.processes) < 2:
        return
    on_device = any(member.peak_device_memory_bytes is not None for member in summary.processes)
    yield _columns(f"Busiest of {len(summary.processes)} processes", "CPU time", "peak RSS", "peak GPU" * on_device)
    for pid, name, cpu_seconds, memory, device_memory in summary.processes[:_PROCESSES]:
        sizes = (_known(format_bytes, memory), _known(format_bytes, device_memory))
        yield _columns(f"{name} {pid}", _known(format_seconds, cpu_seconds), *sizes)


def _known(show: Callable[[float], str], value: float | None) -> str:
    return "" if value is None else show(value)


def _columns(name: str, *figures: str) -> str:
    return f"{words.shorten(name, 36):<36}" + "".join(f"{figure:>10}" for figure in figures)
