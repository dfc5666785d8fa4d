"""The dialog for choosing a step's size on a curve of token growth against vocabulary size."""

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
# The y axis ends here, or a little above the selected point. The smallest sizes multiply the token
# count, and would flatten the useful part of the curve. Chosen by hand.
_MIN_CEILING = 0.25


class SizePicker(Dialog[int]):
    """Plots the size curve as its points arrive, and returns the chosen size."""

    DEFAULT_CLASSES = "wide"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(-1)", "smaller"),
        Binding("right,l", "move(1)", "larger"),
        Binding("enter", "accept", "use this size"),
    ]

    def __init__(self, recipe: str, size: int | None, helper: Helper) -> None:
        super().__init__("More tokens in each domain, by the vocabulary's size")
        self._recipe = recipe
        self._initial_size = size
        self._helper = helper
        self._sizes: list[int] = []
        self._points: dict[int, Any] = {}
        self._cursor = 0
        self._chart = Static("Reading the model…")

    def body(self) -> ComposeResult:
        yield self._chart

    @work
    async def on_mount(self) -> None:
        try:
            async for message in self._helper.stream("sizes.curve", recipe=self._recipe):
                if "progress" in message:
                    progress = Progress(**message["progress"] | {"stage": None})
                    self._chart.update(progress_line(Report(progress=progress)))
                elif sizes := message.get("sizes"):
                    wanted = self._initial_size or sizes[len(sizes) // 2]
                    self._sizes = sizes
                    self._cursor = sizes.index(min(sizes, key=lambda s: abs(s - wanted)))
                else:
                    self._points[message["point"]["size"]] = message["point"]
                    self._draw()
        except WorkbenchError as error:
            self._chart.update(plain(error, "red"))

    async def on_unmount(self) -> None:
        await self._helper.close()

    def action_move(self, by: int) -> None:
        if self._points:
            self._cursor = max(0, min(self._cursor + by, len(self._sizes) - 1))
            self._draw()

    def action_accept(self) -> None:
        if self._points:
            self.dismiss(self._sizes[self._cursor])

    def _draw(self) -> None:
        size = self._sizes[self._cursor]
        points = sorted(self._points.items())
        selected = self._points.get(size)
        names = list(points[0][1]["growth"])
        marks = dict(zip(names, cycle(_MARKS)))
        styles = dict(zip(marks.values(), cycle(_COLOURS)))
        series = {marks[name]: [(x, p["growth"][name]) for x, p in points] for name in names}
        selected_growth = max(selected["growth"].values()) if selected else 0
        ceiling = max(_MIN_CEILING, 1.3 * selected_growth)
        height = max(5, min(self.app.size.height - 10 - len(names) // 3, 24))
        span = (self._sizes[0], self._sizes[-1])
        chart = line_chart(
            series, self._chart.size.width, height, "{:+.0%}".format, styles, ceiling, span, size
        )
        picked = Text(f"size {size:,}", "bold reverse")
        legend = Text()
        for name in names:
            growth = f"{selected['growth'][name]:+.1%}" if selected else "…"
            legend.append(marks[name], styles[marks[name]]).append_text(
                plain(f"\xa0{name}\xa0{growth}   ")
            )
        saves = f"  saves {megabytes(selected['saved_bytes'])}" if selected else ""
        waiting = ""
        if len(points) < len(self._sizes):
            waiting = f"  ({len(points)}/{len(self._sizes)} sizes)"
        self._chart.update(
            Text("\n").join([*chart, Text.assemble(picked, saves, (waiting, "dim")), legend])
        )
