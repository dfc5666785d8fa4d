"""The Vocabulary tab: a list of tokens that the helper process searches and filters."""

import json
from typing import Any, ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static
from textual.widgets.option_list import Option

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json
from workbench.report.display.text import plain
from workbench.report.display.tokens import histograms, token_details, token_line
from workbench.tui.helper import Helper
from workbench.tui.screens.dialogs import Choose, Reader
from workbench.tui.widgets.inputs import Line
from workbench.tui.widgets.panes import Pane, View
from workbench.tui.widgets.rows import Rows

_PAGE = 200
_STATUSES = ["", "kept", "dropped", "new"]


class Tokens(Pane):
    """Lists a stage's tokens, and fetches them in pages as they scroll into view."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "search", "search"),
        Binding("f", "status", "filter"),
        Binding("w", "script", "script"),
        Binding("h", "histograms", "charts"),
        Binding("escape", "browse", show=False),
    ]

    def __init__(self, helper: Helper) -> None:
        super().__init__()
        self._helper = helper
        self._stage_arguments = dict[str, Any]()
        self._filters = {"query": "", "status": "", "script": ""}
        self._loaded: dict[int, Json] = {}
        self._requested: range | None = None
        self._search = Line(placeholder="/ to search by text, or by #id", select_on_focus=False)
        self._summary = Static()
        self._head = Static(classes="head")
        self._rows = Rows()

    def compose(self) -> ComposeResult:
        yield from (self._search, self._summary, self._head, self._rows)

    def focus_content(self) -> None:
        self._rows.focus()

    def draw(self, view: View) -> None:
        self._head.update(token_line(None, self._rows.columns))
        model, evaluation = view.work.model_and_evaluation()
        arguments = {
            "stage": view.work.stage(view.stage, model),
            "evaluation": json.dumps(evaluation),
        }
        if arguments != self._stage_arguments:
            self._stage_arguments = arguments
            self._summary.update(plain(f"Reading the tokens of {view.name}…", "dim"))
            self._fetch(0, reset=True)

    def _line(self, index: int) -> Text:
        """Returns a token's line, or a blank one while its page is being fetched."""
        if index not in self._loaded and not (self._requested and index in self._requested):
            self._fetch(max(0, index - _PAGE // 2))
        if index not in self._loaded:
            return Text()
        return token_line(self._loaded[index], self._rows.columns)

    def _fetch(self, start: int, *, reset: bool = False) -> None:
        """Requests the page from `start`. With `reset`, it replaces all the loaded rows."""
        self._requested = range(1 << 30) if reset else range(start, start + _PAGE)
        self._load(start, reset)

    @work(exclusive=True)
    async def _load(self, start: int, reset: bool) -> None:
        assert self.view
        arguments = {
            **self._stage_arguments,
            "filters": self._filters,
            "start": start,
            "count": _PAGE,
        }
        try:
            page = await self._helper.ask("tokens.page", **arguments)
        except WorkbenchError as error:
            self._summary.update(plain(error, "red"))
            self._rows.show_lines([])
            return
        self._loaded = ({} if reset else self._loaded) | dict(enumerate(page["rows"], start))
        self._requested = None
        self._rows.show(page["total"], self._line)
        if reset:
            self._rows.action_move(-self._rows.cursor)
        shown = " ".join(filter(None, (self._filters["status"], self._filters["script"])))
        counted = f"{page['total']:,} {shown} tokens".replace("  ", " ")
        if self.view.stage and not self._filters["status"]:
            counted += ", with any that were dropped"
        if self.view.stage and self._filters["status"] in ("dropped", "new"):
            counted += " since the base"
        if not page["total"] and self._filters["status"]:
            counted += ". Press f for other tokens"
        self._summary.update(plain(f"{self.view.name}: ", "bold").append(counted, "not bold"))

    def _filter(self, **change: str) -> None:
        self._filters = self._filters | change
        self._fetch(0, reset=True)

    def on_input_changed(self, event: Line.Changed) -> None:
        if event.value != self._filters["query"]:
            self._filter(query=event.value)

    def on_input_submitted(self) -> None:
        self._rows.focus()

    def action_browse(self) -> None:
        self._rows.focus()

    def action_search(self) -> None:
        self._search.focus()

    def action_status(self) -> None:
        current = _STATUSES.index(self._filters["status"])
        self._filter(status=_STATUSES[(current + 1) % len(_STATUSES)])

    @work(group="dialog", exclusive=True)
    async def action_script(self) -> None:
        if counts := await self._ask("histograms", filters=self._filters | {"script": ""}):
            options = [
                Option(plain(f"{s:22}{n:>8,}"), id=s) for s, n in counts["by script"].items()
            ]
            choice = Choose("Show the tokens of a script", [Option("all", id=""), *options])
            if (script := await self.app.push_screen_wait(choice)) is not None:
                self._filter(script=script)

    @work(group="dialog", exclusive=True)
    async def action_histograms(self) -> None:
        if counts := await self._ask("histograms", filters=self._filters):
            self.app.push_screen(Reader("The listed tokens", histograms(counts)))

    @work(group="dialog", exclusive=True)
    async def on_rows_chosen(self, event: Rows.Chosen) -> None:
        row = self._loaded.get(event.index)
        if row and (details := await self._ask("details", index=row["place"])):
            self.app.push_screen(Reader(f"Token {row['id']}", token_details(details)))

    async def _ask(self, function: str, **arguments: Any) -> Any:
        """Calls a function of `backend/tokens.py`. On an error, shows it and returns None."""
        try:
            return await self._helper.ask(
                f"tokens.{function}", **self._stage_arguments, **arguments
            )
        except WorkbenchError as error:
            self._summary.update(plain(error, "red"))
            return None
