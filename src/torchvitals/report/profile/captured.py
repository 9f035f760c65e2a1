"""The traces that a run holds, for its report."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchvitals.profiler.files import trace_files
from torchvitals.report.profile.layout import time
from torchvitals.report.profile.terminal import describe_steps
from torchvitals.text import printable

if TYPE_CHECKING:
    from torchvitals.profiler.analysis import Profile

_TOP = 5


@dataclass
class Captures:
    lines: list[str]
    json: list[dict[str, Any]]
    _profile: "Profile | None" = None

    def html(self) -> str | None:
        if not (self._profile and self._profile.workers):
            return None
        from torchvitals.report.profile.pages import profile_page

        return profile_page(self._profile)


def captures(run_folder: Path) -> Captures | None:
    """None if the run has no trace. A bad trace gets a line, so that it cannot cost the run its report."""
    folder = run_folder / "captures"
    if not (files := trace_files(folder)):
        return None
    entries: dict[str, dict[str, Any]] = {str(file): {"path": str(file)} for file in files}
    hint = f"For every view: torchvitals profile {printable(folder)}"
    try:
        from torchvitals.profiler.analysis import analyse
    except ModuleNotFoundError:
        names = [printable(file.name) for file in files]
        return Captures([*names, f"{hint} (needs the report extra)"], list(entries.values()))
    profile, lines = analyse(files, for_page=True, skip_errors=True), []
    for worker in (worker.figures for worker in profile.workers):
        entries[worker["path"]] |= {
            "rank": worker["rank"],
            "steps": len(worker["steps"]),
            "mean_step_us": worker["mean_step"]["duration_us"],
            "breakdown_us": worker["mean_step"]["breakdown_us"],
            "operators": worker["operators"][:_TOP],
            "functions": worker["functions"][:_TOP],
            "kernels": worker["kernels"][:_TOP],
        }
        lines.append(f"{worker['name']}: {describe_steps(worker)}")
        for row in worker["operators"][:1]:
            where = "device" if row["self_device_us"] else "host"
            lines.append(f"  costliest operator: {row['name']}, {time(row[f'self_{where}_us'])} of {where} time")
        lines += [f"  {each['summary']}" for each in worker["advice"] if each["kind"] == "python"]
    return Captures([*map(printable, lines + profile.warnings), hint], list(entries.values()), profile)
