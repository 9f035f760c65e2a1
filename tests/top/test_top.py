"""`torchvitals top` on real jobs and on made-up runs."""

import fcntl
import os
import pty
import struct
import subprocess
import termios

import pytest

from tests.report import made
from tests.support.launch import BIN, cli, environment, finish, start, wait_for
from torchvitals.runs.recent import read_recent
from torchvitals.top.source import Source
from torchvitals.top.view import view

JOB = """
import os, time, torch

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in torch.utils.data.DataLoader(torch.ones(10**6, 8), batch_size=4):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    time.sleep(0.01)
    while os.path.exists("hang"):
        time.sleep(0.05)
    if os.path.exists("stop"):
        break
"""


def screen(run, width=80):
    shown = view(run, run.processes[0].last.time, width)
    return [text for text, _ in shown.head], [text for text, _ in shown.ranks]


def test_it_finds_a_job_from_anywhere_and_follows_it_through_a_hang_to_its_end(tmp_path):
    env = {"TMPDIR": tmp_path}
    job = start(JOB, tmp_path / "job", env=env | {"OTEL_PYTHON_TORCH_STALL_SECONDS": 2})
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
    top = None

    def shows(text):
        seen = b""
        while text.encode() not in seen:
            seen += os.read(ours, 1 << 16)

    try:
        wait_for(lambda: "Samples/s" in cli("top", env=env, cwd=tmp_path, status=None).stdout)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        top = subprocess.Popen([BIN / "torchvitals", "top"], cwd=tmp_path, env=environment(**env), **streams)
        os.close(theirs)
        shows("Running for")
        (tmp_path / "job/hang").touch()
        shows("CRITICAL, stalled")
    finally:
        (tmp_path / "job/stop").touch()
        (tmp_path / "job/hang").unlink(missing_ok=True)
        finish(job, tmp_path / "job")
        if top:
            shows("Finished after")
            os.write(ours, b"q")
            shows("\x1b[?1049l")  # the terminal is given back
            assert top.wait() == 0
        os.close(ours)


def test_a_job_that_only_exports_is_told_which_setting_it_needs(tmp_path, monkeypatch):
    from torchvitals import registry

    monkeypatch.setattr(registry, "registry_folder", lambda: tmp_path / "registry")
    monkeypatch.chdir(tmp_path)
    registry.Mailbox(tmp_path / "registry", os.getpid()).register({"run": "r", "script": "train.py", "folder": None})
    with pytest.raises(Exception, match=r"train.py .* only exports to a collector: .* OTEL_PYTHON_TORCH_RUN_DIR"):
        Source(None)


def test_many_ranks_fit_80_by_24_with_the_one_at_fault_first(tmp_path):
    for rank in range(16):
        step = {**made.STEP, **({"data": 0.05, "communication": 0.001} if rank == 6 else {"communication": 0.05})}
        options = {"extra": made.gpu(rank, leak=made.GIB * 30 * (rank == 3)), "name": "a\x1b[2J.py"}
        folder = made.write(made.process(step, rank=rank, ranks=16, state="running", **options), tmp_path)
    run = read_recent(folder, "made")
    for process in run.processes:
        process.alive = True
    head, ranks = screen(run)
    assert len(head) <= 18 and max(map(len, head + ranks)) <= 80 and "\x1b" not in head[0]
    assert [row.split()[0] for row in ranks[:3]] == ["Rank", "6", "0"] and len(ranks) == 17
    assert any(line.startswith("GPU memory") and "on rank 3, runs out in" in line for line in head)


def test_it_follows_a_restart(tmp_path):
    made.write(made.process(state="failed"), tmp_path)
    source = Source(tmp_path)
    assert screen(source.read())[0][1].startswith("Failed after")
    made.write(made.process(attempt=1, start=made.START + 99, steps=80), tmp_path)
    head, _ = screen(source.read())
    assert head[0].endswith("attempt 1") and "80 train steps" in head[1]


def test_a_place_with_no_run_is_named(tmp_path):
    assert str(tmp_path) in cli("top", tmp_path, status=2).stderr
