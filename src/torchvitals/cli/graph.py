"""`torchvitals graph FILE`: draw an op graph from torchopviz's JSON, which `visualize` also writes."""

import argparse
import json
from pathlib import Path

from torchvitals.errors import TorchVitalsError
from torchvitals.graph.document import OpGraph, describe, figures
from torchvitals.graph.format import read_nodes
from torchvitals.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="JSON from torchvitals.visualize or from torchopviz")
    parser.add_argument("--html", type=Path, metavar="PAGE", help="where to write the page (default: ./NAME.html)")
    parser.add_argument("--json", action="store_true", help="print the graph's figures as JSON")


def run(arguments: argparse.Namespace) -> int:
    nodes = read_nodes(arguments.file)
    page = arguments.html or Path(f"{arguments.file.stem}.html")
    if page.exists() and page.samefile(arguments.file):
        raise TorchVitalsError(f"the page would replace {arguments.file}: name another with --html")
    if page.suffix.lower() == ".json":
        raise TorchVitalsError(f"--html names the page to write, and {page} looks like a graph file")
    OpGraph(nodes, arguments.file.name).save(page)
    counted = figures(nodes)
    if arguments.json:
        print(json.dumps(counted | {"html": str(page)}))
    else:
        print(f"{describe(counted)}\nWrote {printable(page)}")
    return 0
