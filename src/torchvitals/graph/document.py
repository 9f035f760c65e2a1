"""An op graph, and what can be made of it: figures, a page, a file."""

import html
import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from torchvitals.errors import MissingExtraError, TorchVitalsError
from torchvitals.graph.format import Node, is_collective
from torchvitals.text import format_bytes, printable


class OpGraph:
    """What `visualize` returns. `save` is its one public method."""

    def __init__(self, nodes: list[Node], title: str) -> None:
        self._nodes = nodes
        self._title = title

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one offline page, or torchopviz's JSON if the name ends in `.json`. Return the path."""
        path = Path(path)
        try:
            from torchvitals.report.page import save
        except ModuleNotFoundError as error:
            raise MissingExtraError(error.name) from None
        if path.is_dir():
            raise TorchVitalsError(f"cannot write {path}: it is a folder")
        if path.suffix.lower() == ".json":
            save(path, "[\n" + ",\n".join(map(json.dumps, self._nodes)) + "\n]\n")
        else:
            save(path, _page(self._nodes, self._title))
        return path

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and names apart from the notebook's.
        page = html.escape(_page(self._nodes, self._title))
        style = "width:100%;height:720px;border:0"
        return f'<iframe title="Op graph" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return f"<op graph of {printable(self._title)}: {describe(figures(self._nodes))}>"


def kind(node: Node) -> str:
    if node["is_tensor"]:
        return "tensor"
    if not node["is_leaf"]:
        return "group"
    return "collective" if is_collective(node["label"]) else "operator"


def figures(nodes: list[Node]) -> dict[str, Any]:
    kinds = [kind(node) for node in nodes]
    return {
        "operators": kinds.count("operator"),
        "collectives": kinds.count("collective"),
        "tensors": kinds.count("tensor"),
        "peak_bytes": {device: max(curve) for device, curve in live_bytes(nodes, _moments(nodes)).items()},
    }


def describe(counted: dict[str, Any]) -> str:
    parts = [f"{counted[key]:,} {key[: -1 if counted[key] == 1 else None]}" for key in ("operators", "tensors")]
    if counted["collectives"]:
        parts.append(f"{counted['collectives']:,} collective{'s' * (counted['collectives'] > 1)}")
    parts += [f"peak {format_bytes(peak)} on {printable(device)}" for device, peak in counted["peak_bytes"].items()]
    return ", ".join(parts)


def live_bytes(nodes: list[Node], moments: list[float]) -> dict[str, list[float]]:
    """For each device, the bytes in tensors at each moment. A tensor is alive from its start until before its end."""
    changes: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for node in nodes:
        size = (node.get("info") or {}).get("size")
        if node["is_tensor"] and size:
            changes[_device(node)].append((node["start_time"], size))
            if node["end_time"] >= 0:
                changes[_device(node)].append((max(node["start_time"], node["end_time"]), -size))
    curves: dict[str, list[float]] = {}
    for device, pending in changes.items():
        pending.sort(reverse=True)
        total, curves[device] = 0.0, []
        for moment in moments:
            while pending and pending[-1][0] <= moment:
                total += pending.pop()[1]
            curves[device].append(round(total))
    return curves


def _moments(nodes: list[Node]) -> list[float]:
    """The slider's stops: whenever an operator or a tensor starts, and the end."""
    starts = {node["start_time"] for node in nodes if kind(node) != "group" and node["start_time"] >= 0}
    return sorted(starts | {max(0, *(node["end_time"] for node in nodes))})


def _device(node: Node) -> str:
    return str((node.get("info") or {}).get("device") or "unknown").removesuffix(":None")


def _page(nodes: list[Node], title: str) -> str:
    try:
        from torchvitals.report.page import render
    except ModuleNotFoundError as error:
        raise MissingExtraError(error.name) from None
    index = {node["id"]: position for position, node in enumerate(nodes)}
    moments = _moments(nodes)
    data = {
        "nodes": [_drawn(node, index) for node in nodes],
        "moments": moments,
        "memory": list(live_bytes(nodes, moments).items()),
    }
    return render("graph/page.html", title=title, summary=describe(figures(nodes)), data=data)


def _drawn(node: Node, index: dict[int | str, int]) -> dict[str, Any]:
    """A node as the page's script wants it: positions for ids, and text wherever it shows text."""
    info = node.get("info") or {}
    drawn = {
        "kind": kind(node),
        "label": node["label"].removeprefix("nn.Module: "),
        "start": node["start_time"],
        "end": node["end_time"],
        "parent": index.get(node.get("parent")),  # type: ignore[arg-type]
        "next": [index[other] for other in node.get("next_nodes", ())],
    }
    drawn |= {key: str(info[key]) for key in ("name", "path", "shape", "inputs") if info.get(key) is not None}
    if node["is_tensor"]:
        dtype = str(info.get("dtype") or "unknown").removeprefix("torch.")
        drawn |= {"device": _device(node), "dtype": dtype, "size": info.get("size")}
    return drawn
