"""The Tables tab: the tables that steps recorded, such as the verdict on each word."""

from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from workbench.common.files import Json
from workbench.report.display.sections import any_value, columns
from workbench.report.display.text import plain, visible
from workbench.tui.screens.dialogs import Reader
from workbench.tui.widgets.inputs import Line
from workbench.tui.widgets.panes import Pane, View
from workbench.tui.widgets.rows import Rows

_MAX_COLUMN_WIDTH = 28
_MIN_COLUMN_WIDTH = 5
_SAMPLED_ROWS = 1000  # Column names and widths come from the first rows only.


class Tables(Pane):
    """Shows one table at a time, with a search over all its columns."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "search", "search"),
        Binding("t", "next", "next table"),
        Binding("escape", "browse", show=False),
    ]

    def compose(self) -> ComposeResult:
        self._search = Line(placeholder="/ to search in any column", select_on_focus=False)
        self._summary = Static()
        self._head = Static(classes="head")
        self._rows = Rows()
        self._table_index = 0
        self._shown = list[Json]()
        self._drawn: object = None
        yield from (self._search, self._summary, self._head, self._rows)

    def focus_content(self) -> None:
        self._rows.focus()

    def draw(self, view: View) -> None:
        tables = [
            (f"{stage.label}: {title}", rows)
            for stage in view.report.stages
            for title, rows in stage.tables.items()
        ]
        title, rows = tables[self._table_index % len(tables)] if tables else ("", [])
        query = self._search.value.casefold()
        sample = rows[:_SAMPLED_ROWS]
        names = columns(sample)
        state = (id(rows), len(tables), query, self._rows.columns)
        if self._drawn == state:
            return
        self._drawn = state
        self._shown = [
            row for row in rows if query in " ".join(map(_cell, row.values())).casefold()
        ]
        widths = [_column_width(name, sample) for name in names]
        while sum(widths) + len(widths) > self._rows.columns and max(widths) > _MIN_COLUMN_WIDTH:
            widths[widths.index(max(widths))] -= 1
        counted = f"{title}, {len(self._shown):,} of {len(rows):,} rows"
        self._summary.update(plain(counted if tables else "No step has listed anything yet."))
        self._head.update(_line([name.replace("_", " ") for name in names], widths))
        self._rows.show(
            len(self._shown), lambda i: _line([_cell(self._shown[i].get(n)) for n in names], widths)
        )

    def on_input_changed(self) -> None:
        if self.view:
            self.draw(self.view)

    def on_input_submitted(self) -> None:
        self._rows.focus()

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        row = self._shown[event.index]
        lines = (
            plain(f"{key.replace('_', ' '):14} {any_value(value)}") for key, value in row.items()
        )
        self.app.push_screen(Reader("Row", Text("\n").join(lines)))

    def action_search(self) -> None:
        self._search.focus()

    def action_browse(self) -> None:
        self._rows.focus()

    def action_next(self) -> None:
        self._table_index += 1
        self.on_input_changed()


def _column_width(name: str, rows: list[Json]) -> int:
    cells = [name, *(_cell(row.get(name)) for row in rows)]
    return min(_MAX_COLUMN_WIDTH, max(map(cell_len, cells)))


def _cell(value: object) -> str:
    return visible(any_value(value)).replace("\n", "\\n")


def _line(cells: list[str], widths: list[int]) -> Text:
    texts = list(map(plain, cells))
    for text, width in zip(texts, widths, strict=True):
        text.truncate(width, overflow="ellipsis", pad=True)
    return Text(" ").join(texts)
