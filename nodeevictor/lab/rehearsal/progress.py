"""Live progress: a line for each event, and on a terminal a status line under them."""

import time
from typing import Self

from rich.console import Console
from rich.text import Text


class Progress:
    def __init__(self, console: Console):
        self._console = console
        self._status = console.status("")
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        self._status.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def heading(self, text: str) -> None:
        self._console.print(Text(text, style="bold"), soft_wrap=True)
        self.status("")

    def event(self, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        line = Text.assemble((f"{minutes:3}:{seconds:02}  ", "dim"), text)
        self._console.print(line, soft_wrap=True)

    def status(self, text: str) -> None:
        self._status.update(Text(text, no_wrap=True, overflow="ellipsis"))
