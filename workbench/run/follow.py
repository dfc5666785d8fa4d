"""Follows a run by reading its folder alone, so that any process can attach to it."""

import re
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from workbench.common.errors import UsageError
from workbench.report.events import Finished, Progress
from workbench.report.report import Report, fold
from workbench.run import folder as files
from workbench.run import owner

_PROGRESS_LINE = re.compile(r"(.*) ([\d,]+)/([\d,]+)")
_LAST_LINES = 8
_TAIL_BYTES = 1 << 18


def is_run(folder: Path) -> bool:
    """Returns whether the folder holds a run, finished or not."""
    return any((folder / name).exists() for name in (files.EVENTS, files.CONSOLE))


def runs_here() -> list[Path]:
    """Returns the run folders under `./runs/`, newest first."""
    found = filter(is_run, Path("runs").glob("*"))
    return sorted(found, key=lambda folder: -folder.stat().st_mtime_ns)


class Follower:
    """Keeps a report up to date from the events in a run folder."""

    def __init__(self, folder: Path) -> None:
        if not is_run(folder):
            raise UsageError(f"{folder} is not a run folder: it has no {files.EVENTS}.")
        self.folder = folder
        self._stopped = False
        replacement = folder / files.REPLACEMENT
        being_replaced = replacement.exists() and owner.alive(folder)
        self._read_from(replacement if being_replaced else folder)
        self.poll()

    def _read_from(self, work: Path) -> None:
        self.work = work
        self._events = files.EventReader(work)
        self.report = Report()

    @property
    def running(self) -> bool:
        return self.report.outcome == "running"

    def poll(self) -> bool:
        """Reads new events into the report, and returns whether it changed."""
        before = self.report
        alive = self.running and owner.alive(self.folder)  # Before the events, so none is missed.
        if not self.work.exists():  # The replacement run has moved into the folder.
            self._read_from(self.folder)
        try:
            for event in self._events.new_events():
                self.report = fold(self.report, event)
        except ValidationError:
            raise UsageError(f"{self.work / files.EVENTS} is damaged.") from None
        if self.running and not alive:
            self.report = self._report_after_exit()
        elif self.running and not self.report.stages:
            progress = self._startup_progress()
            if progress != before.progress:
                self.report = fold(self.report, progress)
        return self.report is not before

    def stop(self) -> None:
        """Asks the run to stop. A second call kills it."""
        owner.stop(self.folder, kill=self._stopped)
        self._stopped = True

    def log(self) -> list[str]:
        """Returns the log's last lines, and the process's stderr if it died or logged nothing."""
        lines = _tail(self.work / files.LOG)
        if not lines or self.report.outcome == "died":
            lines += _tail(self.folder / files.CONSOLE)[-30:]
        return lines

    def _startup_progress(self) -> Progress:
        """Parses progress from stderr, where a run reports downloads before its first event."""
        line = next(reversed(_tail(self.folder / files.CONSOLE)), "starting")
        if match := _PROGRESS_LINE.fullmatch(line):
            done, total = (int(number.replace(",", "")) for number in match.groups()[1:])
            return Progress(label=match[1], done=done, total=total)
        return Progress(label=line)

    def _report_after_exit(self) -> Report:
        """Returns the final report of a run that exited without a `Finished` event."""
        if self._stopped:
            return fold(self.report, Finished(outcome="cancelled"))
        lines = _tail(self.folder / files.CONSOLE)[-_LAST_LINES:]
        lines = [line for line in lines if not line.startswith(("loading ", "downloading "))]
        if lines and not self.report.stages:
            return fold(self.report, Finished(outcome="failed", error="\n".join(lines)))
        error = (
            "The run died without an error message. "
            "Most often the system killed it for lack of memory."
        )
        return self.report.model_copy(update={"outcome": "died", "error": error, "progress": None})


def _tail(path: Path) -> list[str]:
    """Returns the last lines of a file, or none if it is missing."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return file.read().decode(errors="replace").splitlines()
    return []
