"""The frame that every HTML page shares: one offline file, with users' text escaped."""

import os
from pathlib import Path
from typing import Any

import jinja2

from torchvitals.errors import TorchVitalsError
from torchvitals.text import format_bytes, format_seconds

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
    target = Path(os.path.realpath(path))  # write through a link, and leave it in place
    draft = target.parent / f".{target.name}.{os.getpid()}"
    try:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
        draft.replace(target)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise TorchVitalsError(f"cannot write {path}: {error.strerror}") from None
