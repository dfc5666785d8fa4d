"""Small dialogs: one line of input, one of several choices, or text to read."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, TypeVar

from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.strip import Strip
from textual.widgets import Footer, Input, OptionList, Static
from textual.widgets.option_list import Option

from workbench.common.errors import WorkbenchError
from workbench.report.display.text import plain
from workbench.tui.widgets.inputs import Completer, PathLine

Result = TypeVar("Result")


class Choices(OptionList):
    """An option list with j and k keys, and a cursor that is visible without colour."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "cursor_down", show=False),
        Binding("k", "cursor_up", show=False),
    ]

    def render_line(self, y: int) -> Strip:
        """Draws the cursor's line in reverse video, a style that Textual drops from options."""
        line = super().render_line(y)
        shown = {segment.style.meta.get("option") for segment in line if segment.style} - {None}
        active = self.has_focus or not self.can_focus
        return (
            line.apply_style(Style(reverse=True)) if active and self.highlighted in shown else line
        )


class Dialog(ModalScreen[Result | None], Generic[Result]):
    """A modal box with a heading. Escape closes it with the result None."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)", "cancel")]

    def __init__(self, heading: str) -> None:
        super().__init__()
        self._heading = heading

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = plain(self._heading)
            yield from self.body()
        yield Footer(compact=True, show_command_palette=False)

    def body(self) -> ComposeResult:
        """Yields the widgets inside the box."""
        raise NotImplementedError


class Prompt(Dialog[Result]):
    """Asks for one line, and returns `accept(text)`. If that raises, it shows the error."""

    def __init__(
        self,
        heading: str,
        hint: str,
        value: str,
        accept: Callable[[str], Result],
        completer: Completer,
    ) -> None:
        super().__init__(heading)
        self._hint = hint
        self._input = PathLine(value, completer)
        self._accept = accept

    def body(self) -> ComposeResult:
        yield Static(plain(self._hint), classes="help")
        yield self._input
        yield Static(classes="error")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            self.dismiss(self._accept(event.value.strip()))
        except WorkbenchError as error:
            self.query_one(".error", Static).update(plain(error))


class Choose(Dialog[str]):
    """Asks for one of several options, and returns its id."""

    def __init__(self, heading: str, options: Sequence[Option]) -> None:
        super().__init__(heading)
        self._options = options

    def body(self) -> ComposeResult:
        yield Choices(*self._options, compact=True)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        self.dismiss(event.option_id)


class Reader(Dialog[None]):
    """Shows scrollable text."""

    DEFAULT_CLASSES = "wide"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,enter", "dismiss(None)", "close"),
        Binding("j", "scroll(1)", "scroll", key_display="↑↓"),
        Binding("k", "scroll(-1)", show=False),
    ]

    def __init__(self, heading: str, text: Text) -> None:
        super().__init__(heading)
        self._text = text

    def body(self) -> ComposeResult:
        yield VerticalScroll(Static(self._text))

    def action_scroll(self, by: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=by, animate=False)


def confirmation(question: str, action: str) -> Choose:
    """Builds a dialog that returns "yes" if the action is confirmed. "Go back" is the default."""
    return Choose(question, [Option("Go back", id=""), Option(plain(action), id="yes")])
