"""The Try it tab: tokenizes any text at each stage, and generates from it."""

from contextlib import suppress
from typing import ClassVar

from rich.table import Table
from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Checkbox, Static

from workbench.common.errors import WorkbenchError
from workbench.common.files import Json
from workbench.report.display.text import plain
from workbench.report.display.tokens import token_run
from workbench.tui.helper import Helper
from workbench.tui.widgets.inputs import Line
from workbench.tui.widgets.panes import Pane, View

_HINT = "Type any text to see its tokens. Enter has the models answer it."


class TryIt(Pane):
    """Shows the tokens of typed text, and generations from the base and the selected stage.

    Generation uses a second helper process, so that it does not block tokenizing.
    """

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "leave", "leave the input")]

    def __init__(self, helper: Helper, generator: Helper) -> None:
        super().__init__()
        self._helper = helper
        self._generator = generator
        self._stages: list[tuple[str, Json]] = []
        self._input = Line(placeholder=_HINT, select_on_focus=False)
        self._chat = Checkbox("as a chat, where the model has a template", True, compact=True)
        self._tokens = Static()
        self._answers = (Static(classes="answer"), Static(classes="answer"))
        self._busy = False

    def compose(self) -> ComposeResult:
        yield self._input
        yield self._chat
        yield VerticalScroll(self._tokens, Horizontal(*self._answers, id="answers"))

    async def on_unmount(self) -> None:
        await self._generator.close()

    def draw(self, view: View) -> None:
        model, _ = view.work.model_and_evaluation()
        ready = [n for n, stage in enumerate(view.report.stages) if stage.stats] or [0]
        names = [stage.label for stage in view.report.stages] or ["base"]
        stages = [(names[number], view.work.stage(number, model)) for number in ready]
        if stages != self._stages:
            self._stages = stages
            self.on_input_changed()

    def action_leave(self) -> None:
        self.query_one(VerticalScroll).focus()

    @work(exclusive=True)
    async def on_input_changed(self) -> None:
        stages = self._stages
        text = self._input.value.replace("\\n", "\n")
        table = Table.grid(padding=(0, 1))
        for justify in ("left", "right"):
            table.add_column(justify=justify, no_wrap=True)
        table.add_column(overflow="fold")
        with suppress(WorkbenchError):
            split = await self._helper.ask("tokens.split", stages=[s for _, s in stages], text=text)
            for (name, _), tokens in zip(stages, split, strict=True):
                label = plain(name, "bold")
                if tokens is None:
                    table.add_row(label, "", Text("not cached: run the recipe again", "dim"))
                else:
                    table.add_row(label, str(len(tokens)), token_run(tokens))
        self._tokens.update(table if text else "")

    @work(group="generate", exclusive=True)
    async def on_input_submitted(self) -> None:
        assert self.view
        if self._busy:
            await self._generator.close()
        self._busy = True
        chosen = dict.fromkeys([0, min(self.view.stage, len(self._stages) - 1)])
        sides = [self._stages[number] for number in chosen]
        for box in self._answers:
            box.display = False
        for (name, _), box in zip(sides, self._answers, strict=False):
            box.display = True
            box.border_title = plain(name)
            box.border_subtitle = ""
            box.update(Text("waiting…", "dim"))
        for number, (_, stage), box in zip(chosen, sides, self._answers, strict=False):
            box.update(Text("loading the weights…", "dim"))
            await self._generate(stage, self.view.work.exported_file(number), box)
        self._busy = False

    async def _generate(self, stage: Json, file: str | None, box: Static) -> None:
        """Streams one stage's generation into `box`."""
        arguments = {
            "text": self._input.value.replace("\\n", "\n"),
            "chat": self._chat.value,
            "file": file,
        }
        try:
            async for so_far in self._generator.stream(
                "writing.generate", stage=stage, **arguments
            ):
                box.update(plain(so_far["text"]))
                ended = ", stopped" if so_far["stopped"] else ""
                box.border_subtitle = f"{so_far['tokens']} tokens, {so_far['seconds']:.1f} s{ended}"
        except WorkbenchError as error:
            box.update(plain(error, "red"))
