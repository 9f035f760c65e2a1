"""Figures and tables for the terminal."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from torchvitals.text import format_bytes, format_seconds, printable

WIDTH = 100
# What tells kernels apart comes after these, and would be cut off.
_BOILERPLATE = re.compile(r"^void |at::native::|\(anonymous namespace\)::")
ACTIVITY_LABELS = {
    "kernel": "Kernel",
    "memcpy": "Memcpy",
    "memset": "Memset",
    "communication": "Communication",
    "runtime": "Runtime",
    "dataloader": "DataLoader",
    "cpu_op": "CPU op",
    "other": "Other",
}


def time(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    if 1e6 <= abs(microseconds) < 1e8:
        return f"{microseconds / 1e6:.2f} s"
    return f"{microseconds:.1f} us" if 0 < abs(microseconds) < 10 else format_seconds(microseconds / 1e6)


def size(count: float | None) -> str:
    return "-" if count is None else format_bytes(count)


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}".removesuffix(".0")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def paragraph(text: str, label: str = "") -> list[str]:
    return textwrap.wrap(printable(text), WIDTH, initial_indent=label, subsequent_indent=" " * len(label))


Column = tuple[str, str, Callable[[Any], str]]  # heading, key, format


def table(title: str, rows: Sequence[dict[str, Any]], columns: Sequence[Column], top: int | None = None) -> list[str]:
    """The rows' names on the left, cut to fit, then the columns. An entry "below" gives lines to put under a row."""
    if not rows:
        return []
    shown = rows[:top]
    cells = [[heading for heading, _, _ in columns]]
    cells += [[printable(show(row[key])) for _, key, show in columns] for row in shown]
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
    names = [title] + [f"  {_BOILERPLATE.sub('', printable(row['name']))}" for row in shown]
    room = max(min(WIDTH - sum(widths), max(map(len, names))), 20)
    lines = [""]
    for name, line, row in zip(names, cells, [{}, *shown], strict=True):
        lines.append(_cut(name, room).ljust(room) + "".join(map(str.rjust, line, widths)))
        lines += [_cut(f"      {printable(text)}", WIDTH) for text in row.get("below", ())]
    if len(shown) < len(rows):
        lines.append(f"  and {len(rows) - len(shown):,} more")
    return lines


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
