"""Implements the editing keys, which ask for input in dialogs and change the draft."""

import os
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from textual.app import App

from workbench.common.errors import UsageError, WorkbenchError
from workbench.common.files import read_text
from workbench.evaluation.settings import Domain, EvalSettings
from workbench.plugin.registry import Registry, summary
from workbench.plugin.step import Step
from workbench.recipe.document import to_yaml
from workbench.tui.draft import OUTSIDE_FORM, RECIPE_SUFFIXES, Draft
from workbench.tui.helper import Helper
from workbench.tui.offers import cached_models
from workbench.tui.screens.dialogs import Choose, Prompt, confirmation
from workbench.tui.screens.form import Form
from workbench.tui.screens.size import SizePicker
from workbench.tui.widgets.inputs import Completer
from workbench.tui.widgets.recipe_list import RecipeRow, plugin_options

_NOTE = {"note": "Why this step is here. It goes into the report."}
_NAME = {"name": "What the results call it. By default, the file's name."}


def has_curve(step: type[Step] | None) -> bool:
    """Returns whether the step ranks tokens, which the size picker needs."""
    return step is not None and step.rank_tokens is not Step.rank_tokens


class Editor:
    """Applies the editing commands. A method that moves the highlight returns the new row."""

    def __init__(self, app: App[Any], draft: Draft, registry: Registry) -> None:
        self._app = app
        self._draft = draft
        self._registry = registry
        self._invalid_edits: dict[str, str] = {}
        """Invalid text from $EDITOR, keyed by the recipe that the edit started from."""

    async def add_step(self, name: str | None = None) -> RecipeRow | None:
        """Appends a step through its form. Without `name`, it first asks which step."""
        choice = Choose("Add a step", plugin_options(self._registry))
        name = name or await self._app.push_screen_wait(choice)
        return await self._edit_step(name, None) if name else None

    async def edit(self, row: RecipeRow) -> RecipeRow | None:
        """Opens the dialog that edits this row of the recipe."""
        match row:
            case ("step", index):
                return await self._edit_step(str(self._draft.steps[index]["use"]), index)
            case ("domain", name):
                return await self.edit_domain(name)
            case ("variant", _):
                await self.external()
            case ("eval", _):
                form = Form(
                    "Evaluation",
                    EvalSettings,
                    self._draft.evaluation,
                    self._base,
                    without=OUTSIDE_FORM,
                )
                if filled := await self._app.push_screen_wait(form):
                    self._draft.set_evaluation(filled[0])
            case _:
                completer = Completer(self._base, cached_models())
                hint = "A model's folder, or a hub name."
                prompt = Prompt("Model", hint, self._draft.model, self._draft.set_model, completer)
                await self._app.push_screen_wait(prompt)
        return None

    async def edit_domain(self, old: Any = None) -> RecipeRow | None:
        """Edits the evaluation domain named `old`, or adds one, and keeps its name unique."""
        given = self._draft.domains.get(old, {})
        form = Form("Evaluation domain", Domain, given, self._base, _NAME, old and str(old))
        if (filled := await self._app.push_screen_wait(form)) is None:
            return None
        options, name = filled
        if isinstance(text := options["text"], list) and len(text) == 1:
            options["text"] = text[0]
        if not name:
            first_file = text if isinstance(text, str) else text[0]
            name = Path(first_file).name.partition(".")[0]
        taken = {str(other) for other in self._draft.domains if other != old}
        candidates = [name or "text", *(f"{name}-{n}" for n in range(2, len(taken) + 2))]
        name = next(candidate for candidate in candidates if candidate not in taken)
        self._draft.set_domain(old, name, options)
        return ("domain", name)

    def toggle(self, row: RecipeRow) -> None:
        """Enables or disables the step in this row."""
        if row[0] == "step":
            self._draft.toggle_step(row[1])

    def delete(self, row: RecipeRow) -> None:
        """Deletes the step or domain in this row."""
        if row[0] == "step":
            self._draft.delete_step(row[1])
        elif row[0] == "domain":
            self._draft.set_domain(row[1], None, {})

    def move(self, row: RecipeRow, by: int) -> RecipeRow | None:
        """Swaps the step in this row with the one `by` rows further down."""
        if row[0] != "step" or not 0 <= row[1] + by < len(self._draft.steps):
            return None
        self._draft.move_step(row[1], row[1] + by)
        return ("step", row[1] + by)

    async def choose_size(self, row: RecipeRow) -> None:
        """Opens the size picker for the step in this row, and sets the chosen size."""
        entry = self._draft.steps[row[1]] if row[0] == "step" else {}
        if not has_curve(self._registry.steps.get(str(entry.get("use")))):
            raise UsageError("Highlight a step that has a size to choose, such as prune.")
        options = dict(entry.get("with") or {})
        recipe = to_yaml(self._draft.up_to(row[1], {"size": 1}).to_data())
        current_size = options.get("size") if isinstance(options.get("size"), int) else None
        if size := await self._app.push_screen_wait(
            SizePicker(recipe, current_size, Helper(self._registry))
        ):
            self._draft.set_step(row[1], options | {"size": size}, entry.get("note") or "")

    async def external(self) -> None:
        """Edits the recipe in $EDITOR. Invalid text is kept for the next attempt."""
        command = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi")
        before = self._draft.document.text()
        with TemporaryDirectory() as folder:
            file = Path(folder, "recipe.yaml")
            file.write_text(self._invalid_edits.get(before, before), encoding="utf-8")
            if (failure := self._run_editor([*command, str(file)])) is not None:
                raise WorkbenchError(failure)
            self._invalid_edits[before] = read_text(file)
        try:
            self._draft.replace_text(self._invalid_edits[before])
        except UsageError as error:
            raise UsageError(f"{error}\nPress e to go back to your text.") from None
        del self._invalid_edits[before]

    async def save(self) -> None:
        """Asks for a path and saves the recipe, after confirming an overwrite of other content."""
        current_path = self._draft.document.path
        draft = self._draft
        shown = os.path.relpath(current_path) if current_path else "recipe.yaml"
        prompt = Prompt(
            "Save the recipe", "The file's path.", shown, _recipe_path, Completer(Path.cwd())
        )
        if (path := await self._app.push_screen_wait(prompt)) is None:
            return
        if path.exists() and not draft.was_read_from(path):
            changed = current_path is not None and path.resolve() == current_path.resolve()
            question = f"{path} has changed since it was opened" if changed else f"{path} exists"
            if not await self._app.push_screen_wait(confirmation(question, "Replace it")):
                return
        draft.save(path)

    @property
    def _base(self) -> Path:
        return self._draft.document.base

    def _run_editor(self, command: list[str]) -> str | None:
        """Runs the editor with the app suspended, and returns an error message if it fails."""
        with self._app.suspend():
            try:
                code = subprocess.run(command, check=False).returncode
            except OSError as error:
                return f"Cannot start {command[0]}: {error.strerror}. Set $EDITOR."
        return f"{command[0]} failed, so the recipe is unchanged." if code else None

    async def _edit_step(self, name: str, index: int | None) -> RecipeRow | None:
        """Opens a step's form and applies it. If `index` is None, the step is appended."""
        if name not in self._registry.steps:
            raise UsageError(self._registry.no_such("step", name))
        step = self._registry.steps[name]
        entry = {} if index is None else self._draft.steps[index]
        given = entry.get("with") or {}
        heading = f"{name}: {summary(step)}"
        form = Form(heading, step, given, self._base, _NOTE, entry.get("note"))
        if (filled := await self._app.push_screen_wait(form)) is None:
            return None
        position = len(self._draft.steps) if index is None else index
        self._draft.set_step(position, *filled, use=name if index is None else None)
        return ("step", position)


def _recipe_path(typed: str) -> Path:
    if not typed:
        raise UsageError("Give a file name.")
    return Path(typed if typed.lower().endswith(RECIPE_SUFFIXES) else f"{typed}.yaml").expanduser()
