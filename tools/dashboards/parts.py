"""The few kinds of panel and variable that the dashboards are made of."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

PROMETHEUS = options.DataSourceRef(type_val="prometheus", uid="${prometheus}")
LOGS = options.DataSourceRef(type_val="victoriametrics-logs-datasource", uid="${logs}")
RUN = 'torch_run_id="$run"'
FIRING = 'ALERTS{alertname=~"Torch.+", alertstate="firing"}'
RANKS = f'{RUN}, dl_rank=~"$rank"'
ALERT_RISK = 0.8
RUN_LINK = {
    "title": "Open this run",
    "url": "/d/torchvitals-job?var-run=${__value.raw:percentencode}&${prometheus:queryparam}&${__url_time_range}",
}

Panel = Builder[model.Panel]


def now(metric: str, where: str = "") -> str:
    """A gauge of the chosen ranks. Read bare, it would stay on the chart for five minutes after its process ends."""
    return f"last_over_time({_series(metric, where)}[$__rate_interval])"


def rate(metric: str, where: str = "") -> str:
    return f"rate({_series(metric, where)}[$__rate_interval])"


def _series(metric: str, where: str) -> str:
    return f"{metric}{{{', '.join(filter(None, [RANKS, where]))}}}"


def _query(index: int, expr: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(PROMETHEUS).ref_id(ascii_uppercase[index]).expr(expr)


def _panel(module: Any, title: str, about: str, width: int, height: int) -> Any:
    return module.Panel().title(title).description(about).datasource(PROMETHEUS).span(width).height(height)


def _steps(red_from: float | None) -> dashboard.ThresholdsConfig:
    steps = [model.Threshold(color="text")]
    if red_from is not None:
        steps.append(model.Threshold(value=red_from, color="red"))
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def number(title: str, unit: str, expr: str, about: str = "", red_from: float | None = None) -> Panel:
    """The latest value in the time range, so that a run that has ended still shows its last figures."""
    return (
        _panel(stat, title, about, width=4, height=4)
        .unit(unit)
        .no_value("-")
        .thresholds(_steps(red_from))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .with_target(_query(0, expr).range())
    )


def chart(
    title: str,
    unit: str,
    lines: Mapping[str, str],
    about: str = "",
    *,
    width: int = 8,
    stacked: bool = False,
    signed: bool = False,
    red_from: float | None = None,
) -> Panel:
    """`lines` gives a query for each legend."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    panel = (
        _panel(timeseries, title, about, width, height=8)
        .unit(unit)
        .legend(legend.placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING))
        .targets([_query(i, expr).legend_format(name).range() for i, (name, expr) in enumerate(lines.items())])
    )
    if not signed:
        panel.min(0)
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(60)
    if red_from is not None:
        style = common.GraphThresholdsStyleConfig().mode(options.GraphThresholdsStyleMode.DASHED)
        panel.thresholds(_steps(red_from)).thresholds_style(style).axis_soft_max(1)
    return panel


class Column(NamedTuple):
    title: str
    unit: str
    expr: str
    red_from: float | None = None


LABEL_TITLES = {
    "alertname": "Alert",
    "severity": "Severity",
    "torch_run_id": "Run",
    "job": "Script",
    "dl_rank": "Rank",
    "host_name": "Host",
    "hw_id": "Device",
}


def ranking(title: str, labels: Sequence[str], columns: Sequence[Column], about: str = "", width: int = 24) -> Panel:
    """A row for each value of `labels`, sorted by the first column. Runs link to their Job dashboard."""
    # Grafana adds the query's letter to the name of the value only when several queries answer.
    titles = {label: LABEL_TITLES[label] for label in labels} | {"Value": columns[0].title}
    titles |= {f"Value #{ascii_uppercase[index]}": column.title for index, column in enumerate(columns)}
    organize = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(titles)},
        "renameByName": titles,
    }
    panel = (
        _panel(table, title, about, width, height=9)
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=organize))
        .sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])
    )
    for index, column in enumerate(columns):
        expr = f"max by ({', '.join(labels)}) ({column.expr})"  # The same labels in every query make the rows merge.
        panel.with_target(_query(index, expr).instant().format(PromQueryFormat.TABLE))
        style = {"unit": column.unit, "thresholds": _steps(column.red_from).build()}
        style["custom.cellOptions"] = {"type": "color-text"}
        panel.override_by_name(column.title, [model.DynamicConfigValue(key, value) for key, value in style.items()])
    if "torch_run_id" in labels:
        panel.override_by_name("Run", [model.DynamicConfigValue("links", [RUN_LINK])])
    return panel


def _label_variable(name: str, query: str, sort: model.VariableSort) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(name).label(name.title()).datasource(PROMETHEUS).query(query).sort(sort)
    return variable.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)


def run_variables() -> list[Builder[model.VariableModel]]:
    run = _label_variable("run", "label_values(torch_run_state, torch_run_id)", model.VariableSort.ALPHABETICAL_DESC)
    rank = _label_variable("rank", f"label_values(torch_run_state{{{RUN}}}, dl_rank)", model.VariableSort.NUMERICAL_ASC)
    return [run, rank.multi(True).include_all(True).all_value(".*")]


def board(
    uid: str, title: str, variables: Sequence[Builder[model.VariableModel]], rows: Mapping[str, Sequence[Panel]]
) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("torchvitals").type(model.DashboardLinkType.DASHBOARDS).tags(["torchvitals"])
    others.build().placement = None  # The SDK's default hides the links in a menu.
    builder = (
        dashboard.Dashboard(title)
        .uid(f"torchvitals-{uid}")
        .tags(["torchvitals"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .variables([dashboard.DatasourceVariable("prometheus").label("Metrics").type("prometheus"), *variables])
        .with_variable(dashboard.DatasourceVariable("logs").label("Events").type(LOGS.type_val))
    )
    ids = iter(range(1, 1000))
    for heading, panels in rows.items():
        builder.with_row(dashboard.Row(heading).id(next(ids)))
        for panel in panels:
            builder.with_panel(panel.id(next(ids)))
    return builder
