"""Put off the launcher's own `sitecustomize` in a child, until the child imports something that needs it.

Python runs this file at the start of every child, in any environment. So it stands alone, and imports nothing slow.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))
LAUNCH_VARIABLE = "_TORCHVITALS_LAUNCH"
PLACE_VARIABLE = "_TORCHVITALS_PLACE"

_NEEDS_THE_LAUNCHER = ("torch", "opentelemetry", "torchvitals")
_SET_FOR_RANKS = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_STEP_NUM_TASKS")

late_birth: Birth | None = None
"""Set while the launcher runs late."""


class Birth:
    """What must be noted before the script runs."""

    def __init__(self) -> None:
        self.pid, self.clock = os.getpid(), time.perf_counter()
        self.inherited_id, self.own_id = os.environ.get(LAUNCH_VARIABLE), new_launch_id()
        try:
            self.folder = os.getcwd()
        except OSError:
            self.folder = ""


def new_launch_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"


def place() -> str:
    """Empty outside a rank. A child whose place is not its parent's was started as one."""
    return ",".join(f"{name}={os.environ[name]}" for name in _SET_FOR_RANKS if name in os.environ)


def is_launchers(path: str | None) -> bool:
    return os.path.basename(os.path.dirname(path or "")) == "auto_instrumentation"


class _Gate:
    """Finds the modules that need the launcher. It runs later, in their loader: a finder holds the import lock."""

    def __init__(self, launcher: ModuleSpec) -> None:
        self._waiting, self._birth = [launcher], Birth()
        if not place():  # it may start ranks by hand, and never import torch
            os.environ[LAUNCH_VARIABLE] = self._birth.own_id

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if not self._waiting or name not in _NEEDS_THE_LAUNCHER:
            return None
        spec = _first_spec(name, sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else ())
        if spec is not None:
            spec.loader = _Loader(self, spec.loader)  # type: ignore[assignment]
        return spec

    def open(self) -> None:
        global late_birth
        try:
            launcher = self._waiting.pop()  # one step, so that only one thread gets it
        except IndexError:
            return
        late_birth = self._birth if self._birth.pid == os.getpid() else None
        try:
            _run(launcher)
        except Exception as error:  # as in another environment, which has no OpenTelemetry
            with contextlib.suppress(Exception):
                sys.stderr.write(f"torchvitals: not recording under {sys.executable} ({error})\n")
        finally:
            late_birth = None


class _Loader:
    """Opens the gate, and then loads the module as if it had been open all along."""

    def __init__(self, gate: _Gate, loader: Any) -> None:
        self._gate, self._loader = gate, loader
        self._loaded: ModuleSpec | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_loader"), name)

    def create_module(self, spec: ModuleSpec) -> Any:
        self._gate.open()
        if (module := sys.modules.get(spec.name)) is not None:  # the launcher has imported it
            self._loader, self._loaded = None, module.__spec__
            return module
        if found := _first_spec(spec.name, sys.meta_path):  # now with the instrumentor's hook
            self._loader = found.loader
        return self._loader.create_module(spec) if self._loader else None

    def exec_module(self, module: ModuleType) -> None:
        if self._loaded is not None:
            module.__spec__ = self._loaded
        elif module.__spec__ is not None:
            module.__loader__ = module.__spec__.loader = self._loader
        if self._loader:  # a namespace package has none
            self._loader.exec_module(module)


def _first_spec(name: str, finders: Sequence[Any]) -> ModuleSpec | None:
    specs = (finder.find_spec(name, None) for finder in finders if hasattr(finder, "find_spec"))
    return next(filter(None, specs), None)


def _run(sitecustomize: Any) -> None:
    path, module = os.environ.get("PYTHONPATH"), type(sys)("sitecustomize")
    module.__file__ = sitecustomize.origin
    try:
        sitecustomize.loader.exec_module(module)
    finally:
        if path and is_launchers(sitecustomize.origin):  # it moves its own folder to the front
            os.environ["PYTHONPATH"] = path


def _start() -> None:
    ours = max((index for index, entry in enumerate(sys.path) if os.path.abspath(entry) == FOLDER), default=None)
    hidden = None if ours is None else PathFinder.find_spec("sitecustomize", sys.path[ours + 1 :])
    parents_place, os.environ[PLACE_VARIABLE] = os.environ.get(PLACE_VARIABLE, ""), place()
    if hidden is None or hidden.loader is None:
        return
    if is_launchers(hidden.origin) and parents_place == place():
        sys.meta_path.insert(0, _Gate(hidden))
    else:
        _run(hidden)


if __name__ == "sitecustomize":
    _start()
