"""One table of every setting.

Each is a variable (``OTEL_PYTHON_TORCH_RUN_DIR``), a launcher flag (``--torch_run_dir``) and an ``instrument()``
argument (``run_dir``). The launcher makes its flags from the ``OTEL_*`` names in this module.
"""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torchvitals.guard import say_once

PREFIX = "OTEL_PYTHON_TORCH_"
DEFAULT_RUN_DIR = "torchvitals-runs"
RUN_DIR_HELP = f"${PREFIX}RUN_DIR, else ./{DEFAULT_RUN_DIR}"


class Settings(NamedTuple):
    run_dir: str | None = None
    run_id: str | None = None
    step_offset: int = 0
    keep_all_steps: bool = False
    detail: bool = True
    stall_seconds: float | None = None
    oom_snapshot: bool = False
    capture_steps: int = 0
    summary: bool = True
    export_values: bool = False
    peak_flops: float | None = None


def _flag(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError("it must be true or false")
    return word in ("true", "1", "yes", "on")


def _count(value: object) -> int:
    if not str(value).strip().isdecimal() or int(str(value)) >= 2**62:
        raise ValueError("it must be a whole number, 0 or more")
    return int(str(value))


def _number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def _seconds(value: object) -> float:
    if not 0 <= _number(value) < math.inf:
        raise ValueError("it must be a number of seconds, 0 or more")
    return _number(value)


def _rate(value: object) -> float:
    if not 1e6 <= _number(value) < math.inf:
        raise ValueError("it must be in FLOP/s, such as 989e12")
    return _number(value)


_PARSERS: dict[str, Callable[[object], Any]] = {
    "run_dir": str,
    "run_id": str,
    "step_offset": _count,
    "keep_all_steps": _flag,
    "detail": _flag,
    "stall_seconds": _seconds,
    "oom_snapshot": _flag,
    "capture_steps": _count,
    "summary": _flag,
    "export_values": _flag,
    "peak_flops": _rate,
}

VARIABLES = {name: PREFIX + name.upper() for name in Settings._fields}
globals().update({variable: variable for variable in VARIABLES.values()})


def load(arguments: Mapping[str, object] = {}, complain: Callable[[str], None] = say_once) -> Settings:
    """Arguments win over variables. A bad value costs one line, and the default applies."""
    values = {}
    for name, variable in VARIABLES.items():
        given = arguments.get(name)
        source, raw = (variable, os.environ.get(variable)) if given is None else (name, given)
        if raw is None or raw == "":
            continue
        try:
            values[name] = _PARSERS[name](raw)
        except ValueError as error:
            complain(f"ignoring {source}={raw!r}: {error}")
    for variable in os.environ:
        if variable.startswith(PREFIX) and variable not in VARIABLES.values():
            complain(f"ignoring {variable}: there is no such setting")
    return Settings(**values)


def run_dir() -> Path:
    """Where a command looks for runs."""
    return Path(os.environ.get(VARIABLES["run_dir"]) or DEFAULT_RUN_DIR).expanduser()


def sdk_disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
