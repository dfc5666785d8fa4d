"""The lists at the side: the recipe, and the installed plugins."""

from pathlib import Path
from typing import Any, ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.widgets.option_list import Option

from workbench.common.files import Json
from workbench.plugin.registry import Registry, summary
from workbench.recipe.schema import is_enabled
from workbench.report.display.text import plain
from workbench.report.report import Report
from workbench.tui.draft import OUTSIDE_FORM, Draft
from workbench.tui.screens.dialogs import Choices

RecipeRow = tuple[str, Any]
"""A row of the recipe: `base`, `eval`, a `step` by index, or a `variant` or `domain` by name."""


class RecipeList(Choices):
    """Lists the recipe's model, steps, variants and domains, with their status in the run."""

    BORDER_TITLE = "Recipe"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "select", "edit")]

    def __init__(self) -> None:
        super().__init__()
        self._rows: dict[RecipeRow, tuple[str, str, str]] = {("base", None): ("", "", "")}

    @property
    def row(self) -> RecipeRow:
        """The highlighted row."""
        return list(self._rows)[min(self.highlighted or 0, len(self._rows) - 1)]

    def highlight_row(self, row: RecipeRow) -> None:
        self.focus().highlighted = list(self._rows).index(row)

    def show(self, draft: Draft, report: Report | None) -> None:
        """Lists the draft. `report` is from a run of exactly this recipe, if there is one."""
        rows: dict[RecipeRow, tuple[str, str, str]] = {
            ("base", None): ("base", Path(draft.model).name, _status(report, 0))
        }
        stage = 0
        for index, step in enumerate(draft.steps):
            stage += is_enabled(step)
            status = _status(report, stage) if is_enabled(step) else "disabled"
            rows["step", index] = (str(step["use"]), _options_line(step.get("with") or {}), status)
        for name, steps in draft.variants.items():
            status = _variant_status(report, str(name))
            rows["variant", name] = (f"├ {name}", ", ".join(steps), status)
        settings = {
            key: value for key, value in draft.evaluation.items() if key not in OUTSIDE_FORM
        }
        sample = "" if draft.domains else "on the built-in sample "
        rows["eval", None] = ("eval", sample + _options_line(settings), "")
        for name, domain in draft.domains.items():
            rows["domain", name] = (f"  {name}", _options_line(domain).removeprefix("text="), "")
        if rows != self._rows:
            self._rows = rows
            self.on_resize()

    def on_resize(self) -> None:
        highlighted = self.highlighted or 0
        self.set_options([_line(*row, self.content_size.width - 1) for row in self._rows.values()])
        self.highlighted = min(highlighted, len(self._rows) - 1)


def _line(name: str, detail: str, status: str, width: int) -> Text:
    style = "dim strike" if status == "disabled" else "bold"
    line = Text.assemble(plain(name, style), " ", plain(detail.replace("\n", " ")))
    line.truncate(max(width - len(status) - bool(status), 8), overflow="ellipsis", pad=True)
    return line.append(f" {status}" * bool(status))


def _options_line(options: Json) -> str:
    """Formats options on one line, shortest first, with paths cut to their last part."""
    listed = {key: value if isinstance(value, list) else [value] for key, value in options.items()}
    shown = (f"{key}={','.join(map(_last_part, values))}" for key, values in listed.items())
    return " ".join(sorted(shown, key=len))


def _last_part(value: object) -> str:
    return Path(value).name if isinstance(value, str) and value[:1] in ("/", "~") else str(value)


def _status(report: Report | None, stage: int) -> str:
    """Returns a stage's short status, such as "cached", "40%" or "waiting"."""
    if report is None:
        return ""
    if stage < len(report.stages) and (done := report.stages[stage]).seconds is not None:
        return "cached" if done.cached else f"done {done.seconds:.0f}s"
    progress = report.progress
    if progress and progress.stage == stage:
        return f"{progress.done / progress.total:.0%}" if progress.total else "running"
    return "waiting" if report.outcome == "running" else ""


def _variant_status(report: Report | None, variant: str) -> str:
    """Returns the status of the variant's first unfinished stage, or else of its last."""
    if report is None:
        return ""
    numbers = [number for number, stage in enumerate(report.stages) if stage.variant == variant]
    unfinished = (number for number in numbers if report.stages[number].seconds is None)
    current = next(unfinished, max(numbers, default=0))
    return _status(report, current) if current else ""


def plugin_options(registry: Registry, *, brief: bool = False) -> list[Option]:
    """Returns a list entry for each installed step, and a disabled one for each broken plugin."""
    width = max(map(len, registry.steps), default=0) + 2
    options = []
    for name, step in registry.steps.items():
        if brief:
            label = plain(name, "bold")
            description = plain(f" {summary(step)}", "not bold dim")
        else:
            label = plain(name.ljust(width), "bold")
            description = plain(summary(step), "not bold")
        options.append(Option(label.append_text(description), id=name))
    broken = (plain(f"{name} is broken\n{reason}") for name, reason in registry.broken.items())
    return options + [Option(text, disabled=True) for text in broken]


class PluginList(Choices):
    """Lists the installed steps. Enter adds one to the recipe."""

    BORDER_TITLE = "Plugins"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "select", "add this")]
