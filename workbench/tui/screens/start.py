"""The first screen: recent work, bundled recipes, cached models, or any name or path."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from workbench.common.errors import WorkbenchError
from workbench.common.files import read_text
from workbench.plugin.registry import Registry
from workbench.recipe.bundled import bundled_recipes
from workbench.report.display.text import plain, short_path
from workbench.tui import memory
from workbench.tui.offers import STARTER_MODEL, cached_models
from workbench.tui.screens.dialogs import Choices, Dialog
from workbench.tui.widgets.inputs import Completer, PathLine
from workbench.tui.work import Work

_HINT = "a hub name, a model's folder, a recipe or a run's folder"
_RECENT = 6


@dataclass(frozen=True)
class Offer:
    """An entry on the start screen, with the function that opens it."""

    group: str
    name: str
    detail: str
    open: Callable[[], Work]


def _offers(registry: Registry) -> Iterator[Offer]:
    """Yields recent work, then the bundled recipes, then models."""
    for work in memory.recent_work()[:_RECENT]:
        details = []
        if work.unsaved:
            details.append("not saved")
        if work.run:
            details.append("has a run")
        if Path(work.directory) != Path.cwd():
            details.append(f"in {short_path(work.directory)}")
        name = short_path(work.target).removeprefix("bundled:")
        yield Offer("Recent", name, ", ".join(details), partial(Work.resume, work, registry))
    for path in bundled_recipes():
        first_comment = read_text(path).partition("\n")[0].removeprefix("# ")
        about = first_comment.partition(". ")[0].rstrip(".")
        yield Offer("Bundled recipes", path.stem, about, partial(Work.open, str(path), registry))
    for model in dict.fromkeys([*cached_models(), STARTER_MODEL]):
        detail = "downloaded" if model in cached_models() else "a small one to start with"
        yield Offer("Models", model, detail, partial(Work.open, model, registry))


class Start(Dialog[Work]):
    """The start screen. Its input filters the list, or names something else to open."""

    DEFAULT_CLASSES = "wide"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "point(True)", "choose", key_display="↑↓"),
        Binding("up", "point(False)", show=False),
    ]

    def __init__(self, registry: Registry) -> None:
        super().__init__("vocab-workbench: what do you want to open?")
        self._registry = registry
        self._offers = list(_offers(registry))
        self._input = PathLine("", Completer(Path.cwd(), cached_models()), placeholder=_HINT)
        self._list = Choices(compact=True)
        self._message = Static(classes="error")
        self._list.can_focus = False

    def body(self) -> ComposeResult:
        yield from (self._input, self._message, self._list)

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        typed = self._input.value.strip().casefold()
        options = []
        group = ""
        self._message.update(plain(self._input.choices(), "dim not bold default"))
        for number, offer in enumerate(self._offers):
            if typed in offer.name.casefold():
                if offer.group != group:
                    group = offer.group
                    options.append(Option(Text(group, "bold underline"), disabled=True))
                line = Text.assemble("  ", plain(offer.name), "  ", plain(offer.detail, "dim"))
                options.append(Option(line, id=str(number)))
        self._list.set_options(options)
        # A bare word is a search, unless it is an existing path. Anything else opens as typed.
        is_search = "/" not in typed and not (typed and os.path.exists(self._input.value.strip()))  # noqa: PTH110
        self._list.highlighted = 1 if options and is_search else None

    def action_point(self, down: bool) -> None:
        if down:
            self._list.action_cursor_down()
        else:
            self._list.action_cursor_up()

    def on_input_submitted(self) -> None:
        if self._list.highlighted is not None:
            self._list.action_select()
        else:
            self._open(partial(Work.open, self._input.value.strip(), self._registry))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        self._open(self._offers[int(str(event.option_id))].open)

    def _open(self, make: Callable[[], Work]) -> None:
        """Closes the screen with the opened work, or shows the error and restores the directory."""
        directory = Path.cwd()
        try:
            self.dismiss(make())
        except (WorkbenchError, OSError) as error:
            os.chdir(directory)
            self._message.update(plain(error))
