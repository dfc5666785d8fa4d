"""`workbench [RECIPE | MODEL]`."""

import sys
from typing import Annotated

import typer

from workbench.errors import UsageError


def open_app(
    target: Annotated[str | None, typer.Argument(help="A recipe, a hub name or a folder.")] = None,
    run: Annotated[bool, typer.Option("--run", help="Start the recipe at once.")] = False,
) -> None:
    """Open the terminal app. This is the default command."""
    from workbench.registry import Registry
    from workbench.tui.app import Workbench
    from workbench.tui.draft import Draft

    registry = Registry.installed()
    draft = Draft.open(target, registry) if target else None
    if not sys.stdin.isatty():
        raise UsageError("The app needs a terminal. Without one, use `workbench run RECIPE`.")
    app = Workbench(registry, draft, run_at_once=run)
    app.run()
    raise typer.Exit(app.return_code or 0)
