"""The real programs on free loopback ports, with the shipped configuration files, addresses apart."""

import json
import re
import shutil
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3

from tests.support.launch import ROOT, environment, wait_for
from tests.support.ports import free_port
from tools.build import build

CONFIG = ROOT / "collector-config"
HTTP = urllib3.PoolManager(retries=False, timeout=120)
TOKEN = "made-up-for-tests"


def get(url, **fields):
    response = HTTP.request("GET", url, fields=fields)
    assert response.status == 200, f"{url} {fields}: {response.status} {response.data.decode()}"
    return response.data.decode()


class Program:
    def __init__(self, log, command, env=None, ready_url=None):
        self.log = Path(log)
        self.ready_url = ready_url
        self.command = [str(part) for part in command]
        self.env = environment(**(env or {}))
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log)

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log.read_text()[-4000:]
            try:
                return HTTP.request("GET", self.ready_url).status == 200
            except urllib3.exceptions.HTTPError:
                return False

        wait_for(ready)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Collector(Program):
    def __init__(self, config, folder, *overlays, **env):
        self.grpc_port, self.http_port, self.telemetry_port, health_port = (free_port() for _ in range(4))
        env |= {"OTLP_GRPC_PORT": self.grpc_port, "OTLP_HTTP_PORT": self.http_port}
        env |= {"TELEMETRY_PORT": self.telemetry_port, "HEALTH_PORT": health_port}
        command = [build("collector") / "otelcol", *(f"--config={CONFIG / name}" for name in (config, *overlays))]
        super().__init__(folder / f"{config}.{health_port}.log", command, env, f"http://127.0.0.1:{health_port}/")

    def total(self, prefix):
        """The sum of the Collector's own metrics whose names start with `prefix`."""
        text = get(f"http://127.0.0.1:{self.telemetry_port}/metrics")
        return sum(float(value) for value in re.findall(rf"^{prefix}.* (\S+)$", text, re.MULTILINE))


class Webhook(ThreadingHTTPServer):
    """Keeps what Alertmanager sends, each alert with the time at which it was `received`."""

    def __init__(self):
        alerts = self.alerts = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                alerts.extend(alert | {"received": time.time()} for alert in body["alerts"])
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def pages(self, run):
        """The names of the critical alerts that were sent, in order."""
        return [a["labels"]["alertname"] for a in self.about(run) if a["labels"]["severity"] == "critical"]

    def about(self, run, name=".*", status="firing"):
        found = [alert for alert in self.alerts if alert["labels"].get("torch_run_id") == run]
        return [a for a in found if a["status"] == status and re.fullmatch(name, a["labels"]["alertname"])]


def _copy(source, target, replacements):
    text = source.read_text()
    for old, new in replacements.items():
        assert old in text, f"{source} no longer has {old}"
        text = text.replace(old, new)
    target.write_text(text)
    return target


class Stack:
    """What docker-compose.yaml starts, less Grafana, plus a webhook. With two `shards`, Thanos answers the queries."""

    def __init__(self, folder, shards=1):
        self.folder, self.shard_count = Path(folder), shards
        self.programs = []

    def __enter__(self):
        self.started = time.time()
        self.webhook = Webhook()
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for program in self.programs:
            program.kill()
        self.webhook.shutdown()
        self.webhook.server_close()

    def add(self, program):
        self.programs.append(program)
        return program

    def _start(self):
        folder = self.folder
        logs, alertmanager, jaeger, traces = (f"127.0.0.1:{free_port()}" for _ in range(4))
        self.logs_url, self.jaeger_url = f"http://{logs}", f"http://{jaeger}"
        self.shard_urls = [f"http://127.0.0.1:{free_port()}" for _ in range(self.shard_count)]
        self.prometheus_url = self.shard_urls[0]
        self.backends = {"TRACES_ENDPOINT": traces, "LOGS_ENDPOINT": f"{self.logs_url}/insert/opentelemetry"}
        for name, url in zip(("METRICS_ENDPOINT", "METRICS_ENDPOINT_1"), self.shard_urls, strict=False):
            self.backends[name] = f"{url}/api/v1/otlp"

        command = [
            build("victorialogs") / "victoria-logs",
            f"-httpListenAddr={logs}",
            f"-storageDataPath={folder}/logs",
        ]
        self.logs = self.add(Program(folder / "logs.log", command, ready_url=f"{self.logs_url}/health"))

        env = {"DATA_DIR": folder / "jaeger", "OTLP_GRPC_PORT": traces.split(":")[1]}
        env |= {"QUERY_HTTP_PORT": jaeger.split(":")[1], "QUERY_GRPC_PORT": free_port()}
        env["OTEL_TRACES_SAMPLER"] = "always_off"  # Or it sends traces of its own queries to port 4317.
        command = [build("jaeger") / "jaeger", f"--config={CONFIG / 'jaeger.yaml'}"]
        self.jaeger = self.add(Program(folder / "jaeger.log", command, env, f"{self.jaeger_url}/api/services"))
        self.jaeger.wait_until_ready()

        self.collector = self.add(Collector("collector.yaml", folder, **self.backends))

        hook = {"# webhook_configs": "webhook_configs", "localhost:5001": f"127.0.0.1:{self.webhook.server_port}"}
        command = [
            build("alertmanager") / "alertmanager",
            f"--config.file={_copy(CONFIG / 'alertmanager.yaml', folder / 'alertmanager.yaml', hook)}",
            f"--storage.path={folder / 'alertmanager'}",
            f"--web.listen-address={alertmanager}",
            "--cluster.listen-address=",
        ]
        self.add(Program(folder / "alertmanager.log", command, ready_url=f"http://{alertmanager}/-/ready"))

        shutil.copy(CONFIG / "prometheus/rules.yaml", folder)
        targets = {"alertmanager:9093": alertmanager, "collector:8888": f"127.0.0.1:{self.collector.telemetry_port}"}
        _copy(CONFIG / "prometheus/prometheus.yaml", folder / "prometheus.yaml", targets)
        self.shards = [self._add_prometheus(number, url) for number, url in enumerate(self.shard_urls)]
        if len(self.shards) > 1:
            sidecars = [self._add_thanos("sidecar", f"--prometheus.url={url}")[1] for url in self.shard_urls]
            endpoints = [f"--endpoint={sidecar}" for sidecar in sidecars]
            self.prometheus_url, _ = self._add_thanos("query", "--query.replica-label=shard", *endpoints)
        for program in self.programs:
            program.wait_until_ready()

    def _add_prometheus(self, number, url):
        command = [
            build("prometheus") / "prometheus",
            f"--config.file={self.folder / 'prometheus.yaml'}",
            f"--storage.tsdb.path={self.folder / f'prometheus-{number}'}",
            f"--web.listen-address={url.removeprefix('http://')}",
            "--web.enable-otlp-receiver",
        ]
        env = {"SHARD": number, "GRAFANA_URL": "https://grafana.example.org"} if self.shard_count > 1 else {}
        return self.add(Program(self.folder / f"prometheus-{number}.log", command, env, f"{url}/-/ready"))

    def _add_thanos(self, role, *options):
        http, grpc = (f"127.0.0.1:{free_port()}" for _ in range(2))
        command = [build("thanos") / "thanos", role, f"--http-address={http}", f"--grpc-address={grpc}", *options]
        self.add(Program(self.folder / f"{role}.{http}.log", command, ready_url=f"http://{http}/-/ready"))
        return f"http://{http}", grpc

    def add_gateway(self, folder):
        """A gateway in front of the same backends. It leaves `cert.pem` and `token` in `folder`, for its clients."""
        cert, key, token = folder / "cert.pem", folder / "key.pem", folder / "token"
        token.write_text(f"{TOKEN}\n")
        options = "-x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=gateway -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            ["openssl", "req", *options.split(), "-keyout", key, "-out", cert], check=True, capture_output=True
        )
        env = {"TLS_CERT_FILE": cert, "TLS_KEY_FILE": key, "TOKEN_FILE": token, "QUEUE_DIR": folder / "gateway"}
        overlays = ["shards.yaml"] * (self.shard_count > 1)
        gateway = self.add(Collector("gateway.yaml", folder, *overlays, TRACES_INSECURE="true", **env, **self.backends))
        gateway.wait_until_ready()
        return gateway

    def job_environment(self, run, protocol="http/protobuf"):
        port = self.collector.grpc_port if protocol == "grpc" else self.collector.http_port
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_PYTHON_TORCH_RUN_ID": run,
        }

    def ask_prometheus(self, path, url=None, **fields):
        return json.loads(get(f"{url or self.prometheus_url}/api/v1/{path}", **fields))["data"]

    def query(self, expr, url=None):
        return self.ask_prometheus("query", url, query=expr)["result"]

    def value(self, expr):
        return next((float(series["value"][1]) for series in self.query(expr)), None)

    def query_range(self, expr, start, step=15):
        return self.ask_prometheus("query_range", query=expr, start=start, end=time.time(), step=step)["result"]

    def events(self, expr):
        return [json.loads(line) for line in get(f"{self.logs_url}/select/logsql/query", query=expr).splitlines()]

    def traces(self, service, tags, **search):
        fields = {"service": service, "tags": json.dumps(tags), **search}
        return json.loads(get(f"{self.jaeger_url}/api/traces", **fields))["data"]
