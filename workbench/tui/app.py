"""The main screen, and what each key does on it. The keys themselves are in `keys.py`."""

import os
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, ClassVar

from rich.console import Console
from textual import on
from textual import work as in_worker
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.command import CommandPalette
from textual.containers import Container, Vertical
from textual.screen import Screen
from textual.widgets import Footer, Input, OptionList, Static, TabbedContent, TabPane

from workbench.common import cache
from workbench.common.errors import UsageError, WorkbenchError
from workbench.plugin.registry import Registry
from workbench.report.display.text import megabytes, plain, visible
from workbench.report.report import Report
from workbench.tui import child, keys
from workbench.tui.editor import Editor, has_curve
from workbench.tui.helper import Helper
from workbench.tui.screens.compare import compare_runs
from workbench.tui.screens.dialogs import Reader, confirmation
from workbench.tui.screens.start import Start
from workbench.tui.widgets import status
from workbench.tui.widgets.log import Log
from workbench.tui.widgets.panes import Pane, View
from workbench.tui.widgets.recipe_list import PluginList, RecipeList, RecipeRow, plugin_options
from workbench.tui.widgets.results import Results
from workbench.tui.widgets.tables import Tables
from workbench.tui.widgets.try_it import TryIt
from workbench.tui.widgets.vocabulary import Tokens
from workbench.tui.work import Work

_POLL_SECONDS = 0.25


class Workbench(App[None]):
    """The Textual app: the recipe at the side, and tabs that show its run."""

    CSS_PATH = "app.tcss"
    COMMAND_PALETTE_BINDING = "colon"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (100, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        *keys.bindings(),
        Binding("colon", "command_palette", "commands"),
    ]

    work: Work

    def __init__(
        self, registry: Registry, first: Work | None, *, run_at_once: bool = False
    ) -> None:
        # This must be set in the constructor, or the screen is drawn black on black.
        terminal_palette = "NO_COLOR" in os.environ or Console().color_system == "standard"
        super().__init__(ansi_color=terminal_palette or None)
        if terminal_palette:
            self.theme = "ansi-dark"
        self.animation_level = "none"
        self.registry = registry
        self._first = first
        self._run_at_once = run_at_once
        self._stage: int | None = None
        """The selected stage, or None to follow the latest."""
        self._stepwise = False
        self._helper = Helper(registry)
        self._status = status.Status()
        self.recipe_list = RecipeList()
        self.tabs = TabbedContent()

    def compose(self) -> ComposeResult:
        panes = {
            "results": ("Results", Results()),
            "vocabulary": ("Vocabulary", Tokens(self._helper)),
            "tables": ("Tables", Tables()),
            "try": ("Try it", TryIt(self._helper, Helper(self.registry))),
            "log": ("Log", Log()),
        }
        yield Static(id="heading")
        with Container(id="panes"):
            plugins = PluginList(*plugin_options(self.registry, brief=True))
            yield Vertical(self.recipe_list, plugins, id="side")
            with self.tabs:
                for number, (name, (title, pane)) in enumerate(panes.items(), 1):
                    yield TabPane(f"{number} {title}", pane, id=name)
        yield Static(id="status")
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self._main = self.screen
        self._main.query_one("ContentTabs").can_focus = False
        self._timer = self.set_interval(_POLL_SECONDS, self._poll, pause=True)
        if self._first:
            self._set_work(self._first)
            if self._run_at_once and not self.work.running:
                self.action_run()
        else:
            self.action_open()

    async def on_unmount(self) -> None:
        await self._helper.close()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for command in (command for group in keys.COMMANDS.values() for command in group):
            yield SystemCommand(
                command.help, f"key: {command.key}", partial(self.run_action, command.action)
            )

    def on_command_palette_opened(self, _: CommandPalette.Opened) -> None:
        self.screen.query_one(Input).cursor_blink = False

    def show_message(self, message: object, *, error: bool = False) -> None:
        """Shows a notification, with control characters escaped and markup off."""
        self.notify(visible(message), markup=False, severity="error" if error else "information")

    # Showing

    @property
    def view(self) -> View:
        """The state that the tabs draw, at the selected stage or else the latest."""
        report = self.work.report
        latest = max((n for n, stage in enumerate(report.stages) if stage.stats), default=0)
        stage = latest if self._stage is None else min(self._stage, latest)
        return View(self.work, report, stage, self._stepwise)

    def _show(self) -> None:
        """Redraws the heading, the recipe, the active tab and the status line."""
        if not self.is_running:  # A worker may finish while the widgets are being removed.
            return
        work = self.work
        view = self.view
        self._main.query_one("#heading", Static).update(status.heading(work))
        self.recipe_list.show(work.draft, work.report if work.is_current else None)
        notes = []
        if work.run and not work.is_current:
            notes.append("before the last edit")
        if self._stepwise:
            notes.append("against the step before")
        if len(view.report.stages) > 1:
            notes.append(f"[ {view.name} ]")
        self.tabs.border_subtitle = plain(", ".join(notes))
        self._pane.show(view)
        self._show_status()

    @on(OptionList.OptionHighlighted, "RecipeList")
    def _show_status(self) -> None:
        """Updates the status line, with a hint that fits the highlighted row."""
        if not hasattr(self, "work"):
            return
        kind, index = self.recipe_list.row
        steps = self.work.draft.steps
        ready = steps or self.work.draft.variants
        hint = "Press r to run the recipe." if ready else "Press a to add a step."
        if kind == "step" and has_curve(self.registry.steps.get(str(steps[index]["use"]))):
            hint = "Press z to choose its size on a curve, or r to run the recipe."
        elif kind == "variant":
            hint = "Press enter to edit the variants in $EDITOR, or r to run the study."
        elif kind in ("eval", "domain"):
            hint = "Press n to add a domain: your own text to score."
        self._main.query_one("#status", Static).update(self._status.line(self.work, hint))

    @property
    def _pane(self) -> Pane:
        return self.tabs.get_pane(self.tabs.active or "results").query_one(Pane)

    def on_tabbed_content_tab_activated(self) -> None:
        if hasattr(self, "work"):
            self._show()

    def action_tab(self, name: str) -> None:
        self.set_focus(None)
        self.tabs.active = name
        self._pane.focus_content()

    def action_recipe(self) -> None:
        self.recipe_list.focus()

    def action_stage(self, by: int) -> None:
        self._stage = max(0, self.view.stage + by)
        self._show()

    def action_baseline(self) -> None:
        self._stepwise = not self._stepwise
        self._show()

    def action_help(self) -> None:
        self.push_screen(Reader("Keys", keys.help_text()))

    # Opening and closing

    @in_worker
    async def action_open(self) -> None:
        if opened := await self.push_screen_wait(Start(self.registry)):
            self._set_work(opened)
        elif not hasattr(self, "work"):
            self.exit()

    def _set_work(self, opened: Work) -> None:
        """Switches the app to another draft and its run."""
        self.work = opened
        self._stage = None
        self._inspected = ""
        self._editor = Editor(self, opened.draft, self.registry)
        self.recipe_list.focus()
        self._timer.resume()
        self._draft_changed()

    @in_worker(group="inspect", exclusive=True)
    async def _inspect(self, inspected: Work) -> None:
        """Fetches the base model's statistics in the background."""
        try:
            inspected.inspection = await child.inspect(inspected.draft.source())
        except WorkbenchError as error:
            inspected.inspection = Report(error=str(error))
        self._show()

    async def action_quit(self) -> None:
        message = status.ending(self.work) if hasattr(self, "work") else None
        self.exit(message=plain(message) if message else None)

    # Editing

    def _draft_changed(self) -> None:
        """Validates and stores the draft, inspects its model if that is new, and redraws."""
        self.work.checked()
        try:
            self.work.remember()
        except OSError as error:
            self.show_message(f"The draft cannot be kept for the next start: {error}", error=True)
        if not self.work.run and self._inspected != self.work.draft.model:
            self._inspected = self.work.draft.model
            self.work.inspection = Report()
            self._inspect(self.work)
        self._show()

    @in_worker
    async def _edit(
        self, change: Callable[[], Awaitable[RecipeRow | None] | RecipeRow | None]
    ) -> None:
        """Applies a sync or async edit, and shows its error or highlights the row it returns."""
        try:
            result = change()
            row = await result if isinstance(result, Awaitable) else result
        except WorkbenchError as error:
            self.show_message(error, error=True)
            return
        self._draft_changed()
        if row:
            self.recipe_list.highlight_row(row)

    def action_add(self) -> None:
        self._edit(self._editor.add_step)

    def action_add_domain(self) -> None:
        self._edit(self._editor.edit_domain)

    @on(OptionList.OptionSelected, "PluginList")
    def _plugin_chosen(self, event: OptionList.OptionSelected) -> None:
        self._edit(partial(self._editor.add_step, event.option_id))

    @on(OptionList.OptionSelected, "RecipeList")
    def _row_chosen(self) -> None:
        self._edit(partial(self._editor.edit, self.recipe_list.row))

    def action_size(self) -> None:
        self._edit(partial(self._editor.choose_size, self.recipe_list.row))

    def action_toggle_step(self) -> None:
        self._edit(partial(self._editor.toggle, self.recipe_list.row))

    def action_delete(self) -> None:
        self._edit(partial(self._editor.delete, self.recipe_list.row))

    def action_move(self, by: int) -> None:
        self._edit(partial(self._editor.move, self.recipe_list.row, by))

    def action_undo(self) -> None:
        self._edit(self.work.draft.undo)

    def action_redo(self) -> None:
        self._edit(self.work.draft.redo)

    def action_external(self) -> None:
        self._edit(self._editor.external)

    def action_save(self) -> None:
        self._edit(self._editor.save)

    # Running

    def action_run(self) -> None:
        try:
            if self.work.running:
                raise UsageError("It is running already. Press x to stop it.")
            if self.work.checked().problem is None:
                self.work.start()
                self.workers.cancel_group(self, "inspect")
                self._stage = None
                self._timer.resume()
        except WorkbenchError as error:
            self.show_message(error, error=True)
        self.tabs.active = "results"
        self._draft_changed()

    def action_stop(self) -> None:
        if self.work.run and self.work.running:
            self.work.run.stop()

    def _poll(self) -> None:
        """Redraws if the run has new events, and stops polling once it has ended."""
        if self.work.run and self.work.running and self.work.run.poll():
            self._show()
        if not self.work.running:
            self._timer.pause()

    def action_compare(self) -> None:
        self._edit(partial(compare_runs, self, self.work.run))

    @in_worker
    async def action_clear_cache(self) -> None:
        question = f"The cache holds {megabytes(cache.used_bytes())} of steps and scores"
        if await self.push_screen_wait(confirmation(question, "Clear it")):
            cache.clear()
