"""A form for a step or any other section of a recipe, generated from its fields."""

import csv
import json
from collections.abc import Container
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ValidationError
from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.timer import Timer
from textual.widgets import Button, Input, Label, Static

from workbench.common.errors import UsageError
from workbench.plugin.options import Option, options_of
from workbench.recipe.document import from_yaml
from workbench.recipe.problems import explain
from workbench.report.display.text import plain, visible
from workbench.tui.offers import cached_models
from workbench.tui.screens.dialogs import Dialog
from workbench.tui.widgets.inputs import Completer, Line, PathLine
from workbench.tui.widgets.pick import Pick

_TYPING_PAUSE_SECONDS = 0.15


class Field(Static):
    """One option: its name, its input, and below them its help or its error."""

    def __init__(self, option: Option, value: Any, base: Path) -> None:
        super().__init__(name=option.name)
        self.option = option
        self._given = value
        self._help = option.description
        if option.type == "list":
            self._help += " Separate several with commas."
        self._input = _input_widget(option, value, base)

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield Label(plain(self.option.name))
            yield self._input
        yield Static(plain(self._help), classes="help")

    @property
    def value(self) -> Any:
        """The entered value, or None if the option is left at its default."""
        if isinstance(self._input, Pick):
            chosen = self._input.selection
            return None if chosen == self.option.default and self._given is None else chosen
        text = self._input.value.strip()
        if self._input.value == _as_text(self._given):
            return self._given
        is_section = self.option.is_path and text.startswith("{")
        if not text or (self.option.type == "string" and not is_section):
            if "\n" in f"{self._given}{self.option.default}":  # Newlines were shown as escapes.
                text = text.replace("\\n", "\n")
            return text or None
        if self.option.type == "list":
            return _as_list(text)
        try:
            return from_yaml(text, self.option.name)
        except UsageError:
            return text

    def show_error(self, message: str | None, final: bool) -> None:
        """Shows the error or the help text. A partly typed path shows its completions instead."""
        line = self.query_one(".help", Static)
        hint = self._help
        widget = self._input
        if isinstance(widget, PathLine) and widget.has_focus and not final:
            hint = widget.choices() or hint
            message = None if widget.completer.candidates(widget.value) else message
        line.update(plain(f"✗ {message}" if message else hint))
        line.set_class(bool(message), "error")

    def focus_input(self) -> None:
        self._input.focus()


def _input_widget(option: Option, value: Any, base: Path) -> Input | Pick:
    """Returns the widget that edits this option: a choice, a path input or a text input."""
    choices = [True, False] if option.type == "boolean" else option.choices
    if choices:
        if option.default not in choices and not option.required:
            choices = [None, *choices]
        selected = next((v for v in (value, option.default) if v in choices), choices[0])
        return Pick({_as_text(choice) or "default": choice for choice in choices}, selected)
    default = None if option.default in ({}, []) else option.default
    placeholder = "required" if option.required else _as_text(default)
    if option.is_path:
        return PathLine(_as_text(value), Completer(base, cached_models()), placeholder=placeholder)
    return Line(_as_text(value), placeholder=placeholder)


def _as_text(value: Any) -> str:
    """Formats a value for an input, with control characters escaped so that they have no effect."""
    if value is None or isinstance(value, str):
        return visible(value or "").replace("\n", "\\n")
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        line = ", ".join(value)
        if line.isprintable() and _as_list(line) == value:
            return line
    return visible(json.dumps(value, default=str, ensure_ascii=False))


def _as_list(text: str) -> list[Any]:
    """Parses a JSON list, or comma-separated items that are quoted if they contain a comma."""
    if text.startswith('["'):
        with suppress(ValueError):
            return list(json.loads(text))
    return [item for item in next(csv.reader([text.strip()], skipinitialspace=True), []) if item]


class Form(Dialog[tuple[dict[str, Any], str]]):
    """Edits a pydantic model's fields. Returns the options that are set, and the `extra` text."""

    AUTO_FOCUS = "Input, Pick"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "app.focus_next", "next field"),
        Binding("enter", "accept", "done"),
    ]

    def __init__(
        self,
        heading: str,
        model: type[BaseModel],
        given: dict[str, Any],
        base: Path,
        extra: dict[str, str] | None = None,
        extra_value: str | None = None,
        without: Container[str] = (),
    ) -> None:
        super().__init__(heading)
        self._model = model
        self._base = base
        options = [option for option in options_of(model) if option.name not in without]
        self._fields = [Field(option, given.get(option.name), base) for option in options]
        self._extra = [
            Field(Option(name, "string", meaning, False, None, []), extra_value, base)
            for name, meaning in (extra or {}).items()
        ]
        self._pending: Timer | None = None

    def body(self) -> ComposeResult:
        yield VerticalScroll(*self._fields, *self._extra, can_focus=False)
        yield Static(id="form-error", classes="error")
        yield Button("Done (enter)", variant="primary", compact=True)

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        for field in event.widget.ancestors:
            if isinstance(field, Field):
                field.scroll_visible(animate=False)

    @on(Input.Changed)
    @on(Pick.Changed)
    def _check_soon(self) -> None:
        if self._pending:
            self._pending.stop()
        self._pending = self.set_timer(_TYPING_PAUSE_SECONDS, partial(self._check, final=False))

    @on(Input.Submitted)
    @on(Button.Pressed)
    def action_accept(self) -> None:
        if self._pending:
            self._pending.stop()
        if (options := self._check(final=True)) is not None:
            self.dismiss((options, "".join(str(field.value or "") for field in self._extra)))

    def _check(self, *, final: bool) -> dict[str, Any] | None:
        """Shows validation errors, and returns the options if there are none.

        Unless `final` is set, a required field that is still empty shows no error.
        """
        options = {f.option.name: f.value for f in self._fields if f.value is not None}
        errors = {}
        try:
            self._model.model_validate(options, context={"base": self._base})
        except ValidationError as error:
            errors = {next(iter(e["loc"]), None): explain(e) for e in error.errors()}
        for field in reversed(self._fields):
            name = field.option.name
            field.show_error(errors.get(name) if final or name in options else None, final)
            if final and name in errors:
                field.focus_input()
        form_error = errors.get(None, "") if final or options else ""
        self.query_one("#form-error", Static).update(plain(form_error))
        return None if errors else options
