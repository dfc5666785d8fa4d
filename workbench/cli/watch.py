"""`workbench watch`: follows a run, in the app if there is a terminal."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.options import AsJson, installed_plugins
from workbench.common.errors import UsageError

_POLL_SECONDS = 0.3


def watch(
    context: typer.Context,
    folder: Annotated[
        Path | None, typer.Argument(help="A run folder. Default: the latest.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Follow a run, or reopen a finished one."""
    from workbench.run.follow import Follower

    follower = Follower(folder.expanduser() if folder else _latest())
    if sys.stdin.isatty() and sys.stdout.isatty() and not as_json:
        from workbench.cli.app import show
        from workbench.tui.work import Work

        registry = installed_plugins(context)
        show(registry, Work.of_run(follower, registry))

    from workbench.cli.output import finish_run
    from workbench.report.display.monitor import Monitor

    with Monitor() as monitor:
        while follower.running:
            monitor.show(follower.report, follower.report.progress)
            time.sleep(_POLL_SECONDS)
            follower.poll()
    finish_run(follower.report, follower.folder, as_json=as_json)


def _latest() -> Path:
    """Returns a run in progress, or else the newest. Runs under `./runs/` take priority."""
    from workbench.run import owner
    from workbench.run.follow import is_run, runs_here
    from workbench.tui.memory import recent_work

    from_app = (Path(saved.run) for saved in recent_work() if saved.run)
    runs = [*runs_here(), *filter(is_run, from_app)]
    if not runs:
        raise UsageError("There is no run under ./runs/. Name a run's folder.")
    return next(filter(owner.alive, runs), runs[0])
