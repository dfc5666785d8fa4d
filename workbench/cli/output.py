"""Prints results to stdout."""

import sys
from pathlib import Path

import typer
from rich.console import Console

from workbench.common.errors import WorkbenchError
from workbench.report.display.table import results_table
from workbench.report.display.text import visible
from workbench.report.report import Report

_PIPE_WIDTH = 1000
_EXIT_CANCELLED = 130  # 128 + SIGINT, as shells report it.


def stdout() -> Console:
    """Returns a console for stdout, which is wide enough in a pipe that no line wraps."""
    return Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH, highlight=False)


def finish_run(report: Report, folder: Path, *, as_json: bool) -> None:
    """Prints a run's results, or raises the error or exit code that it ended with."""
    if as_json or report.outcome == "done":
        print_report(report, as_json=as_json, full=False)
    if report.outcome == "cancelled":
        raise typer.Exit(_EXIT_CANCELLED)
    if report.outcome != "done":
        raise WorkbenchError(report.error)
    if not as_json:
        saved = (f"Saved {folder / name}" for name in report.outputs)
        print(visible("\n".join(["", *saved])))


def print_report(report: Report, *, as_json: bool, full: bool) -> None:
    """Prints a report as JSON or as a table. With `full`, the table has every statistic."""
    if as_json:
        print(report.model_dump_json(indent=2))
    else:
        stdout().print(results_table(report, full=full))
