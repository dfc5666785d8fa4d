"""What the editing keys do: each asks in a dialog, and changes the draft."""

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
from workbench.tui.widgets.recipe_list import Place, plugin_options

_NOTE = {"note": "Why this step is here. It goes into the report."}
_NAME = {"name": "What the results call it. By default, the file's name."}


def has_curve(step: type[Step] | None) -> bool:
    return step is not None and step.rank_tokens is not Step.rank_tokens


class Editor:
    """Each method gives the place to highlight afterwards, if that changes."""

    def __init__(self, app: App[Any], draft: Draft, registry: Registry) -> None:
        self._app = app
        self._draft = draft
        self._registry = registry
        self._refused: dict[str, str] = {}
        """What was typed in $EDITOR and is no recipe, by the text that it started from."""

    async def add_step(self, name: str | None = None) -> Place | None:
        choice = Choose("Add a step", plugin_options(self._registry))
        name = name or await self._app.push_screen_wait(choice)
        return await self._edit_step(name, None) if name else None

    async def edit(self, place: Place) -> Place | None:
        match place:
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

    async def edit_domain(self, old: Any = None) -> Place | None:
        given = self._draft.domains.get(old, {})
        form = Form("Evaluation domain", Domain, given, self._base, _NAME, old and str(old))
        if (filled := await self._app.push_screen_wait(form)) is None:
            return None
        options, name = filled
        if isinstance(text := options["text"], list) and len(text) == 1:
            options["text"] = text[0]
        wanted = name or Path(text if isinstance(text, str) else text[0]).name.partition(".")[0]
        taken = {str(other) for other in self._draft.domains if other != old}
        names = (wanted or "text" if n == 1 else f"{wanted}-{n}" for n in range(1, len(taken) + 2))
        name = next(one for one in names if one not in taken)
        self._draft.set_domain(old, name, options)
        return ("domain", name)

    def toggle(self, place: Place) -> None:
        if place[0] == "step":
            self._draft.toggle_step(place[1])

    def delete(self, place: Place) -> None:
        if place[0] == "step":
            self._draft.delete_step(place[1])
        elif place[0] == "domain":
            self._draft.set_domain(place[1], None, {})

    def move(self, place: Place, by: int) -> Place | None:
        if place[0] != "step" or not 0 <= place[1] + by < len(self._draft.steps):
            return None
        self._draft.move_step(place[1], place[1] + by)
        return ("step", place[1] + by)

    async def choose_size(self, place: Place) -> None:
        entry = self._draft.steps[place[1]] if place[0] == "step" else {}
        if not has_curve(self._registry.steps.get(str(entry.get("use")))):
            raise UsageError("Highlight a step that has a size to choose, such as prune.")
        options = dict(entry.get("with") or {})
        recipe = to_yaml(self._draft.up_to(place[1], {"size": 1}).to_data())
        present = options.get("size") if isinstance(options.get("size"), int) else None
        if size := await self._app.push_screen_wait(
            SizePicker(recipe, present, Helper(self._registry))
        ):
            self._draft.set_step(place[1], options | {"size": size}, entry.get("note") or "")

    async def external(self) -> None:
        """Text that is not a recipe is kept for the next try."""
        command = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi")
        before = self._draft.document.text()
        with TemporaryDirectory() as folder:
            file = Path(folder, "recipe.yaml")
            file.write_text(self._refused.get(before, before), encoding="utf-8")
            if (failure := self._run_editor([*command, str(file)])) is not None:
                raise WorkbenchError(failure)
            self._refused[before] = read_text(file)
        try:
            self._draft.replace_text(self._refused[before])
        except UsageError as error:
            raise UsageError(f"{error}\nPress e to go back to your text.") from None
        del self._refused[before]

    async def save(self) -> None:
        own = self._draft.document.path
        draft = self._draft
        shown = os.path.relpath(own) if own else "recipe.yaml"
        prompt = Prompt(
            "Save the recipe", "The file's path.", shown, _recipe_path, Completer(Path.cwd())
        )
        if (path := await self._app.push_screen_wait(prompt)) is None:
            return
        if path.exists() and not draft.was_read_from(path):
            changed = own is not None and path.resolve() == own.resolve()
            question = f"{path} has changed since it was opened" if changed else f"{path} exists"
            if not await self._app.push_screen_wait(confirmation(question, "Replace it")):
                return
        draft.save(path)

    @property
    def _base(self) -> Path:
        return self._draft.document.base

    def _run_editor(self, command: list[str]) -> str | None:
        with self._app.suspend():
            try:
                code = subprocess.run(command, check=False).returncode
            except OSError as error:
                return f"Cannot start {command[0]}: {error.strerror}. Set $EDITOR."
        return f"{command[0]} failed, so the recipe is unchanged." if code else None

    async def _edit_step(self, name: str, index: int | None) -> Place | None:
        """With no index, the step is new, and goes last."""
        if name not in self._registry.steps:
            raise UsageError(self._registry.no_such("step", name))
        step = self._registry.steps[name]
        entry = {} if index is None else self._draft.steps[index]
        given = entry.get("with") or {}
        heading = f"{name}: {summary(step)}"
        form = Form(heading, step, given, self._base, _NOTE, entry.get("note"))
        if (filled := await self._app.push_screen_wait(form)) is None:
            return None
        place = len(self._draft.steps) if index is None else index
        self._draft.set_step(place, *filled, use=name if index is None else None)
        return ("step", place)


def _recipe_path(typed: str) -> Path:
    if not typed:
        raise UsageError("Give a file name.")
    return Path(typed if typed.lower().endswith(RECIPE_SUFFIXES) else f"{typed}.yaml").expanduser()
