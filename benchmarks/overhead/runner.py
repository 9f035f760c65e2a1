"""Start timed jobs, bare or under a tool, two at a time on two cores."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks import peers
from tests.support.emulator import emulated
from tests.support.launch import BIN, environment, finish

JOB = Path(__file__).with_name("job.py")
EXPORTERS = ("otlp", "alternate", "torchtel")
# Else the allocator hands memory back in some steps and not in others, and the page faults swamp what is measured.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


class _Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests += 1
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def sink():
    """An OTLP/HTTP endpoint that takes everything and decodes nothing, so that it does not load the machine."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Sink) as server:
        server.requests = 0
        server.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def run_pair(tool, work, warm_up, seconds, swap):
    """Run the job bare and under `tool` at the same time, so that both meet the same noise.

    With "alternate" both jobs are ours, and each is its own baseline.
    """
    cores = sorted(os.sched_getaffinity(0))[:2]
    cores = cores[::-1] if swap else cores
    with tempfile.TemporaryDirectory() as scratch, sink() as endpoint:
        jobs = []
        for name, own in ((tool if tool == "alternate" else "bare", cores), (tool, cores[::-1])):
            folder = Path(scratch, str(len(jobs)))
            folder.mkdir()
            env = {"PYTHONDONTWRITEBYTECODE": None, **STEADY_HEAP, **(emulated() if work == "mlp_gpu" else {})}
            env |= endpoint.env if name in EXPORTERS else {}
            options = json.dumps({"work": work, "tool": name, "warm_up": warm_up, "seconds": seconds, "cores": own})
            process = subprocess.Popen(
                ["taskset", "--cpu-list", str(own[0]), *_command(name, options)],
                cwd=folder,
                env=environment(**env),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
            jobs.append((process, folder))
        for process, folder in reversed(jobs):
            finish(process, folder)
        assert endpoint.requests or tool not in EXPORTERS, f"{tool} exported nothing"
        return [json.loads((folder / "result.json").read_text()) for _, folder in jobs]


def _command(tool, options):
    if tool == "traceml":
        return peers.traceml(JOB, options)
    launcher = [BIN / "opentelemetry-instrument"] if tool in ("otlp", "alternate", "folder") else []
    return [*launcher, peers.PYTHON if tool == "torchtel" else sys.executable, JOB, options]
