"""The screen."""

import time
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from torchvitals.errors import TorchVitalsError
from torchvitals.text import printable
from torchvitals.top.source import Source
from torchvitals.top.view import Line, View, view

REFRESH_SECONDS = 1.0
CPU_SHARE = 0.1  # the job may be on this machine


class Top(App[None]):
    CSS = """
    Static { text-wrap: nowrap; text-overflow: ellipsis; }
    VerticalScroll { scrollbar-size-vertical: 1; }
    #keys { dock: bottom; text-style: dim; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [("q,escape,ctrl+c", "quit")]
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, source: Source) -> None:
        super().__init__(ansi_color=True)
        self._source = source

    def compose(self) -> ComposeResult:
        yield Static(id="head")
        yield VerticalScroll(Static(id="ranks"))
        yield Static("q quits; the arrow keys scroll the ranks", id="keys")

    def on_mount(self) -> None:
        self._start_reading()

    def _start_reading(self) -> None:
        self.run_worker(self._read, thread=True)

    def _read(self) -> None:
        began = time.thread_time()
        try:
            shown = view(self._source.read(), time.time(), self.size.width)
        except (TorchVitalsError, OSError) as error:  # as when the folder is being moved
            shown = View([(printable(error), "bold red")], [])
        if self.is_running:
            self.call_from_thread(self._show, shown, (time.thread_time() - began) / CPU_SHARE)

    def _show(self, shown: View, rest_seconds: float) -> None:
        self.query_one("#head", Static).update(_text(shown.head + shown.ranks[:1]))
        self.query_one("#ranks", Static).update(_text(shown.ranks[1:]))
        self.set_timer(max(REFRESH_SECONDS, min(rest_seconds, 5.0)), self._start_reading)


def _text(lines: list[Line]) -> Text:
    return Text("\n").join(Text(text, style) for text, style in lines)
