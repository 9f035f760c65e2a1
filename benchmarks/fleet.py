"""A fleet of simulated ranks through the real gateway, Prometheus and Jaeger: `make bench-fleet`.

One real job on the emulated GPU is recorded first. Each simulated rank then sends what that job sent, at the same pace,
over a TLS connection of its own.
"""

import argparse
import heapq
import resource
import ssl
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import urllib3

from benchmarks.fleet_ranks import EXPORT_SECONDS, Recording, record
from tests.stack import grafana
from tests.stack.programs import TOKEN, Stack

RANKS_A_RUN = 64
TRACING_RANKS = 8  # of each run: the others export no routine steps
SENDERS = 8
MOST_SERIES = 200
SLOWEST_QUERY_SECONDS = 2


class Load:
    def __init__(self, recording: Recording, port: int, certificate: Path, ranks: int, seconds: float) -> None:
        self.recording, self.port, self.ranks, self.seconds = recording, port, ranks, seconds
        self.tls = ssl.create_default_context(cafile=certificate)
        self.lock = threading.Lock()
        self.refused = self.requests = self.bytes = 0
        self.late_seconds = 0.0

    def run(self) -> None:
        self.start = time.time()
        with ThreadPoolExecutor(SENDERS) as pool:
            list(pool.map(self._send_for, [range(first, self.ranks, SENDERS) for first in range(SENDERS)]))

    def _send_for(self, ranks: range) -> None:
        connections = {n: urllib3.HTTPSConnectionPool("127.0.0.1", self.port, ssl_context=self.tls) for n in ranks}
        headers = {"Content-Type": "application/x-protobuf", "Authorization": f"Bearer {TOKEN}"}
        for due, number, signal, index in heapq.merge(*map(self._schedule, ranks)):
            time.sleep(max(0, self.start + due - time.time()))
            late = time.time() - self.start - due
            body = self.recording.request(signal, index, *divmod(number, RANKS_A_RUN))
            response = connections[number].urlopen("POST", f"/v1/{signal}", body, headers, retries=False)
            with self.lock:
                self.requests += 1
                self.bytes += len(body)
                self.refused += response.status != 200
                self.late_seconds = max(self.late_seconds, late)

    def _schedule(self, number: int) -> list[tuple[float, int, str, int]]:
        """The ranks of a run start together, so they export together. The runs are spread out."""
        run, rank = divmod(number, RANKS_A_RUN)
        offset = EXPORT_SECONDS * run * RANKS_A_RUN / self.ranks
        periods = self.recording.periods if rank < TRACING_RANKS else {"metrics": EXPORT_SECONDS}
        return sorted(
            (offset + index * period, number, signal, index)
            for signal, period in periods.items()
            for index in range(int(self.seconds / period))
        )


def slowest_query(stack: Stack, board: str, variables: dict[str, str]) -> tuple[float, str]:
    timings = []
    for title, target in grafana.targets(board, "prometheus"):
        expr, began = grafana.fill(target["expr"], variables), time.perf_counter()
        stack.query(expr) if target["instant"] else stack.query_range(expr, time.time() - 3600)
        timings.append((time.perf_counter() - began, title))
    return max(timings)


def measure(stack: Stack, recording: Recording, ranks: int, seconds: float) -> bool:
    gateway = stack.add_gateway(stack.folder)
    programs = {"Gateway": gateway, "Prometheus": stack.prometheus, "Jaeger": stack.jaeger}
    processes = {name: psutil.Process(program.process.pid) for name, program in programs.items()}
    cpu_before = {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}

    load = Load(recording, gateway.http_port, stack.folder / "cert.pem", ranks, seconds)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(load.run)
        time.sleep(seconds * 0.9)  # Query while the load is on, with most of its data in.
        queries = {"Fleet": slowest_query(stack, "fleet", {})}
        queries |= {board: slowest_query(stack, board, {"run": "run-0", "rank": ".*"}) for board in ("job", "gpu")}
        sending.result()
    elapsed = time.time() - load.start

    def undelivered() -> float:
        return gateway.total("otelcol_receiver_accepted") - gateway.total("otelcol_exporter_sent")

    deadline = time.monotonic() + 120
    while undelivered() and time.monotonic() < deadline:
        time.sleep(1)
    drained = time.time() - load.start - elapsed
    costs = {
        name: ((sum(process.cpu_times()[:2]) - cpu_before[name]) / seconds, process.memory_info().rss / 2**20)
        for name, process in processes.items()
    }
    lost = undelivered() + gateway.total("otelcol_receiver_refused")
    seen = stack.value("count(torch_step_age_seconds)")
    sent = 'instance!="", torch_run_id!="", __name__!~"torch:.+"'
    series = stack.value(f"max(count by (instance) ({{{sent}}}))")
    recorded = stack.value('count({__name__=~"torch:.+"})') / ranks
    (rules,) = stack.ask_prometheus("rules")["groups"]
    firing = len(stack.query('ALERTS{alertstate="firing"}'))

    print(f"{ranks} ranks for {elapsed:.0f} s: {load.requests} requests, at most {load.late_seconds:.1f} s late")
    print(f"Refused requests: {load.refused}; items undelivered after {drained:.0f} s: {lost:.0f}")
    print(f"Ranks in Prometheus: {seen:.0f}; alerts: {firing}")
    print(f"Series a rank: {series:.0f}, and {recorded:.0f} from the rules, which take {rules['evaluationTime']:.2f} s")
    print(f"Sent by a rank, uncompressed: {load.bytes / ranks / seconds:.0f} B/s")
    print(f"Spans a second from a rank that traces: {recording.spans_a_second:.1f}")
    for name, (cores, mib) in costs.items():
        print(f"{name}: {cores:.3f} cores and {mib:.0f} MiB; a rank: {1000 * cores / ranks:.3f} millicores")
    for board, (query_seconds, title) in queries.items():
        print(f"Slowest {board} query: {query_seconds:.3f} s ({title})")
    complete = load.late_seconds + drained < EXPORT_SECONDS and not load.refused and not lost and seen == ranks
    return complete and series + recorded <= MOST_SERIES and queries["Fleet"][0] < SLOWEST_QUERY_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, arguments.ranks + 256), hard))
    with tempfile.TemporaryDirectory() as folder:
        recording = record(Path(folder, "job"))
        with Stack(folder) as stack:
            passed = measure(stack, recording, arguments.ranks, arguments.seconds)
    sys.exit(0 if passed else "A bar was missed. If requests were late, run it again on a quiet machine.")


if __name__ == "__main__":
    main()
