"""The panes of the main screen. They show what they are given, and decide nothing."""

from pathlib import Path
from typing import Any, ClassVar

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from workbench.display.table import results_table
from workbench.display.text import plain
from workbench.registry import Registry
from workbench.runs.report import Report


class Choices(OptionList):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "cursor_down", show=False),
        Binding("k", "cursor_up", show=False),
    ]


class StepList(Choices):
    """A row for each stage: the base model, and then the steps."""

    BORDER_TITLE = "Recipe"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "select", "edit")]

    def show(self, model: str, steps: list[dict[str, Any]], report: Report | None) -> None:
        """`report` is that of a run of exactly these steps, if there is one."""
        highlighted = self.highlighted or 0
        details = [Path(model).name, *map(_options_line, steps)]
        names = ["base", *(step["use"] for step in steps)]
        rows = []
        for stage, (name, detail) in enumerate(zip(names, details, strict=True)):
            row = Table.grid(expand=True)
            row.add_column(ratio=1, no_wrap=True)
            row.add_row(
                plain(name, "bold").append_text(plain(f" {detail}", "not bold")),
                _status(report, stage),
            )
            rows.append(row)
        self.set_options(rows)
        self.highlighted = min(highlighted, len(steps))


def _options_line(step: dict[str, Any]) -> str:
    options = sorted((step.get("with") or {}).items(), key=lambda item: len(str(item[1])))
    return " ".join(
        f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for key, value in options
    )


def _status(report: Report | None, stage: int) -> Text:
    if report is None:
        return Text()
    if report.stages and (seconds := report.stages[stage].seconds) is not None:
        return Text(f" done {seconds:.0f}s")
    progress = report.progress
    if progress and progress.stage == stage:
        return Text(
            f" {progress.done / progress.total:.0%}" if progress.total else " running", "bold"
        )
    return Text(" waiting" if report.outcome == "running" else "")


def plugin_options(registry: Registry) -> list[Option]:
    options = [
        Option(plain(name, "bold").append_text(plain(f"\n{step.summary()}", "not bold")), id=name)
        for name, step in registry.steps.items()
    ]
    broken = (plain(f"{name} is broken\n{reason}") for name, reason in registry.broken.items())
    return options + [Option(text, disabled=True) for text in broken]


class PluginList(Choices):
    BORDER_TITLE = "Plugins"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "select", "add this")]


class Results(VerticalScroll):
    BORDER_TITLE = "Results"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down", show=False),
        Binding("k", "scroll_up", show=False),
    ]

    def compose(self) -> ComposeResult:
        yield Static()

    def show(self, report: Report, problem: str | None) -> None:
        parts: list[RenderableType] = [plain(f"{problem}\n", "bold red")] if problem else []
        if report.stages:
            parts.append(results_table(report, full=True))
        self.query_one(Static).update(Group(*parts))
