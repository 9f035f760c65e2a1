"""Real process trees that do as a test says."""

import contextlib
import subprocess
import sys
from pathlib import Path

from tests.support.launch import environment

MIB = 2**20
SCRIPT = Path(__file__).parent / "jobs" / "puppet.py"


class Puppet:
    def __init__(self, process):
        self.process = process
        self.pid = process.pid

    def __call__(self, line):
        print(line, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"the puppet died of {line}"
        return answer.strip()


@contextlib.contextmanager
def started():
    command = [sys.executable, "-S", SCRIPT]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment()
    ) as process:
        puppet = Puppet(process)
        puppet("'ready'")
        yield puppet
