"""A comparison of two runs in 80 columns, verdict first."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from torchvitals.report import words
from torchvitals.report.changes import Change
from torchvitals.report.comparison import Comparison
from torchvitals.report.sides import Side
from torchvitals.text import format_bytes, format_seconds, module_name

_MODULES = 5
_LABELS = {
    "typical_step": "typical step",
    "mean_step": "mean step",
    "typical_sample": "typical sample",
    "mean_sample": "mean sample",
    "wall": "whole run",
    "peak_host": "peak host memory",
    "peak_device": "peak GPU memory",
    "usual_host": "usual host memory",
    "usual_device": "usual GPU memory",
    "activations": "saved activations",
}
_Format = Callable[[float], str]


def render(comparison: Comparison) -> str:
    changed = islice(comparison.modules.items(), _MODULES)
    modules = {_module(comparison, path): found for path, found in changed if found.difference}
    sections = [
        [line for text in _verdict(comparison) for line in words.wrap("", text)],
        [*words.wrap("A  ", _describe(comparison.before)), *words.wrap("B  ", _describe(comparison.after))],
        _table("Time", _labelled(comparison.time), format_seconds),
        _table("Phases, per step", _visible(comparison.phases), format_seconds),
        _table("On the GPU, per step", _visible(comparison.device_phases), format_seconds),
        _table("Modules that changed most", modules, format_seconds),
        _table("Memory", _labelled(comparison.memory), format_bytes),
        [line for note in comparison.notes + _caution(comparison) for line in words.wrap("Note: ", note)],
    ]
    return "\n\n".join("\n".join(line.rstrip() for line in section) for section in sections if section)


def _verdict(comparison: Comparison) -> Iterator[str]:
    regressions, judged = comparison.regressions, comparison.judged
    slower = [name for name in regressions if name in judged]
    if crash := comparison.crash:
        causes = [finding.summary for finding in words.problems(crash)[:1]]
        yield " ".join((f"REGRESSION: B {words.outcome(crash)}.", *causes))
    for name in slower[:1]:
        yield f"REGRESSION: {_speed(name, judged[name])}."
        yield from _cause(comparison, +1)
    for name, found in regressions.items():
        if name not in judged:
            yield f"REGRESSION: {_LABELS[name]} rose from {format_bytes(found.before)} to {format_bytes(found.after)}."
    if slower or crash:
        return
    if not judged:
        watched = not (comparison.before.summary.training and comparison.after.summary.training)
        yield "Speed is not judged: " + ("a watched run has no steps." if watched else "too few steps after warm-up.")
    elif faster := next(iter(comparison.improvements), None):
        yield f"Faster: {_speed(faster, judged[faster])}."
        yield from _cause(comparison, -1)
    else:
        name, found = next(iter(judged.items()))
        ruled_out = abs(found.difference) + (found.margin or 0.0) <= comparison.threshold * found.before
        verdict = "No change" if ruled_out else "No clear change"
        yield f"{verdict} in speed beyond {comparison.threshold * 100:g}%: {_speed(name, found)}."


def _caution(comparison: Comparison) -> list[str]:
    slower = comparison.regressions.keys() & comparison.judged.keys()
    if not slower or comparison.before.is_several or comparison.after.is_several:
        return []
    return ["One run a side cannot show the noise between runs. To see it, give several with --runs."]


def _speed(name: str, found: Change) -> str:
    if found.relative is None or found.margin is None:
        return f"the {_LABELS[name]} takes {format_seconds(found.after)}"
    low, high = ((found.difference + sign * found.margin) / found.before for sign in (-1, 1))
    return f"time of the {_LABELS[name]} {found.relative:+.0%} (95% interval {low:+.0%} to {high:+.0%})"


def _cause(comparison: Comparison, sign: int) -> Iterator[str]:
    """Where most of the change went. On a GPU the host's phases only say where it waited."""
    whole = abs(comparison.time["mean_step"].difference)
    places = []
    for kind, changes in (("phase", comparison.device_phases or comparison.phases), ("module", comparison.modules)):
        name, found = max(changes.items(), key=lambda item: sign * item[1].difference, default=("", Change(0, 0)))
        if sign * found.difference > whole / 2 and (found.is_clear or found.margin is None):
            shown = _module(comparison, name) if kind == "module" else name
            places.append(f"{kind} {shown} ({_signed(format_seconds, found.difference)} a step)")
    if places:
        yield f"Most of that is in {' and '.join(places)}."


def _module(comparison: Comparison, path: str) -> str:
    return module_name(path, next((m.class_name for m in comparison.after.summary.modules if m.path == path), ""))


def _describe(side: Side) -> str:
    steps = round(sum(block.steps for block in side.blocks))
    if side.is_several:
        return f"{side.summary.name}, {len(side.summaries)} runs; {steps:,} steps after warm-up"
    used = f"; {steps:,} steps after warm-up, in {len(side.blocks)} blocks" if side.blocks else ""
    return f"{side.summary.name}, run {side.summary.run_id}{used}"


def _labelled(changes: Mapping[str, Change]) -> dict[str, Change]:
    return {_LABELS[name]: found for name, found in changes.items()}


def _visible(phases: Mapping[str, Change]) -> dict[str, Change]:
    total = sum(max(found.before, found.after) for found in phases.values())
    return {phase: found for phase, found in phases.items() if max(found.before, found.after) >= total / 1000}


def _table(heading: str, changes: Mapping[str, Change], show: _Format) -> list[str]:
    lines = [f"{heading:<26}{'A':>10}{'B':>10}{'change':>11}{'':>7}  95% interval"] if changes else []
    for name, found in changes.items():
        relative = "" if found.relative is None or found.relative >= 100 else f"{found.relative:+.0%}"
        interval = "" if found.margin is None else f"+/- {show(found.margin)}"
        figures = f"{show(found.before):>10}{show(found.after):>10}{_signed(show, found.difference):>11}{relative:>7}"
        lines.append(f"{words.shorten(name, 26):<26}{figures}  {interval}")
    return lines


def _signed(show: _Format, value: float) -> str:
    return f"{'+' if value > 0 else ''}{show(value)}"
