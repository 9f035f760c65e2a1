"""The OpenTelemetry Operator mounts us with our dependencies, on `PYTHONPATH`, ahead of the job's own packages."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import opentelemetry

POD_VARIABLE = "OTEL_RESOURCE_ATTRIBUTES_POD_NAME"  # the Operator's
_ROOT = Path(__file__).parents[2]
_STAY = ("opentelemetry", "torchvitals", "sitecustomize")


def is_injected() -> bool:
    """`opentelemetry-instrument` puts the working folder on the path, and whoever runs that has chosen the rest."""
    script = getattr(sys.modules.get("sitecustomize"), "__file__", "")
    entries = [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    mounted = entries[-1] == _ROOT and Path(script or "").is_relative_to(_ROOT / "opentelemetry")
    return mounted and (POD_VARIABLE in os.environ or Path.cwd() not in entries)


def step_back() -> None:
    """Let the job import its own protobuf, or any other package. OpenTelemetry's parts must match: ours stay."""
    if not is_injected():
        return
    own = [entry for entry in sys.path if Path(entry) != _ROOT]
    sys.path[:] = [*own, str(_ROOT)]
    opentelemetry.__path__ = sorted(opentelemetry.__path__, key=lambda folder: Path(folder).parent != _ROOT)
    for name, module in list(sys.modules.items()):  # those that the launcher has imported
        package = name.partition(".")[0]
        ours = Path(getattr(module, "__file__", None) or "").is_relative_to(_ROOT)
        if ours and package not in _STAY and PathFinder.find_spec(package, own):
            del sys.modules[name]
