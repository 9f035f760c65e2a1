"""torchopviz's JSON: a flat list of nodes, each a group, an operator or a tensor.

Times are microseconds. A tensor's start is -1 if it is older than the recording, and its end is -1 if it outlived it.
"""

import json
import math
import re
from pathlib import Path
from typing import Any

from torchvitals.errors import TorchVitalsError

Node = dict[str, Any]  # kept as read, so that keys we do not know are written back

OUTSIDE = -1
MAX_FILE_BYTES = 256 * 2**20
MAX_DEPTH = 200

_COLLECTIVE = re.compile(r"(_?c10d\w*|nccl|gloo|mpi|ucc|xccl):|record_param_comms$")
_NOT_A_TRANSFER = ("wait_tensor", "_wrap_tensor_autograd", "check_for_nan")


def is_collective(label: str) -> bool:
    return bool(_COLLECTIVE.match(label)) and not label.endswith(_NOT_A_TRANSFER)


def read_nodes(path: Path) -> list[Node]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise TorchVitalsError(f"cannot read {path}: {error.strerror}") from None
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB")
        return checked(_decode(data))
    except ValueError as error:
        raise TorchVitalsError(f"{path} is not an op graph: {error}") from None


def _decode(data: bytes) -> object:
    if not data.strip():
        raise ValueError("it is empty")
    try:
        return json.loads(data, parse_constant=_finite, parse_float=_finite)  # detects a byte-order mark and UTF-16
    except json.JSONDecodeError as error:
        raise ValueError(f"bad JSON at line {error.lineno}, column {error.colno} ({error.msg})") from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"it holds {text[:20]}, which is not a finite number")
    return number


def checked(nodes: object) -> list[Node]:
    """`nodes`, if everything that drawing relies on holds. Otherwise a ValueError that names the node."""
    if isinstance(nodes, dict) and "traceEvents" in nodes:
        raise ValueError("it is a profiler trace, which `torchvitals profile` reads")
    if not isinstance(nodes, list) or not nodes:
        raise ValueError("expected a list of nodes, as torchvitals.visualize(...).save('graph.json') writes")
    by_id: dict[int | str, Node] = {}
    for position, node in enumerate(nodes, 1):
        if not isinstance(node, dict) or not _is_id(node.get("id")):
            raise ValueError(f"item {position} is not a node with an id")
        if by_id.setdefault(node["id"], node) is not node:
            raise ValueError(f"two nodes have the id {node['id']!r}")
    for node in nodes:
        if problem := _problem(node, by_id):
            raise ValueError(f"node {node['id']!r} {problem}")
    for node in nodes:
        ancestor = node
        for _ in range(MAX_DEPTH):
            if ancestor.get("parent") is None:
                break
            ancestor = by_id[ancestor["parent"]]
        else:
            raise ValueError(f"node {node['id']!r} is inside itself, or nested more than {MAX_DEPTH} deep")
    return nodes


def _problem(node: Node, by_id: dict[int | str, Node]) -> str | None:
    if not isinstance(node.get("label"), str):
        return "needs a label that is text"
    for key in ("is_tensor", "is_leaf"):
        if not isinstance(node.get(key), bool):
            return f"needs {key} to be true or false"
    for key in ("start_time", "end_time"):
        if not _is_number(node.get(key)):
            return f"needs {key} to be a number of microseconds"
    parent, following, info = node.get("parent"), node.get("next_nodes", []), node.get("info") or {}
    if not isinstance(following, list):
        return "needs next_nodes to be a list of ids"
    for other in following if parent is None else [parent, *following]:
        if not _is_id(other) or other not in by_id:
            return f"refers to {other!r:.40}, which is not in the file"
    if parent is not None and (by_id[parent].get("is_leaf") or by_id[parent].get("is_tensor")):
        return f"has the parent {parent!r}, which is not a group"
    if not isinstance(info, dict):
        return "needs info to be an object"
    if info.get("size") is not None and not (_is_number(info["size"]) and info["size"] >= 0):
        return "needs its size to be a number of bytes"
    return None


def _is_id(value: object) -> bool:
    return type(value) in (int, float, str)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 2**63
