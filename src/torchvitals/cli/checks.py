"""The checks of `torchvitals doctor` that need no GPU."""

import os
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from torchvitals import guard, settings
from torchvitals.cli.stress import Check
from torchvitals.export.destinations import distro_by_chance, from_environment
from torchvitals.export.otlp import Exporters
from torchvitals.host.limits import HostSensor
from torchvitals.runs import protobuf
from torchvitals.text import format_bytes
from torchvitals.version import __version__

ANSWER_SECONDS = 3.0


def set_up() -> Iterator[Check]:
    sdk = metadata.version("opentelemetry-sdk")
    yield Check("versions", True, f"torchvitals {__version__}, OpenTelemetry {sdk}, Python {platform.python_version()}")
    if settings.sdk_disabled():
        yield Check("settings", False, "OTEL_SDK_DISABLED is true, so nothing is recorded")
    disabled = {name.strip() for name in os.environ.get("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "").split(",")}
    if disabled & {"torch", "*"}:
        yield Check("settings", False, "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS leaves torch out")
    complaints: list[str] = []
    settings.load(complain=complaints.append)
    from_environment(complaints.append)
    yield from (Check("settings", False, complaint) for complaint in dict.fromkeys(complaints))

    distros, chosen = metadata.entry_points(group="opentelemetry_distro").names, os.environ.get("OTEL_PYTHON_DISTRO")
    if chosen not in (None, "torchvitals"):
        yield Check("distro", chosen in distros, f"OTEL_PYTHON_DISTRO chooses {chosen}, which decides where data goes")
    elif complaint := distro_by_chance():
        yield Check("distro", False, complaint)
    else:
        yield Check("distro", True, "torchvitals")


def hooks() -> Iterator[Check]:
    """Install the hooks on this environment's torch, and take them off again."""
    try:
        import torch
    except Exception as error:
        yield Check("torch", False, f"it cannot be imported ({error}): install it in this environment")
        return
    import torch._dynamo  # some patches wait for it

    from torchvitals.hooks.install import install
    from torchvitals.processes import Launches

    supported = torch.__version__ >= "2.5.0.dev0"
    yield Check("torch", supported, torch.__version__ if supported else f"{torch.__version__} is older than 2.5")
    installed = install(False, Launches())
    for hook in installed:
        yield Check(hook.name.removeprefix("the "), True, ", ".join(dict.fromkeys(hook.targets)))
        hook.remove()
    yield from (Check(part.removeprefix("the "), False, f"off: {why}") for part, why in guard.failures.items())


def host() -> Iterator[Check]:
    sensor = HostSensor()
    for name, read in (("host memory", sensor.memory), ("shared memory", sensor.shm)):
        try:
            pool = read()
        except OSError as error:
            yield Check(name, False, f"cannot be read: {error}")
            continue
        if pool is None:
            yield Check(name, None, "this system has no /dev/shm")
        else:
            used, limit = format_bytes(pool.usage_bytes), format_bytes(pool.limit_bytes)
            yield Check(name, True, f"{used} of {limit} in use, bound by the {pool.bound_by}".replace("the /", "/"))


def destinations() -> Iterator[Check]:
    """Send each endpoint an empty request, which stores nothing."""
    where = from_environment(lambda complaint: None)
    exporters = Exporters(where.endpoints)
    for signal, endpoint in where.endpoints.items():
        answer = exporters.send(signal, [protobuf.REQUESTS[signal]()], ANSWER_SECONDS)
        taken = answer.outcome == "taken"
        outcome = "answers" if taken else f"does not take them: {answer.reason}"
        yield Check(f"{signal} endpoint", taken, f"{endpoint.address} ({endpoint.protocol}) {outcome}")
    for signal, listed in where.exporters.items():
        for name in listed:
            found = name in metadata.entry_points(group=f"opentelemetry_{signal}_exporter").names
            yield Check(f"{signal} exporter", found, name if found else f"no installed package provides {name!r}")
    if where.wants_folder:
        yield Check("endpoint", None, "none is set, so there is no network traffic")
    yield _run_folder(settings.run_dir())


def _run_folder(path: Path) -> Check:
    path = path.expanduser().absolute()
    nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        return Check("run folder", False, f"{nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        return Check("run folder", False, f"{nearest} is not writable: set {settings.VARIABLES['run_dir']}")
    return Check("run folder", True, f"{path} can be written")
