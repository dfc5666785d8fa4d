"""The Results tab: a column for each stage, bars for each domain, and the loss while training."""

from collections.abc import Iterator
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from workbench.report.display.charts import line_chart, signed_bar
from workbench.report.display.grid import Grid, wrapped
from workbench.report.display.sections import VERDICT_STYLES, change_of, messages, sections, verdict
from workbench.report.display.table import curves
from workbench.report.display.text import plain
from workbench.tui.screens.documents import Documents
from workbench.tui.widgets.panes import Pane, View
from workbench.tui.widgets.rows import Rows

Line = tuple[Text, str | None]
"""A line, and the domain that it is about."""


class Results(Pane):
    """Shows the report as a grid. Enter on a domain opens its worst-hit documents."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("b", "app.baseline", "base/step")]

    def compose(self) -> ComposeResult:
        self._head = Static(classes="head")
        self._rows = Rows()
        self._domains = list[str | None]()
        yield self._head
        yield self._rows

    def draw(self, view: View) -> None:
        report = view.report
        width = self._rows.columns
        parts = sections(report, full=True, stepwise=view.stepwise)
        grid = Grid([stage.label for stage in report.stages], parts, width, view.stage)
        problem = view.work.problem or report.error
        lines: list[Line] = [
            (line, None) for line in wrapped(plain(problem or "", "bold red"), width)
        ]
        for section in parts:
            lines += [
                (line, label if section.by_domain else None) for line, label in grid.lines(section)
            ]
            if not section.title:
                lines += ((line, None) for line in _training_chart(view, width))
            if section.title == "bits per byte":
                lines += _delta_bars(view, width)
            if section is parts[min(1, len(parts) - 1)]:
                notes = (wrapped(plain(message, "yellow"), width) for message in messages(report))
                lines += ((line, None) for note in notes for line in note)
        lines += ((line, None) for line in curves(report))
        self._head.update(grid.head() if report.stages else "")
        self._domains = [domain for _, domain in lines]
        self._rows.show_lines([line for line, _ in lines])

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        assert self.view
        view = self.view
        domain = self._domains[event.index]
        against = view.against
        if not domain:
            self.notify("Press enter on a domain to see its worst-hit documents.")
        elif documents := view.report.stages[view.stage].worst.get((domain, against)):
            title = f"{domain}: {view.name} against {view.report.stages[against].label}"
            self.app.push_screen(Documents(title, documents))
        else:
            self.notify("Worst-hit documents come once a step is scored. Pick one with [ and ].")


def _training_chart(view: View, width: int) -> Iterator[Text]:
    """Yields a chart of the running stage's latest curve, until that stage is scored."""
    progress = view.report.progress
    stage = view.report.stages[progress.stage] if progress and progress.stage else None
    if stage and stage.curves and not stage.domains:
        name, points = next(reversed(stage.curves.items()))
        yield plain(f"{stage.label}: {name}", "bold")
        yield from line_chart({"•": points}, min(width, 72), 6, "{:.3f}".format)


def _delta_bars(view: View, width: int) -> Iterator[Line]:
    """Yields a heading, then a bar with the delta and verdict for each domain."""
    domains = view.report.stages[view.stage].domains
    changes = {name: change_of(scores, view.stepwise) for name, scores in domains.items()}
    known = {name: change for name, change in changes.items() if change}
    if not known:
        return
    against = view.report.stages[view.against].label
    heading = plain(f"{view.name} against {against}", "bold")
    yield heading.append(" (enter: worst hit)", "not bold dim"), None
    deltas = [delta for delta, _ in known.values()]
    for name, (delta, interval) in known.items():
        word = verdict(delta, interval)
        label = plain(f"  {name}")
        label.truncate(19, overflow="ellipsis", pad=True)
        bar = signed_bar(delta, min(*deltas, 0), max(*deltas, 0.01), min(width - 36, 48))
        yield label.append(f"{delta:+z.3f} {word:8}{bar}", VERDICT_STYLES[word]), name
