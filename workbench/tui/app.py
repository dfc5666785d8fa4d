"""The main screen, and what each key does on it."""

import os
from pathlib import Path
from typing import ClassVar

from rich.console import RenderableType
from textual import on, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.widgets import Footer, OptionList, Static

from workbench.display.table import progress_line
from workbench.display.text import plain
from workbench.errors import UsageError, WorkbenchError
from workbench.registry import Registry
from workbench.runs.folder import new_folder
from workbench.runs.report import Report
from workbench.tui import child
from workbench.tui.dialogs import Choose, Prompt, confirmation
from workbench.tui.draft import RECIPE_SUFFIXES, Draft
from workbench.tui.panes import PluginList, Results, StepList, plugin_options
from workbench.tui.step_form import StepForm

_POLL_SECONDS = 0.2
_MODEL_HINT = "a model's folder, or a hub name such as HuggingFaceTB/SmolLM2-135M-Instruct."


class Workbench(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (100, "-wide")]  # noqa: RUF012
    # Plain letters, since tmux and editors take control keys for themselves.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "add", "add"),
        Binding("d", "delete", "delete"),
        Binding("J", "move(1)", "move", key_display="J/K"),
        Binding("K", "move(-1)", show=False),
        Binding("r", "run", "run"),
        Binding("x", "stop", "stop"),
        Binding("s", "save", "save"),
        Binding("o", "open", "open"),
        Binding("q", "quit", "quit"),
    ]

    draft: Draft

    def __init__(
        self, registry: Registry, draft: Draft | None, *, run_at_once: bool = False
    ) -> None:
        super().__init__()
        if os.environ.get("NO_COLOR"):  # Any later, and the screen is drawn black on black.
            self.theme = "ansi-dark"
        self.registry, self._first, self._run_at_once = registry, draft, run_at_once
        self.report = Report()
        self.problem: str | None = None
        self.job: child.Run | None = None
        self._text_that_ran = ""
        self.step_list, self.results = StepList(), Results()
        self.heading, self.status = Static(id="heading"), Static(id="status")

    def compose(self) -> ComposeResult:
        yield self.heading
        with Container(id="panes"):
            yield Vertical(self.step_list, PluginList(*plugin_options(self.registry)), id="side")
            yield self.results
        yield self.status
        yield Footer()

    def on_mount(self) -> None:
        self._timer = self.set_interval(_POLL_SECONDS, self._poll, pause=True)
        self._begin()

    @work
    async def _begin(self) -> None:
        draft = self._first or await self._ask_what_to_open()
        if draft is None:
            self.exit()
            return
        self._adopt(draft)
        if self._run_at_once:
            self.action_run()

    @property
    def running(self) -> bool:
        return self.job is not None and self.job.running

    def _show(self) -> None:
        draft = self.draft
        current = self.job is not None and self._text_that_ran == draft.document.text()
        name = f"{draft.document.path or 'new recipe'}{' (not saved)' * draft.unsaved}"
        self.heading.update(
            plain(Path(draft.model).name, "bold").append_text(plain(f"  {name}", "not bold"))
        )
        self.step_list.show(draft.model, draft.steps, self.report if current else None)
        self.results.border_subtitle = "before the last edit" if self.job and not current else ""
        self.results.show(self.report, self.problem or self.report.error)
        self.status.update(self._status_line())

    def _status_line(self) -> RenderableType:
        if self.job is None:
            return plain(
                "Press r to run the recipe." if self.draft.steps else "Press a to add a step."
            )
        if self.running:
            return progress_line(self.report)
        if self.report.saved:
            return plain(f"Done. {self._saved()}", "bold green")
        return plain(
            "Stopped." if self.report.outcome == "cancelled" else "The run failed.", "bold"
        )

    def _saved(self) -> str:
        beside = f", beside {', '.join(self.report.files)}" if self.report.files else ""
        return f"The model is in {self.report.saved}{beside}"

    # Opening and saving

    async def _ask_what_to_open(self) -> Draft | None:
        hint = f"A recipe's .yaml file, {_MODEL_HINT}"
        return await self.push_screen_wait(
            Prompt("Open", hint, "", lambda t: Draft.open(t, self.registry))
        )

    def _adopt(self, draft: Draft) -> None:
        self.draft = draft
        self.job, self.report, self.problem = None, Report(), None
        self._check()
        self._inspect()

    def _check(self) -> None:
        try:
            self.draft.validate()
            self.problem = None
        except UsageError as error:
            self.problem = str(error)
        self._show()

    @work(group="inspect", exclusive=True)
    async def _inspect(self) -> None:
        try:
            self.report = await child.inspect(self.draft.source())
        except WorkbenchError as error:
            self.report = Report(error=str(error))
        self._show()

    async def _may_discard(self, action: str) -> bool:
        question = confirmation("The recipe is not saved", f"{action} without saving")
        return not self.draft.unsaved or bool(await self.push_screen_wait(question))

    @work
    async def action_open(self) -> None:
        if self.running:
            self.notify("Wait for the run, or stop it with x.")
        elif await self._may_discard("Open another") and (draft := await self._ask_what_to_open()):
            self._adopt(draft)

    @work
    async def action_save(self) -> None:
        own = self.draft.document.path
        prompt = Prompt(
            "Save the recipe", "The file's path.", str(own or "recipe.yaml"), _recipe_path
        )
        if (path := await self.push_screen_wait(prompt)) is None:
            return
        replace = confirmation(f"{path} exists", "Replace it")
        if path != own and path.exists() and not await self.push_screen_wait(replace):
            return
        ran = self._text_that_ran == self.draft.document.text()
        try:
            self.draft.save(path)
        except WorkbenchError as error:
            self.problem = f"Not saved.\n{error}"
            self._show()
            return
        if ran:  # Saving elsewhere rewrites paths, but it is still the recipe that ran.
            self._text_that_ran = self.draft.document.text()
        self._check()

    async def action_quit(self) -> None:
        self._quit()

    @work
    async def _quit(self) -> None:
        if hasattr(self, "draft") and not await self._may_discard("Quit"):
            return
        goes_on = self.job and self.running and plain(f"The run goes on, into {self.job.folder}")
        self.exit(message=goes_on or (plain(self._saved()) if self.report.saved else None))

    # Editing

    @work
    async def action_add(self) -> None:
        if name := await self.push_screen_wait(Choose("Add a step", plugin_options(self.registry))):
            self._edit(name, None)

    @on(OptionList.OptionSelected, "PluginList")
    def _plugin_chosen(self, event: OptionList.OptionSelected) -> None:
        self._edit(str(event.option_id), None)

    @on(OptionList.OptionSelected, "StepList")
    def _stage_chosen(self, event: OptionList.OptionSelected) -> None:
        if index := event.option_index:
            self._edit(str(self.draft.steps[index - 1]["use"]), index - 1)
        else:
            self._change_model()

    @work
    async def _edit(self, name: str, index: int | None) -> None:
        """With no index, the step is new, and goes last."""
        if name not in self.registry.steps:
            self.notify(plain(self.registry.no_such_step(name)).plain, markup=False)
            return
        entry = {} if index is None else self.draft.steps[index]
        form = StepForm(self.registry.steps[name], entry, self.draft.document.base)
        if (filled := await self.push_screen_wait(form)) is None:
            return
        if index is None:
            index = len(self.draft.steps)
            self.draft.add_step(name)
        self.draft.set_step(index, *filled)
        self._check()
        self.step_list.focus().highlighted = index + 1

    @work
    async def _change_model(self) -> None:
        before = self.draft.model
        await self.push_screen_wait(
            Prompt("Model", f"Give {_MODEL_HINT}", before, self.draft.set_model)
        )
        self._check()
        if self.draft.model != before and not self.running:
            self._adopt(self.draft)

    def action_delete(self) -> None:
        if stage := self.step_list.highlighted:
            self.draft.delete_step(stage - 1)
            self._check()

    def action_move(self, by: int) -> None:
        stage = self.step_list.highlighted
        if stage and 1 <= stage + by <= len(self.draft.steps):
            self.draft.move_step(stage - 1, stage - 1 + by)
            self.step_list.highlighted = stage + by
            self._check()

    # Running

    def action_run(self) -> None:
        if self.running:
            self.notify("It is running already. Press x to stop it.")
            return
        self._check()
        self.results.scroll_home(animate=False)
        if self.problem is None:
            self.workers.cancel_group(self, "inspect")
            self.job = child.Run(self.draft.validate(), new_folder(self.draft.document.path))
            self.report, self._text_that_ran = self.job.report, self.draft.document.text()
            self._timer.resume()
            self._show()

    def action_stop(self) -> None:
        if self.job and self.running:
            self.job.stop()

    def _poll(self) -> None:
        if self.job and self.job.poll():
            self.report = self.job.report
            self._show()
        if not self.running:
            self._timer.pause()


def _recipe_path(typed: str) -> Path:
    if not typed:
        raise UsageError("Give a file name.")
    return Path(typed if typed.lower().endswith(RECIPE_SUFFIXES) else f"{typed}.yaml").expanduser()
