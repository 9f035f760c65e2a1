"""The op graph: record one from a model, or read torchopviz's JSON, and draw it."""

from collections.abc import Callable
from typing import Any

from torchvitals.graph.document import OpGraph

__all__ = ["visualize"]


def visualize(model: Callable[..., Any], /, *inputs: Any, **keyword_inputs: Any) -> OpGraph:
    """Run `model(*inputs, **keyword_inputs)` forward and backward once, and return its graph of operators and tensors.

    The result shows itself in a notebook. In a script, save it as a page, or as torchopviz's JSON::

        torchvitals.visualize(model, batch).save("graph.html")

    `model` is a module, or a function that calls modules. Backward starts from the output's `loss` if it has one, else
    from every output; under `torch.no_grad()` there is none. Weights, buffers, gradients, inputs and random generators
    are left as they were.
    """
    from torchvitals.graph.recorder import record  # imports torch, which drawing a file does not need

    return record(model, inputs, keyword_inputs)
