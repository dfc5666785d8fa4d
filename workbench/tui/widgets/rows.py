"""A virtual list, which renders only the visible lines and so can be of any length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

_FAR = 1 << 30


class Rows(ScrollView, can_focus=True):
    """A scrollable list of lines with a cursor."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", show=False),
        Binding("up,k", "move(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("end,G", f"move({_FAR})", show=False),
        Binding("home,g", f"move({-_FAR})", show=False),
        Binding("enter", "choose", show=False),
    ]

    @dataclass
    class Chosen(Message):
        """Posted when enter is pressed on a line."""

        index: int

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.count = 0
        self.cursor = 0
        self._line: Callable[[int], Text] = lambda _: Text()

    def show(self, count: int, line: Callable[[int], Text]) -> None:
        """Shows `count` lines, calling `line(index)` for each as it comes into view."""
        self.count = count
        self._line = line
        self.cursor = max(0, min(self.cursor, count - 1))
        self.virtual_size = Size(0, count)
        self.refresh()

    def show_lines(self, lines: Sequence[Text]) -> None:
        self.show(len(lines), lines.__getitem__)

    @property
    def columns(self) -> int:
        """The width that is left for text beside the cursor mark and the scroll bar."""
        return max(self.size.width - 2, 20)

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        width = self.size.width
        if index >= self.count:
            return Strip.blank(width, self.rich_style)
        at_cursor = index == self.cursor and self.has_focus
        line = Text.assemble("▸" if at_cursor else " ", self._line(index), end="")
        line.truncate(width - 1, overflow="ellipsis", pad=True)
        if at_cursor:
            line.stylize("bold reverse", 0, 1)
        segments = Strip(line.render(self.app.console)).apply_style(self.rich_style)
        return segments.adjust_cell_length(width, self.rich_style)

    def action_move(self, by: int) -> None:
        self.cursor = max(0, min(self.cursor + by, self.count - 1))
        self.scroll_to_region(Region(0, self.cursor, 1, 1), animate=False, immediate=True)
        self.refresh()

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.size.height - 1, 1))

    def action_choose(self) -> None:
        if self.count:
            self.post_message(self.Chosen(self.cursor))

    def on_click(self, event: events.Click) -> None:
        self.action_move(self.scroll_offset.y + event.y - self.cursor)

    def on_focus(self) -> None:
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()
