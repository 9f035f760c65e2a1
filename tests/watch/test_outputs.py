"""What `torchvitals watch` reports: the summary, the run folder, TSV files and plots."""

import json
import math
import os
import signal
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from tests.host import puppets
from tests.host.puppets import MIB, Puppet
from tests.support.collector import Collector
from tests.support.emulator import device_uuid, emulated, script_nvml
from tests.support.launch import cli, environment, wait_for
from tests.watch.watchers import rows, watching
from torchvitals import names
from torchvitals.cli import main
from torchvitals.runs.reader import read_run

GIB = 2**30
PUPPET = [sys.executable, "-S", puppets.SCRIPT]
OPTIONS = ["--json", "--interval", "0.1", "--tsv", "run"]


def more_samples(folder, count=3):
    wanted = len(rows(folder / "run.joint_plot.tsv")) + count
    wait_for(lambda: len(rows(folder / "run.joint_plot.tsv")) >= wanted)


def outputs(watcher, folder):
    stdout, stderr = watcher.communicate()
    assert watcher.returncode == 0 and "is off" not in stderr, stderr
    (process,) = read_run(folder / "torchvitals-runs").processes
    return SimpleNamespace(
        folder=folder,
        summary=json.loads((stdout or stderr).splitlines()[-1]) if "--json" in watcher.args else stderr,
        process=process,
        joint=rows(folder / "run.joint_plot.tsv"),
        per_process=rows(folder / "run.perproc_plot.tsv"),
        constants=json.loads((folder / "run.gc.json").read_text()),
    )


@pytest.fixture(scope="module")
def forked(tmp_path_factory):
    """200 MiB that three children inherit, 20 MiB in each, and 0.6 s of CPU, half of it in an orphan."""
    folder = tmp_path_factory.mktemp("forked")
    plots = ["--plot", "charts/run.png", "--plot", "run.svg"]
    with watching(folder, *OPTIONS, *plots, "--", *PUPPET, "--token=s3cret", env={"KEY": "s3cret"}) as watcher:
        puppet = Puppet(watcher)
        puppet("fork(lambda: burn(0.3)), end()")
        orphan = "import time\\nwhile time.process_time() < 0.3: pass"
        puppet(f"subprocess.run(['sh', '-c', '\"$@\" &', 'sh', sys.executable, '-S', '-c', '{orphan}'], stdout=-1)")
        puppet("open('/proc/self/comm', 'wb', buffering=0).write(b'$a_$\\t<b>\\x1b')")
        puppet("hold(200), [fork(lambda: hold(20)) for _ in range(3)]")
        more_samples(folder)
        kernels_cpu_seconds = float(puppet("(end(), held.clear(), sum(os.times()[:4]))[-1]"))
        return SimpleNamespace(**vars(outputs(watcher, folder)), kernels_cpu_seconds=kernels_cpu_seconds)


def test_every_output_counts_shared_pages_once(forked):
    expected = pytest.approx(270 * MIB, abs=15 * MIB)
    assert forked.summary["peak_memory_bytes"] == expected
    assert forked.process.last.value(names.TREE_MEMORY_PEAK) == expected
    assert max(row["MEM_RSS"] for row in forked.joint) == expected
    fullest = max(forked.process.snapshots, key=lambda snapshot: snapshot.value(names.MEMBER_MEMORY) or 0)
    assert fullest.value(names.MEMBER_MEMORY) > 860 * MIB
    assert fullest.value(names.TREE_PROCESSES) == 4


def test_cpu_includes_ended_children_and_orphans_but_not_the_watcher(forked):
    seconds = forked.summary["mean_cpu_cores"] * forked.summary["seconds"]
    assert seconds == pytest.approx(forked.process.last.value(names.TREE_CPU))
    assert seconds == pytest.approx(forked.kernels_cpu_seconds + 0.3, abs=0.1)  # it never waited for the orphan
    steps = zip(forked.joint, forked.joint[1:], strict=False)
    integral = sum(row["CPU_UTIL_PCT"] / 100 * (row["TIME"] - before["TIME"]) for before, row in steps)
    assert 0.6 <= integral <= seconds + 0.05


def test_the_run_has_constants_risk_and_state_and_no_secret(forked):
    process = forked.process
    assert (process.resource[names.WATCH], process.resource["service.name"]) == ("command", "puppet.py")
    assert process.resource[names.HOST_CORES] == os.cpu_count()
    assert process.resource[names.HOST_MEMORY] == forked.constants["mem"]
    assert set(process.last.by(names.OOM_RISK, names.POOL)) == {"host", "shm"}
    assert (process.snapshots[0].state, process.last.state) == ("running", "finished")
    assert process.wall_seconds == pytest.approx(forked.summary["seconds"], abs=0.5)
    assert "s3cret" not in repr(process) + repr(forked.constants)


def test_report_reads_the_run(forked):
    report = json.loads(cli("report", forked.summary["run_folder"], "--json", cwd=forked.folder).stdout)
    assert report["resources"]["peak_host_memory_bytes"] == forked.summary["peak_memory_bytes"]


def test_the_files_have_slim_profilers_columns_and_keys(forked, corpus):
    sample = corpus / "process-monitor"
    for name in ("run.joint_plot.tsv", "run.perproc_plot.tsv"):
        ours, theirs = ((folder / name).read_text().splitlines()[:2] for folder in (forked.folder, sample))
        assert ours[0] == theirs[0]
        assert [cell.isdigit() for cell in ours[1].split("\t")] == [cell.isdigit() for cell in theirs[1].split("\t")]
    theirs = json.loads((sample / "run.gc.json").read_text())
    for mine, peer in ((forked.constants, theirs), (forked.constants["software"], theirs["software"])):
        assert {key: type(mine.get(key)) for key in peer} == {key: type(value) for key, value in peer.items()}


def test_plots_keep_a_name_as_text(forked):
    assert (forked.folder / "charts/run.png").read_bytes().startswith(b"\x89PNG")
    text = " ".join(ElementTree.parse(forked.folder / "run.svg").getroot().itertext())
    assert all(label in text for label in ("Host memory (MiB)", "CPU (cores)", "limit", r"$a_$\t<b>\x1b"))


def test_a_command_shorter_than_the_interval_has_its_peak(tmp_path):
    done = cli("watch", "--json", "--interval", 60, sys.executable, "-S", "-c", "b'x' * (150 << 20)", cwd=tmp_path)
    assert json.loads(done.stderr.splitlines()[-1])["peak_memory_bytes"] == pytest.approx(158 * MIB, abs=10 * MIB)


@pytest.mark.parametrize("ending", ["interrupt", "exit", "duration"])
def test_attaching_leaves_out_earlier_cpu_and_leaves_the_process_alone(tmp_path, ending):
    with puppets.started() as puppet:
        puppet("burn(0.3), fork(lambda: burn(0.3))")
        duration = ["--duration", "0.5"] if ending == "duration" else []
        with watching(tmp_path, *OPTIONS, *duration, "--pid", puppet.pid) as watcher:
            more_samples(tmp_path, 1)
            puppet("end()")
            if ending == "interrupt":
                watcher.send_signal(signal.SIGINT)
            elif ending == "exit":
                puppet.process.stdin.close()
            found = outputs(watcher, tmp_path)
        assert ending == "exit" or puppet("1 + 1") == "2"
    assert found.summary["mean_cpu_cores"] * found.summary["seconds"] < 0.1
    assert found.summary["exit_status"] is None


def on_gpus(folder, owner, *options):
    script = script_nvml(folder / "nvml", memory_used=5 * GIB, utilization=90)
    with watching(folder, *options, "--", *PUPPET, env=emulated(CUDAEMU_DEVICES=2, CUDAEMU_NVML=script)) as watcher:
        pid = owner or int(Puppet(watcher)("fork()"))
        processes = {
            0: {"processes": [(pid, GIB, 30), (os.getpid(), 4 * GIB, 60)]},
            1: {"processes": [(pid, 2 * GIB, 5)]},
        }
        script_nvml(script, processes, memory_used=5 * GIB, utilization=90)
        wait_for(lambda: any(row["GPU1_VMEM"] and row["GPU1_UTIL_PCT"] for row in rows(folder / "run.joint_plot.tsv")))
        more_samples(folder)
        return pid, outputs(watcher, folder)


def test_each_gpu_has_the_trees_share_and_each_processes(tmp_path):
    pid, found = on_gpus(tmp_path, None, *OPTIONS, "--plot", "run.svg")
    cells = {"GPU0_VMEM": GIB, "GPU0_UTIL_PCT": 30, "GPU1_VMEM": 2 * GIB, "GPU1_UTIL_PCT": 5}
    assert list(found.joint[0]) == ["TIME", "MEM_RSS", "CPU_UTIL_PCT", *cells]
    assert any(cells.items() <= row.items() for row in found.joint)
    assert {row["PID"] for row in found.per_process if row["GPU0_VMEM"]} == {pid}
    assert (found.summary["peak_gpu_memory_bytes"], found.summary["gpu_whole_device"]) == (3 * GIB, False)
    where = {names.PID: pid, names.HW_ID: device_uuid(1)}
    assert 2 * GIB in [snapshot.value(names.MEMBER_GPU_MEMORY, where) for snapshot in found.process.snapshots]
    assert found.process.resource[names.GPU_DRIVER] == found.constants["software"]["nvidia_driver"] != "N/A"
    assert list(found.process.resource[names.GPU_NAMES]) == [gpu["name"] for gpu in found.constants["gpus"]]
    assert "GPU 1" in (tmp_path / "run.svg").read_text()
    report = json.loads(cli("report", tmp_path / "torchvitals-runs", "--json").stdout)
    assert report["resources"]["peak_device_memory_bytes"] == 3 * GIB


def test_pids_that_are_not_ours_give_device_totals_and_say_so(tmp_path):
    _, found = on_gpus(tmp_path, 2**22 + 1, *OPTIONS[1:])
    assert "10.0 GiB (device totals: NVML's process ids are not ours" in found.summary
    assert (found.joint[-1]["GPU0_VMEM"], found.joint[-1]["GPU0_UTIL_PCT"]) == (5 * GIB, 90)
    assert math.isnan(found.per_process[-1]["GPU0_VMEM"])
    assert found.process.last.value(names.TREE_GPU_MEMORY_PEAK) is None


def test_a_full_cgroup_raises_the_risk_and_a_kill_is_explained(tmp_path):
    for name, text in {"max": GIB, "current": GIB - MIB, "events": "oom_kill 1"}.items():
        (tmp_path / f"memory.{name}").write_text(f"{text}\n")
    with watching(tmp_path, *OPTIONS, "--", *PUPPET, env={"_TORCHVITALS_CGROUP": tmp_path}) as watcher:
        more_samples(tmp_path, 15)
        (tmp_path / "memory.events").write_text("oom_kill 2\n")
        summary = json.loads(watcher.communicate("os.kill(os.getpid(), 9)\n")[1].splitlines()[-1])
    assert {finding["kind"] for finding in summary["findings"]} == {"oom_risk", "oom"}
    (process,) = read_run(tmp_path / "torchvitals-runs").processes
    assert process.last.state == "failed"
    assert process.resource[names.HOST_MEMORY_LIMIT] == GIB
    assert process.last.value(names.OOM_RISK, {names.POOL: "host"}) >= 0.8
    assert {event.attributes[names.FINDING_KIND] for event in process.events} == {"oom_risk", "oom"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give either a command"),
        (["--pid", "1", "--", "true"], "give either a command"),
        (["--duration", "1", "--", "true"], "--duration needs --pid"),
        (["--pid", "0"], "there is no process 0"),
        (["--pid", "4194305"], "there is no process 4194305"),
        (["--pid", "9" * 30], "there is no process 999"),
        (["--plot", "chart.pdf", "--", "true"], "ends in .png or .svg"),
        (["--plot", "file/chart.png", "--", "true"], "cannot write file/chart.png"),
        (["--tsv", "file/run", "--", "true"], "cannot write file/run"),
        (["--tsv", "out/", "--", "true"], "such as out/run"),
    ],
)
def test_bad_input_is_named_before_anything_runs(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main(["watch", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert os.listdir() == ["file"]


@pytest.mark.parametrize("interval", ["0", "nan", "inf", "soon"])
def test_a_bad_interval_is_refused(capsys, interval):
    with pytest.raises(SystemExit):
        main(["watch", "--interval", interval, "--", "true"])
    assert "is not a number of seconds" in capsys.readouterr().err


def test_a_process_that_is_not_ours_is_refused(tmp_path):
    # A process that may not be dumped is closed even to its owner. Root may read anything, so it steps down.
    code = (
        "import os, sys, torchvitals.cli.watch, locale, shutil; os.geteuid() or os.setuid(65534); "
        "sys.exit(torchvitals.cli.main(sys.argv[1:]))"
    )
    with puppets.started() as puppet:
        puppet("__import__('ctypes').CDLL(None).prctl(4, 0, 0, 0, 0)")
        command = [sys.executable, "-c", code, "watch", "--pid", str(puppet.pid)]
        done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr == f"torchvitals: process {puppet.pid} is not ours to read: run this as its owner, or as root\n"


def test_with_an_endpoint_the_data_goes_there_and_to_no_folder(tmp_path):
    with Collector() as collector:
        env = collector.env | {"OTEL_METRIC_EXPORT_INTERVAL": 100}
        with watching(tmp_path, "--interval", 0.1, "--", *PUPPET, "--token=s3cret", env=env) as watcher:
            Puppet(watcher)("hold(50)")
            wait_for(lambda: any((s.value(names.MEMBER_MEMORY) or 0) > 50 * MIB for s in collector.snapshots()))
            watcher.communicate()
    last = collector.snapshots()[-1]
    assert (last.state, watcher.returncode) == ("finished", 0)
    assert last.value(names.TREE_MEMORY_PEAK) > 50 * MIB
    assert last.value(names.OOM_RISK, {names.POOL: "host"}) is not None
    assert "s3cret" not in json.dumps(collector.requests)
    assert list(tmp_path.iterdir()) == []
