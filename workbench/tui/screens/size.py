"""Choosing a step's size on the curve of what each size costs."""

from itertools import cycle
from typing import Any, ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from workbench.common.errors import WorkbenchError
from workbench.report.display.charts import line_chart
from workbench.report.display.table import progress_line
from workbench.report.display.text import megabytes, plain
from workbench.report.events import Progress
from workbench.report.report import Report
from workbench.tui.helper import Helper
from workbench.tui.screens.dialogs import Dialog

_COLOURS = ("cyan", "yellow", "magenta", "green", "red", "blue")
_MARKS = "123456789abcdefghijklmnopqrstuvwxyz"
# The smallest sizes multiply the tokens, and would flatten the part where the choice lies.
_LEAST_CEILING = 0.25


class SizePicker(Dialog[int]):
    DEFAULT_CLASSES = "wide"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(-1)", "smaller"),
        Binding("right,l", "move(1)", "larger"),
        Binding("enter", "accept", "use this size"),
    ]

    def __init__(self, recipe: str, size: int | None, helper: Helper) -> None:
        super().__init__("More tokens in each domain, by the vocabulary's size")
        self._recipe = recipe
        self._wanted = size
        self._helper = helper
        self._sizes: list[int] = []
        self._points: dict[int, Any] = {}
        self._at = 0
        self._chart = Static("Reading the model…")

    def body(self) -> ComposeResult:
        yield self._chart

    @work
    async def on_mount(self) -> None:
        try:
            async for news in self._helper.stream("sizes.curve", recipe=self._recipe):
                if "progress" in news:
                    progress = Progress(**news["progress"] | {"stage": None})
                    self._chart.update(progress_line(Report(progress=progress)))
                elif sizes := news.get("sizes"):
                    wanted = self._wanted or sizes[len(sizes) // 2]
                    self._sizes = sizes
                    self._at = sizes.index(min(sizes, key=lambda s: abs(s - wanted)))
                else:
                    self._points[news["point"]["size"]] = news["point"]
                    self._draw()
        except WorkbenchError as error:
            self._chart.update(plain(error, "red"))

    async def on_unmount(self) -> None:
        await self._helper.close()

    def action_move(self, by: int) -> None:
        if self._points:
            self._at = max(0, min(self._at + by, len(self._sizes) - 1))
            self._draw()

    def action_accept(self) -> None:
        if self._points:
            self.dismiss(self._sizes[self._at])

    def _draw(self) -> None:
        size = self._sizes[self._at]
        points = sorted(self._points.items())
        here = self._points.get(size)
        names = list(points[0][1]["growth"])
        marks = dict(zip(names, cycle(_MARKS)))
        styles = dict(zip(marks.values(), cycle(_COLOURS)))
        series = {marks[name]: [(x, p["growth"][name]) for x, p in points] for name in names}
        ceiling = max(_LEAST_CEILING, 1.3 * max(here["growth"].values()) if here else 0)
        height = max(5, min(self.app.size.height - 10 - len(names) // 3, 24))
        span = (self._sizes[0], self._sizes[-1])
        chart = line_chart(
            series, self._chart.size.width, height, "{:+.0%}".format, styles, ceiling, span, size
        )
        picked = Text(f"size {size:,}", "bold reverse")
        legend = Text()
        for name in names:
            growth = f"{here['growth'][name]:+.1%}" if here else "…"
            legend.append(marks[name], styles[marks[name]]).append_text(
                plain(f"\xa0{name}\xa0{growth}   ")
            )
        saves = f"  saves {megabytes(here['saved_bytes'])}" if here else ""
        waiting = f"  ({len(points)}/{len(self._sizes)} sizes)" * (len(points) < len(self._sizes))
        self._chart.update(
            Text("\n").join([*chart, Text.assemble(picked, saves, (waiting, "dim")), legend])
        )
