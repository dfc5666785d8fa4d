"""Sections laid out as lines of a given width. It takes a tenth of the time of a rich table."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.console import Console
from rich.text import Text

from workbench.report.display.figures import Section
from workbench.report.display.text import plain

_LABEL = 20
# A score, broken in two lines, needs this much.
_NARROWEST = 14
_CONSOLE = Console()


def wrapped(text: Text, width: int) -> list[Text]:
    if text.cell_len <= width and "\n" not in text.plain:
        return [text] if text.plain else []
    return list(text.wrap(_CONSOLE, width, overflow="fold"))


class Grid:
    """Where not all columns fit, it keeps the first and those up to the `selected` one."""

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
        room = width - _LABEL
        later = max(1, (room - min(wanted[0], _NARROWEST)) // _NARROWEST) if names else 0
        first = max(1, (selected or 0) - later + 1)
        self._widths = {
            n: wanted[n] for n in range(len(names)) if not n or first <= n < first + later
        }
        while sum(self._widths.values()) > max(room, len(names) * 3):
            self._widths[max(self._widths, key=self._widths.__getitem__)] -= 1

    def head(self) -> Text:
        hidden = len(self._names) - len(self._widths)
        cells = [plain(name, "bold") for name in self._names]
        if self._selected:
            cells[self._selected].stylize("reverse")
        return self._joined(
            Text(f"{hidden} more: [ ]" * bool(hidden)), [cells[n] for n in self._widths]
        )

    def lines(self, section: Section) -> Iterator[tuple[Text, str | None]]:
        """Each line, with the label of its row."""
        if section.title:
            yield Text(section.title, "bold"), None
        for label, cells in section.rows:
            parts = [wrapped(cells[n], width - 1) for n, width in self._widths.items()]
            own = [plain(f"  {label}" if section.title else label)]
            for name, *line in zip_longest(own, *parts):
                yield self._joined(name or Text(), [cell or Text() for cell in line]), label

    def _joined(self, label: Text, cells: list[Text]) -> Text:
        line = Text()
        for cell, width in zip([label, *cells], [_LABEL, *self._widths.values()], strict=True):
            own = cell.copy()
            own.truncate(width - 1, overflow="ellipsis")
            line.append_text(own).append(" " * (width - own.cell_len))
        return line


def _widest(cell: Text) -> int:
    return max(map(len, cell.plain.split("\n")))
