"""promtool runs the shipped rules on made-up runs. Each check is of all alerts, so it also shows the rest quiet."""

import subprocess
from urllib.parse import quote_plus

import pytest
import yaml

from tests.stack.programs import CONFIG
from tools.build import build
from torchvitals.gpu.faults import APPLICATION_XIDS

RULES = CONFIG / "prometheus/rules.yaml"
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"] if "alert" in rule}
HEALTHY = {"data": 0.05, "forward": 0.9, "communication": 0.05}
DEVICE = {"torch_memory_pool": "device", "hw_id": "GPU-a"}
EXPORT_SECONDS = 15


def after(minute, value, before=0):
    return lambda now: value if now >= minute else before


class Rank:
    """One healthy process, until told otherwise. Values are numbers or functions of the minute; None is not sent."""

    def __init__(self, rank=0, *, start=0, end=40, last="running", phases=HEALTHY, attempt=0, every=1, run="r"):
        self.labels = {"job": "train", "instance": f"{run}-{attempt}-{rank}-{start}", "host_name": f"node{rank}"}
        self.labels |= {"torch_run_id": run, "torch_run_attempt": str(attempt), "dl_rank": str(rank)}
        self.start, self.end, self.every = start, end, every
        self.series = {}
        for state in ("starting", "running", "finished", "failed"):
            self.set("torch_run_state", after(end, int(state == last), int(state == "running")), torch_run_state=state)
        self.set("torch_steps_total", lambda minute: 60 * minute, torch_mode="train")
        self.set("torch_step_age_seconds", 0.5)
        self.set("torch_oom_errors_total", 0)
        self.set("torch_oom_risk_ratio", 0.3, **DEVICE)
        self.set("hw_gpu_utilization_ratio", 0.9, hw_id="GPU-a")
        self.spend("torch_phase_time_seconds_total", phases)

    def set(self, name, value, **labels):
        selector = ", ".join(f"{key}={text!r}" for key, text in sorted((self.labels | labels).items()))
        self.series[f"{name}{{{selector}}}"] = value if callable(value) else lambda _: value
        return self

    def spend(self, name, shares):
        """`shares` of the wall clock by phase, or a function that gives them for a minute."""
        at = shares if callable(shares) else lambda _: shares
        for phase in ("data", "forward", "communication", "checkpoint", "compile", "gc", "other"):

            def total(minute, phase=phase):
                return sum(EXPORT_SECONDS * at(tick / 4).get(phase, 0) for tick in range(round(minute * 4)))

            self.set(name, total, torch_phase=phase)
        return self

    def finding(self, kind, value=None):
        return self.set("torch_finding_active", value or after(1, 1), torch_finding_kind=kind)

    def inputs(self):
        ticks = range(round(self.end * 4) + 1)
        for series, value in self.series.items():
            values = [value(tick / 4) if tick / 4 >= self.start and tick % self.every == 0 else None for tick in ticks]
            yield {"series": series, "values": " ".join("_" if v is None else f"{v:.6f}" for v in values)}


@pytest.fixture
def check(tmp_path):
    def check(ranks, timeline, inputs=(), run="r", figures=()):
        """`timeline` gives, by minute, all that fires: alert -> (summary after the run's name, worst rank, more).

        `figures` are (minute, query, value by labels).
        """
        tests = []
        for minute, firing in timeline.items():
            assert set(firing) <= set(ALERTS)
            for name in ALERTS:
                expected = [_expected(name, run, minute, *firing[name])] if name in firing else []
                tests.append({"eval_time": f"{round(minute * 60)}s", "alertname": name, "exp_alerts": expected})
        series = [*inputs, *(series for rank in ranks for series in rank.inputs())]
        case = {"interval": "15s", "input_series": series, "alert_rule_test": tests, "promql_expr_test": []}
        for minute, query, values in figures:
            samples = [{"labels": labels, "value": value} for labels, value in values.items()]
            case["promql_expr_test"].append({"eval_time": f"{minute}m", "expr": query, "exp_samples": samples})
        file = tmp_path / "test.yaml"
        file.write_text(yaml.dump({"rule_files": [str(RULES)], "evaluation_interval": "15s", "tests": [case]}))
        done = subprocess.run([build("prometheus") / "promtool", "test", "rules", file], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return check


def _expected(name, run, minute, summary, rank=None, more="", severity=None):
    labels, annotations = dict(ALERTS[name]["labels"]), {"runbook": f"docs/alerts.md#{name.lower()}"}
    if "{{" in labels["severity"]:
        labels["severity"] = severity or "critical"
    if rank is None:
        labels["job"], annotations["summary"] = "torchvitals-collector", summary
    else:
        labels |= {"job": "train", "torch_run_id": run, "kind": ALERTS[name]["expr"].split('"')[1]}
        annotations["summary"] = f"Run {run} {summary}"
        window = f"from={round((minute - 30) * 60000)}&to={round((minute + 15) * 60000)}"
        annotations["dashboard"] = f"http://localhost:3000/d/torchvitals-job?var-run={quote_plus(run)}&{window}"
        if rank != "":
            worst = f"Worst: rank {rank} of train on node{rank}{more}."
            annotations["description"] = rank if isinstance(rank, str) else worst
    return {"exp_labels": labels, "exp_annotations": annotations}


def risk(value, rank=0, more=", device memory, GPU-a"):
    return {"TorchOOMRisk": (f"is at risk of running out of memory ({value:.2f})", rank, more)}


def vanished(rank):
    return {"TorchRunVanished": ("stopped reporting without finishing", rank)}


def test_promtool_accepts_the_configuration():
    command = [build("prometheus") / "promtool", "check", "config", "--lint=all", "--lint-fatal"]
    subprocess.run([*command, CONFIG / "prometheus/prometheus.yaml"], check=True)


@pytest.mark.parametrize("every", [1, 4])
def test_a_healthy_run_fires_nothing_during_or_after(check, every):
    ranks = [Rank(rank, end=16, last="finished", every=every) for rank in (0, 1)]
    check(ranks, {minute: {} for minute in (1, 8.75, 16, 17, 20, 22, 30, 45, 47)})


@pytest.mark.parametrize("pool", ["host", "shm"])
def test_oom_risk_is_one_alert_that_follows_the_worst_rank(check, pool):
    first = Rank(0).set("torch_oom_risk_ratio", after(2, 0.85, 0.79), **DEVICE)
    second = Rank(1).set("torch_oom_risk_ratio", after(4, 0.95), torch_memory_pool=pool)
    check([first, second, Rank(run="other")], {1.75: {}, 2: risk(0.85), 4: risk(0.95, 1, f", {pool} memory")})


def test_a_run_id_stays_text_in_the_lookup_of_the_worst_rank(check):
    run = 'a "b"} \\ {{c}}'
    check([Rank(run=run).set("torch_oom_risk_ratio", 0.9, **DEVICE)], {1: risk(0.9)}, run=run)


def test_oom_soon_needs_risk_and_a_current_estimate(check):
    rank = Rank().set("torch_oom_risk_ratio", after(2, 0.9, 0.3), **DEVICE)
    rank.set("torch_oom_eta_seconds", lambda m: 100 if m < 2 else 1500 if m < 4 else 300 if m < 6 else None, **DEVICE)
    soon = {"TorchOOMSoon": ("will run out of memory in about 5m 0s", 0, ", device memory, GPU-a")}
    check([rank], {1: {}, 3: risk(0.9), 4: risk(0.9) | soon, 6: risk(0.9)})


def test_an_oom_that_the_script_catches_fires_for_a_while_each_time(check):
    rank = Rank(1).set("torch_oom_errors_total", lambda minute: (minute >= 2) + (minute >= 20))
    oom = {"TorchOOMHappened": ("ran out of memory", 1)}
    check([Rank(), rank], {1: {}, 2: oom, 16: oom, 18: {}, 20: oom, 36: {}})


def test_an_oom_in_the_only_export_fires(check):
    rank = Rank(start=1, end=1, last="failed").set("torch_oom_errors_total", 1)
    oom = {"TorchOOMHappened": ("ran out of memory", 0)}
    check([rank], {1: oom, 10: oom | {"TorchRunFailed": ("failed", 0)}, 17: {}, 25: {}})


def test_a_killed_rank_vanishes_and_its_last_readings_stop_counting(check):
    killed = Rank(1, end=3).set("torch_oom_risk_ratio", 0.9, **DEVICE)
    check([Rank(end=3.5), killed], {4: risk(0.9, 1), 5.5: {}, 6.5: vanished(1), 25: vanished(1), 35: {}})


def test_a_failed_run_names_the_rank_that_failed_first(check):
    ranks = [Rank(0, end=3.5, last="failed"), Rank(1, end=3, last="failed")]
    check(ranks, {2: {}, 5: {"TorchRunFailed": ("failed", 1)}, 20: {}})


def test_ranks_that_fall_silent_as_one_fails_have_not_vanished(check):
    check([Rank(0, end=2.75), Rank(1, end=3, last="failed")], {7: {"TorchRunFailed": ("failed", 1)}, 20: {}})


def test_a_rank_that_fell_silent_well_before_another_failed_has_vanished(check):
    check([Rank(0, end=2), Rank(1, end=3, last="failed")], {7: {"TorchRunFailed": ("failed", 1)} | vanished(0)})


def test_an_elastic_restart_with_fewer_ranks_is_not_a_loss(check):
    ranks = [Rank(0, end=3, last="failed"), Rank(1, end=3), Rank(0, attempt=1, start=3.5, end=9, last="finished")]
    check(ranks, {minute: {} for minute in (4, 7, 10, 20, 34)})


def test_a_run_id_that_is_used_again_is_judged_by_its_latest_process(check):
    ranks = [Rank(end=2), Rank(start=7, end=9, last="finished"), Rank(start=12, end=13)]
    check(ranks, {6: vanished(0), 8: {}, 11: {}, 17: vanished(0)})


def paused(number, call=None, reached=None, *, unusual=False, until=40, ratio=2):
    """From minute 3, a rank past its stall limit: in `call`, which is a group and a name, or stuck by itself."""

    def during(value, otherwise=None):
        return lambda minute: value if 3 <= minute < until else otherwise

    rank = Rank(number).set("torch_pause_ratio", during(ratio, 0))
    for group, count in (reached or {}).items():
        rank.set("torch_collective_reached", during(count), torch_collective_group=group)
    if call:
        where = {"torch_collective_group": call[0], "torch_collective_name": call[1]}
        return rank.set("torch_collective_waiting", during(1), **where, torch_collective_unusual=str(unusual).lower())
    return rank.finding("stall", during(int(ratio >= 1), 0))


def stalled(rank, cause):
    return {"TorchStalled": ("has stopped making progress", rank, f", which {cause}")}


def waiting(*numbers, **options):
    return [paused(number, ("0", "all_reduce"), {"0": 9, "1": 4}, **options) for number in numbers]


@pytest.mark.parametrize(
    "culprit, cause",
    [
        (paused(1, None, {"0": 8}), "is stuck outside any collective"),
        (Rank(1, end=2.5, last="finished"), "has finished"),
        (paused(1, ("0", "barrier"), {"0": 9}), "is in another collective than the rest"),
        (paused(1, ("1", "all_reduce"), {"0": 8, "1": 4}), "is still in a collective that its peers have finished"),
    ],
)
def test_a_stall_names_the_rank_that_the_others_wait_for(check, culprit, cause):
    check([culprit, *waiting(0, 2, 3)], {3: {}, 3.5: stalled(1, cause), 10: stalled(1, cause)})


def test_a_rank_that_falls_silent_is_named_long_before_it_has_vanished(check):
    silent = Rank(1, end=2.5).set("torch_pause_ratio", 0)
    check([silent, *waiting(0, 2)], {3: {}, 3.5: stalled(1, "is dead or holds the GIL")})


def test_of_two_ranks_that_wait_for_each_other_the_one_that_broke_its_habit_is_named(check):
    ranks = [paused(0, ("1", "all_reduce"), {"0": 8, "1": 5})]
    ranks.append(paused(1, ("0", "all_reduce"), {"0": 9, "1": 4}, unusual=True))
    check(ranks, {3.5: stalled(1, "is in another collective than the rest")})


def test_no_rank_is_blamed_when_all_are_in_one_collective(check):
    nobody = "No rank stands out: all wait in one collective."
    check(waiting(0, 1, 2, until=5), {3.5: {"TorchStalled": ("has stopped making progress", nobody)}, 5.5: {}})


@pytest.mark.parametrize("ratio", [0, 0.4], ids=["evaluating", "saving"])
def test_waiting_for_a_rank_that_is_at_work_is_no_stall(check, ratio):
    check([paused(0, ratio=ratio), *waiting(1, 2)], {3.5: {}, 10: {}})


def test_a_second_restart_within_an_hour_fires(check):
    ranks = [Rank(attempt=n, start=3 * n, end=3 * n + 2.75, last="failed") for n in (0, 1)]
    ranks.append(Rank(attempt=2, start=6, end=9, last="finished"))
    check(ranks, {5: {}, 7: {"TorchRestarts": ("has restarted 2 times within an hour", "")}, 10: {}, 40: {}})


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("clock", ["time", "device_time"])
def test_the_straggler_is_the_rank_that_waits_least(check, count, clock):
    shares = [{"forward": 0.625, "communication": 0.375}] * count
    shares[1] = {"data": 0.25, "forward": 0.625, "communication": 0.125}
    ranks = [Rank(number).spend(f"torch_phase_{clock}_seconds_total", shares[number]) for number in range(count)]
    check(ranks, {3: {}, 4: {"TorchStraggler": ("loses 25% of its time waiting for one rank", 1)}})


@pytest.mark.parametrize(
    "busy, waiting",
    [
        ({"forward": 0.6, "communication": 0.4},) * 2,  # a slow network
        ({"forward": 1}, {"forward": 0.9, "communication": 0.1}),  # a small difference
        ({"forward": 0.6, "checkpoint": 0.4}, {"forward": 0.6, "communication": 0.4}),  # rank 0 saves
        ({"forward": 1}, {"forward": 0.6, "checkpoint": 0.4}),  # processes that only share a scheduler's job
        (
            lambda minute: {"forward": 1},
            lambda minute: {"communication": 1} if 2 <= minute < 3 else {"forward": 1},  # one pause
        ),
    ],
)
def test_what_is_no_straggler(check, busy, waiting):
    check([Rank(0, phases=busy), Rank(1, phases=waiting)], {minute: {} for minute in (4, 5, 5.5, 6, 8)})


@pytest.mark.parametrize(
    "name, kind, phase, summary",
    [
        ("TorchInputBound", "input_bound", "data", "waits for data 50% of the time"),
        ("TorchCheckpointBound", "checkpoint_bound", "checkpoint", "loses much of its time to saving checkpoints"),
        ("TorchRecompiles", "recompiles", "compile", "keeps recompiling"),
        ("TorchSlowCode", "slow_code", "other", "spends much of its time in code outside the model"),
        ("TorchGCPauses", "gc_pauses", "gc", "spends 50% of its time collecting garbage"),
    ],
)
def test_a_finding_about_a_phase_fires_once_it_lasts(check, name, kind, phase, summary):
    shares = [{phase: 0.4, "forward": 0.6}, {phase: 0.5, "forward": 0.5}]
    ranks = [Rank(n, phases=shares[n]).finding(kind, lambda minute: int(1 <= minute < 8)) for n in (0, 1)]
    check(ranks, {5.5: {}, 6: {name: (summary, 1)}, 8: {}})


@pytest.mark.parametrize(
    ("name", "kind", "summary"),
    [
        ("TorchCPUStarved", "cpu_starved", "is short of CPU cores"),
        ("TorchHostBound", "host_bound", "does not keep its GPU busy"),
        ("TorchDebugMode", "debug_mode", "trains with a debugging aid on"),
    ],
)
def test_a_finding_on_one_rank_fires_once_it_lasts(check, name, kind, summary):
    check([Rank(0), Rank(1).finding(kind)], {5.5: {}, 6: {name: (summary, 1)}})


@pytest.mark.parametrize(
    ("name", "kind", "summary"),
    [
        ("TorchNonFinite", "nonfinite", "trains on NaN or infinite values"),
        ("TorchDiverging", "diverging", "has diverged"),
        ("TorchTrainingBug", "training_bug", "has a bug in its training loop"),
    ],
)
def test_broken_training_fires_at_once(check, name, kind, summary):
    check([Rank(0), Rank(1).finding(kind)], {0.75: {}, 1: {name: (summary, 1)}})


@pytest.mark.parametrize(
    ("of", "prints", "verdict"),
    [
        ("weights", [(8, 5), (8, 5), (20, 6)], None),
        ("weights", [(8, 5), (8, 7), (8, 5)], ("The replicas of a DDP model differ between ranks.",)),
        ("batches", [(8, 5), (8, 6), (20, 5)], None),
        ("batches", [(8, 4), (8, 5), (8, 5)], ("Some ranks get the same batches.",)),
    ],
)
def test_fingerprints_are_compared_for_the_same_update(check, of, prints, verdict):
    labels = {"torch_fingerprint_of": of, "torch_collective_group": "0"}
    ranks = [Rank(n).set("torch_fingerprint", (update << 24) + low, **labels) for n, (update, low) in enumerate(prints)]
    check(ranks, {2: {"TorchTrainingBug": ("has a bug in its training loop", *verdict)} if verdict else {}})


def test_a_slowdown_names_the_busiest_rank(check):
    ranks = [Rank(0).finding("slowdown"), Rank(1, phases={"forward": 1}).finding("slowdown")]
    check(ranks, {5.5: {}, 6: {"TorchSlowdown": ("is slower than it was", 1)}})


def test_a_leak_names_the_fullest_pool(check):
    fuller = Rank(1).finding("memory_leak").set("torch_oom_risk_ratio", 0.5, torch_memory_pool="host")
    leak = {"TorchMemoryLeak": ("uses more and more memory", 1, ", host memory")}
    check([Rank(0).finding("memory_leak"), fuller], {5.5: {}, 6: leak})


def test_an_idle_gpu_fires_and_a_pause_does_not(check):
    paused = Rank(0).set("hw_gpu_utilization_ratio", lambda minute: 0 if minute < 8 else 0.9, hw_id="GPU-a")
    idle = Rank(1).set("hw_gpu_utilization_ratio", after(5, 0, 0.9), hw_id="GPU-a")
    check(
        [paused, idle],
        {11: {}, 18: {}, 21: {"TorchGPUIdle": ("holds a GPU that is idle 100% of the time", 1, ", GPU-a")}},
    )


def test_throttling_names_the_slowest_gpu_and_fires_without_clocks_too(check):
    slow = Rank(1, start=7).finding("gpu_throttled")
    slow.set("torch_gpu_clock_hertz", 1e9, hw_id="GPU-a", torch_gpu_clock_domain="sm")
    slow.set("torch_gpu_clock_limit_hertz", 2e9, hw_id="GPU-a", torch_gpu_clock_domain="sm")
    summary = "runs on a throttled GPU"
    timeline = {5.5: {}, 6: {"TorchGPUThrottled": (summary, 0)}, 8: {"TorchGPUThrottled": (summary, 1, ", GPU-a")}}
    check([Rank(0).finding("gpu_throttled"), slow], timeline)


GPU_FAULT = "runs on a GPU that has had a hardware fault"


def test_new_gpu_errors_fire_but_not_old_or_corrected_ones(check):
    rank = Rank().set("hw_errors_total", after(3, 8, 7), hw_id="GPU-a", error_type="ecc_uncorrected")
    rank.set("hw_errors_total", lambda minute: minute, hw_id="GPU-a", error_type="ecc_corrected")
    check([rank], {2: {}, 3: {"TorchGPUError": (GPU_FAULT, 0, ", GPU-a, ecc_uncorrected")}, 19: {}})


def test_only_the_hardwares_xids_fire(check):
    rank = Rank().set("hw_errors_total", after(1, 6), hw_id="GPU-a", error_type="xid")
    for number, minute in {**dict.fromkeys(APPLICATION_XIDS, 1), 79: 3}.items():
        rank.set("torch_gpu_xids_total", after(minute, 1, None), hw_id="GPU-a", torch_gpu_xid=str(number))
    check([rank], {2: {}, 3: {"TorchGPUError": (GPU_FAULT, 0, ", GPU-a, XID 79")}, 19: {}})


def test_a_gpu_fault_in_the_only_export_fires(check):
    ecc = Rank(start=1, end=1, last="failed").finding("gpu_fault")
    check([ecc], {1: {"TorchGPUError": (GPU_FAULT, 0)}, 17: {}})
    lost = Rank(start=1, end=1, last="failed").set("hw_errors_total", 1, hw_id="GPU-a", error_type="lost")
    check([lost], {1: {"TorchGPUError": (GPU_FAULT, 0, ", GPU-a, lost")}})


def test_a_clean_end_clears_everything_at_once(check):
    rank = Rank(end=12, last="finished").set("torch_oom_risk_ratio", 0.9, **DEVICE)
    rank.set("torch_oom_errors_total", after(11, 1)).finding("recompiles")
    rank.set("hw_errors_total", after(11, 1), hw_id="GPU-a", error_type="lost")
    before = risk(0.9) | {
        "TorchOOMHappened": ("ran out of memory", 0),
        "TorchRecompiles": ("keeps recompiling", 0),
        "TorchGPUError": (GPU_FAULT, 0, ", GPU-a, lost"),
    }
    check([rank], {11.75: before, 12: {}, 16: {}, 26: {}, 43: {}})


def test_an_oom_that_was_forecast_and_the_death_after_it_do_not_page_again(check):
    rank = Rank(end=4).set("torch_oom_risk_ratio", 0.9, **DEVICE).set("torch_oom_eta_seconds", 300, **DEVICE)
    rank.set("torch_oom_errors_total", after(4, 1))
    soon = {"TorchOOMSoon": ("will run out of memory in about 5m 0s", 0, ", device memory, GPU-a")}
    oom = {"TorchOOMHappened": ("ran out of memory", 0, "", "warning")}
    gone = {"TorchRunVanished": ("stopped reporting without finishing", 0, "", "warning")}
    check([rank], {3: risk(0.9) | soon, 4: risk(0.9) | soon | oom, 8: oom | gone, 16: oom | gone, 25: gone})


def test_an_alert_that_has_paged_stays_critical_when_its_cause_shows_later(check):
    rank = Rank().set("torch_oom_errors_total", after(1, 1)).set("torch_oom_eta_seconds", 300, **DEVICE)
    rank.set("torch_oom_risk_ratio", after(3, 0.9, 0.3), **DEVICE)
    soon = {"TorchOOMSoon": ("will run out of memory in about 5m 0s", 0, ", device memory, GPU-a")}
    check([rank], {5: risk(0.9) | soon | {"TorchOOMHappened": ("ran out of memory", 0)}})


def test_a_death_long_after_a_stall_is_a_new_incident(check):
    rank = paused(0, until=5)
    rank.end = 12
    for state in ("running", "finished"):
        rank.set("torch_run_state", int(state == "running"), torch_run_state=state)
    check([rank], {4: stalled(0, "is stuck outside any collective"), 8: {}, 16: vanished(0)})


def on_gpus(ranks):
    for number, rank in enumerate(ranks):
        rank.series = {series.replace("GPU-a", f"GPU-{number}"): value for series, value in rank.series.items()}
    return ranks


def lost(minute, minutes, **seconds):
    query = f"round(sum by (cause) (sum_over_time(torch:run:lost_gpu_seconds[{minutes}m]))) > 0"
    return minute, query, {f'{{cause="{cause}"}}': value for cause, value in seconds.items()}


def blamed(minute, *ranks):
    found = {f'{{host_name="node{rank}", hw_id="GPU-{rank}"}}': 1 for rank in ranks}
    return minute, "group by (host_name, hw_id) (torch:gpu:culprit)", found


def test_waste_is_gpus_times_the_share_lost_and_counted_once(check):
    check(on_gpus([Rank(0), Rank(1)]), {}, figures=[lost(10, 5, input=30), blamed(10)])
    check(on_gpus([Rank(0), Rank(1).finding("nonfinite")]), {}, figures=[lost(10, 5, broken=600), blamed(10)])
    hung = on_gpus([*waiting(0), paused(1, None, {"0": 8}).finding("nonfinite")])
    check(hung, {}, figures=[lost(10, 5, hangs=600), blamed(10, 1)])
    shares = [{"data": 0.05, "forward": 0.55, "communication": 0.4}, {"data": 0.45, "forward": 0.55}]
    slow = on_gpus([Rank(number, phases=shares[number]) for number in (0, 1)])
    check(slow, {}, figures=[lost(10, 5, stragglers=240, input=30), blamed(2), blamed(10, 1)])


def test_no_node_is_blamed_when_all_ranks_are_stuck_alike(check):
    check(on_gpus([paused(0), paused(1)]), {}, figures=[lost(10, 5, hangs=600), blamed(10)])


@pytest.mark.parametrize(("last", "seconds"), [("failed", 200 - 20 + 60), ("finished", 60)])
def test_a_restart_costs_the_unsaved_work_and_the_start(check, last, seconds):
    first = Rank(end=4, last=last, phases={}).set("torch_checkpoint_age_seconds", 200).set("torch_step_age_seconds", 20)
    second = Rank(attempt=1, start=5, phases={}).set(
        "torch_run_state", after(6.25 - (last == "finished") / 4, 0, 1), torch_run_state="starting"
    )
    marks = (10, "sum(sum_over_time(torch:run:restarted[10m])) or vector(0)", {"{}": int(last == "failed")})
    check([first, second], {}, figures=[lost(10, 10, restarts=seconds), marks])


def test_the_collector_is_down_when_none_answers(check):
    up = [
        {"series": 'up{job="torchvitals-collector", instance="a"}', "values": "0x40"},
        {"series": 'up{job="torchvitals-collector", instance="b"}', "values": "1x15 0x24"},
    ]
    check([], {3: {}, 5: {"TorchCollectorDown": ("No Collector answers, so no job is being watched",)}}, inputs=up)
