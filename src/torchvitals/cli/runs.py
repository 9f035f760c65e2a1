"""`torchvitals runs`: list the runs of a folder."""

import argparse
import sys
from pathlib import Path

from torchvitals import settings
from torchvitals.cli.output import show, show_json
from torchvitals.report import listing, listing_table
from torchvitals.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", type=Path, metavar="FOLDER", help=f"default: {settings.RUN_DIR_HELP}")
    parser.add_argument("--sort", type=_key, default="start", metavar="COLUMN", help="a heading or a JSON key")
    parser.add_argument("--reverse", action="store_true", help="put the highest first")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument(
        "--html",
        nargs="?",
        type=Path,
        const=True,
        metavar="FILE",
        help="also write one offline page (default: runs.html in the folder)",
    )


def run(arguments: argparse.Namespace) -> int:
    path, html = arguments.path, arguments.html
    if path is None and isinstance(html, Path) and html.is_dir():  # as in `runs --html FOLDER`
        path, html = html, True
    path = path or settings.run_dir()
    rows = listing_table.sort(listing.rows_in(path), arguments.sort, arguments.reverse)
    if arguments.json:
        show_json({"runs": rows, "differing": listing.differing(rows)})
    else:
        show(listing_table.render(rows))
    if html:
        from torchvitals.report import page

        target = path / "runs.html" if html is True else html
        page.save(target, page.render("runs/page.html", title=path.resolve().name, rows=rows, table=listing_table))
        print(f"torchvitals: wrote {printable(target)}", file=sys.stderr)
    return 0


def _key(text: str) -> str:
    if text.lower() not in listing_table.KEYS:
        headings = ", ".join(column.heading for column in listing_table.COLUMNS.values())
        raise argparse.ArgumentTypeError(f"{text!r} is no column: choose from {headings}")
    return listing_table.KEYS[text.lower()]
