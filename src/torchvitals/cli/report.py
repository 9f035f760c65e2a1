"""`torchvitals report`: say where a run's time and memory went."""

import argparse
import sys
from pathlib import Path

from torchvitals import settings
from torchvitals.cli.output import show, show_json
from torchvitals.errors import NoRunError
from torchvitals.hangs.dumps import read_dumps
from torchvitals.records import Run
from torchvitals.report.summary import Summary, finite, summarize
from torchvitals.report.terminal import PAGE_HINT, render_summary
from torchvitals.runs.reader import read_run
from torchvitals.text import printable

_IN_THE_RUN = object()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        type=Path,
        metavar="PATH",
        help="a run; a folder of runs, of which the newest is taken; or a folder of Flight Recorder dumps "
        f"(default: {settings.RUN_DIR_HELP})",
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument(
        "--html",
        nargs="?",
        type=Path,
        const=_IN_THE_RUN,
        metavar="FILE",
        help="also write one offline page (default: report.html in the run's folder)",
    )


def run(arguments: argparse.Namespace) -> int:
    path, html = arguments.path, arguments.html
    if path is None and isinstance(html, Path) and html.is_dir():  # as in `report --html RUN`
        path, html = html, _IN_THE_RUN
    path = path or settings.run_dir()
    found = _read(path)
    summary = summarize(found)
    folder = found.folder or path
    captured = None
    if (folder / "captures").is_dir():
        from torchvitals.report.profile import captures

        captured = captures(folder)
    if arguments.json:
        show_json(summary.as_json() | {"captures": finite(captured.json) if captured else []})
    else:
        show(render_summary(summary, [*(captured.lines if captured else ()), *([] if html else [PAGE_HINT])]))
    if html:
        target = html if isinstance(html, Path) else folder / "report.html"
        _write_page(target, found, summary, captured.html() if captured else None)
        print(f"torchvitals: wrote {printable(target)}", file=sys.stderr)
    return 0


def _read(path: Path) -> Run:
    try:
        return read_run(path)
    except NoRunError:
        if dumps := read_dumps(path):
            return dumps
        raise


def _write_page(target: Path, found: Run, summary: Summary, captures_page: str | None) -> None:
    from torchvitals.report import page, run_page  # only the page needs the `report` extra

    page.save(target, run_page.render(found, summary, captures_page))
