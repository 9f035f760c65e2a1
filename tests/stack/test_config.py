"""The shipped files agree with each other, with the product's names and with the docs."""

import json
import re
import subprocess

import pytest
import yaml

from tests.stack.grafana import BOARDS, targets
from tests.stack.programs import CONFIG
from tests.support.launch import ROOT, environment
from tools import dashboards
from tools.build import CACHE
from torchvitals import names
from torchvitals.diagnosis import KINDS

RULES = yaml.safe_load((CONFIG / "prometheus/rules.yaml").read_text())["groups"][0]["rules"]
ALERTS = [rule for rule in RULES if "alert" in rule]
QUERIES = [target["expr"] for board in BOARDS for _, target in targets(board, "prometheus")]


def compose_services(password=None):
    standalone = CACHE / "compose/bin/docker-compose"
    command = [standalone] if standalone.exists() else ["docker", "compose"]
    env = environment(GRAFANA_ADMIN_PASSWORD=password)
    done = subprocess.run([*command, "config", "--format=json"], cwd=ROOT, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), "tests/stack/install.sh installs Docker Compose"
    return json.loads(done.stdout)["services"]


@pytest.fixture(scope="module")
def services():
    return compose_services()


def test_compose_publishes_on_loopback_only_and_mounts_what_exists(services):
    assert set(services) == {"collector", "jaeger", "prometheus", "victorialogs", "alertmanager", "grafana"}
    for name, service in services.items():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert ("healthcheck" in service) == (name not in ("collector", "victorialogs"))
        for mount in service["volumes"]:
            assert mount["type"] == "volume" or (mount["read_only"] and (ROOT / mount["source"]).exists())


def test_grafana_has_no_administrator_until_it_has_a_password(services):
    switch = "GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"
    settings = (CONFIG / "grafana/grafana.ini").read_text()
    assert "org_role = Viewer" in settings and "disable_initial_admin_creation = true" in settings
    assert services["grafana"]["environment"][switch] == ""
    given = compose_services("made-up")["grafana"]["environment"]
    assert given == {switch: "false", "GF_SECURITY_ADMIN_PASSWORD": "made-up"}


def test_images_are_the_versions_that_the_tests_build(services):
    def pinned(module, path):
        return re.search(rf"{re.escape(path)} v(\d+)\.(\d+)\.(\d+)", (ROOT / "tools" / module / "go.mod").read_text())

    def tag(service):
        return services[service]["image"].split(":")[1].removeprefix("v")

    assert tag("collector") == ".".join(pinned("collector", "collector/otelcol").groups())
    assert tag("victorialogs") == ".".join(pinned("victorialogs", "VictoriaLogs").groups())
    assert tag("alertmanager") == ".".join(pinned("alertmanager", "prometheus/alertmanager").groups())
    _, minor, patch = pinned("prometheus", "prometheus/prometheus").groups()  # Module 0.316 is Prometheus 3.16.
    assert tag("prometheus") == f"{minor[0]}.{int(minor[1:])}.{patch}"
    _, minor, patch = pinned("jaeger", "jaegertracing/jaeger").groups()  # Module 1.75 is Jaeger 2.12.
    assert tag("jaeger") == f"2.{int(minor) - 63}.{patch}"
    for module in ("collector", "jaeger"):
        assert f'"{tag(module)}"' in (ROOT / "tools" / module / "main.go").read_text()


def test_the_dashboards_are_what_the_code_makes():
    assert {path.name: path.read_text() for path in dashboards.FOLDER.iterdir()} == dashboards.render()


def test_every_metric_is_on_a_dashboard():
    text = json.dumps(BOARDS)
    shown = set(re.findall(r"(\w+?)(?:_bucket|_sum)?[{\[,]", text))
    assert {metric.prometheus_name for metric in names.METRICS.values()} - shown == set()


def test_every_phase_is_on_the_job_dashboard():
    text = " ".join(target["expr"] for _, target in targets("job", "prometheus"))
    assert set(re.findall(r'torch_phase="(\w+)"', text)) == set(names.PHASES)


def test_rules_and_dashboards_use_only_series_and_labels_that_exist():
    otlp = yaml.safe_load((CONFIG / "prometheus/prometheus.yaml").read_text())["otlp"]
    known = {rule["record"] for rule in RULES if "record" in rule}
    known |= {kind.name for kind in KINDS}
    known |= {f"torch_step_duration_seconds_{part}" for part in ("bucket", "sum", "count")}
    known |= {attribute.replace(".", "_") for attribute in otlp["promote_resource_attributes"]}
    for metric in names.METRICS.values():
        known |= {metric.prometheus_name, *(attribute.replace(".", "_") for attribute in metric.attributes)}
    text = " ".join(QUERIES + [rule["expr"] for rule in RULES])
    assert set(re.findall(r"\b(?:torch|hw|process|dl|host|network|error)[_:][\w:]+", text)) - known == set()


def test_every_kind_of_finding_has_an_alert():
    kinds = {kind.name.replace("gpu_fault", "gpu_error") for kind in KINDS}
    assert kinds <= set(re.findall(r'kind="(\w+)"', " ".join(rule["expr"] for rule in ALERTS)))


def test_every_alert_has_a_runbook_and_alertmanager_names_no_other():
    headings = re.findall(r"^### (\w+)$", (ROOT / "docs/alerts.md").read_text(), re.MULTILINE)
    assert headings == [rule["alert"] for rule in ALERTS]
    assert [rule["annotations"]["runbook"] for rule in ALERTS] == [f"docs/alerts.md#{h.lower()}" for h in headings]
    assert [rule["alert"] for rule in ALERTS if "dashboard" not in rule["annotations"]] == ["TorchCollectorDown"]
    assert set(re.findall(r"Torch\w+", (CONFIG / "alertmanager.yaml").read_text())) <= set(headings)
