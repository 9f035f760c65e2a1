"""A run in figures. The terminal, the JSON and the page all show these, so they cannot disagree."""

import math
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from torchvitals import names
from torchvitals.diagnosis import diagnose
from torchvitals.efficiency import setup
from torchvitals.failures.restarts import Restart, idle_seconds, restarts
from torchvitals.findings.events import finding_from
from torchvitals.findings.window import steady
from torchvitals.lines import profile
from torchvitals.lines.profile import Profile, Region
from torchvitals.lines.table import Line, by_line
from torchvitals.modules.costs import ModuleCost, module_costs
from torchvitals.records import Event, Finding, Process, Run
from torchvitals.report import efficiency, throughput
from torchvitals.report.efficiency import Efficiency
from torchvitals.report.resources import Member, Resources, is_watched, members, resources
from torchvitals.report.throughput import Generation, Stretch, over_run, rate
from torchvitals.settings import VARIABLES

_DETAIL_STEPS = 48
_LINES = 50
_HEADLINES = ("flops_per_step", "flops_per_second", "peak_flops", "mfu")


@dataclass
class Summary:
    """Steps and seconds are means over ranks, added up over elastic attempts. None means not measured."""

    run_id: str
    name: str
    state: str  # finished, failed, interrupted, terminated, killed or running; dumped, if dumps are all that there is
    training: bool  # False for a process that was watched from outside
    settled: bool  # whether there were enough steps after the warm-up for the rules to judge speed
    start: float
    wall_seconds: float
    ranks: int  # those that reported
    world_size: int
    attempts: int
    restarts: list[Restart]
    steps: dict[str, float]
    useful_steps: float | None  # train steps, without those that a restart undid
    step_seconds: dict[str, float]  # these three are by mode, in the steady state of the latest stretch
    median_step_seconds: dict[str, float]
    p95_step_seconds: dict[str, float]
    loop_seconds: float | None  # what the rates are over
    steps_per_second: float | None  # these four are of train steps, or of eval steps if there are no others
    samples_per_second: float | None  # of all ranks together
    tokens_per_second: float | None
    padding: float | None  # its share of those tokens
    generation: Generation | None
    goodput: float | None
    efficiency: Efficiency
    gpu_hours: float | None
    gpu_energy_joules: float | None
    setup: setup.Setup
    last_step_age_seconds: float | None  # of a running job, by its records
    parameters: int | None
    trainable_parameters: int | None
    checkpoints: int
    stretches: list[Stretch]
    left_out: dict[str, str]  # why a figure is missing, by its key
    phases: dict[str, float]
    device_phases: dict[str, float]
    findings: list[Finding]  # worst first
    checked: list[str]  # what the rules had figures for
    lines: list[Line]  # longest first
    regions: list[Region]
    modules: list[ModuleCost]
    resources: Resources
    processes: list[Member]  # of a watched tree
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        document = asdict(replace(self, modules=[]))
        del document["training"], document["settled"], document["checked"]
        document |= {key: document["efficiency"].pop(key) for key in _HEADLINES}
        document["setup"] = {key: value for key, value in self.setup._asdict().items() if key != "flops_left_out"}
        document["modules"] = [_module_json(module) for module in self.modules]
        document["regions"] = [region._asdict() for region in self.regions]
        document["processes"] = [member._asdict() for member in self.processes]
        result: dict[str, Any] = finite(document)
        return result


def summarize(run: Run) -> Summary:
    processes = run.processes
    latest = latest_attempt(run)
    # The parent of workers that share its weights only waits for them, which is no part of where the time goes.
    working = [process for process in processes if run.shared_weights and process.last.steps()] or processes
    wall_seconds = over_run(working, lambda process: process.wall_seconds) or 0.0
    wall_seconds += idle_seconds(processes)
    useful_seconds = over_run(working, _useful_seconds)
    steps = {mode: throughput.steps(run, mode) for mode in names.MODES}
    restarted = restarts(processes)
    useful_steps: float | None = steps["train"]
    if restarted and (made := over_run(processes, lambda process: process.last.steps(), max)):
        kept = made - sum(restart.lost_steps or 0 for restart in restarted)
        useful_steps = None if any(restart.lost_steps is None for restart in restarted) else int(kept)
        useful_seconds = useful_seconds and useful_seconds * kept / made
    mode = "train" if steps["train"] else "eval"
    loop_seconds = throughput.loop_seconds(processes, mode)
    sizes = [size for process in latest if isinstance(size := process.resource.get(names.WORLD_SIZE), int)]
    ranks = len({process.rank for process in latest})
    recorded = [
        finding_from(event, process.rank)
        for process in processes
        for event in process.events
        if event.name == names.FINDING_EVENT or _is_news_of_a_leak(event)
    ]
    whole = ranks >= max([ranks, *sizes]) or all(process.pipeline_rank is None for process in latest)
    phases = _phases(working, names.PHASE_TIME)
    after_startup = sum(phases.values()) - phases.get("startup", 0.0)
    step_seconds, (gpu_hours, gpu_joules) = throughput.step_seconds(processes, "mean"), efficiency.gpu_totals(processes)
    summary = Summary(
        run_id=run.id,
        name=str(latest[0].resource.get("service.name", run.id)),
        state=_state(latest),
        training=not is_watched(run) and _state(latest) != "dumped",
        settled=any(steady(process) for process in processes),
        start=min(process.start for process in processes),
        wall_seconds=wall_seconds,
        ranks=ranks,
        world_size=max([ranks, *sizes]),
        attempts=len({process.attempt for process in processes}),
        restarts=restarted,
        steps=steps,
        useful_steps=useful_steps,
        step_seconds=step_seconds,
        median_step_seconds=throughput.step_seconds(processes, "median"),
        p95_step_seconds=throughput.step_seconds(processes, "p95"),
        loop_seconds=loop_seconds,
        steps_per_second=rate(steps[mode], loop_seconds),
        samples_per_second=rate(throughput.total(processes, names.SAMPLES, mode), loop_seconds),
        tokens_per_second=rate(throughput.total(processes, names.TOKENS, mode), loop_seconds),
        padding=throughput.padding(processes, mode),
        generation=throughput.generation(processes),
        goodput=min(1.0, useful_seconds / wall_seconds) if useful_seconds is not None and wall_seconds > 0 else None,
        efficiency=efficiency.efficiency(latest, step_seconds.get("train")),
        gpu_hours=gpu_hours,
        gpu_energy_joules=gpu_joules,
        setup=setup.latest(processes),
        last_step_age_seconds=max(filter(None, (p.step_age(time.time()) for p in latest)), default=None),
        parameters=throughput.parameters(latest, names.PARAMETERS) if whole else None,
        trainable_parameters=throughput.parameters(latest, names.TRAINABLE) if whole else None,
        checkpoints=int(over_run(processes, lambda process: process.last.value(names.CHECKPOINTS), max) or 0),
        stretches=list(throughput.stretches(latest)),
        left_out={} if whole else {"parameters": "some ranks of the pipeline did not report"},
        phases=phases,
        device_phases=_phases(working, names.PHASE_DEVICE_TIME),
        findings=diagnose(run, recorded),
        checked=list(_checked(latest)),
        lines=by_line(profile_of(run, phases), after_startup)[:_LINES],
        regions=next(filter(None, (profile.regions(profile.events_in(p.events)) for p in latest)), []),
        modules=module_costs(detail_events(run)),
        resources=resources(run),
        processes=members(run),
        warnings=list(run.warnings),
    )
    summary.left_out.update(_left_out(summary, mode))
    _explain_efficiency(summary)
    return summary


def _explain_efficiency(summary: Summary) -> None:
    found, phases = summary.efficiency, summary.device_phases or summary.phases
    if found.mfu and summary.goodput and summary.useful_steps and not summary.stretches:
        at_peak = found.mfu * summary.useful_steps * summary.step_seconds["train"] / summary.wall_seconds
        found.shares = efficiency.shares(at_peak, summary.goodput, phases, summary.padding)
    if summary.settled:
        found.advice = list(efficiency.advice(found.mfu, summary.setup, phases, summary.padding))


def _checked(ranks: Sequence[Process]) -> Iterator[str]:
    metrics = {
        "data loading": names.PHASE_TIME,
        "pauses": names.PHASE_TIME,
        "slowdowns": names.PHASE_TIME,
        "debugging aids": names.INTRA_OP_THREADS,
        "NaNs and training bugs": names.NONFINITE_UPDATES,
        "CPU cores": names.THREAD_TIME,
        "the GPU": names.GPU_UTILIZATION,
    }
    yield from (what for what, metric in metrics.items() if metric in ranks[0].last.points)
    yield from ["your own code"] * bool(profile.events_in(ranks[0].events)) + ["stragglers"] * (len(ranks) > 1)


def _left_out(summary: Summary, mode: str) -> Iterator[tuple[str, str]]:
    if summary.steps[mode] and summary.samples_per_second is None:
        yield "samples_per_second", "the batch size is not plain from the inputs; give it to torchvitals.step()"
    if summary.tokens_per_second and summary.padding is None:
        yield "padding", "no attention_mask was seen on the host"
    if summary.generation and summary.generation.new_tokens is None:
        yield "new_tokens", "generate() did not return a tensor of sequences"
    if summary.generation and summary.generation.first_token_seconds is None:
        yield "first_token_seconds", "generate() does not call its own module"
    if summary.efficiency.flops_per_step is None and summary.setup.flops_left_out:
        yield "flops_per_step", summary.setup.flops_left_out
    if summary.efficiency.flops_per_second and summary.efficiency.mfu is None:
        yield "mfu", f"the peak of this device is not known; set {VARIABLES['peak_flops']}"
    if summary.useful_steps is None:
        yield "useful_steps", "it is not known which checkpoint an attempt resumed from"
    if summary.phases.get("replay"):
        yield "phases", "forward, backward and optimizer cannot be told apart in a CUDA graph's replay"


def profile_of(run: Run, phases: Mapping[str, float]) -> Profile:
    """Of all ranks together, in the seconds of a mean rank."""
    events = profile.events_in(event for process in run.processes for event in process.events)
    return profile.scaled(profile.sampled(events), {**phases, "startup": 0.0})


def latest_attempt(run: Run) -> list[Process]:
    attempt = max(process.attempt for process in run.processes)
    return [process for process in run.processes if process.attempt == attempt]


def detail_events(run: Run) -> list[Event]:
    """An even sample of the latest stretch, since a long run on many ranks holds millions of figures."""
    by_stretch: dict[int, list[Event]] = {}
    for process in run.processes:
        ends = sorted(event.time for event in process.events if event.name == names.STRETCH_EVENT)
        for event in process.events:
            if event.name == names.DETAIL_EVENT:
                by_stretch.setdefault(bisect_left(ends, event.time), []).append(event)
    events = by_stretch[max(by_stretch)] if by_stretch else []
    return sorted(events, key=lambda event: event.time)[:: math.ceil(len(events) / _DETAIL_STEPS) or 1]


def finite(value: Any) -> Any:
    """A copy that strict JSON can hold: what is not a number becomes null."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _module_json(module: ModuleCost) -> dict[str, Any]:
    return {
        "path": module.path,
        "class": module.class_name,
        "forward_self_seconds": module.forward_self_seconds,
        "backward_self_seconds": module.backward_self_seconds,
        "forward_device_seconds": module.forward_device_seconds,
        "backward_device_seconds": module.backward_device_seconds,
        "saved_bytes": module.saved_bytes,
    }


def _useful_seconds(process: Process) -> float | None:
    last = process.last
    useful, durations = last.value(names.USEFUL_TIME), last.step_durations.get("train")
    if useful is None or durations is None or names.LOOP_TIME in last.points:
        return useful and useful - (last.value(names.VOIDED_TIME) or 0.0)
    # In a folder without that metric the counter is the host's, which does its waiting for a GPU under `other`.
    device = last.by(names.PHASE_DEVICE_TIME, names.PHASE)
    return max(useful, min(sum(device.get(phase, 0.0) for phase in names.COMPUTE_PHASES), durations.seconds))


def _phases(processes: Sequence[Process], metric: str) -> dict[str, float]:
    seconds = {id(process): process.last.by(metric, names.PHASE) for process in processes}

    def total(phase: str) -> float:
        # A rank that never entered a phase spent no time in it, and still counts toward the mean.
        return over_run(processes, lambda p: seconds[id(p)].get(phase, 0.0) if seconds[id(p)] else None) or 0.0

    return {phase: total(phase) for phase in names.PHASES if any(phase in found for found in seconds.values())}


def _is_news_of_a_leak(event: Event) -> bool:
    """Its figures grow, and cannot be worked out again afterwards."""
    return event.name == names.FINDING_UPDATE_EVENT and event.attributes.get(names.FINDING_KIND) == "memory_leak"


def _state(processes: Sequence[Process]) -> str:
    """When one rank dies the launcher ends the others, so the first of these that any is in tells the story."""
    states = {process.state for process in processes}
    return next(
        s for s in ("failed", "killed", "interrupted", "running", "terminated", "finished", "dumped") if s in states
    )
