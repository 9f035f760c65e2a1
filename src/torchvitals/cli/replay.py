"""`torchvitals replay`: send the telemetry that a run could not deliver."""

import argparse
import contextlib
import json
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from torchvitals.errors import TorchVitalsError
from torchvitals.export import destinations
from torchvitals.export.otlp import Answer, Exporters
from torchvitals.guard import say_once
from torchvitals.runs import folder, protobuf, spool
from torchvitals.runs.segments import segment_paths
from torchvitals.settings import run_dir
from torchvitals.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="RUN", help="a run, or a folder of runs to take the newest of")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.epilog = "The endpoint comes from the OTEL_EXPORTER_OTLP_* variables, as it does for a job."


def run(arguments: argparse.Namespace) -> int:
    location, _ = folder.find_run(Path(arguments.path or run_dir()))
    endpoints = destinations.from_environment().endpoints
    if not endpoints:
        raise TorchVitalsError("there is nowhere to send it: set OTEL_EXPORTER_OTLP_ENDPOINT")
    progress = _Replay(endpoints)
    with _only_replay(location):
        for process in folder.process_folders(location):
            progress.send_process(process)
    if arguments.json:
        print(json.dumps({"sent": progress.sent.total(), "left": progress.left, "damaged": progress.damaged}))
    elif progress.sent or progress.damaged:
        counts = ", ".join(f"{count} of {signal}" for signal, count in progress.sent.items())
        print(f"Sent {progress.sent.total()} requests from {printable(location)}{f': {counts}' if counts else ''}.")
        if progress.damaged:
            print(f"Left out {progress.damaged} that are damaged.")
    elif not progress.left:
        print(f"Nothing in {printable(location)} is waiting to be sent.")
    if progress.left:
        reasons = "; ".join(f"{signal}: {answer.reason}" for signal, answer in progress.problems.items())
        raise TorchVitalsError(
            f"{progress.left} requests were not taken and are kept for the next replay ({printable(reasons)})"
        )
    return 0


class _Replay:
    def __init__(self, endpoints: dict[str, destinations.Endpoint]) -> None:
        self._endpoints, self._exporters = endpoints, Exporters(endpoints)
        self.sent: Counter[str] = Counter()
        self.damaged = self.left = 0
        self.problems: dict[str, Answer] = {}  # the latest of each signal

    def send_process(self, process: Path) -> None:
        running = False
        with contextlib.suppress(ValueError):
            running = bool(folder.is_alive(folder.read_json(process / folder.PROCESS_MANIFEST)))
        for signal in protobuf.REQUESTS:
            for segment in segment_paths(process / folder.SPOOL, signal):
                try:
                    for entry in spool.waiting(segment):
                        self._send(signal, entry, running)
                except zlib.error:
                    self.damaged += 1

    def _send(self, signal: str, entry: spool.Entry, running: bool) -> None:
        answer = self.problems.get(signal)
        if running:
            answer = answer or Answer("rejected", "the job is still running, and sends them itself")
        elif signal not in self._endpoints:
            answer = Answer("refused", "no endpoint is set for them")
        elif answer is None or answer.outcome == "rejected":  # else the rest of the signal is not tried
            entry.mark(spool.WAITING)  # so that a full disk stops us before anything is sent
            try:
                answer = self._exporters.send(signal, [protobuf.from_line(signal, entry.line)])
            except ValueError:
                self.damaged += 1
                entry.mark(spool.DAMAGED)
                return
            if answer.outcome == "taken":
                self.sent[signal] += 1
                entry.mark(spool.SENT)
                if answer.reason:
                    say_once(f"{self._endpoints[signal].address} rejects some {signal} ({answer.reason})")
                return
            answer = answer._replace(reason=f"{self._endpoints[signal].address}: {answer.reason}")
        self.problems[signal] = answer
        self.left += 1


@contextlib.contextmanager
def _only_replay(run: Path) -> Iterator[None]:
    with open(run / folder.RUN_MANIFEST, "r+b") as manifest:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TorchVitalsError(f"another replay of {run} is under way") from None
            except OSError:
                pass  # some cluster file systems have no locks
        yield
