"""The frame that every HTML page shares: one offline file, with users' text escaped."""

import os
from pathlib import Path
from typing import Any

import jinja2

from torchvitals.errors import TorchVitalsError
from torchvitals.text import format_bytes, format_seconds

_DOCTYPE = "<!doctype html>"
_TEMPLATES = Path(__file__).parent / "templates"


def render(template: str, **context: Any) -> str:
    """Render a file of `templates/`. Pass data to scripts with the `tojson` filter, which is safe inside a page."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(bytes=format_bytes, seconds=format_seconds)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(template).render(**context)


def save(path: Path, page: str) -> None:
    """Write a page whole or not at all, so that a failure leaves an earlier file as it was."""
    if path.exists() and not path.is_file():
        raise TorchVitalsError(f"cannot write {path}: it is not a regular file")
    if page.startswith(_DOCTYPE) and _holds_something_else(path):
        raise TorchVitalsError(f"will not replace {path}, which is not a page: name a new file, or one ending in .html")
    target = Path(os.path.realpath(path))  # write through a link, and leave it in place
    draft = target.parent / f".{target.name}.{os.getpid()}"
    try:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
        draft.replace(target)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise TorchVitalsError(f"cannot write {path}: {error.strerror}") from None


def _holds_something_else(path: Path) -> bool:
    """As when `--html` takes the argument that was meant as the input."""
    if not path.exists() or path.suffix.lower() in (".html", ".htm"):
        return False
    with path.open("rb") as file:
        return file.read(len(_DOCTYPE)) not in (b"", _DOCTYPE.encode())
