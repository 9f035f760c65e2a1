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

    def kill(self):
        self.process.kill()
        self.process.wait()


class Collector(Program):
    def __init__(self, config, folder, **env):
        self.grpc_port, self.http_port, self.telemetry_port, health_port = (free_port() for _ in range(4))
        env |= {"OTLP_GRPC_PORT": self.grpc_port, "OTLP_HTTP_PORT": self.http_port}
        env |= {"TELEMETRY_PORT": self.telemetry_port, "HEALTH_PORT": health_port}
        command = [build("collector") / "otelcol", f"--config={CONFIG / config}"]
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
    """What docker-compose.yaml starts, less Grafana, plus a webhook."""

    def __init__(self, folder):
        self.folder = Path(folder)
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
        prometheus, alertmanager, jaeger, traces = (f"127.0.0.1:{free_port()}" for _ in range(4))
        self.prometheus_url, self.jaeger_url = f"http://{prometheus}", f"http://{jaeger}"
        self.backends = {"TRACES_ENDPOINT": traces, "METRICS_ENDPOINT": f"{self.prometheus_url}/api/v1/otlp"}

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
        command = [
            build("prometheus") / "prometheus",
            f"--config.file={_copy(CONFIG / 'prometheus/prometheus.yaml', folder / 'prometheus.yaml', targets)}",
            f"--storage.tsdb.path={folder / 'prometheus'}",
            f"--web.listen-address={prometheus}",
            "--web.enable-otlp-receiver",
        ]
        self.prometheus = self.add(Program(folder / "prometheus.log", command, {}, f"{self.prometheus_url}/-/ready"))
        for program in self.programs:
            program.wait_until_ready()

    def add_gateway(self, folder):
        """A gateway in front of the same backends. It leaves `cert.pem` and `token` in `folder`, for its clients."""
        cert, key, token = folder / "cert.pem", folder / "key.pem", folder / "token"
        token.write_text(f"{TOKEN}\n")
        options = "-x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=gateway -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            ["openssl", "req", *options.split(), "-keyout", key, "-out", cert], check=True, capture_output=True
        )
        env = {"TLS_CERT_FILE": cert, "TLS_KEY_FILE": key, "TOKEN_FILE": token, "QUEUE_DIR": folder / "gateway"}
        gateway = self.add(Collector("gateway.yaml", folder, TRACES_INSECURE="true", **env, **self.backends))
        gateway.wait_until_ready()
        return gateway

    def job_environment(self, run, protocol="http/protobuf"):
        port = self.collector.grpc_port if protocol == "grpc" else self.collector.http_port
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_PYTHON_TORCH_RUN_ID": run,
        }

    def ask_prometheus(self, path, **fields):
        return json.loads(get(f"{self.prometheus_url}/api/v1/{path}", **fields))["data"]

    def query(self, expr):
        return self.ask_prometheus("query", query=expr)["result"]

    def value(self, expr):
        return next((float(series["value"][1]) for series in self.query(expr)), None)

    def query_range(self, expr, start, step=15):
        return self.ask_prometheus("query_range", query=expr, start=start, end=time.time(), step=step)["result"]

    def traces(self, service, tags, **search):
        fields = {"service": service, "tags": json.dumps(tags), **search}
        return json.loads(get(f"{self.jaeger_url}/api/traces", **fields))["data"]
