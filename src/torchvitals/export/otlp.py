"""Send requests through the SDK's OTLP exporters, one attempt at a time, and say what became of them.

An exporter's own `export` draws from the global `random`, sleeps through retries, drops the server's answer, and cannot
send a request from the spool. So we hand the request to the client that the exporter has set up.
"""

import copy
import json
import math
import subprocess
import sys
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Literal, NamedTuple

from google.protobuf.message import DecodeError, Message
from opentelemetry.exporter.otlp.common.http import Compression, _extract_retry_after
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from torchvitals.background import rest
from torchvitals.distro import children
from torchvitals.export.destinations import Endpoint
from torchvitals.export.quiet import quietly
from torchvitals.runs import protobuf

_EXPORTERS = {
    "traces": ("opentelemetry.exporter.otlp.proto.{}.trace_exporter", "OTLPSpanExporter"),
    "metrics": ("opentelemetry.exporter.otlp.proto.{}.metric_exporter", "OTLPMetricExporter"),
    "logs": ("opentelemetry.exporter.otlp.proto.{}.log_exporter", "OTLPLogExporter"),
}
_IMPORTED_BY_A_REQUEST = ("requests", "encodings.idna", "netrc")  # a fork during an import can hang the child
_HINTS = {401: ": check the headers", 403: ": check the headers", 404: ": check the path"}
_GRPC_BUSY = ("CANCELLED", "RESOURCE_EXHAUSTED", "ABORTED", "UNAVAILABLE")


class Answer(NamedTuple):
    # "rejected" and "too large" are about this request, "refused" about the signal, "away" about the whole server.
    outcome: Literal["taken", "rejected", "too large", "refused", "away"]
    reason: str = ""  # if "taken", why a part was rejected
    retry_after_seconds: float = 0.0


class Exporters:
    def __init__(self, endpoints: Mapping[str, Endpoint]) -> None:
        """Loads the libraries that the protocols need. It opens no connection."""
        self._endpoints = endpoints
        self._http = {signal: _http_client(signal, to) for signal, to in endpoints.items() if to.protocol != "grpc"}
        self._grpc: Connection | None = None
        self._environment = children.environment_without_launcher()

    def start(self) -> None:
        """Start the process that gRPC needs, ahead of the first request."""
        if self._grpc is None and len(self._http) < len(self._endpoints):
            ours, theirs = Pipe()
            command = [sys.executable, str(Path(__file__).with_name("grpc_process.py"))]
            silent: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with theirs:
                subprocess.run(command, stdin=theirs.fileno(), env=self._environment, start_new_session=True, **silent)
            self._grpc = ours

    def send(self, signal: str, parts: list[Message], longest_seconds: float = math.inf) -> Answer:
        """`parts` begins as one request, which is halved while it is too large. What is not yet sent stays in it."""
        seconds = min(longest_seconds, self._endpoints[signal].timeout_seconds)
        answers = []
        while parts:
            rest()
            answer = (self._post if signal in self._http else self._call)(signal, parts[0], seconds)
            if answer.outcome in ("refused", "away"):
                return answer
            parts[:1] = halves = _halves(parts[0]) if answer.outcome == "too large" else []
            if not halves:
                answers.append(answer)
        reason = next((answer.reason for answer in answers if answer.reason), "")
        return Answer("taken" if any(answer.outcome == "taken" for answer in answers) else "rejected", reason)

    def _post(self, signal: str, request: Message, seconds: float) -> Answer:
        client, as_json = self._http[signal], self._endpoints[signal].protocol == "http/json"
        body = json.dumps(protobuf.to_json(request)).encode() if as_json else request.SerializeToString()
        result = client._submit(client._compress(body), seconds)
        status = result.status_code
        if status is None:
            return Answer("away", _explain(result.error, seconds))
        if 200 <= status < 300:
            return _taken(result.content())
        if status in (400, 413):
            return Answer(
                "too large" if status == 413 else "rejected", f"HTTP {status} {_message(result.content())}".strip()
            )
        reason, busy = f"HTTP {status}{_HINTS.get(status, '')}", status in (408, 429) or status >= 500
        return Answer("away" if busy else "refused", reason, _extract_retry_after(result) or 0.0)

    def _call(self, signal: str, request: Message, seconds: float) -> Answer:
        self.start()
        assert self._grpc is not None
        (module, name), endpoint = _EXPORTERS[signal], self._endpoints[signal]
        try:
            order = (module.format("grpc"), name, endpoint.address, endpoint.compression, request, seconds)
            self._grpc.send(order)
            status, text = self._grpc.recv()
        except (OSError, EOFError):
            self._grpc = None
            return Answer("away", "the process that speaks gRPC has ended")
        if status == "OK":
            return _taken(text)
        if status == "DEADLINE_EXCEEDED":
            return Answer("away", f"no answer in {seconds:.3g} s")
        reason = f"gRPC {status}: {'check the headers' if status == 'UNAUTHENTICATED' else text[:200]}"
        if "larger than max" in text or status == "INVALID_ARGUMENT":
            return Answer("too large" if "larger than max" in text else "rejected", reason)
        return Answer("away" if status in _GRPC_BUSY else "refused", reason)


def _http_client(signal: str, endpoint: Endpoint) -> Any:
    module, name = _EXPORTERS[signal]
    for needed in _IMPORTED_BY_A_REQUEST:
        import_module(needed)
    exporter = getattr(import_module(module.format("http")), name)
    headers = {"content-type": "application/json"} if endpoint.protocol == "http/json" else None
    with quietly():
        client = exporter(endpoint.url, headers=headers, compression=Compression(endpoint.compression))._client
    # Unless each request names the certificate, REQUESTS_CA_BUNDLE wins over OTEL_EXPORTER_OTLP_CERTIFICATE.
    session = client._transport._session
    session.request = partial(session.request, verify=session.verify)
    return client


def _halves(request: Message) -> list[Message]:
    """Split the first list on the way from resources to items that has several. Empty if there is one item."""
    halves = [copy.deepcopy(request), copy.deepcopy(request)]
    first, second = halves
    for level in (0, 1, 1):  # resources, scopes and items: a resource or a scope comes before its list
        field = first.DESCRIPTOR.fields[level].name
        early, late = getattr(first, field), getattr(second, field)
        if middle := len(early) // 2:
            del early[middle:], late[:middle]
            return halves
        if not early:
            break
        first, second = early[0], late[0]
    return []


def _taken(response: bytes) -> Answer:
    try:
        if response.startswith(b"{"):
            rejection = json.loads(response)["partialSuccess"]
            count = sum(int(value) for key, value in rejection.items() if key.startswith("rejected"))
            message = rejection.get("errorMessage", "")
        else:  # the responses of all signals have one layout
            rejection = ExportTraceServiceResponse.FromString(response).partial_success
            count, message = rejection.rejected_spans, rejection.error_message
    except (DecodeError, ValueError, LookupError, TypeError, AttributeError):
        return Answer("taken")
    return Answer("taken", f"{count} rejected: {message[:200]}" if count else "")


def _message(response: bytes) -> str:
    """The specification asks for a `Status`. One in JSON, or a proxy's plain text, is shown as it is."""
    try:
        # The same two fields. The module of `Status` refuses any protobuf but the newest, and ours may be the job's.
        return ExportTracePartialSuccess.FromString(response).error_message[:200]
    except DecodeError:
        return response[:200].decode(errors="replace")


def _explain(error: BaseException, seconds: float) -> str:
    kind = type(error).__name__
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, TimeoutError):
        return f"no answer in {seconds:.3g} s"
    if kind in ("SSLError", "OSError"):  # the second is for a certificate that is missing
        return f"TLS failed: {error}"
    if isinstance(error, (ConnectionResetError, BrokenPipeError)) or type(error).__name__ == "BadStatusLine":
        return "the connection was dropped; a gRPC port needs OTEL_EXPORTER_OTLP_PROTOCOL=grpc"
    return str(getattr(error, "strerror", None) or "").lower() or kind  # its text may quote a header or the URL
