"""`workbench [RECIPE | MODEL]`: opens the terminal app."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from workbench.cli.options import installed_plugins
from workbench.common.errors import UsageError
from workbench.plugin.registry import Registry

if TYPE_CHECKING:
    from workbench.tui.work import Work

_EXIT_HUNG_UP = 129  # 128 + SIGHUP, as shells report it.


def open_app(
    context: typer.Context,
    target: Annotated[
        str | None, typer.Argument(help="A recipe, a hub name, a model's folder or a run's.")
    ] = None,
    run: Annotated[bool, typer.Option("--run", help="Start the recipe at once.")] = False,
) -> None:
    """Open the terminal app. This is the default command."""
    from workbench.tui.work import Work

    registry = installed_plugins(context)
    work = Work.open(target, registry) if target else _running_work(registry)
    if not sys.stdin.isatty():
        raise UsageError("The app needs a terminal. Without one, use `workbench run RECIPE`.")
    show(registry, work, run=run)


def show(registry: Registry, work: "Work | None", *, run: bool = False) -> NoReturn:
    """Runs the app on `work`, or on the start screen if that is None, and then exits."""
    from workbench.tui.app import Workbench

    app = Workbench(registry, work, run_at_once=run)
    Thread(target=_exit_when_terminal_closes, daemon=True).start()
    app.run()
    raise typer.Exit(app.return_code or 0)


def _exit_when_terminal_closes() -> None:
    """Exits the process once stdin is no longer a terminal.

    Under `make`, no SIGHUP arrives, and Textual would spin on the closed terminal forever.
    """
    while sys.__stdin__ and sys.__stdin__.isatty():
        time.sleep(1)
    os._exit(_EXIT_HUNG_UP)  # The draft is saved as it changes, and a run is a separate process.


def _running_work(registry: Registry) -> "Work | None":
    """Returns the most recent work whose run is still in progress, if any."""
    from workbench.run import owner
    from workbench.tui.memory import recent_work
    from workbench.tui.work import Work

    for remembered in recent_work():
        if remembered.run and owner.alive(Path(remembered.run)):
            with suppress(UsageError):
                return Work.resume(remembered, registry)
    return None
