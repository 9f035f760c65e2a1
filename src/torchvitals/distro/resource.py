"""The resource: who is reporting. It never includes the command line or the environment, which may hold secrets."""

import os
import socket
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from opentelemetry.sdk.resources import Resource

from torchvitals import names
from torchvitals.distro.identity import Identity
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
_INSTANCE = "service.instance.id"


class LateResource(Resource):
    """Providers need a resource at start-up, but `mp.spawn` ranks and forked children learn who they are later."""

    def __init__(self, current: Callable[[], Mapping[str, Any]]) -> None:
        super().__init__({})
        self._current = current

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self._current()

    def merge(self, other: Resource) -> Resource:
        return LateResource(lambda: {**other.attributes, **self._current()})


class NoDetectionAtFork:
    """For a provider with a `LateResource`, which looks after itself in a child.

    The SDK's providers each detect again there, on a pool of threads, and every loader worker would wait for that.
    """

    def _handle_fork(self) -> None:
        inherited = super()._handle_fork  # type: ignore[misc]  # it also renews their locks
        scope, name = inherited.__globals__, "_get_process_dependent_resource"
        # For this call only, since other providers need theirs. A new child has one thread.
        original, scope[name] = scope.get(name), Resource.get_empty
        try:
            inherited()
        finally:
            scope[name] = original


def detect(service_name: str | None = None) -> dict[str, Any]:
    """Everything but the run and the rank. What the user set through `OTEL_*` wins."""
    import uuid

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
    standard = dict(_standard_attributes())
    if str(standard.get("service.name", "")).startswith("unknown_service"):
        del standard["service.name"]
    if _INSTANCE not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        standard[_INSTANCE] = str(uuid.uuid4())
    return encodable_values(attributes | standard)


def of_identity(identity: Identity) -> dict[str, Any]:
    attributes = {
        names.RUN_ID: encodable(identity.run_id),
        names.RUN_ATTEMPT: identity.attempt,
        names.RANK: identity.rank,
        names.LOCAL_RANK: identity.local_rank,
        names.WORLD_SIZE: identity.world_size,
    }
    return {key: value for key, value in attributes.items() if value is not None}


def _standard_attributes() -> Mapping[str, Any]:
    from opentelemetry.sdk import resources

    try:
        return Resource.create().attributes
    except RuntimeError:  # the SDK detects on threads, and none can start once the interpreter is exiting
        return resources.OTELResourceDetector().detect().attributes


def _script_name() -> str:
    main = sys.modules.get("__main__")
    if module := getattr(getattr(main, "__spec__", None), "name", "").removesuffix(".__main__"):
        return str(module)
    script = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
    return script if script and not script.startswith("-") else "python"
