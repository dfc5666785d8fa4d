"""Renders a report with rich, for both the app and the command line."""

from collections.abc import Iterator

from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from workbench.report.display.charts import sparkline
from workbench.report.display.lines import progress_label
from workbench.report.display.sections import messages, sections
from workbench.report.display.text import plain
from workbench.report.report import Report


def results_table(report: Report, *, full: bool = False) -> Group:
    """Returns a table with a column for each stage, followed by the curves and messages."""
    table = Table(box=None, pad_edge=False, header_style="bold underline")
    table.add_column(no_wrap=True, max_width=24)
    for stage in report.stages:
        table.add_column(plain(stage.label), overflow="fold")
    for section in sections(report, full=full):
        if section.title:
            table.add_row(Text(section.title, "bold"))
        for label, cells in section.rows:
            table.add_row(plain(f"  {label}" if section.title else label), *cells)
    return Group(
        table, *curves(report), *(plain(message, "yellow") for message in messages(report))
    )


def curves(report: Report) -> Iterator[Text]:
    """Yields a sparkline for each curve, between its first and last value."""
    for stage in report.stages:
        for name, points in stage.curves.items():
            values = [y for _, y in points]
            line = plain(f"{stage.label}: {name} ", "bold")
            yield line.append(f"{values[0]:.3f} {sparkline(values)} {values[-1]:.3f}", "not bold")


def progress_line(report: Report) -> Table:
    """Returns the current task's label, with a progress bar if its total is known."""
    line = Table.grid(padding=(0, 1))
    if progress := report.progress:
        cells = [plain(progress_label(report, progress))]
        if progress.total:
            bar = ProgressBar(progress.total, progress.done, width=20)
            line.add_row(*cells, bar, Text(f"{progress.done:,}/{progress.total:,}"))
        else:
            line.add_row(*cells)
    return line
