"""Progress goes to stderr, and results go to stdout."""

import sys
from functools import partial
from typing import Self

from rich.console import Console, Group
from rich.live import Live

from workbench.display.lines import PlainLines
from workbench.display.table import progress_line, results_table
from workbench.runs.events import Event
from workbench.runs.report import Report, fold

_PIPE_WIDTH = 1000


class Monitor:
    """Shows events as a live table on a terminal, and as plain lines in a pipe."""

    def __init__(self) -> None:
        self.report = Report()
        self._lines = PlainLines(partial(print, file=sys.stderr, flush=True))
        console = Console(stderr=True)
        self._live = Live(
            console=console, transient=True, auto_refresh=False, redirect_stdout=False
        )

    def __enter__(self) -> Self:
        if self._live.console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def __call__(self, event: Event) -> None:
        self.report = fold(self.report, event)
        if not self._live.is_started:
            self._lines.show(self.report, event)
        elif event.kind != "domain":  # These come in bursts, and each ends with a Progress.
            view = Group(progress_line(self.report), results_table(self.report))
            self._live.update(view, refresh=True)


def stdout() -> Console:
    """In a pipe, nothing is wrapped."""
    return Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH, highlight=False)


def print_report(report: Report, *, as_json: bool, full: bool) -> None:
    if as_json:
        print(report.model_dump_json(indent=2))
    else:
        stdout().print(results_table(report, full=full))
