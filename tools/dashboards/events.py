"""Panels and marks that read events from VictoriaLogs."""

from typing import Any

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.models import dashboard as model

from tools.dashboards.parts import LOGS, PROMETHEUS, RUN, RUN_LINK, Panel
from torchvitals import names

OF_RUN = f"{names.RUN_ID}:in($run)"
_WARNINGS = f"{names.FINDING_SEVERITY}:in(warning, critical)"
_KEY = f"{names.RUN_ID}, {names.FINDING_KIND}, torch.finding.cause"
_TITLES = {
    names.RUN_ID: "Run",
    names.FINDING_SEVERITY: "Severity",
    "Line": "Finding",
    "torch.finding.advice": "Try",
    "where": "Your line",
    names.RANK: "Rank",
    "host.name": "Host",
    names.FINDING_STATE: "State",
    "Time": "As of",
}
_WIDTHS = {"Run": 220, "Severity": 90, "Your line": 220, "Rank": 60, "Host": 130, "State": 80, "As of": 170}


class Query(Builder[Any]):
    """The SDK has no builder for these."""

    def __init__(self, expr: str) -> None:
        self.expr = expr

    def build(self) -> UnknownDataquery:
        return UnknownDataquery({"refId": "A", "datasource": LOGS, "queryType": "instant", "expr": self.expr})


def _latest(where: str, left_out: str) -> str:
    """Each rank's last word on each finding, and then one rank's for the run. Those that only wait go last."""
    return " | ".join(
        [
            f"{where} {_WARNINGS}",
            f"last 1 by (_time) partition by ({_KEY}, {names.RANK})",
            f"filter -{names.FINDING_STATE}:in({left_out})",
            f"last 1 by (_time) partition by ({_KEY})",
            'format if (code.file.path:*) "<code.file.path>:<code.line.number>" as where',
            'format if (torch.finding.cause:=communication) "1" as waits',
            f"sort by ({names.FINDING_SEVERITY}, waits, _time desc) limit 200",
            f"fields _time, _msg, {', '.join(name for name in _TITLES if name not in ('Line', 'Time'))}",
        ]
    )


def _findings(title: str, about: str, expr: str, empty: str, hidden: str) -> Any:
    shown = {name: heading for name, heading in _TITLES.items() if heading != hidden}
    steps = {
        "extractFields": {"source": "labels", "format": "json"},
        "filterFieldsByName": {"include": {"names": list(shown)}},
        "organize": {"indexByName": {name: index for index, name in enumerate(shown)}, "renameByName": shown},
    }
    panel = table.Panel().title(title).description(about).datasource(LOGS).span(24).height(8).no_value(empty)
    for name, options in steps.items():
        panel.with_transformation(model.DataTransformerConfig(id_val=name, options=options))
    for heading in shown.values():
        style = {"custom.width": _WIDTHS[heading]} if heading in _WIDTHS else {"custom.wrapText": True}
        style |= {"noValue": " "} | ({"links": [RUN_LINK]} if heading == "Run" else {})
        panel.override_by_name(heading, [model.DynamicConfigValue(key, value) for key, value in style.items()])
    return panel.with_target(Query(expr))


def verdict() -> Panel:
    about = "The warnings that held at the end of the time range, or of the run. Alerts add what no one rank can see."
    return _findings("Verdict", about, _latest(OF_RUN, "passed"), "No warning from any rank in this time range", "Run")


def current_findings() -> Panel:
    about = "A running job repeats each warning every four minutes."
    return _findings("Current findings", about, _latest("_time:5m", "passed, ended"), "None", "State")


def _mark(name: str, colour: str, **query: Any) -> dict[str, Any]:
    return {"name": name, "iconColor": colour, "enable": True, **query}


def marks() -> list[dict[str, Any]]:
    """For the time axis of a run's charts."""

    def of(where: str) -> dict[str, Any]:
        # Ranks that do it together get one mark.
        expr = f"{OF_RUN} {where} | math floor(_time / 10s) as moment | first 1 by (_time) partition by (moment)"
        return {"datasource": LOGS, "target": Query(f"{expr} | sort by (_time) | fields _time, _msg").build()}

    text = {"mappings": {"time": {"source": "field", "value": "Time"}, "text": {"source": "field", "value": "Line"}}}
    restart = {"datasource": PROMETHEUS, "expr": f"max_over_time(torch:run:restarted{{{RUN}}}[$__interval])"}
    return [
        _mark("Out of memory", "red", **of(f"event_name:={names.OOM_EVENT}"), **text),
        _mark("Restarts", "orange", **restart, step="15s", titleFormat="The run restarted"),
        _mark("Checkpoints", "green", **of(f"{names.CHECKPOINT_ACTION}:=save"), **text),
    ]
