"""Send one OTLP request, once, and say why it failed.

The SDK's exporters cannot be used for this. They draw from the global `random` on every export, sleep through their
own retries, report a failure only to the log, and cannot send a request that was saved earlier.
"""

import gzip
import zlib
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

from google.protobuf.message import Message

from torchvitals.distro.destinations import Endpoint
from torchvitals.runs import encode, protobuf
from torchvitals.version import __version__

USER_AGENT = f"torchvitals/{__version__}"
_HINTS = {401: ": check the headers", 403: ": check the headers", 404: ": check the path"}


class Refusal(NamedTuple):
    reason: str
    transient: bool  # the server is away or busy, as opposed to turning this signal down
    retry_after_seconds: float = 0.0
    this_request_only: bool = False  # it is malformed or too large, and the next may be taken


class Transport(Protocol):
    def send(self, request: Message, timeout_seconds: float) -> Refusal | None: ...


def connect(endpoint: Endpoint) -> Transport:
    """Loads the libraries that the protocol needs. It opens no connection."""
    return _Grpc(endpoint) if endpoint.protocol == "grpc" else _Http(endpoint)


class _Http:
    def __init__(self, endpoint: Endpoint) -> None:
        import encodings.idna  # noqa: F401  (or the first connection would import it, perhaps during a fork)
        import urllib.request

        import urllib3

        self._endpoint, self._errors = endpoint, urllib3.exceptions
        self._json = endpoint.protocol == "http/json"
        content_type = "application/json" if self._json else "application/x-protobuf"
        self._headers = {"user-agent": USER_AGENT, **endpoint.headers, "content-type": content_type}
        if endpoint.compression != "none":
            self._headers["content-encoding"] = endpoint.compression
        parts = urlsplit(endpoint.url)
        if parts.username is not None:
            self._headers |= urllib3.make_headers(basic_auth=unquote(f"{parts.username}:{parts.password or ''}"))
        options: dict[str, Any] = {"retries": False}
        if parts.scheme == "https":
            options |= {
                "ca_certs": endpoint.certificate,
                "cert_file": endpoint.client_certificate,
                "key_file": endpoint.client_key,
            }
        proxies = urllib.request.getproxies_environment()
        proxy = proxies.get(parts.scheme)
        if proxy and not urllib.request.proxy_bypass_environment(parts.netloc.rpartition("@")[2], proxies):  # type: ignore[attr-defined]
            via = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
            login = unquote(f"{via.username}:{via.password or ''}") if via.username else None
            headers = urllib3.make_headers(proxy_basic_auth=login)
            self._pool: urllib3.PoolManager = urllib3.ProxyManager(via.geturl(), proxy_headers=headers, **options)
        else:
            self._pool = urllib3.PoolManager(**options)

    def send(self, request: Message, timeout_seconds: float) -> Refusal | None:
        body = encode.to_line(protobuf.to_json(request)) if self._json else request.SerializeToString()
        if self._endpoint.compression != "none":
            body = gzip.compress(body, 3) if self._endpoint.compression == "gzip" else zlib.compress(body, 3)
        try:
            response = self._pool.request(
                "POST", self._endpoint.url, body=body, headers=self._headers, timeout=timeout_seconds, redirect=False
            )
        except (self._errors.HTTPError, OSError, ValueError) as error:
            return Refusal(self._explain(error, timeout_seconds), transient=True)
        if 200 <= response.status < 300:
            return None
        wait = response.headers.get("retry-after", "")
        status = response.status
        reason, transient = f"HTTP {status}{_HINTS.get(status, '')}", status in (408, 429) or status >= 500
        return Refusal(reason, transient, float(wait) if wait.isdecimal() else 0.0, status in (400, 413))

    def _explain(self, error: Exception, timeout_seconds: float) -> str:
        if isinstance(error, self._errors.NewConnectionError):
            cause = error.__cause__ or error.__context__
            return str(getattr(cause, "strerror", None) or "cannot connect").lower()
        if isinstance(error, self._errors.TimeoutError):
            return f"no answer in {timeout_seconds:.3g} s"
        if isinstance(error, self._errors.SSLError):
            return f"TLS failed: {error}"
        if isinstance(error, self._errors.ProtocolError):
            return "the connection was dropped; a gRPC port needs OTEL_EXPORTER_OTLP_PROTOCOL=grpc"
        return type(error).__name__  # its text may quote a header or the URL


class _Grpc:
    def __init__(self, endpoint: Endpoint) -> None:
        import grpc

        self._grpc, self._endpoint = grpc, endpoint
        self._call: Any = None

    def _open(self) -> Any:
        grpc, endpoint = self._grpc, self._endpoint
        target = endpoint.address.partition("://")[2]
        compression = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}.get(endpoint.compression)
        # With a pool of its own, a new channel does not inherit the back-off of an old one.
        options = [("grpc.primary_user_agent", USER_AGENT), ("grpc.use_local_subchannel_pool", 1)]
        if endpoint.url.startswith("https"):
            files = (endpoint.certificate, endpoint.client_key, endpoint.client_certificate)
            credentials = grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))
            self._channel = grpc.secure_channel(target, credentials, options, compression)
        else:
            self._channel = grpc.insecure_channel(target, options, compression)
        _, word = protobuf.service(endpoint.signal)
        return self._channel.unary_unary(f"/opentelemetry.proto.collector.{word}.v1.{word.title()}Service/Export")

    def send(self, request: Message, timeout_seconds: float) -> Refusal | None:
        codes = self._grpc.StatusCode
        try:
            self._call = self._call or self._open()
            self._call(request.SerializeToString(), timeout_seconds, tuple(self._endpoint.headers.items()))
        except OSError as error:
            return Refusal(f"cannot read {error.filename}: {error.strerror}", transient=True)
        except ValueError:
            return Refusal("gRPC does not allow one of the headers", transient=True)
        except self._grpc.RpcError as error:
            code = error.code()
            if code in (codes.UNAVAILABLE, codes.DEADLINE_EXCEEDED):
                # This channel would wait up to two minutes before it tried the server again.
                self._call = None
                self._channel.close()
            if code == codes.DEADLINE_EXCEEDED:
                return Refusal(f"no answer in {timeout_seconds:.3g} s", transient=True)
            transient = code in (codes.UNAVAILABLE, codes.RESOURCE_EXHAUSTED, codes.ABORTED, codes.CANCELLED)
            reason = f"gRPC {code.name}: {(error.details() or '')[:200]}"
            return Refusal(reason, transient, this_request_only=code == codes.INVALID_ARGUMENT)
        return None
