"""Fleet: which runs need someone. It reads the rules' series of whole runs, so its cost does not grow with ranks."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from tools.dashboards.events import current_findings
from tools.dashboards.parts import ALERT_RISK, FIRING, Column, Panel, board, chart, number, ranking

RUNS = ["torch_run_id", "job"]
BY_RUN = "{{torch_run_id}}"
LIVE = "and on (job, instance) torch:process:live"
IDLE = "GPUs times the share of time in which they ran no kernel."
GOODPUT = "The share of the wall clock that train steps spend computing, on the GPU's clock where there is one."
CAUSES = ("input", "stragglers", "hangs", "restarts", "broken")
FAULTS = {"Straggler": "straggler", "Hang": "stall", "GPU fault": "gpu_error", "Throttled": "gpu_throttled"}


def _waste() -> list[Panel]:
    def hours(cause: str) -> str:
        lost = f'torch:run:lost_gpu_seconds{{cause=~"{cause}"}}'
        return f"sum by (job, torch_run_id) (sum_over_time({lost}[$__range])) / 3600"

    def runs(series: str, by: str) -> str:
        return f"count by ({by}) (group by ({by}, torch_run_id) (last_over_time({series}[$__range])))"

    lost = [Column("GPU hours lost", "short", hours(".+"))]
    lost += [Column(cause, "short", f"{hours(cause)} or 0 * {hours('.+')}") for cause in CAUSES]
    blamed = runs("torch:process:culprit", "host_name")
    nodes = [Column("Runs", "none", blamed, red_from=2)]
    for title, kind in FAULTS.items():
        series = f'torch:process:culprit{{kind="{kind}"}}'
        nodes.append(Column(title, "none", f"{runs(series, 'host_name')} or 0 * {blamed}"))
    gpus = [Column("Runs", "none", runs("torch:gpu:culprit", "host_name, hw_id"), red_from=2)]
    about = "In how many runs of the time range an alert put the blame there. Once may be the job; twice, suspect it."
    return [
        ranking("GPU hours lost, by cause", RUNS, lost, "Over the dashboard's time range."),
        ranking("Nodes at fault", ["host_name"], nodes, about, width=12),
        ranking("GPUs at fault", ["host_name", "hw_id"], gpus, about, width=12),
    ]


def build() -> Dashboard:
    # `or vector(0)`: these count things now, so they must not keep showing the last run that there was.
    totals = [
        number("Runs", "none", "count(torch:run:ranks) or vector(0)"),
        number("Ranks", "none", "sum(torch:run:ranks) or vector(0)"),
        number("Runs at risk of OOM", "none", f"count(torch:run:oom_risk >= {ALERT_RISK}) or vector(0)", red_from=1),
        number("Runs with alerts", "none", f"count(group by (torch_run_id) ({FIRING})) or vector(0)", red_from=1),
        number("Idle GPUs", "short", "sum(torch:run:idle_gpus) or 0 * absent(torch:run:ranks)", IDLE),
        number("Goodput", "percentunit", "sum(torch:run:goodput * torch:run:ranks) / sum(torch:run:ranks)", GOODPUT),
    ]
    risk = [
        Column("Risk", "percentunit", "torch:run:oom_risk", red_from=ALERT_RISK),
        Column("Unsaved work", "s", "torch:run:unsaved_seconds"),
        Column("Time to OOM", "s", f"min by (job, torch_run_id) (last_over_time(torch_oom_eta_seconds[1m]) {LIVE})"),
    ]
    idle = [
        # The rules are evaluated every 15 s.
        Column("Idle GPU-hours", "short", "sum_over_time(torch:run:idle_gpus[$__range]) * 15 / 3600"),
        Column("Idle GPUs now", "short", "torch:run:idle_gpus"),
    ]
    stalls = [
        Column("Since last step", "s", "torch:run:step_age_seconds"),
        Column("Stalled ranks", "none", "count by (job, torch_run_id) (torch:process:pause >= 1)", red_from=1),
    ]
    runs = [
        Column("Ranks", "none", "torch:run:ranks"),
        Column("Goodput", "percentunit", "torch:run:goodput"),
        Column("Steps/s", "short", "torch:run:steps:rate2m"),
        Column("MFU", "percentunit", "torch:run:mfu"),
    ]
    alerts = [Column("Alerts", "none", FIRING)]
    rows = {
        "Now": [*totals, current_findings()],
        "Waste": _waste(),
        "Worst first": [
            ranking("OOM risk", RUNS, risk, "The worst rank and pool of each run.", width=8),
            ranking("Idle GPU time", RUNS, idle, "Over the dashboard's time range.", width=8),
            ranking("Stalls", RUNS, stalls, width=8),
            ranking("Alerts", ["alertname", "severity", "torch_run_id"], alerts, width=12),
            ranking("Running", RUNS, runs, width=12),
        ],
        "Over time": [
            chart("OOM risk", "percentunit", {BY_RUN: "topk(10, torch:run:oom_risk)"}, red_from=ALERT_RISK),
            chart("Idle GPUs", "short", {BY_RUN: "topk(10, torch:run:idle_gpus)"}, IDLE, stacked=True),
            chart("Lowest goodput", "percentunit", {BY_RUN: "bottomk(10, torch:run:goodput)"}, GOODPUT),
        ],
    }
    return board("fleet", "Fleet", [], rows).build()
