"""Which folder a process takes, and what replay does with a spool."""

import json
import random

import pytest

from tests.support.collector import Collector
from tests.support.launch import cli
from torchvitals import names
from torchvitals.records import Point, Snapshot
from torchvitals.runs import encode, folder, segments
from torchvitals.runs.replay import Problem, replay
from torchvitals.runs.writer import RunWriter


@pytest.mark.parametrize("seed", range(15))
def test_launches_of_one_name_never_mix(tmp_path, seed):
    chance, used = random.Random(seed), set()
    for _ in range(4):
        size, taken = chance.randint(1, 4), set()
        for attempt in range(chance.randint(1, 3)):
            for rank in chance.sample(range(size), size):
                taken.add(folder.claim(tmp_path, "job", "job", rank, attempt, size)[0].parent)
        assert len(taken) == 1 and not taken & used
        used |= taken


def request(number):
    snapshot = Snapshot(1.0, {names.STEPS: [Point(names.STEPS, number, {names.MODE: "train"})]})
    return encode.metrics_request({names.RANK: 0}, 0.0, snapshot)


@pytest.mark.parametrize("seed", range(15))
def test_each_request_is_taken_once_whatever_interrupts(tmp_path, monkeypatch, seed):
    chance, taken, count = random.Random(seed), [], 0
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 40)
    writer = RunWriter(tmp_path, "job", {}, 0.0)

    def send(signal, request, trouble=0.3):
        if chance.random() < trouble:
            return Problem("no", this_request_only=chance.random() < 0.5)
        taken.append(request["n"][0])
        return None

    for _ in range(8):  # the job is still writing, and closing segments
        for _ in range(chance.randint(0, 6)):
            writer.spool(chance.choice(["logs", "traces"]), {"n": [count]})
            count += 1
        assert replay(writer.run_folder, send).left == count - len(taken)
    replay(writer.run_folder, lambda signal, request: send(signal, request, trouble=0))
    assert sorted(taken) == list(range(count))


def test_replay_goes_past_damage_and_keeps_what_is_rejected(tmp_path):
    writer = RunWriter(tmp_path, "job", {}, 0.0)
    for each in (request(1), {"resourceMetrics": 3}, [], {"resourceMetrics": [{"traceId": 1}]}, request(2)):
        writer.spool("metrics", each)
    with Collector() as collector:
        collector.answer = 413
        done = cli("replay", tmp_path, "--json", env=collector.env, status=2)
        assert json.loads(done.stdout) == {"sent": 0, "left": 2, "damaged": 3}
        assert "HTTP 413" in done.stderr and len(collector.headers) == 2
        collector.answer = 200
        assert cli("replay", writer.folder, env=collector.env).stdout.startswith("Sent 2 requests")
    assert [snapshot.steps() for snapshot in collector.snapshots()] == [1, 2]
    assert "set OTEL_EXPORTER_OTLP_ENDPOINT" in cli("replay", tmp_path, status=2).stderr
