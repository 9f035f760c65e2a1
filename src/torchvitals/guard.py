"""Keep our failures away from the job: one line on stderr, that part off, and training goes on."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# The test suite sets this, so that a fault of ours fails the test that meets it.
STRICT_VARIABLE = "_TORCHVITALS_STRICT"

failures: dict[str, str] = {}
"""Each part that is off, with the reason."""

_said: set[str] = set()


def say(message: str) -> None:
    """Write one line to stderr. Not through `logging`, whose handlers and levels are the job's."""
    line = "".join(c if c.isprintable() else " " for c in message)
    write(f"torchvitals: {line}\n")


def say_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        say(message)


def write(text: str) -> None:
    with contextlib.suppress(Exception):  # stderr may be closed, full or None
        sys.stderr.write(text)
        sys.stderr.flush()


def switch_off(part: str, error: BaseException) -> None:
    """Record that `part` has failed, and say so the first time."""
    if part in failures:
        return
    failures[part] = f"{type(error).__name__}: {error}"
    say(f"{part} is off ({failures[part]}); the job is not affected")
    if os.environ.get(STRICT_VARIABLE):
        import traceback

        write("".join(traceback.format_exception(error)))


def attempt(part: str, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    """Call `function`, unless `part` is off. If it raises, switch `part` off and return None."""
    if part in failures:
        return None
    try:
        return function(*args, **kwargs)
    except Exception as error:
        switch_off(part, error)
        return None
