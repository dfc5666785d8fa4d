"""Lays out report sections as lines of a given width, ten times as fast as a rich table."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.console import Console
from rich.text import Text

from workbench.report.display.sections import Section
from workbench.report.display.text import plain

_LABEL_WIDTH = 20
# A score, broken in two lines, needs this width.
_MIN_COLUMN_WIDTH = 14
_CONSOLE = Console()


def wrapped(text: Text, width: int) -> list[Text]:
    """Wraps text to a width. Empty text gives no lines."""
    if text.cell_len <= width and "\n" not in text.plain:
        return [text] if text.plain else []
    return list(text.wrap(_CONSOLE, width, overflow="fold"))


class Grid:
    """A table with a column for each stage.

    If not all columns fit, it shows the first one and a range that includes the `selected` one.
    """

    def __init__(
        self, names: list[str], sections: Sequence[Section], width: int, selected: int | None
    ) -> None:
        self._names = names
        self._selected = selected
        rows = [cells for section in sections for _, cells in section.rows]
        wanted = [
            2 + max(len(name), *(_widest(cells[n]) for cells in rows), 0)
            for n, name in enumerate(names)
        ]
        available = width - _LABEL_WIDTH
        step_columns = (
            max(1, (available - min(wanted[0], _MIN_COLUMN_WIDTH)) // _MIN_COLUMN_WIDTH)
            if names
            else 0
        )
        first = max(1, (selected or 0) - step_columns + 1)
        self._widths = {
            n: wanted[n] for n in range(len(names)) if not n or first <= n < first + step_columns
        }
        # Shrink the widest column until the row fits.
        while sum(self._widths.values()) > max(available, len(names) * 3):
            self._widths[max(self._widths, key=self._widths.__getitem__)] -= 1

    def head(self) -> Text:
        """Returns the header line, which also counts the hidden columns."""
        hidden = len(self._names) - len(self._widths)
        cells = [plain(name, "bold") for name in self._names]
        if self._selected:
            cells[self._selected].stylize("reverse")
        hint = Text(f"{hidden} more: [ ]" if hidden else "")
        return self._joined(hint, [cells[n] for n in self._widths])

    def lines(self, section: Section) -> Iterator[tuple[Text, str | None]]:
        """Yields each line of a section, with the label of its row."""
        if section.title:
            yield Text(section.title, "bold"), None
        for label, cells in section.rows:
            parts = [wrapped(cells[n], width - 1) for n, width in self._widths.items()]
            label_lines = [plain(f"  {label}" if section.title else label)]
            for name, *line in zip_longest(label_lines, *parts):
                yield self._joined(name or Text(), [cell or Text() for cell in line]), label

    def _joined(self, label: Text, cells: list[Text]) -> Text:
        """Joins cells into one line, truncating or padding each to its column's width."""
        line = Text()
        for cell, width in zip(
            [label, *cells], [_LABEL_WIDTH, *self._widths.values()], strict=True
        ):
            clipped = cell.copy()
            clipped.truncate(width - 1, overflow="ellipsis")
            line.append_text(clipped).append(" " * (width - clipped.cell_len))
        return line


def _widest(cell: Text) -> int:
    return max(map(len, cell.plain.split("\n")))
