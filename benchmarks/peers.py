"""The tools that the benchmarks compare us with, in an environment of their own that sees this one's torch."""

import subprocess
import sysconfig
import venv
from pathlib import Path

from tests.support.launch import ROOT
from tests.support.ports import free_port

HOME = ROOT / "build" / "peers"
PYTHON = HOME / "bin" / "python"
REQUIREMENTS = ("torchtel==0.0.3", "traceml-ai==0.5.0")

_TRACEML = HOME / "bin" / "traceml"


def install():
    if not _TRACEML.exists():
        venv.create(HOME)
        Path(sysconfig.get_path("purelib", vars={"base": HOME}), "outer.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *REQUIREMENTS], check=True)


def traceml(script, argument, *options):
    """The command that runs a script under TraceML's launcher, on loopback."""
    ports = [f"--master-port={free_port()}", f"--aggregator-port={free_port()}"]
    return [_TRACEML, "run", script, "--master-addr=127.0.0.1", *ports, *options, "--args", argument]
