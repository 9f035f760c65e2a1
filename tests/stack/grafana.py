"""The queries in the shipped dashboards, with variables filled in as Grafana fills them."""

import json
import re

from tests.stack.programs import CONFIG

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted((CONFIG / "grafana/dashboards").glob("*.json"))}


def targets(board, source):
    """(panel title, query) for each query that goes to one kind of data source."""
    found = [(panel["title"], target) for panel in BOARDS[board]["panels"] for target in panel.get("targets", ())]
    return [(title, target) for title, target in found if target["datasource"]["type"] == source]


def event_queries(board, run):
    """By the title of their panel or mark. The plugin quotes what it puts in `in()`."""
    marks = [
        (mark["name"], mark["target"]) for mark in BOARDS[board]["annotations"].get("list", ()) if "target" in mark
    ]
    found = [*targets(board, "victoriametrics-logs-datasource"), *marks]
    return {title: fill(target["expr"], {"run": json.dumps(run)}) for title, target in found}


def fill(text, variables):
    variables = {"__rate_interval": "1m", "__range": "1h", "__interval": "15s", **variables}
    return re.sub(r"\$(\w+)", lambda match: variables[match[1]], text)


def variables(stack, board, run):
    """The values of a dashboard's query variables once `run` is picked, from their own queries."""
    values = {}
    for variable in BOARDS[board]["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", fill(variable["query"], values)).groups()
            options = stack.ask_prometheus(f"label/{label}/values", **{"match[]": selector})
            assert options, variable["query"]
            if variable["name"] == "run":
                options = [options[options.index(run)]]
            if "regex" in variable:
                options = [re.search(variable["regex"][1:-1], option)[1] for option in options]
            values[variable["name"]] = variable.get("allValue", options[0])
    return values
