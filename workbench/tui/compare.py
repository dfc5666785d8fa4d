"""Two runs side by side: how each was made, and what it ended with."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.text import Text
from textual.app import App
from textual.widgets.option_list import Option

from workbench.display.figures import Section, sections
from workbench.display.grid import Grid
from workbench.display.text import plain
from workbench.errors import UsageError
from workbench.recipe.document import RecipeDocument
from workbench.runs.folder import RECIPE
from workbench.runs.follow import Follower, runs_here
from workbench.runs.report import Report
from workbench.tui.dialogs import Choose, Reader


async def compare_runs(app: App[Any], own: Follower | None) -> None:
    """Ask for the other run, and for the first too if the draft has none."""
    runs = [own] if own and _has_figures(own) else []
    while len(runs) < 2:
        others = [f for f in runs_here() if all(f.absolute() != r.folder.absolute() for r in runs)]
        if not others:
            raise UsageError("There is no other run under ./runs/ to compare with.")
        options = [Option(plain(folder.name), id=str(folder)) for folder in others]
        choice = Choose("Compare with" if runs else "Compare this run", options)
        if (folder := await app.push_screen_wait(choice)) is None:
            return
        runs.append(Follower(Path(folder)))
        if not _has_figures(runs[-1]):
            raise UsageError(f"{folder} ended before it had any figures.")
    heading = "Two runs at their last stage, each against its own base"
    app.push_screen(Reader(heading, _side_by_side(runs, min(app.size.width, 112) - 5)))


def _has_figures(run: Follower) -> bool:
    return any(stage.stats for stage in run.report.stages)


def _side_by_side(runs: list[Follower], width: int) -> Text:
    ends = [next(s for s in reversed(run.report.stages) if s.stats) for run in runs]
    recipes = [_settings(run.work / RECIPE) for run in runs]
    rows = [
        (key, [plain(recipe.get(key, "")) for recipe in recipes])
        for key in dict.fromkeys(key for recipe in recipes for key in recipe)
        if key == "steps" or len({recipe.get(key) for recipe in recipes}) > 1
    ]
    figures = sections(Report(outcome="done", stages=ends), full=True, changes=False)
    parts = [Section("where the recipes differ", rows), *figures]
    grid = Grid([run.folder.name for run in runs], parts, width, None)
    return Text("\n").join([grid.head(), *(line for part in parts for line, _ in grid.lines(part))])


def _settings(path: Path) -> dict[str, str]:
    data = RecipeDocument.read(path).data
    steps = data.pop("steps", None) or []
    flat = dict(_flattened(data, ""))
    for number, step in enumerate(steps, 1):
        flat |= _flattened(step.get("with") or {}, f"{number} {step['use']}.")
    return {"steps": ", ".join(step["use"] for step in steps)} | flat


def _flattened(data: dict[str, object], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield (
                f"{prefix}{key}",
                ", ".join(map(str, value)) if isinstance(value, list) else str(value),
            )
