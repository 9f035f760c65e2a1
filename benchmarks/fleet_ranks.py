"""Record the OTLP requests of one real rank, and remake them as any rank's at any time."""

import functools
import gzip
import hashlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from tests.support.emulator import emulated
from tests.support.launch import ROOT, finish, start, wait_for
from torchvitals import names

EXPORT_SECONDS = 15


class Recording:
    """Two consecutive exports of metrics, and the spans that were sent between them."""

    def __init__(self, before: bytes, after: bytes, traces: list[bytes]) -> None:
        self.after, self.traces = after, traces
        self._run_metrics = functools.lru_cache(self._advance)  # Once a run, so that the senders leave the CPU alone.
        self.earlier = {
            key: _numbers(point) for key, point, _ in _points(ExportMetricsServiceRequest.FromString(before))
        }
        self.periods = {"metrics": EXPORT_SECONDS, "traces": EXPORT_SECONDS / len(traces)}
        spans = [span for body in traces for span in _spans(ExportTraceServiceRequest.FromString(body))]
        self.spans_a_second = len(spans) / EXPORT_SECONDS

    def request(self, signal: str, index: int, run: int, rank: int) -> bytes:
        """The `index`th request of one signal from one rank."""
        return self._metrics(index, run, rank) if signal == "metrics" else self._traces(index, run, rank)

    def _metrics(self, index: int, run: int, rank: int) -> bytes:
        body = self._run_metrics(index, run).replace(_device(run, 0).encode(), _device(run, rank).encode())
        request = ExportMetricsServiceRequest.FromString(body)
        for metrics in request.resource_metrics:
            _rename(metrics.resource, run, rank)
        return request.SerializeToString()

    def _advance(self, index: int, run: int) -> bytes:
        request, now = ExportMetricsServiceRequest.FromString(self.after), time.time_ns()
        for key, point, cumulative in _points(request):
            point.time_unix_nano = now
            for attribute in point.attributes:
                if attribute.key == names.HW_ID:
                    attribute.value.string_value = _device(run, 0)
            if not cumulative or key not in self.earlier:
                continue
            for field, earlier in self.earlier[key].items():  # Counters keep growing as they did.
                if field == "bucket_counts":
                    pairs = zip(point.bucket_counts, earlier, strict=True)
                    point.bucket_counts[:] = [new + index * (new - old) for new, old in pairs]
                else:
                    setattr(point, field, getattr(point, field) + index * (getattr(point, field) - earlier))
        return request.SerializeToString()

    def _traces(self, index: int, run: int, rank: int) -> bytes:
        request = ExportTraceServiceRequest.FromString(self.traces[index % len(self.traces)])
        for spans in request.resource_spans:
            _rename(spans.resource, run, rank)
        shift = time.time_ns() - max(span.end_time_unix_nano for span in _spans(request))
        for span in _spans(request):
            span.trace_id = hashlib.sha256(span.trace_id + f"{run} {index}".encode()).digest()[:16]
            span.span_id = bytes([rank]) + span.span_id[1:]
            span.parent_span_id = span.parent_span_id and bytes([rank]) + span.parent_span_id[1:]
            span.start_time_unix_nano += shift
            span.end_time_unix_nano += shift
        return request.SerializeToString()


def _device(run: int, rank: int) -> str:
    return f"GPU-{run:08x}-0000-0000-0000-{rank:012x}"


def _rename(resource: Resource, run: int, rank: int) -> None:
    texts = {names.RUN_ID: f"run-{run}", "service.instance.id": f"{run}-{rank}", "host.name": f"node-{run}-{rank // 8}"}
    for attribute in resource.attributes:
        if attribute.key in texts:
            attribute.value.string_value = texts[attribute.key]
        elif attribute.key == names.RANK:
            attribute.value.int_value = rank


def _spans(request):
    return [span for spans in request.resource_spans for scope in spans.scope_spans for span in scope.spans]


def _points(request):
    for metric in (m for metrics in request.resource_metrics for scope in metrics.scope_metrics for m in scope.metrics):
        kind = metric.WhichOneof("data")
        for point in getattr(metric, kind).data_points:
            key = (metric.name, *(attribute.SerializeToString() for attribute in point.attributes))
            yield key, point, kind == "histogram" or metric.sum.is_monotonic


def _numbers(point):
    if hasattr(point, "bucket_counts"):
        return {"count": point.count, "sum": point.sum, "bucket_counts": list(point.bucket_counts)}
    field = point.WhichOneof("value")
    return {field: getattr(point, field)}


def record(folder: Path) -> Recording:
    received: list[tuple[str, bytes]] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append((self.path, gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    def exports() -> list[int]:
        return [index for index, (path, _) in enumerate(received) if path == "/v1/metrics"]

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = emulated(CUDAEMU_KERNEL_US=12000, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{server.server_port}")
        job = start(ROOT / "tests/stack/jobs/gpu.py", folder, "full", env=env)
        try:
            wait_for(lambda: len(exports()) >= 3 or job.poll() is not None)  # The first interval is start-up.
        finally:
            (folder / "stop").touch()
            finish(job, folder)
        server.shutdown()
    before, after = exports()[1:3]
    traces = [body for path, body in received[before:after] if path == "/v1/traces"]
    return Recording(received[before][1], received[after][1], traces)
