"""A form for any step, generated from its fields."""

import csv
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from pydantic import ValidationError
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Button, Input, Label, Select, Static

from workbench.display.text import plain, visible
from workbench.errors import UsageError
from workbench.options import Option, options_of
from workbench.recipe.document import from_yaml
from workbench.recipe.problems import explain
from workbench.step import Step
from workbench.tui.dialogs import Dialog


class Field(Static):
    """One option: its name, its input, and below them its help or its error."""

    def __init__(self, option: Option, value: Any) -> None:
        super().__init__(name=option.name)
        self.option, self._given = option, value
        self._help = option.description + " Separate several with commas." * (option.type == "list")
        choices = [True, False] if option.type == "boolean" else option.choices
        self._input: Input | Select[Any]
        if choices:
            shown = next((v for v in (value, option.default) if v in choices), Select.NULL)
            labelled = [(plain(_as_text(choice)), choice) for choice in choices]
            self._input = Select(
                labelled,
                value=shown,
                prompt="default",
                allow_blank=shown is Select.NULL,
                compact=True,
            )
        else:
            placeholder = "required" if option.required else _as_text(option.default)
            self._input = Input(_as_text(value), placeholder=placeholder, compact=True)

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield Label(plain(self.option.name))
            yield self._input
        yield Static(plain(self._help), classes="help")

    @property
    def value(self) -> Any:
        """None when the option is left to its default."""
        if isinstance(self._input, Select):
            chosen = self._input.selection
            return None if chosen == self.option.default and self._given is None else chosen
        text = self._input.value.strip()
        if self._input.value == _as_text(self._given):
            return self._given
        if not text or self.option.type == "string":
            return text or None
        if self.option.type == "list":
            return _as_list(text)
        try:
            return from_yaml(text, self.option.name)
        except UsageError:
            return text

    def show_error(self, message: str | None) -> None:
        line = self.query_one(".help", Static)
        line.update(plain(f"✗ {message}" if message else self._help))
        line.set_class(bool(message), "error")

    def focus_input(self) -> None:
        self._input.focus()


def _as_text(value: Any) -> str:
    """What an input shows. An input obeys control characters, so they appear as escapes."""
    if value is None or isinstance(value, str):
        return visible(value or "").replace("\n", " ")
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        line = ", ".join(value)
        if line.isprintable() and _as_list(line) == value:
            return line
    return visible(json.dumps(value, default=str, ensure_ascii=False))


def _as_list(text: str) -> list[Any]:
    """Items between commas, with quotes where they hold one, or else a list in JSON."""
    if text.startswith('["'):
        with suppress(ValueError):
            return list(json.loads(text))
    return [item for item in next(csv.reader([text.strip()], skipinitialspace=True), []) if item]


_NOTE = Option("note", "string", "Why this step is here. It goes into the report.", False, None, [])


class StepForm(Dialog[tuple[dict[str, Any], str]]):
    """Gives the options that differ from the defaults, and the note."""

    AUTO_FOCUS = "Input, Select"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "app.focus_next", "next field"),
        Binding("enter", "accept", "done"),
    ]

    def __init__(self, step: type[Step], entry: dict[str, Any], base: Path) -> None:
        super().__init__(f"{step.name}: {step.summary()}")
        self._step, self._base = step, base
        given = entry.get("with") or {}
        self._fields = [Field(option, given.get(option.name)) for option in options_of(step)]
        self._note = Field(_NOTE, entry.get("note"))

    def body(self) -> ComposeResult:
        yield VerticalScroll(*self._fields, self._note, can_focus=False)
        yield Static(id="form-error", classes="error")
        yield Button("Done (enter)", variant="primary", compact=True)

    def on_input_submitted(self) -> None:
        self.action_accept()

    def on_button_pressed(self) -> None:
        self.action_accept()

    def action_accept(self) -> None:
        options = {f.option.name: f.value for f in self._fields if f.value is not None}
        try:
            self._step.model_validate(options, context={"base": self._base})
        except ValidationError as error:
            errors = {next(iter(e["loc"]), None): explain(e) for e in error.errors()}
            for field in reversed(self._fields):
                field.show_error(errors.get(field.option.name))
                if field.option.name in errors:
                    field.focus_input()
            self.query_one("#form-error", Static).update(plain(errors.get(None, "")))
        else:
            self.dismiss((options, self._note.value or ""))
