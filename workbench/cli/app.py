"""`workbench [RECIPE | MODEL]`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from workbench.errors import UsageError
from workbench.registry import Registry

if TYPE_CHECKING:
    from workbench.tui.work import Work


def open_app(
    target: Annotated[
        str | None, typer.Argument(help="A recipe, a hub name, a model's folder or a run's.")
    ] = None,
    run: Annotated[bool, typer.Option("--run", help="Start the recipe at once.")] = False,
) -> None:
    """Open the terminal app. This is the default command."""
    from workbench.tui.work import Work

    registry = Registry.installed()
    work = Work.open(target, registry) if target else _still_running(registry)
    if not sys.stdin.isatty():
        raise UsageError("The app needs a terminal. Without one, use `workbench run RECIPE`.")
    show(registry, work, run=run)


def show(registry: Registry, work: "Work | None", *, run: bool = False) -> NoReturn:
    from workbench.tui.app import Workbench

    app = Workbench(registry, work, run_at_once=run)
    app.run()
    raise typer.Exit(app.return_code or 0)


def _still_running(registry: Registry) -> "Work | None":
    from workbench.runs import owner
    from workbench.tui.memory import recent_work
    from workbench.tui.work import Work

    for remembered in recent_work():
        if remembered.run and owner.alive(Path(remembered.run)):
            with suppress(UsageError):
                return Work.resume(remembered, registry)
    return None
