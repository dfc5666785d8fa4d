"""The `workbench` commands that the app starts, since it never touches a model itself."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.recipe.document import to_yaml
from workbench.recipe.schema import Recipe
from workbench.runs.events import Finished, Progress
from workbench.runs.folder import EventReader
from workbench.runs.report import Report, fold
from workbench.source import Source

_WORKBENCH = (sys.executable, "-P", "-m", "workbench")
_LAST_LINES = 8


class Run:
    """`workbench run` in a session of its own, so that it outlives a dropped connection."""

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self.folder = folder
        self.report = Report(progress=Progress(label=f"loading {recipe.model.name}"))
        self._events = EventReader(folder)
        self._stopped = False
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as stdin:
            stdin.write(to_yaml(recipe.to_data()).encode())
            stdin.seek(0)
            self._process = subprocess.Popen(
                [*_WORKBENCH, "run", "-", "--out", folder],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self.report.outcome == "running"

    def poll(self) -> bool:
        """Take in what has happened, and say whether anything has."""
        code = self._process.poll()  # Before the events, so that none is missed.
        events = self._events.new_events()
        for event in events:
            self.report = fold(self.report, event)
        if code is not None and self.running:
            self.report = fold(self.report, self._untold_end(code))
        if not self.running:
            self._stderr.close()
        return bool(events) or not self.running

    def stop(self) -> None:
        """Ask the run to stop. Asked again, kill it."""
        (self._process.kill if self._stopped else self._process.terminate)()
        self._stopped = True

    def _untold_end(self, code: int) -> Finished:
        if self._stopped:
            return Finished(outcome="cancelled")
        if code < 0:
            return Finished(outcome="failed", error=f"Killed by signal {-code}. Was memory short?")
        self._stderr.seek(0)
        return Finished(outcome="failed", error=_last_lines(self._stderr.read()))


async def inspect(source: Source) -> Report:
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
