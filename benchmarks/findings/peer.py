"""Run a case under TraceML, with the edits that it asks for, and score its final summary generously.

Any of its warnings may be the right one, not only the first. A warning that sends the reader to the right place
without naming the fault is `near`: its manual lists checkpoints and CPU stalls under RESIDUAL_HEAVY.
"""

import json
import subprocess

from benchmarks import peers
from tests.support.launch import environment, finish

_PRESSURE = {"HIGH_PRESSURE", "HIGH_GPU_MEMORY", "VERY_HIGH_GPU_MEMORY"}
_PRESSURE |= {"HIGH_PROCESS_GPU_MEMORY", "VERY_HIGH_PROCESS_GPU_MEMORY"}
_CREEP = {"CREEP_CONFIRMED", "CREEP_EARLY"}
RIGHT = {
    "input_bound": {"INPUT_BOUND"},
    "straggler": {"STRAGGLER", "INPUT_STRAGGLER", "COMPUTE_STRAGGLER"},
    "memory_leak": _CREEP,
    "oom_risk": _PRESSURE | _CREEP,
    "gpu_throttled": {"HIGH_GPU_TEMPERATURE"},
}
NEAR = {
    "straggler": {"INPUT_BOUND", *RIGHT["straggler"]},
    "checkpoint_bound": {"RESIDUAL_HEAVY"},
    "gc_pauses": {"RESIDUAL_HEAVY"},
    "stall": {"RESIDUAL_HEAVY", "INPUT_BOUND"},
    "memory_leak": {"HIGH_PROCESS_RSS", "HIGH_HOST_MEMORY"} | _PRESSURE,
    "oom": _PRESSURE,
}
# These say that the machine is busy, which is true while the suite runs, so they are no false alarms.
ABOUT_THE_MACHINE = {"HIGH_CPU", "HIGH_PROCESS_CPU", "HIGH_HOST_MEMORY"}


def run(case, folder):
    folder.mkdir(parents=True)
    argument = json.dumps(case.options | {"traceml": True})
    process = subprocess.Popen(
        peers.traceml(case.script, argument, "--run-name=run", f"--nproc-per-node={case.ranks or 1}"),
        cwd=folder,
        env=environment(GLOO_SOCKET_IFNAME="lo", **case.environment(folder)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    result = finish(process, folder, status=None if case.kind in ("oom", "killed") else 0)
    (folder / "output.txt").write_text(result.stdout + result.stderr)
    assert "training was not started" not in result.stderr, "TraceML timed out while starting; is the machine busy?"
    return _score(case, folder / "logs" / "run" / "final_summary.json")


def _score(case, path):
    if not path.exists():
        return "wrong", "no summary"
    summary = json.loads(path.read_text())
    issues = [issue for part in summary.values() if isinstance(part, dict) for issue in part.get("issues", ())]
    warnings = [issue for issue in issues if issue["severity"] != "info"]
    kinds = {issue["kind"] for issue in warnings}
    answer = f"{summary['primary_diagnosis']['kind']}; warnings: {', '.join(sorted(kinds)) or 'none'}"
    if case.kind is None:
        return ("wrong" if kinds - ABOUT_THE_MACHINE else "right"), answer
    named = [issue for issue in warnings if issue["kind"] in RIGHT.get(case.kind, ())]
    if any(case.rank is None or case.rank in issue["ranks"] for issue in named):
        return "right", answer
    return ("near" if kinds & NEAR.get(case.kind, set()) else "wrong"), answer
