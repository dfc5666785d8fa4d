"""Following a run from outside, through its folder alone. So any process can pick it up."""

import re
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from workbench.common.errors import UsageError
from workbench.report.events import Finished, Progress
from workbench.report.report import Report, fold
from workbench.run import folder as files
from workbench.run import owner

_COUNTED = re.compile(r"(.*) ([\d,]+)/([\d,]+)")
_LAST_LINES = 8
_TAIL_BYTES = 1 << 18


def is_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in (files.EVENTS, files.CONSOLE))


def runs_here() -> list[Path]:
    """The runs under `./runs/`, newest first."""
    found = filter(is_run, Path("runs").glob("*"))
    return sorted(found, key=lambda folder: -folder.stat().st_mtime_ns)


class Follower:
    def __init__(self, folder: Path) -> None:
        if not is_run(folder):
            raise UsageError(f"{folder} is not a run folder: it has no {files.EVENTS}.")
        self.folder = folder
        self._stopped = False
        replacement = folder / files.REPLACEMENT
        self._read_from(replacement if replacement.exists() and owner.alive(folder) else folder)
        self.poll()

    def _read_from(self, work: Path) -> None:
        self.work = work
        self._events = files.EventReader(work)
        self.report = Report()

    @property
    def running(self) -> bool:
        return self.report.outcome == "running"

    def poll(self) -> bool:
        """Take in what has happened, and say whether anything has."""
        before = self.report
        alive = self.running and owner.alive(self.folder)  # Before the events, so none is missed.
        if not self.work.exists():  # A replacement has moved in.
            self._read_from(self.folder)
        try:
            for event in self._events.new_events():
                self.report = fold(self.report, event)
        except ValidationError:
            raise UsageError(f"{self.work / files.EVENTS} is damaged.") from None
        if self.running and not alive:
            self.report = self._untold_end()
        elif (
            self.running and not self.report.stages and (start := self._start()) != before.progress
        ):
            self.report = fold(self.report, start)
        return self.report is not before

    def stop(self) -> None:
        """Ask the run to stop. Asked again, kill it."""
        owner.stop(self.folder, kill=self._stopped)
        self._stopped = True

    def log(self) -> list[str]:
        """The end of the log. After a death, the process's own last words follow it."""
        lines = _tail(self.work / files.LOG)
        if not lines or self.report.outcome == "died":
            lines += _tail(self.folder / files.CONSOLE)[-30:]
        return lines

    def _start(self) -> Progress:
        """Until its first event, a run tells of its downloads only on its console."""
        line = next(reversed(_tail(self.folder / files.CONSOLE)), "starting")
        if counted := _COUNTED.fullmatch(line):
            done, total = (int(number.replace(",", "")) for number in counted.groups()[1:])
            return Progress(label=counted[1], done=done, total=total)
        return Progress(label=line)

    def _untold_end(self) -> Report:
        if self._stopped:
            return fold(self.report, Finished(outcome="cancelled"))
        said = _tail(self.folder / files.CONSOLE)[-_LAST_LINES:]
        said = [line for line in said if not line.startswith(("loading ", "downloading "))]
        if said and not self.report.stages:
            return fold(self.report, Finished(outcome="failed", error="\n".join(said)))
        error = "The run died without a word. Most often the system killed it for lack of memory."
        return self.report.model_copy(update={"outcome": "died", "error": error, "progress": None})


def _tail(path: Path) -> list[str]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return file.read().decode(errors="replace").splitlines()
    return []
