"""Compares two runs side by side: their recipes and their final results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.text import Text
from textual.app import App
from textual.widgets.option_list import Option

from workbench.common.errors import UsageError
from workbench.recipe.document import RecipeDocument
from workbench.report.display.grid import Grid
from workbench.report.display.sections import Section, sections
from workbench.report.display.text import plain
from workbench.report.report import Report
from workbench.run.folder import RECIPE
from workbench.run.follow import Follower, runs_here
from workbench.tui.screens.dialogs import Choose, Reader


async def compare_runs(app: App[Any], current: Follower | None) -> None:
    """Asks for a run to compare with `current`, or for two if that has no results."""
    runs = [current] if current and _has_results(current) else []
    while len(runs) < 2:
        others = [f for f in runs_here() if all(f.absolute() != r.folder.absolute() for r in runs)]
        if not others:
            raise UsageError("There is no other run under ./runs/ to compare with.")
        options = [Option(plain(folder.name), id=str(folder)) for folder in others]
        choice = Choose("Compare with" if runs else "Compare this run", options)
        if (folder := await app.push_screen_wait(choice)) is None:
            return
        runs.append(Follower(Path(folder)))
        if not _has_results(runs[-1]):
            raise UsageError(f"{folder} ended before it had any results.")
    heading = "Two runs at their last stage, each against its own base"
    app.push_screen(Reader(heading, _side_by_side(runs, min(app.size.width, 112) - 5)))


def _has_results(run: Follower) -> bool:
    return any(stage.stats for stage in run.report.stages)


def _side_by_side(runs: list[Follower], width: int) -> Text:
    """Renders the differences between the recipes, then each run's last results."""
    ends = [next(s for s in reversed(run.report.stages) if s.stats) for run in runs]
    recipes = [_settings(run.work / RECIPE) for run in runs]
    shared = [part for part in recipes[0] if part in recipes[1]]
    differences = [_differences(part, [recipe[part] for recipe in recipes]) for part in shared]
    results = sections(Report(outcome="done", stages=ends), full=True, changes=False)
    parts = [*(part for part in differences if part.rows), *results]
    grid = Grid([run.folder.name for run in runs], parts, width, None)
    return Text("\n").join([grid.head(), *(line for part in parts for line, _ in grid.lines(part))])


def _differences(part: str, sides: list[dict[str, str]]) -> Section:
    """Returns a section with the settings of one recipe part that differ between the runs."""
    rows = [
        (key, [plain(side.get(key, "")) for side in sides])
        for key in sides[0] | sides[1]
        if key == "steps" or sides[0].get(key) != sides[1].get(key)
    ]
    return Section(f"{part}: where the recipes differ", rows)


def _settings(path: Path) -> dict[str, dict[str, str]]:
    """Returns a recipe's flattened settings, grouped as "overall" and by step."""
    data = RecipeDocument.read(path).data
    steps = data.pop("steps", None) or []
    names = [step["use"] for step in steps]
    parts = {"overall": {"steps": ", ".join(names)} | dict(_flattened(data, ""))}
    for index, step in enumerate(steps):
        again = names[:index].count(step["use"])
        parts[step["use"] + " again" * again] = dict(_flattened(step.get("with") or {}, ""))
    return parts


def _flattened(data: dict[str, object], prefix: str) -> Iterator[tuple[str, str]]:
    """Yields the dotted key and the text of each value in a nested mapping."""
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            yield f"{prefix}{key}", text
