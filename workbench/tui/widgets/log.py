"""The Log tab."""

from textual.app import ComposeResult

from workbench.report.display.grid import wrapped
from workbench.report.display.text import plain
from workbench.tui.widgets.panes import Pane, View
from workbench.tui.widgets.rows import Rows

_LAST_LINES = 400


class Log(Pane):
    """Shows the end of the run's log, and follows new lines until the cursor is moved up."""

    def compose(self) -> ComposeResult:
        self._rows = Rows()
        yield self._rows

    def draw(self, view: View) -> None:
        rows = self._rows
        run = view.work.run
        following = rows.cursor >= rows.count - 1
        log = run.log()[-_LAST_LINES:] if run else ["Nothing has run yet."]
        rows.show_lines([part for line in log for part in wrapped(plain(line), rows.columns)])
        if following:
            rows.call_after_refresh(rows.action_move, rows.count)
