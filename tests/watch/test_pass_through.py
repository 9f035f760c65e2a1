"""A watched command behaves as it would alone."""

import json
import os
import pty
import signal
import sys

import pytest

from tests.support.launch import cli, wait_for
from tests.watch.watchers import rows, watching
from torchvitals.runs.reader import read_run

# Says each signal that it gets. SIGUSR2 is the tests' marker: once it is back, all that came before has been handled.
LISTENER = """
import os, signal, sys
if sys.argv[1:]:
    os.setpgid(0, 0)
heard = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("ready", flush=True)
while (number := signal.sigwait(heard)) != signal.SIGALRM:
    print(number.name, flush=True)
"""


def heard_after(watcher, send):
    send()
    heard = [watcher.stdout.readline().strip()]
    os.kill(watcher.pid, signal.SIGUSR2)
    while (name := watcher.stdout.readline().strip()) not in ("SIGUSR2", ""):
        heard.append(name)
    return heard


def listening(folder, *arguments, **options):
    return watching(folder, "--tsv", "t", "--", sys.executable, "-S", "-c", LISTENER, *arguments, **options)


def wait_until_listening(watcher, folder):
    assert watcher.stdout.readline() == "ready\n"
    wait_for(lambda: rows(folder / "t.joint_plot.tsv"))


def test_streams_descriptors_arguments_environment_and_status(tmp_path):
    reading, writing = os.pipe()
    script = f'cat; echo oops >&2; echo "$0 $1 $2 $WORD" >/dev/fd/{writing}; exit 42'
    command = ["sh", "-c", script, "--json", "--", "a b"]
    with watching(tmp_path, "--", *command, env={"WORD": "kept"}, pass_fds=[writing]) as watcher:
        stdout, stderr = watcher.communicate("in\nand no newline")
    assert (watcher.returncode, stdout) == (42, "in\nand no newline")
    assert os.read(reading, 100) == b"--json -- a b kept\n"
    assert "\noops\ntorchvitals: watched for" in stderr
    assert all(label in stderr for label in ("peak memory", "peak GPU memory  not measured", "mean CPU"))


def test_the_command_inherits_the_signal_state_that_we_were_given(tmp_path):
    prefix = ["sh", "-c", 'trap "" HUP; grep ^Sig[BI] /proc/self/status; exec "$@"', "sh"]
    with watching(tmp_path, "--", "grep", "^Sig[BI]", "/proc/self/status", prefix=prefix) as watcher:
        masks = [int(line.split()[1], 16) & (2**31 - 1) for line in watcher.communicate()[0].splitlines()]
    assert masks[2:] == masks[:2]
    assert masks[1] & 1 << signal.SIGHUP - 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGINT])
def test_death_by_a_signal_is_passed_on_after_the_summary(tmp_path, number):
    with watching(tmp_path, "--json", "--", "sh", "-c", f"kill -{int(number)} $$") as watcher:
        stderr = watcher.communicate()[1]
    assert watcher.returncode == json.loads(stderr.splitlines()[-1])["exit_status"] == -number


@pytest.mark.parametrize("arguments", [(), ("in a group of its own",)])
def test_each_signal_arrives_once_whether_sent_to_us_or_to_the_group(tmp_path, arguments):
    with listening(tmp_path, *arguments) as watcher:
        wait_until_listening(watcher, tmp_path)
        for send in (os.kill, os.killpg, os.killpg, os.kill):
            for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGHUP):
                assert heard_after(watcher, lambda: send(watcher.pid, number)) == [number.name]  # noqa: B023
        watcher.send_signal(signal.SIGALRM)
        assert watcher.wait() == 0


@pytest.mark.parametrize("has_cat", [True, False])
def test_ctrl_c_on_a_terminal_arrives_once(tmp_path, has_cat):
    keyboard, terminal = pty.openpty()
    take_terminal = (
        "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execv(sys.argv[1], sys.argv[1:])"
    )
    env = {} if has_cat else {"PATH": tmp_path}
    with listening(tmp_path, stdin=terminal, prefix=[sys.executable, "-S", "-c", take_terminal], env=env) as watcher:
        wait_until_listening(watcher, tmp_path)
        assert heard_after(watcher, lambda: os.write(keyboard, b"\x03")) == ["SIGINT"]
        watcher.send_signal(signal.SIGALRM)
        assert watcher.wait() == 0
    os.close(keyboard)
    os.close(terminal)


def test_outputs_that_fail_midway_do_not_reach_the_command(tmp_path):
    (tmp_path / "file").touch()
    script = "rm -r out; until [ -e done ]; do sleep 0.05; done; exit 5"
    options = ["--interval", "0.05", "--tsv", "out/t"]
    with watching(
        tmp_path, *options, "--", "sh", "-c", script, env={"OTEL_PYTHON_TORCH_RUN_DIR": "file/runs"}
    ) as watcher:
        assert any("--tsv is off" in line for line in watcher.stderr)
        (tmp_path / "done").touch()
        assert "peak memory" in watcher.stderr.read()
        assert watcher.wait() == 5


@pytest.mark.parametrize(
    ("program", "status", "message"),
    [("no-such-program", 127, "command not found"), ("./data", 126, "Permission denied")],
)
def test_a_command_that_cannot_run_gets_the_shells_status_and_leaves_no_run(tmp_path, program, status, message):
    (tmp_path / "data").touch()
    done = cli("watch", "--", program, status=status, cwd=tmp_path)
    assert done.stderr == f"torchvitals: cannot run {program}: {message}\n"
    assert not (tmp_path / "torchvitals-runs").exists()


def test_a_script_needs_no_first_line_and_a_wrong_one_leaves_a_failed_run(tmp_path):
    script = tmp_path / "script"
    script.touch(0o755)
    script.write_text('echo "$1"')
    done = cli("watch", "--", script, "word", cwd=tmp_path, env={"OTEL_SDK_DISABLED": "true"})
    assert done.stdout == "word\n"
    assert "peak memory" in done.stderr
    assert not (tmp_path / "torchvitals-runs").exists()
    script.write_text("#!/no/such/interpreter")
    assert "cannot run" in cli("watch", "--", script, cwd=tmp_path, status=127).stderr
    assert read_run(tmp_path / "torchvitals-runs").processes[0].last.state == "failed"
