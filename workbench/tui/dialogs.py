"""Small dialogs: one line of text, or one of several choices."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Generic, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, OptionList, Static
from textual.widgets.option_list import Option

from workbench.display.text import plain, visible
from workbench.errors import WorkbenchError
from workbench.tui.panes import Choices

Result = TypeVar("Result")


class Dialog(ModalScreen[Result | None], Generic[Result]):
    """Escape closes it, with None."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)", "cancel")]

    def __init__(self, heading: str) -> None:
        super().__init__()
        self._heading = heading

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = plain(self._heading)
            yield from self.body()
        yield Footer()

    def body(self) -> ComposeResult:
        raise NotImplementedError


class Prompt(Dialog[Result]):
    """It stays open, and shows why, until `accept` takes the text without an error."""

    def __init__(
        self, heading: str, hint: str, value: str, accept: Callable[[str], Result]
    ) -> None:
        super().__init__(heading)
        self._hint, self._value, self._accept = hint, value, accept

    def body(self) -> ComposeResult:
        yield Static(plain(self._hint), classes="help")
        yield Input(visible(self._value), compact=True)
        yield Static(classes="error")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            self.dismiss(self._accept(event.value.strip()))
        except WorkbenchError as error:
            self.query_one(".error", Static).update(plain(error))


class Choose(Dialog[str]):
    """Gives the id of the chosen option."""

    def __init__(self, heading: str, options: Sequence[Option]) -> None:
        super().__init__(heading)
        self._options = options

    def body(self) -> ComposeResult:
        yield Choices(*self._options, compact=True)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        self.dismiss(event.option_id)


def confirmation(question: str, action: str) -> Choose:
    """Gives "yes" for the action. The safe answer comes first."""
    return Choose(question, [Option("Go back", id=""), Option(plain(action), id="yes")])
