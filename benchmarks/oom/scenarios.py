"""The runs of the OOM suite. A seed fixes everything about a run but its outcome, which the allocator decides."""

import random
from dataclasses import dataclass

FAMILIES = ("mlp", "transformer", "conv")
MEANT_TO_LAST = (
    "steady_full",
    "full_cache",
    "warm_up_spike",
    "periodic_eval",
    "varied",
    "varied_expandable",
    "small_leak",
    "filling_cache",
    "epoch_outputs",
    "steady_neighbour",
    "steady_cap",
    "short_curriculum",
)
MEANT_TO_FAIL = (
    "leak",
    "late_leak",
    "leak_after_spike",
    "leak_under_cap",
    "leak_expandable",
    "leak_with_eval",
    "leak_varied",
    "growing_inputs",
    "growing_neighbour",
    "long_tail",
    "fragmentation",
    "sudden",
)
KINDS = MEANT_TO_LAST + MEANT_TO_FAIL
STEADY_LEAKS = ("leak", "late_leak", "leak_after_spike", "leak_under_cap", "leak_expandable", "leak_with_eval")

# Thresholds were chosen on seeds below 4800, and on no others.
TUNING_SEEDS = range(len(KINDS))
HELD_OUT_SEEDS = range(4800, 4800 + 2 * len(KINDS))


@dataclass(frozen=True)
class Scenario:
    seed: int
    kind: str
    family: str
    capacity_mib: int
    step_seconds: float
    steps: int

    @property
    def variables(self):
        expandable = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"} if "expandable" in self.kind else {}
        return {"CUDAEMU_CAPACITY_MIB": self.capacity_mib, **expandable}


def scenario(seed):
    rng = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]
    return Scenario(
        seed,
        kind,
        family=FAMILIES[(seed + seed // len(KINDS)) % len(FAMILIES)],
        capacity_mib=1024 * rng.choice((16, 24, 40, 80)),
        step_seconds=rng.choice((0.07, 0.08, 0.1)),
        steps=200 if kind in MEANT_TO_LAST else 400,
    )
