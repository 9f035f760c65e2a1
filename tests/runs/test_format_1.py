"""A run of format 1, as the first release wrote it. Every release must open it, so its files never change."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from tests.support.launch import cli
from torchvitals import names
from torchvitals.errors import TorchVitalsError
from torchvitals.runs.reader import kept_steps, read_run

RUN = Path(__file__).parent / "format-1"


def contents(run):
    return [(p.resource, p.snapshots, p.events) for p in run.processes], list(kept_steps(run)), run.warnings


def test_it_opens_whole():
    run = read_run(RUN)
    first, second = run.processes
    assert (run.id, run.warnings) == ("format-1", [])
    assert [(p.rank, p.resource["host.name"], len(p.snapshots), p.last.state, p.alive) for p in run.processes] == [
        (0, "node-0", 1, "finished", None),
        (1, "node-1", 2, "failed", None),
    ]
    for process in run.processes:
        assert (process.last.steps(), process.last.steps("eval"), process.last.value(names.SAMPLES)) == (4, 1, 10)
    assert first.wall_seconds == pytest.approx(0.642306, abs=1e-6)
    assert first.last.by(names.PHASE_TIME, names.PHASE)["backward"] == 0.0021400130003712547
    assert first.last.step_durations["train"].buckets[:5] == (2, 0, 0, 1, 1)
    assert [event.name for event in second.events] == ["torch.detail", "torch.oom", "torch.finding"]
    assert (second.events[1].severity, second.events[1].attributes["torch.oom.requested"]) == ("critical", 2 << 30)

    steps = {(rank, root.name, root.attributes[names.STEP_NUMBER]): root for rank, root in kept_steps(run)}
    assert len(steps) == 11
    assert (
        steps[0, "train_step", 2].trace_id == steps[1, "train_step", 2].trace_id == "f902c6f23ab0131c067ca5f611d8a409"
    )
    calls = [call.name for call in steps[0, "train_step", 2].children]
    assert calls == ["dataloader", "forward Net", "backward", "optimizer SGD"]
    assert steps[1, "train_step", 5].error.startswith("torch.OutOfMemoryError")


def test_the_command_reports_it():
    report = json.loads(cli("report", RUN, "--json").stdout)
    assert report["steps"] == {"train": 4, "eval": 1}
    assert report["phases"]["backward"] == pytest.approx((0.002140013 + 0.018778442) / 2)
    assert (report["findings"][0]["kind"], report["findings"][0]["rank"]) == ("oom", 1)


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copytree(RUN, tmp_path / "a copy [1]"))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\n\n").encode("utf-8-sig"),
        lambda text: text.rstrip().encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
    ],
)
def test_it_survives_an_editor(copy, save):
    for path in [*copy.rglob("*.json"), *copy.rglob("*.jsonl")]:
        path.write_bytes(save(path.read_text()))
    assert contents(read_run(copy)) == contents(read_run(RUN))


def test_a_crash_while_closing_or_thinning_repeats_nothing(copy):
    for path in list(copy.rglob("*.jsonl")):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.with_name(path.name.replace("-0000", "-0001")).write_bytes(path.read_bytes())
    assert contents(read_run(copy)) == contents(read_run(RUN))


def test_damage_costs_only_what_is_damaged(copy):
    (copy / "rank-0.attempt-0" / "process.json").write_text("{")
    (copy / "rank-1.attempt-0" / "metrics-000001.jsonl.gz").write_text("not gzip")
    (copy / "rank-1.attempt-0" / "logs-000002.jsonl").write_bytes(b"\0\0\0\n[1]\n")
    run = read_run(copy)
    assert [(process.rank, process.last.steps(), len(process.events)) for process in run.processes] == [(1, 4, 3)]
    assert len(run.warnings) == 3


@pytest.mark.parametrize(("text", "cause"), [('{"format": 2}', "upgrade"), ("{}", "no format"), ("[", "damaged")])
def test_a_manifest_that_cannot_be_used_is_named(copy, text, cause):
    (copy / "run.json").write_text(text)
    with pytest.raises(TorchVitalsError, match=cause):
        read_run(copy)
