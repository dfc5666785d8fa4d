"""Progress goes to stderr, and results go to stdout."""

import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

import typer
from rich.console import Console, Group
from rich.live import Live

from workbench import downloads
from workbench.display.lines import PlainLines
from workbench.display.table import progress_line, results_table
from workbench.display.text import visible
from workbench.errors import WorkbenchError
from workbench.runs.events import Event
from workbench.runs.report import Report, fold

_PIPE_WIDTH = 1000
_CANCELLED = 130


class Monitor:
    """Shows events as a live table on a terminal, and as plain lines in a pipe."""

    def __init__(self) -> None:
        self.report, self._exits = Report(), ExitStack()
        self._lines = PlainLines(partial(print, file=sys.stderr, flush=True))
        console = Console(stderr=True)
        self._live = Live(
            console=console, transient=True, auto_refresh=False, redirect_stdout=False
        )

    def __enter__(self) -> Self:
        self._exits.enter_context(downloads.reported_to(self))
        if self._live.console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()
        self._exits.close()

    def __call__(self, event: Event) -> None:
        self.show(fold(self.report, event), event)

    def show(self, report: Report, event: Event | None) -> None:
        """`report` already includes `event`."""
        self.report = report
        if event is None:
            return
        if not self._live.is_started:
            self._lines.show(self.report, event)
        elif event.kind != "domain":  # These come in bursts, and each ends with a Progress.
            view = Group(progress_line(self.report), results_table(self.report))
            self._live.update(view, refresh=True)


def stdout() -> Console:
    """In a pipe, nothing is wrapped."""
    return Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH, highlight=False)


def conclude(report: Report, folder: Path, *, as_json: bool) -> None:
    """Print how a run ended, and exit with its code."""
    if as_json or report.outcome == "done":
        print_report(report, as_json=as_json, full=False)
    if report.outcome == "cancelled":
        raise typer.Exit(_CANCELLED)
    if report.outcome != "done":
        raise WorkbenchError(report.error)
    if not as_json:
        saved = (f"Saved {folder / name}" for name in report.outputs)
        print(visible("\n".join(["", *saved])))


def print_report(report: Report, *, as_json: bool, full: bool) -> None:
    if as_json:
        print(report.model_dump_json(indent=2))
    else:
        stdout().print(results_table(report, full=full))
