"""Job: where one run's time goes, rank by rank, with links to its traces."""

from collections.abc import Callable
from typing import Any

from grafana_foundation_sdk.builders import dashboard, table
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef

from tools.dashboards import events
from tools.dashboards.fleet import GOODPUT
from tools.dashboards.parts import RANKS, RUN, Column, Panel, board, chart, now, number, ranking, rate, run_variables
from torchvitals.names import PHASES

JAEGER = DataSourceRef(type_val="jaeger", uid="${jaeger}")
TRAIN = 'torch_mode="train"'
MEDIAN = '"median"'
BY_RANK = "rank {{dl_rank}}"
BY_MODE = "{{torch_mode}}"
STEP_SECONDS = f"{rate('torch_step_duration_seconds_sum', TRAIN)} / ({rate('torch_steps_total', TRAIN)} > 0)"
GOODPUT_QUERY = f"avg({rate('torch_goodput_time_seconds_total')})"


class TraceSearch(Builder[Any]):
    """The SDK has no builder for Jaeger's queries."""

    def __init__(self, tags: str) -> None:
        self.tags = tags

    def build(self) -> UnknownDataquery:
        search = {"queryType": "search", "service": "$service", "operation": "train_step", "tags": self.tags}
        return UnknownDataquery({"refId": "A", "datasource": JAEGER, "limit": 20, **search})


def _traces(title: str, tags: str) -> Panel:
    link = {"title": "Open in Jaeger", "url": "${jaeger_ui:raw}/trace/${__value.raw}", "targetBlank": True}
    panel = table.Panel().title(title).datasource(JAEGER).span(12).height(9).with_target(TraceSearch(tags))
    return panel.override_by_name("traceID", [model.DynamicConfigValue("links", [link])])


def _phases(title: str, metric: str, about: str) -> Panel:
    shares = {"{{torch_phase}}": f"avg by (torch_phase) ({rate(metric)})"}
    return chart(title, "percentunit", shares, about, width=12, stacked=True)


def _of_stages(metric: str) -> str:
    return f"sum(max by (torch_pipeline_rank) ({now(metric)}))"


def _on_either_clock(query: Callable[[str], str], by: str) -> str:
    """A host that runs ahead of its GPU looks the same on every rank."""
    return (
        f"({query('torch_phase_device_time_seconds_total')}) or on ({by}) ({query('torch_phase_time_seconds_total')})"
    )


def _summary() -> list[Panel]:
    alerts = [Column("Minutes", "short", f'count_over_time(ALERTS{{{RUN}, alertstate="firing"}}[$__range]) / 4')]
    return [
        events.verdict(),
        ranking("Alerts in this time range", ["alertname", "severity"], alerts).height(4),
        number("Train steps", "short", f"max({now('torch_steps_total', TRAIN)})"),
        number(
            "Median step", "s", f"avg({now('torch_step_steady_time_seconds', TRAIN + ', torch_statistic=' + MEDIAN)})"
        ),
        number("Goodput", "percentunit", GOODPUT_QUERY, GOODPUT),
        number("Since last step", "s", f"max({now('torch_step_age_seconds')})"),
        number("Parameters", "short", _of_stages("torch_model_parameters")),
        number("OOM errors", "none", f"sum({now('torch_oom_errors_total')})", red_from=1),
    ]


def _time() -> list[Panel]:
    steady = f"avg by (torch_statistic) ({now('torch_step_steady_time_seconds', TRAIN)})"
    step_times = {"recent mean": f"avg({STEP_SECONDS})", "steady {{torch_statistic}}": steady}
    # Findings come from the processes. The rules add what no process can see: a straggler, or that it was killed.
    findings = f"group by (kind) (torch:trouble{{{RANKS}}})"
    raised = f"count by (torch_finding_kind) ({now('torch_finding_active')} == 1)"
    return [
        _phases("Host time by phase", "torch_phase_time_seconds_total", "The mean over ranks. It adds up to 100%."),
        _phases("Device time by phase", "torch_phase_device_time_seconds_total", "Under `data`, the GPU was idle."),
        chart("Train step time", "s", step_times, "The steady figures are over the whole of the current stretch."),
        chart("Findings, in ranks", "none", {"{{torch_finding_kind}}": raised}, "Empty for a healthy run."),
        chart("Trouble seen by the alert rules", "none", {"{{kind}}": findings}, stacked=True),
    ]


def _throughput() -> list[Panel]:
    def counted(metric: str, by: str = "torch_run_id") -> str:
        return f"max by ({by}) ({now(metric)})"

    def ratio(part: str, whole: str, by: str = "torch_run_id") -> str:
        return f"sum by ({by}) ({rate(part)}) / (sum by ({by}) ({rate(whole)}) > 0)"

    steps, samples, unsized = map(rate, ("torch_steps_total", "torch_samples_total", "torch_steps_unsized_total"))
    # As in the report, a step whose samples could not be counted is taken to be like the others.
    of_all_steps = f"{samples} * {steps} / ({steps} - {unsized} > 0) or {samples}"
    return [
        chart("Steps a second", "short", {BY_MODE: f"avg by (torch_mode) ({steps})"}),
        chart("Samples a second", "short", {BY_MODE: f"sum by (torch_mode) ({of_all_steps})"}),
        chart("Tokens a second", "short", {BY_MODE: f"sum by (torch_mode) ({rate('torch_tokens_total')})"}),
        chart(
            "Padding", "percentunit", {BY_MODE: ratio("torch_tokens_padding_total", "torch_tokens_total", "torch_mode")}
        ),
        chart(
            "Input elements a step",
            "short",
            {BY_MODE: ratio("torch_input_elements_total", "torch_steps_total", "torch_mode")},
        ),
        chart(
            "New tokens a second in generate()",
            "short",
            {"a rank": ratio("torch_generation_tokens_total", "torch_generation_time_seconds_total")},
        ),
        chart(
            "Time to the first token",
            "s",
            {"mean": ratio("torch_generation_first_token_time_seconds_total", "torch_generation_calls_total")},
        ),
        chart("Time in the loop", "s", {BY_MODE: counted("torch_loop_time_seconds_total", "torch_mode")}),
        chart(
            "Stretch", "none", {"stretch": counted("torch_run_stretch")}, "A new model and optimizer start the next."
        ),
        chart("Trainable parameters", "short", {"trainable": _of_stages("torch_model_trainable_parameters")}),
        chart("Goodput", "percentunit", {"goodput": GOODPUT_QUERY}, GOODPUT),
        chart("Checkpoints saved", "none", {"checkpoints": counted("torch_checkpoints_total")}),
        chart(
            "Frames compiled",
            "none",
            {"recompile: {{torch_compile_recompile}}": counted("torch_compilations_total", "torch_compile_recompile")},
        ),
    ]


def _efficiency() -> list[Panel]:
    about = "Model FLOPs of train steps, without recomputation, over the dense peak at the precision in use."
    speed = {"achieved": f"sum({rate('torch_flops_total')})", "peak": f"sum({now('torch_flops_peak')})"}
    return [
        chart("MFU", "percentunit", {"mean of the ranks": f"avg({now('torch_mfu_ratio')})"}, about),
        chart("FLOPs a second", "flops", speed),
        chart("FLOPs a step", "sci", {"all ranks": f"sum({now('torch_step_flops')})"}),
    ]


def _ranks() -> list[Panel]:
    def share(phase: str) -> str:
        def query(metric: str) -> str:
            # Over the whole time range, so that the table still has rows after the run ends.
            seconds = f"increase({metric}{{{RANKS}%s}}[$__range])"
            one, whole = (
                f"sum by (dl_rank, host_name) ({seconds % test})" for test in (f', torch_phase="{phase}"', "")
            )
            return f"({one} or 0 * {whole}) / {whole}"

        return _on_either_clock(query, "dl_rank")

    def lately(phase: str) -> str:
        where = f'torch_phase="{phase}"'
        return _on_either_clock(lambda metric: f"max by (dl_rank) ({rate(metric, where)})", "dl_rank")

    waiting, loading = lately("communication"), lately("data")
    straggler = "Ranks in lockstep have the same step time. A straggler is the rank that waits least."
    columns = [Column(phase, "percentunit", share(phase)) for phase in PHASES]
    return [
        ranking(
            "Time by rank and phase, on the GPU's clock if there is one", ["dl_rank", "host_name"], columns, straggler
        ),
        chart("Step time, 16 slowest ranks", "s", {BY_RANK: f"topk(16, max by (dl_rank) ({STEP_SECONDS}))"}),
        chart("Waiting for other ranks, 16 lowest", "percentunit", {BY_RANK: f"bottomk(16, {waiting})"}, straggler),
        chart("Waiting for data, 16 highest", "percentunit", {BY_RANK: f"topk(16, {loading})"}),
    ]


def _training() -> list[Panel]:
    asked = "Only with OTEL_PYTHON_TORCH_EXPORT_VALUES=true."
    updates = {
        "skipped by the scaler": f"max({rate('torch_updates_skipped_total')})",
        "NaN or infinite": f"max({rate('torch_updates_nonfinite_total')})",
    }
    prints = (
        f'count by (torch_fingerprint_of) (count_values by (torch_fingerprint_of) ("hash", {now("torch_fingerprint")}))'
    )
    voided = f"avg({now('torch_goodput_voided_seconds_total')})"
    return [
        chart("Loss", "short", {"mean of the ranks": f"avg({now('torch_loss')})"}, asked, signed=True),
        chart("Gradient norm", "short", {"highest rank": f"max({now('torch_gradient_norm')})"}, asked),
        chart("Learning rate", "sci", {"rate": f"max({now('torch_learning_rate')})"}),
        chart("Bad updates a second", "short", updates),
        chart(
            "Different fingerprints",
            "none",
            {"{{torch_fingerprint_of}}": prints},
            "Under DDP, one for the weights and one a rank for the batches.",
        ),
        chart("Goodput counted after training broke", "s", {"a rank": voided}, "Before the break was noticed."),
    ]


def _hangs() -> list[Panel]:
    only = "Only in a long pause."
    waiting = f"count by (torch_collective_name, torch_collective_group) ({now('torch_collective_waiting')})"
    reached = f"bottomk(16, max by (dl_rank, torch_collective_group) ({now('torch_collective_reached')}))"
    return [
        chart(
            "Pause as a share of the stall limit, 16 longest",
            "percentunit",
            {BY_RANK: f"topk(16, max by (dl_rank) ({now('torch_pause_ratio')}))"},
            red_from=1,
        ),
        chart(
            "Ranks that wait", "none", {"{{torch_collective_name}}, group {{torch_collective_group}}": waiting}, only
        ),
        chart("Collective reached, 16 lowest", "none", {BY_RANK + ", group {{torch_collective_group}}": reached}, only),
    ]


def _host() -> list[Panel]:
    cores = {
        "training process": f"avg(sum by (instance) ({rate('process_cpu_time_seconds_total')}))",
        "with its children": f"avg({rate('torch_tree_cpu_time_seconds_total')})",
    }
    workers = f"avg by (torch_loader_worker_id) ({rate('torch_loader_worker_cpu_time_seconds_total')})"
    counts = {"threads": f"max({now('process_thread_count')})", "loader workers": f"max({now('torch_loader_workers')})"}
    busy = "Workers near 100% are short of CPU. Idle workers under a starved job are waiting for storage."

    def shares(metric: str, test: str = "") -> str:
        return f"max({rate(metric, test)})"

    starved = {
        "training thread waits for a core": shares("torch_thread_time_seconds_total", 'torch_thread_state="waiting"'),
        "quota used up": shares("torch_cpu_throttled_time_seconds_total"),
    }
    cores["all processes on those cores"] = f"avg({rate('torch_cpu_busy_time_seconds_total')})"
    cores["allowed"] = f"min({now('torch_cpu_limit')})"
    counts["torch's threads"] = f"max({now('torch_thread_intra_op')})"
    counts["ranks on the same cores"] = f"max({now('torch_cpu_ranks')})"
    starting = {"starting and ending epochs": f"avg({rate('torch_loader_start_time_seconds_total')})"}
    return [
        chart("Short of cores, worst rank", "percentunit", starved),
        chart("Waiting for a loader to start", "percentunit", starting),
        chart("Libraries and other mapped files", "bytes", {"a rank": f"max({now('torch_tree_memory_files_bytes')})"}),
        chart("CPU cores a rank", "short", cores),
        chart("CPU of loader workers", "percentunit", {"worker {{torch_loader_worker_id}}": workers}, busy),
        chart("Threads and workers a rank", "none", counts),
    ]


def build() -> model.Dashboard:
    service = dashboard.QueryVariable("service").datasource(DataSourceRef("prometheus", "${prometheus}"))
    service.query(f"label_values(torch_run_state{{{RUN}}}, job)").hide(model.VariableHide.HIDE_VARIABLE)
    # Prometheus writes the job as "namespace/name" where there is a service.namespace. Jaeger has the name alone.
    service.regex("/([^/]*)$/").refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    variables = [
        *run_variables(),
        service,
        dashboard.DatasourceVariable("jaeger").label("Traces").type("jaeger"),
        dashboard.TextBoxVariable("jaeger_ui").label("Jaeger's address").default_value("http://localhost:16686"),
    ]
    traces = [
        _traces("Latest steps", 'torch.run.id="$run"'),
        _traces("Slow steps", 'torch.run.id="$run" torch.step.kept=slow'),
    ]
    rows = {
        "Summary": _summary(),
        "Time": _time(),
        "Training": _training(),
        "Efficiency": _efficiency(),
        "Ranks": _ranks(),
        "Hangs": _hangs(),
        "Traces": traces,
        "Throughput": _throughput(),
        "Host": _host(),
    }
    built = board("job", "Job", variables, rows).build()
    built.annotations.list_val = events.marks()
    return built
