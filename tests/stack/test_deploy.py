"""What is in deploy/, as far as it can be checked with no cluster."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from tests.stack.programs import CONFIG
from tests.stack.test_config import compose_services
from tests.support.launch import ROOT, environment, wait_for
from tools.build import CACHE

KUBERNETES, SLURM = ROOT / "deploy/kubernetes", ROOT / "deploy/slurm"
OPERATOR = "github.com/open-telemetry/opentelemetry-operator@v0.165.0"


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def required(config):
    return set(re.findall(r"\$\{env:(\w+)\}", (CONFIG / config).read_text()))


@pytest.fixture(scope="module", params=["base", "sharded"])
def objects(request):
    program = shutil.which("kustomize") or CACHE / "kustomize/bin/kustomize"
    return list(yaml.safe_load_all(output(program, "build", KUBERNETES / request.param)))


def pods(objects):
    return [each["spec"]["template"] for each in objects if "template" in each.get("spec", ())]


@pytest.mark.parametrize("version", ["1.28", "1.37"])
def test_the_manifests_fit_the_schemas(objects, version):
    assert len(objects) > 20
    for each in objects:
        kubernetes_validate.validate(each, version, strict=True)


def test_each_program_gets_its_files_its_variables_and_a_volume_that_it_can_write(objects):
    files = {each["metadata"]["name"]: each["data"] for each in objects if each["kind"] == "ConfigMap"}
    for pod in pods(objects):
        volumes = {v["name"]: files[v["configMap"]["name"]] for v in pod["spec"].get("volumes", ()) if "configMap" in v}
        for container in pod["spec"]["containers"]:
            given = {variable["name"] for variable in container.get("env", ())}
            for name in re.findall(r"=/config/(\S+)", " ".join(container.get("args", ()))):
                assert set(re.findall(r"\$\{env:(\w+)\}", volumes["config"][name])) <= given
            for mount in container.get("volumeMounts", ()):
                assert "subPath" not in mount or mount["subPath"] in volumes[mount["name"]]
                assert mount["name"] != "data" or pod["spec"]["securityContext"]["fsGroup"]


def test_every_address_is_a_service_with_pods(objects):
    services = {each["metadata"]["name"]: each["spec"] for each in objects if each["kind"] == "Service"}
    assert all(spec["selector"] in [pod["metadata"]["labels"] for pod in pods(objects)] for spec in services.values())
    text = json.dumps([each for each in objects if not each["metadata"]["name"].startswith("dashboards")])
    text += (KUBERNETES / "operator/instrumentation.yaml").read_text()
    addresses = set(re.findall(r"([a-z][a-z-]+)(?:\.torchvitals\.svc)?:(\d{4,5})\b", text))
    assert len(addresses) > 8
    for name, port in addresses - {("prometheus-shards", "10901")}:  # which only gives the pods' own addresses
        assert name == "localhost" or int(port) in [each["port"] for each in services[name]["ports"]]


def test_the_images_are_those_of_compose_and_the_tests(objects):
    thanos = re.search(r"thanos (v\S+)", (ROOT / "tools/thanos/go.mod").read_text())[1]
    images = {container["image"] for pod in pods(objects) for container in pod["spec"]["containers"]}
    assert images - {f"quay.io/thanos/thanos:{thanos}"} == {each["image"] for each in compose_services().values()}


def test_the_instrumentation_fits_the_operators_schema(tmp_path):
    module = Path(json.loads(output("go", "mod", "download", "-json", OPERATOR, cwd=tmp_path))["Dir"])
    definition = yaml.safe_load((module / "config/crd/bases/opentelemetry.io_instrumentations.yaml").read_text())

    def closed(schema):
        """The API server drops a misspelt key in silence."""
        if not isinstance(schema, dict):
            return schema
        return {key: closed(part) for key, part in schema.items()} | (
            {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
        )

    [version] = definition["spec"]["versions"]
    resource = yaml.safe_load((KUBERNETES / "operator/instrumentation.yaml").read_text())
    assert resource["apiVersion"] == f"opentelemetry.io/{version['name']}"
    jsonschema.validate(resource, closed(version["schema"]["openAPIV3Schema"]))


@pytest.mark.parametrize("role", ["agent", "gateway"])
def test_a_unit_sets_what_its_collector_needs_and_suits_an_old_systemd(role):
    unit = (SLURM / f"torchvitals-{role}.service").read_text()
    assert required(f"{role}.yaml") <= set(re.findall(r"(\w+)=(?!\w+=)", unit + (SLURM / f"{role}.env").read_text()))
    assert "%" not in unit and "Credential" not in unit


JOB = """
import json, google.protobuf, torch, typing_extensions
from google.protobuf.internal import api_implementation

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in torch.utils.data.DataLoader(torch.ones(12, 4)):
    model(batch).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
print(json.dumps([google.protobuf.__version__, api_implementation.Type(), typing_extensions.__file__]) + "\\n", end="")
"""


def test_the_operators_layout_records_a_job_and_leaves_it_its_own_packages(stack, tmp_path):
    mount, home = tmp_path / "otel-auto-instrumentation-python", tmp_path / "venv"
    output(KUBERNETES / "operator/install.sh", mount, env=os.environ | {"PYTHON": sys.executable})
    output(sys.executable, "-m", "venv", "--without-pip", home)
    [packages] = home.glob("lib/*/site-packages")
    output(sys.executable, "-m", "pip", "install", "--target", packages, "protobuf==4.25.8")
    for part in Path(yaml.__file__).parents[1].iterdir():  # torch and what it needs, but nothing of ours
        if not re.match(r"opentelemetry|.*torchvitals|google|protobuf|wrapt|psutil|pynvml|grpc", part.name):
            (packages / part.name).symlink_to(part)
    (tmp_path / "train.py").write_text(JOB)
    torchrun = [home / "bin/python", "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "train.py"]
    bare = output(home / "bin/python", "train.py", cwd=tmp_path, env=environment(PYTHONPATH=None))
    injected = {
        "PYTHONPATH": f"{mount}/opentelemetry/instrumentation/auto_instrumentation:{mount}",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{stack.collector.http_port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        **{f"OTEL_{signal}_EXPORTER": "otlp" for signal in ("TRACES", "METRICS", "LOGS")},
        "OTEL_SERVICE_NAME": "",
        "OTEL_RESOURCE_ATTRIBUTES_POD_NAME": "pod-0",
        "OTEL_RESOURCE_ATTRIBUTES": "host.name=node7,k8s.job.uid=injected,service.namespace=team,"
        "service.instance.id=team.pod-0.main",
    }
    assert output(*torchrun, cwd=tmp_path, env=environment(**injected)) == bare * 2
    steps = 'torch_steps_total{torch_run_id="injected", job="team/train.py", host_name="node7", torch_mode="train"}'
    wait_for(lambda: stack.value(f"count(group by (instance) ({steps} == 12))") == 2)
    assert wait_for(lambda: stack.traces("train.py", {"torch.run.id": "injected"}, operation="train_step"))
