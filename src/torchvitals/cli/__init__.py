"""The `torchvitals` command.

Each subcommand is a module here with ``add_arguments(parser)`` and ``run(arguments) -> int``. Only the chosen one is
imported, so that no command pays for another's libraries.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from torchvitals.errors import MissingExtraError, TorchVitalsError
from torchvitals.text import printable
from torchvitals.version import __version__

COMMANDS = {
    "report": "say where a run's time and memory went",
    "top": "show what a running job is doing now",
    "runs": "list the runs of a folder, and how they differ",
    "compare": "show what changed between two runs or two profiler traces",
    "watch": "monitor any process tree and its GPUs from outside",
    "capture": "ask a running job to record a few steps with torch.profiler",
    "profile": "analyse PyTorch profiler traces",
    "graph": "draw an op graph",
    "replay": "send the telemetry that a run could not deliver",
    "doctor": "say what is hooked, what is measurable and whether the endpoint answers",
}
_REPORT_EXTRA = ("jinja2", "markupsafe", "matplotlib", "msgspec", "numpy", "rich", "textual")


def _run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="torchvitals", description="The OpenTelemetry distro for PyTorch.")
    parser.add_argument("--version", action="version", version=f"torchvitals {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv and argv[0] == name:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(_run=module.run)
    arguments = parser.parse_args(argv)
    status: int = arguments._run(arguments)
    sys.stdout.flush()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run(sys.argv[1:] if argv is None else argv)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] in _REPORT_EXTRA:
                raise MissingExtraError(error.name) from None
            raise
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (TorchVitalsError, OSError) as error:
        print(f"torchvitals: {printable(error)}", file=sys.stderr)
        return getattr(error, "exit_status", TorchVitalsError.exit_status)
    except KeyboardInterrupt:
        return 130
