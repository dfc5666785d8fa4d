"""Shows a run's progress on stderr."""

import sys
from contextlib import ExitStack
from functools import partial
from typing import Self

from rich.console import Console, Group
from rich.live import Live

from workbench.common import downloads
from workbench.report.display.lines import PlainLines
from workbench.report.display.table import progress_line, results_table
from workbench.report.events import Event, Progress
from workbench.report.report import Report, fold
from workbench.runtime import distributed


class Monitor:
    """Shows events as a live table on a terminal, and as plain lines in a pipe."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet or not distributed.is_main_process()
        self.report = Report()
        self._exits = ExitStack()
        self._lines = PlainLines(partial(print, file=sys.stderr, flush=True))
        console = Console(stderr=True)
        self._live = Live(
            console=console, transient=True, auto_refresh=False, redirect_stdout=False
        )

    def __enter__(self) -> Self:
        self._exits.enter_context(downloads.reported_to(self._on_download))
        if self._live.console.is_interactive and not self._quiet:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()
        self._exits.close()

    def __call__(self, event: Event) -> None:
        self.show(fold(self.report, event), event)

    def _on_download(self, name: str, done: int, total: int) -> None:
        self(Progress.of_download(name, done, total))

    def show(self, report: Report, event: Event | None) -> None:
        """Shows `report`, which already includes `event`. With no event, it draws nothing."""
        self.report = report
        if event is None or self._quiet:
            return
        if not self._live.is_started:
            self._lines.show(self.report, event)
        # Scores of domains come in bursts, and a `Progress` follows each burst.
        elif event.kind != "domain":
            view = Group(progress_line(self.report), results_table(self.report))
            self._live.update(view, refresh=True)
