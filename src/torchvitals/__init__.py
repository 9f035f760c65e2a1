"""The OpenTelemetry distro for PyTorch.

Run a script under the launcher, with no edit::

    opentelemetry-instrument python train.py

or instrument from code::

    from torchvitals import TorchInstrumentor

    TorchInstrumentor().instrument()

The names in ``__all__`` are the whole Python API. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torchvitals.version import __version__

if TYPE_CHECKING:
    from torchvitals.graph import visualize
    from torchvitals.hooks.marker import step
    from torchvitals.instrumentor import TorchInstrumentor
    from torchvitals.watch import measure

__all__ = ["TorchInstrumentor", "__version__", "measure", "step", "visualize"]

# Loaded on first use, because the launcher imports this package into every child process.
_HOMES = {"TorchInstrumentor": "instrumentor", "measure": "watch", "step": "hooks.marker", "visualize": "graph"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value
