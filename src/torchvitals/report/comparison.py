"""What changed between two runs, and whether that is a regression."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torchvitals import names
from torchvitals.records import Run
from torchvitals.report import words
from torchvitals.report.blocks import MOST_BLOCKS, Block
from torchvitals.report.changes import Change, change, change_between_runs
from torchvitals.report.sides import TRIM, Side, compiled_paths, joined, side_of
from torchvitals.report.summary import Summary, finite, summarize
from torchvitals.text import module_name

_SAME_BATCH = 0.02
# Smaller changes in peak memory happen by themselves: a process's share of libraries depends on what else is running.
_MEMORY_FLOORS = {"peak_host": 256 * 2**20, "peak_device": 16 * 2**20}

_Test = Callable[[Sequence[float], Sequence[float]], Change]


@dataclass
class Comparison:
    before: Side
    after: Side
    threshold: float
    time: dict[str, Change]  # typical_step, mean_step; with different batch sizes, typical_sample and mean_sample too
    phases: dict[str, Change]
    device_phases: dict[str, Change]
    modules: dict[str, Change]  # the largest change first
    memory: dict[str, Change]
    notes: list[str]

    @property
    def judged(self) -> dict[str, Change]:
        """The times that the verdict rests on: none, if a run is too short to give an interval."""
        unit = "sample" if "mean_sample" in self.time else "step"
        return {name: found for name, found in self.time.items() if name.endswith(unit) and found.margin is not None}

    @property
    def regressions(self) -> dict[str, Change]:
        slower = {name: found for name, found in self.judged.items() if self._exceeds(found, +1)}
        return slower | {
            name: found
            for name, floor in _MEMORY_FLOORS.items()
            if (found := self.memory.get(name)) and found.difference > max(floor, self.threshold * found.before)
            if found.margin is None or found.is_clear
        }

    @property
    def crash(self) -> Summary | None:
        """A run of B that died. One that was stopped counts too, unless that is how these runs end."""
        bad = {"failed", "killed", "terminated", "interrupted"}
        bad -= {"terminated", "interrupted"} & {each.state for each in self.before.summaries}
        return next((each for each in self.after.summaries if each.state in bad), None)

    @property
    def is_worse(self) -> bool:
        return bool(self.crash or self.regressions)

    @property
    def improvements(self) -> dict[str, Change]:
        return {name: found for name, found in self.judged.items() if self._exceeds(found, -1)}

    def _exceeds(self, found: Change, sign: int) -> bool:
        return found.is_clear and sign * found.difference > self.threshold * found.before

    def as_json(self) -> dict[str, Any]:
        document: dict[str, Any] = finite(
            {
                "regression": self.is_worse,
                "regressions": ["crash"] * bool(self.crash) + list(self.regressions),
                "threshold": self.threshold,
                "before": _side_json(self.before),
                "after": _side_json(self.after),
                "seconds": _changes_json(self.time),
                "phases": _changes_json(self.phases),
                "device_phases": _changes_json(self.device_phases),
                "modules": _changes_json(self.modules),
                "memory": _changes_json(self.memory),
                "notes": self.notes,
            }
        )
        return document


def compare_runs(first: Sequence[Run], second: Sequence[Run], threshold: float) -> Comparison:
    runs = [*first, *second]
    summaries = list(map(summarize, runs))
    mode = "train" if any(summary.steps["train"] for summary in summaries) else "eval"
    sides = [side_of(*pair, mode, compiled_paths(summaries)) for pair in zip(runs, summaries, strict=True)]
    typical: _Test
    mean: _Test
    if len(runs) > 2:
        before, after = joined(sides[: len(first)]), joined(sides[len(first) :])
        typical = mean = change_between_runs
    else:
        (before, after), typical, mean = sides, partial(change, trim=TRIM), change
    modules = _changes(before.modules, after.modules, typical)
    time = dict(_time_changes(before, after, mode, typical, mean))
    return Comparison(
        before,
        after,
        threshold,
        time,
        phases=_phase_changes(before, after, lambda block: block.phases, mean),
        device_phases=_phase_changes(before, after, lambda block: block.device_phases, mean),
        modules=dict(sorted(modules.items(), key=lambda item: -abs(item[1].difference))),
        memory=_changes(before.memory, after.memory, typical),
        notes=list(_notes(before, after, time)),
    )


def _changes(before: Mapping[str, list[float]], after: Mapping[str, list[float]], test: _Test) -> dict[str, Change]:
    return {key: test(values, after[key]) for key, values in before.items() if values and after.get(key)}


def _time_changes(before: Side, after: Side, mode: str, typical: _Test, mean: _Test) -> Iterator[tuple[str, Change]]:
    if before.blocks and after.blocks:
        first, second = _batch_size(before.summary), _batch_size(after.summary)
        units = {"step": (1.0, 1.0)}
        if first and second and abs(second / first - 1) > _SAME_BATCH:
            units["sample"] = first, second
        for unit, (a, b) in units.items():
            yield f"typical_{unit}", typical([t / a for t in before.typical], [t / b for t in after.typical])
            means = [[block.step_seconds / size for block in side.blocks] for side, size in ((before, a), (after, b))]
            yield f"mean_{unit}", mean(means[0], means[1])
    elif mode in before.summary.step_seconds and mode in after.summary.step_seconds:
        yield "mean_step", Change(before.summary.step_seconds[mode], after.summary.step_seconds[mode])
    yield "wall", Change(before.mean(lambda each: each.wall_seconds), after.mean(lambda each: each.wall_seconds))


def _batch_size(summary: Summary) -> float:
    """Samples a step, of all ranks together; 0 if unknown."""
    return (summary.samples_per_second or 0.0) / (summary.steps_per_second or 1.0)


def _phase_changes(
    before: Side, after: Side, pick: Callable[[Block], dict[str, float]], test: _Test
) -> dict[str, Change]:
    first, second = ([table for block in side.blocks if (table := pick(block))] for side in (before, after))
    if not first or not second:
        return {}
    # Untrimmed, so that the phases add up, and a checkpoint in a few of the blocks still shows.
    return {
        phase: test([table.get(phase, 0.0) for table in first], [table.get(phase, 0.0) for table in second])
        for phase in names.PHASES
        if any(table.get(phase) for table in first + second)
    }


def _notes(before: Side, after: Side, time: Mapping[str, Change]) -> Iterator[str]:
    if "mean_sample" in time:
        yield "The steps differ in size, so the verdict rests on time per sample."
    if before.summary.world_size != after.summary.world_size:
        yield f"A had {before.summary.world_size} ranks and B had {after.summary.world_size}."
    for letter, side, other in (("A", before, after), ("B", after, before)):
        yield from (f"{letter} {words.outcome(each)}." for each in side.summaries if each.state != "finished")
        if side.blocks and sum(block.steps for block in side.blocks) <= MOST_BLOCKS:
            yield f"{letter} is measured on a few single steps, so its intervals may be too narrow."
        if side.summary.attempts > 1:
            yield f"{letter} was restarted; step times are from its last attempt."
        if other.modules and (own := side.modules.keys() - other.modules.keys()):
            yield f"Modules only in {letter}: {len(own)}, such as {module_name(min(own))}."
        yield from (f"{letter}: {warning}" for warning in side.summary.warnings[:3])
    known = {finding.kind for each in before.summaries for finding in words.problems(each)}
    yield from (f"New in B: {found.summary}" for found in words.problems(after.summary) if found.kind not in known)


def _side_json(side: Side) -> dict[str, Any]:
    return {
        "run_id": side.summary.run_id,
        "name": side.summary.name,
        "runs": [each.run_id for each in side.summaries],
        "steps": side.summary.steps,
        "blocks": len(side.blocks),
    }


def _changes_json(changes: Mapping[str, Change]) -> dict[str, Any]:
    return {
        name: {
            "before": found.before,
            "after": found.after,
            "difference": found.difference,
            "interval": None if found.margin is None else [found.difference + s * found.margin for s in (-1, 1)],
        }
        for name, found in changes.items()
    }
