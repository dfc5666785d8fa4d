"""An inline choice among a few values. Unlike a drop-down, it leaves enter to its form."""

from typing import Any, ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import Static

from workbench.report.display.text import plain


class Pick(Static, can_focus=True):
    """Shows all choices in a row, and moves the selection with the arrow keys."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,space", "move(1)", "choose", key_display="←→"),
        Binding("left", "move(-1)", show=False),
    ]

    class Changed(Message):
        """Posted when the selection changes."""

        pass

    def __init__(self, choices: dict[str, Any], selection: Any) -> None:
        super().__init__()
        self._choices = choices
        self.selection = selection

    def render(self) -> Text:
        return Text(" ").join(
            plain(f"[{name}]", "bold")
            if value == self.selection
            else plain(f"\xa0{name}\xa0", "dim")
            for name, value in self._choices.items()
        )

    def action_move(self, by: int) -> None:
        values = list(self._choices.values())
        self.selection = values[(values.index(self.selection) + by) % len(values)]
        self.refresh()
        self.post_message(self.Changed())
