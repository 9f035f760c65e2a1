"""Runs each line of stdin as Python and prints its value, so that a test decides what a tree does, and when."""

import mmap
import os
import signal
import subprocess
import sys
import time

MIB = 2**20
held = []
children = []


def hold(mib):
    held.append(bytearray(b"x") * (mib * MIB))


def rewrite():
    """Copy the inherited pages, which does not change the resident size."""
    held[0][:: mmap.PAGESIZE] = bytes(len(held[0]) // mmap.PAGESIZE)


def share(mib):
    held.append(mmap.mmap(-1, mib * MIB))
    rewrite()


def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


def fork(work=lambda: None):
    """A child that does `work`, and then waits until the puppet ends or `end` is called."""
    done, say_done = os.pipe()
    stay, release = os.pipe()
    if (pid := os.fork()) == 0:
        for descriptor in (release, *(pipe for _, pipe in children)):
            os.close(descriptor)
        work()
        os.write(say_done, b".")
        os.read(stay, 1)
        os._exit(0)
    os.read(done, 1)
    children.append((pid, release))
    return pid


def end():
    while children:
        pid, release = children.pop()
        os.close(release)
        while os.path.exists(f"/proc/{pid}"):
            try:
                os.waitpid(pid, 0)
            except ChildProcessError:  # SIGCHLD is ignored
                time.sleep(0.01)


def ignore_children():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)


def heed_children():
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def spawn(**variables):
    child = subprocess.Popen([sys.executable, __file__], stdin=-1, stdout=-1, env=os.environ | variables, text=True)
    held.append(child)
    return child


def tell(child, line):
    print(line, file=child.stdin, flush=True)
    return child.stdout.readline().strip()


for line in sys.stdin:
    print(eval(line), flush=True)
