"""Score the OOM warning on the emulated GPU: `python -m benchmarks.oom [--held-out | --seeds N...]`.

Each run is a process under the real launcher, judged by its run folder. A run is healthy if it did not run out of
memory, whatever its scenario was meant to do.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.oom.scenarios import HELD_OUT_SEEDS, STEADY_LEAKS, TUNING_SEEDS, Scenario, scenario
from tests.support.emulator import emulated
from tests.support.launch import launch
from torchvitals import names

LEAD_STEPS = 20
BUILDING_STEPS = 50
USED_SHARE = 0.9
DEVICE = {names.POOL: "device"}


@dataclass
class Outcome:
    plan: Scenario
    oom_step: int | None
    builds: bool  # the OOM came after 50 steps or more of whatever led to it
    warned_step: int | None
    used_total_step: int | None  # when used/total would have warned
    cause: str | None
    eta_error: float | None  # of the first time to OOM that was exported with a risk of 0.8 or more
    oom_events: int

    def lead(self, step):
        return self.oom_step - step if self.oom_step and step else None


def play(seed):
    plan = scenario(seed)
    with tempfile.TemporaryDirectory() as folder:
        result = launch(Path(__file__).with_name("job.py"), folder, seed, env=emulated(**plan.variables))
        truth, process = result.printed, result.run().processes[0]
    oom = truth["oom"]
    warnings = (event.attributes for event in process.events if event.attributes.get(names.FINDING_KIND) == "oom_risk")
    warning = next(warnings, {})
    errors = [
        eta / (oom["time"] - snapshot.time) - 1
        for snapshot in process.snapshots
        if oom and snapshot.time < oom["time"] and (snapshot.value(names.OOM_RISK, DEVICE) or 0) >= 0.8
        if (eta := snapshot.value(names.OOM_ETA, DEVICE)) is not None
    ]
    outcome = Outcome(
        plan,
        oom_step=oom and oom["step"],
        builds=bool(oom) and oom["step"] - truth["onset"] >= BUILDING_STEPS,
        warned_step=warning.get(names.STEP_NUMBER),
        used_total_step=next((i for i, share in enumerate(truth["used_shares"], 1) if share >= USED_SHARE), None),
        cause=warning.get("torch.finding.cause"),
        eta_error=errors[0] if errors else None,
        oom_events=sum(event.name == names.OOM_EVENT for event in process.events),
    )
    print(describe(outcome), flush=True)
    return outcome


def describe(run):
    ending = "healthy" if not run.oom_step else f"OOM at {run.oom_step}" + ("" if run.builds else ", not forecastable")
    warning = f"warned at {run.warned_step} ({run.cause})" if run.warned_step else "no warning"
    eta = "" if run.eta_error is None else f", time to OOM {run.eta_error:+.0%}"
    return f"{run.plan.seed:5} {run.plan.kind:18} {run.plan.family:12} {ending:29} {warning}{eta}"


def score(title, runs):
    """Print the figures, and return whether they meet the bars."""
    building, healthy = [run for run in runs if run.builds], [run for run in runs if not run.oom_step]
    sudden = [run.plan.seed for run in runs if run.oom_step and not run.builds]
    print(f"\n{title}: {len(runs)} runs. Sudden OOMs, not forecastable: {sudden}")
    rates = []
    for rule, field in (("torch.oom.risk >= 0.8", "warned_step"), (f"used/total >= {USED_SHARE}", "used_total_step")):
        caught = sum((run.lead(getattr(run, field)) or 0) >= LEAD_STEPS for run in building)
        false = sum(getattr(run, field) is not None for run in healthy)
        print(f"  {rule:22} warned in time {caught} of {len(building)}; false alarms {false} of {len(healthy)}")
        rates.append(caught >= 0.9 * len(building) and false <= 0.05 * len(healthy))
    leaks = [run for run in building if run.plan.kind in STEADY_LEAKS]
    errors = [float("inf") if run.eta_error is None else abs(run.eta_error) for run in leaks] or [0]
    close = sum(error <= 0.25 for error in errors)
    print(f"  time to OOM within 25% in {close} of {len(leaks)} steady leaks; ", end="")
    print(f"median error {median(errors):.0%}, worst {max(errors):.0%}")
    exact = sum(run.oom_events == bool(run.oom_step) for run in runs)
    print(f"  one torch.oom event for each OOM, and no other, in {exact} of {len(runs)}")
    return rates[0] and median(errors) <= 0.25 and exact == len(runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true", help="only the seeds that were not used in tuning")
    parser.add_argument("--seeds", type=int, nargs="+", help="only these")
    parser.add_argument("--jobs", type=int, default=8, help="runs at a time")
    arguments = parser.parse_args()
    groups = (
        {"Held out": HELD_OUT_SEEDS} if arguments.held_out else {"Tuning": TUNING_SEEDS, "Held out": HELD_OUT_SEEDS}
    )
    if arguments.seeds:
        groups = {"Chosen": arguments.seeds}
    emulated()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        outcomes = {title: list(pool.map(play, seeds)) for title, seeds in groups.items()}
    met = [score(title, runs) for title, runs in outcomes.items()]
    return 0 if met[-1] else 1


if __name__ == "__main__":
    raise SystemExit(main())
