"""A fleet of simulated ranks through the real gateway, Prometheus and Jaeger: `make bench-fleet`.

One real job on the emulated GPU is recorded first. Each simulated rank then sends what that job sent, at the same pace,
over its node's TLS connection.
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
from datetime import datetime
from pathlib import Path

import psutil
import urllib3

from benchmarks.fleet_ranks import EXPORT_SECONDS, Recording, record
from tests.stack import grafana
from tests.stack.programs import TOKEN, Stack
from tests.support.launch import wait_for

TRACING_RANKS = 8  # of each run: the others export no routine steps
RANKS_A_NODE = 8
SENDERS = 8
MOST_SERIES = 250
SLOWEST_QUERY_SECONDS = 2


class Load:
    def __init__(self, recording: Recording, port: int, certificate: Path, shape: argparse.Namespace) -> None:
        self.recording, self.port, self.ranks, self.seconds = recording, port, shape.ranks, shape.seconds
        self.run_ranks, self.interval = shape.run_ranks, shape.interval
        self.tls = ssl.create_default_context(cafile=certificate)
        self.lock = threading.Lock()
        self.refused = self.requests = self.bytes = 0
        self.late_seconds = 0.0

    def run(self) -> None:
        self.start = time.time()
        with ThreadPoolExecutor(SENDERS) as pool:
            shares = [[n for n in range(self.ranks) if n // RANKS_A_NODE % SENDERS == k] for k in range(SENDERS)]
            list(pool.map(self._send_for, shares))

    def _send_for(self, ranks: list[int]) -> None:
        nodes = {number // RANKS_A_NODE for number in ranks}
        connections = {n: urllib3.HTTPSConnectionPool("127.0.0.1", self.port, ssl_context=self.tls) for n in nodes}
        headers = {"Content-Type": "application/x-protobuf", "Authorization": f"Bearer {TOKEN}"}
        for due, number, signal, index in heapq.merge(*map(self._schedule, ranks)):
            time.sleep(max(0, self.start + due - time.time()))
            late = time.time() - self.start - due
            body = self.recording.request(signal, index, *divmod(number, self.run_ranks))
            response = connections[number // RANKS_A_NODE].urlopen(
                "POST", f"/v1/{signal}", body, headers, retries=False
            )
            with self.lock:
                self.requests += 1
                self.bytes += len(body)
                self.refused += response.status != 200
                self.late_seconds = max(self.late_seconds, late)

    def _schedule(self, number: int) -> list[tuple[float, int, str, int]]:
        """64 ranks export together, and such groups are spread out."""
        offset = self.interval * (number - number % 64) / self.ranks
        periods = (self.recording.periods if number % self.run_ranks < TRACING_RANKS else {}) | {
            "metrics": self.interval
        }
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


def rule_seconds(stack: Stack, after: float = 0.0) -> float:
    """Of the slowest shard, in an evaluation that began `after`."""

    def groups() -> list[dict] | None:
        found = [stack.ask_prometheus("rules", url, exclude_alerts="true")["groups"][0] for url in stack.shard_urls]
        time.sleep(1)
        return found if all(datetime.fromisoformat(g["lastEvaluation"]).timestamp() > after for g in found) else None

    slowest = max(wait_for(groups), key=lambda group: group["evaluationTime"])
    for rule in sorted(slowest["rules"], key=lambda rule: -rule["evaluationTime"])[: 5 * bool(after)]:
        print(f"  {rule['evaluationTime']:.2f} s: {rule['name']} {rule.get('labels', {}).get('kind', '')}")
    return slowest["evaluationTime"]


def measure(stack: Stack, recording: Recording, shape: argparse.Namespace) -> bool:
    ranks, seconds = shape.ranks, shape.seconds
    gateway = stack.add_gateway(stack.folder)
    programs = {"Gateway": gateway, "Jaeger": stack.jaeger}
    programs |= {f"Prometheus {number}": shard for number, shard in enumerate(stack.shards)}
    processes = {name: psutil.Process(program.process.pid) for name, program in programs.items()}
    cpu_before = {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}

    load = Load(recording, gateway.http_port, stack.folder / "cert.pem", shape)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(load.run)
        time.sleep(seconds * 0.9)  # Query while the load is on, with most of its data in.
        loaded = rule_seconds(stack)
        variables = {"run": "run-0", "rank": ".*"}
        queries = {board: slowest_query(stack, board, variables) for board in grafana.BOARDS if not shape.no_queries}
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
    alone = rule_seconds(stack, after=time.time())
    lost = undelivered() + gateway.total("otelcol_receiver_refused")
    seen = stack.value("count(torch_step_age_seconds)")
    sent = 'instance="0-0", __name__!~"torch:.+"'
    series = stack.value(f"count({{{sent}}})")
    recorded = stack.value('count({__name__=~"torch:.+", instance="0-0"})')
    firing = len(stack.query('ALERTS{alertstate="firing"}'))

    print(f"{ranks} ranks for {elapsed:.0f} s: {load.requests} requests, at most {load.late_seconds:.1f} s late")
    print(f"Refused requests: {load.refused}; items undelivered after {drained:.0f} s: {lost:.0f}")
    print(f"Ranks in Prometheus: {seen:.0f}; alerts: {firing}")
    print(f"Series a rank: {series:.0f}, and {recorded:.0f} from the rules")
    print(f"One evaluation of the rules: {loaded:.2f} s under the load, {alone:.2f} s just after it")
    print(f"Sent by a rank, uncompressed: {load.bytes / ranks / seconds:.0f} B/s")
    print(f"Spans a second from a rank that traces: {recording.spans_a_second:.1f}")
    for name, (cores, mib) in costs.items():
        print(f"{name}: {cores:.3f} cores and {mib:.0f} MiB; a rank: {1000 * cores / ranks:.3f} millicores")
    for board, (query_seconds, title) in queries.items():
        print(f"Slowest {board} query: {query_seconds:.3f} s ({title})")
    complete = load.late_seconds + drained < shape.interval and not load.refused and not lost and seen == ranks
    return complete and series + recorded <= MOST_SERIES and queries.get("fleet", (0,))[0] < SLOWEST_QUERY_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--run-ranks", type=int, default=256, help="in each run")
    parser.add_argument("--interval", type=float, default=EXPORT_SECONDS, help="seconds between a rank's metrics")
    parser.add_argument("--shards", type=int, choices=(1, 2), default=1)
    parser.add_argument("--no-queries", action="store_true", help="for a run whose queries would outlast the load")
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, arguments.ranks // RANKS_A_NODE + 256), hard))
    with tempfile.TemporaryDirectory() as folder:
        recording = record(Path(folder, "job"))
        with Stack(folder, arguments.shards) as stack:
            passed = measure(stack, recording, arguments)
    sys.exit(0 if passed else "A bar was missed. If requests were late, run it again on a quiet machine.")


if __name__ == "__main__":
    main()
