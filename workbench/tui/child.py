"""Starts `workbench` commands as child processes, since the app never loads a model itself."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from threading import Thread

import psutil

from workbench.common.errors import WorkbenchError
from workbench.common.source import Source
from workbench.plugin.registry import Registry
from workbench.report.report import Report
from workbench.run import owner
from workbench.run.folder import CONSOLE
from workbench.run.follow import Follower

_WORKBENCH = (sys.executable, "-P", "-m", "workbench")
_LAST_LINES = 8
_NICENESS = 5


def start_run(recipe: str, folder: Path, registry: Registry) -> Follower:
    """Starts `workbench run` detached from the terminal, so it survives a dropped connection."""
    with tempfile.TemporaryFile() as stdin, (folder / CONSOLE).open("wb") as console:
        stdin.write(recipe.encode())
        stdin.seek(0)
        process = subprocess.Popen(
            [*_WORKBENCH, "run", "-", "--out", folder],
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=console,
            env=os.environ | registry.child_variables,
            start_new_session=True,
        )
    owner.record(folder, process.pid)
    child = psutil.Process(process.pid)
    child.nice(max(child.nice(), _NICENESS))  # Keeps the app responsive.
    Thread(target=process.wait, daemon=True).start()
    return Follower(folder)


async def inspect(source: Source) -> Report:
    """Runs `workbench inspect` on the model, and returns its report."""
    process = await asyncio.create_subprocess_exec(
        *_WORKBENCH,
        *("inspect", source.root, "--json"),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        out, errors = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise WorkbenchError(_last_lines(errors))
    return Report.model_validate_json(out)


def _last_lines(output: bytes) -> str:
    return "\n".join(output.decode(errors="replace").splitlines()[-_LAST_LINES:])
