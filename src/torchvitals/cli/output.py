"""How `report` and `compare` print."""

import io
import json
import sys
from typing import Any


def show(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale's encoding
    print(text, flush=True)


def show_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False), flush=True)
