"""The list of runs as a table, for the terminal and the page."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from torchvitals.report import words
from torchvitals.report.listing import SETUP, Row, differing
from torchvitals.text import format_bytes, format_seconds, printable


class Column(NamedTuple):
    heading: str
    show: Callable[[Any], str] = str
    is_number: bool = False


COLUMNS = {
    "run_id": Column("run"),
    "start": Column("started", lambda start: datetime.fromtimestamp(start).strftime("%m-%d %H:%M")),
    "state": Column("state"),
    "wall_seconds": Column("length", format_seconds, True),
    "steps": Column("steps", words.count, True),
    "step_seconds": Column("step", format_seconds, True),
    "samples_per_second": Column("samples/s", words.count, True),
    "tokens_per_second": Column("tokens/s", words.count, True),
    "mfu": Column("MFU", words.share, True),
    "loss": Column("loss", "{:.4g}".format, True),
    "peak_host_memory_bytes": Column("host", format_bytes, True),
    "peak_device_memory_bytes": Column("GPU", format_bytes, True),
    "size_bytes": Column("disk", format_bytes, True),
    "finding": Column("finding"),
    "name": Column("script"),
    "batch_size": Column("batch", words.count, True),
    "learning_rate": Column("lr", "{:.3g}".format, True),
    "precision": Column("precision"),
    "compiled": Column("compiled", lambda compiled: "yes" if compiled else "no"),
    "ranks": Column("ranks", words.count, True),
    "device": Column("device"),
    "torch_version": Column("torch"),
    "git_commit": Column("commit", lambda commit: commit[:8]),
}
KEYS = {name.lower(): key for key, column in COLUMNS.items() for name in (key, column.heading)}


def value(row: Row, key: str) -> Any:
    return row[key]["kind"] if key == "finding" and row[key] else row[key]


def sort(rows: list[Row], key: str, reverse: bool) -> list[Row]:
    """Runs without the figure come last either way."""
    known = sorted((row for row in rows if row[key] is not None), key=lambda row: value(row, key), reverse=reverse)
    return known + [row for row in rows if row[key] is None]


def shown(rows: list[Row]) -> dict[str, Column]:
    """Figures that some run has, and the settings in which the runs differ."""
    same = {"name", *SETUP} - set(differing(rows))
    return {k: column for k, column in COLUMNS.items() if k not in same and any(row[k] is not None for row in rows)}


def cell(row: Row, key: str) -> str:
    return "" if row[key] is None else printable(COLUMNS[key].show(value(row, key)))


def render(rows: list[Row]) -> str:
    columns = []
    for key, (heading, _, is_number) in shown(rows).items():
        cells = [heading, *(cell(row, key) for row in rows)]
        width = max(map(len, cells))
        columns.append([text.rjust(width) if is_number else text.ljust(width) for text in cells])
    notes = [f"Note: {printable(row['problem'])}" for row in rows if row["problem"]]
    return "\n".join([*("  ".join(line).rstrip() for line in zip(*columns, strict=True)), *notes])
