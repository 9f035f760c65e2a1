"""The resource: who is reporting. It never includes the command line or the environment, which may hold secrets."""

import os
import socket
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from opentelemetry.sdk import resources

from torchvitals import names
from torchvitals.distro.identity import Identity
from torchvitals.distro.injected import POD_VARIABLE
from torchvitals.guard import attempt
from torchvitals.runs.encode import encodable, encodable_values
from torchvitals.version import __version__

_FROM_VARIABLES = {
    "slurm.job.id": ("SLURM_JOB_ID",),
    "slurm.job.name": ("SLURM_JOB_NAME",),
    "slurm.step.id": ("SLURM_STEP_ID",),
    "slurm.cluster.name": ("SLURM_CLUSTER_NAME",),
    "slurm.partition": ("SLURM_JOB_PARTITION",),
    "slurm.array.job.id": ("SLURM_ARRAY_JOB_ID",),
    "slurm.array.task.id": ("SLURM_ARRAY_TASK_ID",),
}
_FROM_POD_VARIABLES = {
    "k8s.pod.name": ("K8S_POD_NAME", "POD_NAME", "HOSTNAME"),
    "k8s.pod.uid": ("K8S_POD_UID", "POD_UID"),
    "k8s.namespace.name": ("K8S_NAMESPACE_NAME", "POD_NAMESPACE"),
    "k8s.node.name": ("K8S_NODE_NAME", "NODE_NAME"),
    "k8s.job.name": ("K8S_JOB_NAME", "JOB_NAME"),
    "k8s.job.uid": ("K8S_JOB_UID", "JOB_UID"),
}
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class LateResource(resources.Resource):
    """Providers need a resource at start-up, but `mp.spawn` ranks and forked children learn who they are later."""

    def __init__(self, current: Callable[[], Mapping[str, Any]]) -> None:
        super().__init__({})
        self._current = current

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self._current()


def detect(service_name: str | None = None) -> dict[str, Any]:
    """Everything but the run and the rank. What the user set through `OTEL_*` wins."""
    attributes: dict[str, Any] = {
        "service.name": service_name or _script_name(),
        "host.name": socket.gethostname(),
        "process.pid": os.getpid(),
        "telemetry.distro.name": "torchvitals",
        "telemetry.distro.version": __version__,
    }
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    if in_pod and os.access(_NAMESPACE_FILE, os.R_OK):
        attributes["k8s.namespace.name"] = _NAMESPACE_FILE.read_text().strip()
    for key, variables in (_FROM_VARIABLES | (_FROM_POD_VARIABLES if in_pod else {})).items():
        if value := next(filter(None, map(os.environ.get, variables)), None):
            attributes[key] = value
    attributes |= _standard_attributes()
    if POD_VARIABLE in os.environ and "service.instance.id" in attributes:  # one for all ranks of a container
        attributes["service.instance.id"] += f".{os.getpid()}"
    return encodable_values(attributes)


def of_identity(identity: Identity) -> dict[str, Any]:
    attributes = {
        names.RUN_ID: encodable(identity.run_id),
        names.RUN_ATTEMPT: identity.attempt,
        names.RANK: identity.rank,
        names.LOCAL_RANK: identity.local_rank,
        names.WORLD_SIZE: identity.world_size,
        names.SHARED_WEIGHTS: identity.shared_weights or None,
    }
    return {key: value for key, value in attributes.items() if value is not None}


def _standard_attributes() -> dict[str, Any]:
    """What `Resource.create` finds, without its pool of threads, which cannot start once the interpreter is exiting."""
    attributes = dict(resources._DEFAULT_RESOURCE.attributes)
    for detector in resources._build_resource_detectors():
        if found := attempt(f"the resource detector {type(detector).__name__}", detector.detect):
            attributes.update(found.attributes)
    return attributes


def _script_name() -> str:
    main = sys.modules.get("__main__")
    if module := getattr(getattr(main, "__spec__", None), "name", "").removesuffix(".__main__"):
        return str(module)
    script = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
    return script if script and not script.startswith("-") else "python"
