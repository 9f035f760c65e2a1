"""`torchvitals watch`: monitor any process tree and its GPUs from outside."""

import argparse
import dataclasses
import importlib.util
import json
import math
import os
from pathlib import Path

from torchvitals import guard
from torchvitals.errors import MissingExtraError, TorchVitalsError
from torchvitals.text import format_bytes, format_seconds, printable
from torchvitals.watch.session import Options, Outcome, watch_command, watch_pid

_SHORTEST_INTERVAL = 0.05  # the kernel counts CPU time in ticks of 10 ms


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "torchvitals watch [options] -- COMMAND...\n       torchvitals watch [options] --pid PID"
    add = parser.add_argument
    add("--pid", type=int, help="watch a running process and its descendants, until it ends or Ctrl-C")
    add("--duration", type=_seconds, metavar="SECONDS", help="with --pid, stop watching after this long")
    add("--interval", type=_seconds, default=1.0, metavar="SECONDS", help="time between samples (default: 1)")
    add("--tsv", metavar="PREFIX", help="write PREFIX.joint_plot.tsv, PREFIX.perproc_plot.tsv and PREFIX.gc.json")
    add("--plot", type=Path, action="append", default=[], metavar="FILE", help="draw charts in a .png or .svg file")
    add("--json", action="store_true", help="print the summary as JSON: on stdout with --pid, else last on stderr")
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the command to run, with its arguments")


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if bool(command) == (arguments.pid is not None):
        raise TorchVitalsError("give either a command, as in `torchvitals watch -- python train.py`, or --pid")
    if command and arguments.duration is not None:
        raise TorchVitalsError("--duration needs --pid; to limit a command, put `timeout` before it")
    if not command and arguments.pid <= 0:
        raise TorchVitalsError(f"there is no process {arguments.pid}")
    _check_outputs(arguments.tsv, arguments.plot)
    options = Options(arguments.interval, arguments.tsv, arguments.plot)

    if not command:
        outcome = watch_pid(arguments.pid, options, arguments.duration or math.inf)
        if arguments.json:
            print(_json(outcome, None))
        else:
            guard.write(_text(outcome))
        return 0

    outcome = watch_command(command, options)
    # The command may have left its last line open.
    guard.write(f"\n{_json(outcome, outcome.status)}\n" if arguments.json else _text(outcome))
    from torchvitals.watch.command import end_like

    return end_like(outcome.status)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not _SHORTEST_INTERVAL <= seconds <= 1e9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds from {_SHORTEST_INTERVAL} up")
    return seconds


def _check_outputs(tsv_prefix: str | None, plots: list[Path]) -> None:
    """Plots are written at the end, which would be a bad time to find a typing mistake."""
    if tsv_prefix is not None and not os.path.basename(tsv_prefix):
        raise TorchVitalsError(f"--tsv needs the start of a file name, such as {os.path.join(tsv_prefix, 'run')}")
    for path in plots:
        if path.suffix.lower() not in (".png", ".svg"):
            raise TorchVitalsError(f"--plot needs a name that ends in .png or .svg, not {path}")
        if importlib.util.find_spec("matplotlib") is None:
            raise MissingExtraError("matplotlib")
    for path in (*plots, *([Path(f"{tsv_prefix}.gc.json")] if tsv_prefix else [])):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            existed = os.path.lexists(path)
            path.open("ab").close()
            if not existed:
                path.unlink()
        except OSError as error:
            raise TorchVitalsError(f"cannot write {path}: {error.strerror}") from None


def _text(outcome: Outcome) -> str:
    used, gpu = outcome.used, "not measured"
    if used.peak_gpu_memory_bytes is not None:
        gpu = format_bytes(used.peak_gpu_memory_bytes)
        if outcome.gpu_totals_because:
            gpu += f" (device totals: {outcome.gpu_totals_because})"
    rows = [
        ("peak memory", format_bytes(used.peak_memory_bytes) if used.peak_memory_bytes else "not measured"),
        ("peak GPU memory", gpu),
        ("mean CPU", "not measured" if used.mean_cpu_cores is None else f"{used.mean_cpu_cores:.2f} cores"),
        *((finding.severity, f"{finding.summary} {finding.advice}") for finding in outcome.findings),
    ]
    if outcome.folder:
        rows.append(("run folder", str(outcome.folder)))
    title = f"torchvitals: watched for {format_seconds(used.seconds)}\n" if used.seconds else "torchvitals:\n"
    return title + "".join(f"  {label:<16} {printable(text)}\n" for label, text in rows)


def _json(outcome: Outcome, status: int | None) -> str:
    keys = ("kind", "severity", "summary", "advice")
    return json.dumps(
        {
            **dataclasses.asdict(outcome.used),
            "exit_status": status,
            "findings": [{key: getattr(finding, key) for key in keys} for finding in outcome.findings],
            "run_folder": str(outcome.folder) if outcome.folder else None,
        }
    )
