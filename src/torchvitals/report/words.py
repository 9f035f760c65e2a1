"""Wording that the terminal and the page share. It is plain ASCII, apart from the users' own names."""

import math
import textwrap
from collections.abc import Iterator

from torchvitals.diagnosis import KINDS
from torchvitals.findings.ranking import FATAL
from torchvitals.lines.profile import INPUT
from torchvitals.records import Finding
from torchvitals.report.summary import Summary
from torchvitals.text import format_seconds, printable

WIDTH = 80
_FINDINGS_IN_FULL = 2
_TITLES = {kind.name: kind.title for kind in KINDS}
_STATES = {
    "finished": "finished after",
    "failed": "failed after",
    "interrupted": "was interrupted after",
    "terminated": "was ended by SIGTERM after",
    "killed": "was killed after",
    "running": "has been running for",
}
_LEFT_OUT = {
    "useful_steps": "useful steps",
    "samples_per_second": "samples",
    "new_tokens": "new tokens",
    "first_token_seconds": "first token",
    "flops_per_step": "FLOPs",
    "mfu": "MFU",
}
_UNTIL = {"running": " so far", "interrupted": " until it was interrupted", "terminated": " until SIGTERM ended it"}


def title(finding: Finding) -> str:
    return _TITLES.get(finding.kind, finding.kind)


def problems(summary: Summary) -> list[Finding]:
    return [finding for finding in summary.findings if finding.severity != "info"]


def leading(summary: Summary) -> list[Finding]:
    """The findings to show in full. After a memory finding, the earlier warnings of the same trouble are history."""
    found = problems(summary)[:_FINDINGS_IN_FULL]
    return found[:1] if all(finding.kind in FATAL for finding in found) else found


def healthy(summary: Summary) -> bool:
    judged = not summary.training or summary.settled
    return judged and not problems(summary) and summary.state not in ("failed", "killed")


def quiet_verdict(summary: Summary) -> str:
    """The verdict on a run with no warning. It claims health only where there were steps to judge by."""
    if summary.state in ("failed", "killed"):
        return f"the job {'failed' if summary.state == 'failed' else 'was killed'}; no finding explains it"
    if summary.state == "dumped":
        return "these dumps show no unfinished collective"
    if summary.training and not any(summary.steps.values()):
        return "no steps yet" if summary.state == "running" else "no training or evaluation step was seen"
    if summary.training and not summary.settled:
        return "no problem found, in too few steps to judge speed"
    verdict = "no problem found" if summary.training else "no memory problem found"
    return verdict + _UNTIL.get(summary.state, "")


def quiet_detail(summary: Summary) -> str:
    """What stands in for evidence and a next step when there is no finding; may be empty."""
    if not summary.training or summary.state in ("failed", "killed"):
        return ""
    if not any(summary.steps.values()):
        advice = "If this job has a loop that we did not recognise, mark its steps with torchvitals.step()."
        return "" if summary.state == "running" else advice
    phases = {phase: seconds for phase, seconds in summary.phases.items() if phase != "startup" and seconds > 0}
    if not phases or not summary.settled:
        return ""
    if any(summary.device_phases.values()):  # the host's phases then only say where it waited for the GPU
        phases = summary.device_phases
    phase = max(phases, key=lambda name: phases[name])
    what = "code outside the loader, the model and the optimizer" if phase == "other" else phase
    clock = "the GPU's time" if phases is summary.device_phases else "the time after startup"
    text = f"The largest part of {clock}, {share(phases[phase] / sum(phases.values()))}, goes to {what}"
    line = next((line for line in summary.lines if line.phase in (phase, INPUT * (phase == "other"))), None)
    text += f", most of all at {line.location}." if line and phases is not summary.device_phases else "."
    capture = " To see it operator by operator, use torchvitals capture." * (summary.state == "running")
    return f"Checked: {', '.join(summary.checked)} and memory. {text}{capture}"


def outcome(summary: Summary) -> str:
    """Such as "finished after 3.0 min on 8 ranks"."""
    if summary.state == "dumped":
        return f"holds Flight Recorder dumps of {summary.ranks:,} of {summary.world_size:,} ranks"
    text = f"{_STATES[summary.state]} {format_seconds(summary.wall_seconds)}"
    if summary.ranks < summary.world_size:
        text += f"; figures are from {summary.ranks} of {summary.world_size} ranks"
    elif summary.ranks > 1:
        text += f" on {summary.ranks} ranks"
    text += f", over {summary.attempts} attempts" * (summary.attempts > 1)
    age = summary.last_step_age_seconds if summary.state == "running" else None
    return text if age is None else f"{text}; its last step on record was {format_seconds(age)} ago"


def steps(summary: Summary, mode: str) -> str:
    """Such as "150 train at 12 ms each (median; 95th percentile 14 ms)"."""
    number = summary.steps[mode]
    text = f"{number:,} {mode}" if isinstance(number, int) else f"{number:,.1f} {mode}"
    if summary.stretches:
        return f"{text}, in all stretches"
    if mode in summary.median_step_seconds:
        median, p95 = map(format_seconds, (summary.median_step_seconds[mode], summary.p95_step_seconds[mode]))
        return f"{text} at {median} each (median; 95th percentile {p95})"
    return (
        f"{text} at {format_seconds(summary.step_seconds[mode])} each (mean)" if mode in summary.step_seconds else text
    )


def facts(summary: Summary) -> Iterator[tuple[str, str]]:
    """Labelled lines on restarts, throughput and the model."""
    if summary.restarts:
        yield "Restarts", _account(summary)
    rates = {
        "steps": summary.steps_per_second,
        "samples": summary.samples_per_second,
        "tokens": summary.tokens_per_second,
    }
    parts = [f"{count(rate)} {unit}/s" for unit, rate in rates.items() if rate]
    if parts and not summary.stretches:
        yield "Throughput", ", ".join(parts) + (f" ({share(summary.padding)} padding)" if summary.padding else "")
    yield from _efficiency(summary)
    if generation := summary.generation:
        parts = [f"{generation.calls:,} call{'s' * (generation.calls > 1)} in {format_seconds(generation.seconds)}"]
        if generation.tokens_per_second:
            parts.append(f"{generation.new_tokens:,} new tokens at {count(generation.tokens_per_second)}/s")
        if generation.first_token_seconds:
            parts.append(f"the first after {format_seconds(generation.first_token_seconds)}")
        yield "Generation", ", ".join(parts)
    parts = []
    if summary.parameters and not summary.stretches:
        trainable = summary.trainable_parameters
        frozen = trainable is not None and trainable < summary.parameters and summary.steps["train"]
        parts.append(f"{summary.parameters:,} parameters" + (f" ({trainable:,} trainable)" if frozen else ""))
    if summary.checkpoints:
        parts.append(f"{summary.checkpoints:,} checkpoint{'s' * (summary.checkpoints > 1)} saved")
    if parts:
        yield "Model", ", ".join(parts)


def _efficiency(summary: Summary) -> Iterator[tuple[str, str]]:
    found = summary.efficiency
    if found.flops_per_step and found.flops_per_second:
        text = f"{flops(found.flops_per_step)} a step, {flops(found.flops_per_second)}/s"
        if found.mfu and found.peak_flops:
            text += f": MFU {share(found.mfu)} of {flops(found.peak_flops)}/s in {summary.setup.precision or 'all'}"
        yield "Arithmetic", text
    if found.shares:
        yield "Of the peak", ", ".join(f"{share(part)} {name}" for name, part in found.shares.items())
    yield from (("To gain", text) for text in found.advice)
    if summary.gpu_hours:
        watt_hours = (summary.gpu_energy_joules or 0.0) / 3600
        energy = f"{count(watt_hours / 1000)} kWh" if watt_hours >= 1000 else f"{count(watt_hours)} Wh"
        yield "GPU use", f"{count(summary.gpu_hours)} GPU hours" + f", {energy}" * (watt_hours > 0)


def _account(summary: Summary) -> str:
    restarts, parts = summary.restarts, []
    if summary.useful_steps is not None:
        parts.append(
            f"{summary.useful_steps:,} useful steps and {sum(r.lost_steps or 0 for r in restarts):,} done twice"
        )
    seconds = {
        "down": sum(restart.downtime_seconds for restart in restarts),
        "starting": summary.phases.get("startup"),
        "loading": sum(restart.load_seconds for restart in restarts),
        "saving": summary.phases.get("checkpoint"),
    }
    times = ", ".join(f"{format_seconds(time)} {what}" for what, time in seconds.items() if time)
    return "; ".join(filter(None, (*parts, times)))


def left_out(summary: Summary) -> list[str]:
    """Most token jobs have no padding and no mask, and a CPU has no listed peak, so only the JSON says that."""
    usual = ("padding", "mfu") if summary.setup.device in (None, "cpu") else ("padding",)
    return [f"{_LEFT_OUT.get(key, key)}: {why}" for key, why in summary.left_out.items() if key not in usual]


def cost(finding: Finding, summary: Summary) -> str | None:
    if not finding.cost_seconds or summary.wall_seconds <= 0:
        return None
    part = share(min(1.0, finding.cost_seconds / summary.wall_seconds))
    return f"{format_seconds(finding.cost_seconds)}, {part} of the run"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def share(fraction: float) -> str:
    return "<1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def count(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def flops(value: float) -> str:
    power = min(int(math.log10(max(value, 1.0) / 0.9995)) // 3, 6)
    return f"{value / 1000**power:.3g} {' kMGTPE'[power].strip()}FLOP"


def shorten(text: str, width: int) -> str:
    """Keep the end, which is what tells module paths apart."""
    text = printable(text)
    return text if len(text) <= width else f"...{text[3 - width :]}"


def wrap(
    label: str, text: str, keep_paths: bool = False, width: int = WIDTH, most_lines: int | None = None
) -> list[str]:
    """Lines that hang under the end of `label`."""
    return textwrap.wrap(
        printable(text),
        max(width, 20),
        max_lines=most_lines,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=not keep_paths,
        break_on_hyphens=False,
    )
