"""One side of a comparison, as sets of measurements: of one run, or one from each of several runs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from torchvitals import names
from torchvitals.modules.costs import ModuleCost, module_costs
from torchvitals.records import Run
from torchvitals.report.blocks import MOST_BLOCKS, Block, blocks, mean_block, steady_snapshots, warm_up_steps
from torchvitals.report.changes import trimmed_mean
from torchvitals.report.charts import spread
from torchvitals.report.summary import Summary, detail_events, latest_attempt
from torchvitals.runs.reader import kept_steps
from torchvitals.steps.spans import phase_seconds

TRIM = 0.25  # so that a burst of another program's load, in a quarter of the blocks, does not decide the matter
_FEW_BLOCKS = 4


@dataclass
class Side:
    summaries: list[Summary]
    blocks: list[Block]  # of several runs, one for each
    typical: list[float]  # step seconds, one for each block
    modules: dict[str, list[float]]  # own seconds, one for each detail step, or run
    memory: dict[str, list[float]]

    @property
    def summary(self) -> Summary:
        return self.summaries[-1]

    @property
    def is_several(self) -> bool:
        return len(self.summaries) > 1

    def mean(self, figure: Callable[[Summary], float]) -> float:
        return fmean(map(figure, self.summaries))


def compiled_paths(summaries: Sequence[Summary]) -> set[str]:
    return {cost.path for each in summaries for cost in each.modules if cost.class_name.startswith("compiled ")}


def side_of(run: Run, summary: Summary, mode: str, whole: Collection[str]) -> Side:
    """The modules of `whole` take in their parts: where one is compiled, those cannot be told apart."""
    modules: dict[str, list[float]] = {}
    saved = []
    for event in detail_events(run):
        costs = module_costs([event])
        saved.append(float(sum(cost.saved_bytes for cost in costs)))
        for path, seconds in _own_seconds(costs, whole).items():
            modules.setdefault(path, []).append(seconds)
    ranks = latest_attempt(run)
    steady = spread(steady_snapshots(ranks[0], mode) if summary.training else ranks[0].snapshots, MOST_BLOCKS)
    memory: dict[str, Sequence[float | None]] = {
        "peak_host": [summary.resources.peak_host_memory_bytes],
        "peak_device": [summary.resources.peak_device_memory_bytes],
        "usual_host": [shot.value(names.TREE_MEMORY) for shot in steady],
        "usual_device": [shot.value(names.RESERVED) or shot.value(names.TREE_GPU_MEMORY) for shot in steady],
        "activations": saved,
    }
    readings = {name: [float(value) for value in values if value is not None] for name, values in memory.items()}
    found = blocks(ranks, mode)
    if len(found) < _FEW_BLOCKS:
        found = max(found, _single_steps(replace(run, processes=ranks[:1]), mode), key=len)
    return Side([summary], found, [block.step_seconds for block in found], modules, readings)


def joined(sides: Sequence[Side]) -> Side:
    """Blocks share whatever holds for their whole run, such as a busy neighbour. So each run is one measurement."""

    def medians(tables: Sequence[dict[str, list[float]]]) -> dict[str, list[float]]:
        keys = dict.fromkeys(key for table in tables for key in table)
        return {key: [median(table[key]) for table in tables if table.get(key)] for key in keys}

    timed = [side for side in sides if side.blocks]
    return Side(
        [side.summary for side in sides],
        [mean_block(side.blocks)._replace(steps=sum(block.steps for block in side.blocks)) for side in timed],
        [trimmed_mean(side.typical, TRIM) for side in timed],
        medians([side.modules for side in sides]),
        medians([side.memory for side in sides]),
    )


def _own_seconds(costs: Sequence[ModuleCost], whole: Collection[str]) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for cost in costs:
        path = min((p for p in whole if not p or cost.path.startswith(f"{p}.")), key=len, default=cost.path)
        seconds[path] = seconds.get(path, 0.0) + cost.self_seconds
    return seconds


def _single_steps(run: Run, mode: str) -> list[Block]:
    """For a run too short to have blocks: the steps that were kept. Those kept for being slow are no fair sample."""
    total = run.processes[0].last.steps(mode)
    steps = [
        Block(1, root.seconds, phase_seconds(root), {})
        for _, root in kept_steps(run)
        if root.attributes[names.MODE] == mode and root.attributes.get(names.STEP_KEPT) not in ("slow", "detail")
        if not root.error and isinstance(number := root.attributes[names.STEP_NUMBER], int)
        if warm_up_steps(total) < number != total
    ]
    return spread(steps, MOST_BLOCKS) if len(steps) >= _FEW_BLOCKS else []
