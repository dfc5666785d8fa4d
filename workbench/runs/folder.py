"""A run's folder: claiming it without harm to anything in it, and reading its events."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from workbench.errors import UsageError, WorkbenchError
from workbench.events import Event, FileSaved, Finished, parse_event
from workbench.runs import owner

MODEL = "model"
RECIPE = "recipe.yaml"
REPORT = "report.json"
SUMMARY = "report.md"
PAGE = "report.html"
EVENTS = "events.jsonl"
LOG = "log.txt"
CONSOLE = ".console"
"""What a run that the app started writes to stderr."""
_OWN = (MODEL, RECIPE, REPORT, SUMMARY, PAGE, LOG, EVENTS)
_STAGING = ".files.partial"
BODY = f".{MODEL}.body.partial"
REPLACEMENT = ".replacement"


def new_folder(recipe: Path | None) -> Path:
    """An unused name under `./runs/`."""
    stem = f"{datetime.now():%Y-%m-%d-%H%M%S}" + (f"-{recipe.stem}" if recipe else "")
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(path for name in names if not (path := Path("runs", name)).exists())


class EventReader:
    """Follows a run's events while they are being written."""

    def __init__(self, folder: Path) -> None:
        self._path, self._offset = folder / EVENTS, 0

    def new_events(self) -> list[Event]:
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._offset)
            whole_lines = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, whole_lines))
        return list(map(parse_event, whole_lines))


def check_folder(folder: Path, source: Path, *, force: bool) -> None:
    """Refuse a folder where a run would overwrite the source, a finished run or others' files."""
    place, source = folder.resolve(), source.resolve()
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Choose another --out.")
    try:
        finished, ours, names = _is_finished(folder), (folder / EVENTS).exists(), _run_files(folder)
    except ValidationError:
        finished, ours, names = False, False, [MODEL]
    if place.is_relative_to(source) or any(source.is_relative_to(place / name) for name in names):
        raise UsageError(
            f"Saving to {folder} would write to the source model. Choose another --out."
        )
    if not ours and (taken := [name for name in _OWN if (folder / name).exists()]):
        raise UsageError(
            f"{folder} is no run folder, but has its own {taken[0]}. Choose another --out."
        )
    if finished and not force:
        raise UsageError(f"{folder} holds a finished run. Give --force to replace it.")


@dataclass(frozen=True)
class Claim:
    folder: Path
    work: Path
    """Where the run writes: the folder, or a hidden one in it while a finished run is replaced."""

    def stage_file(self, name: str) -> Path:
        """Where a step writes a file until the run has succeeded."""
        (self.work / _STAGING).mkdir(exist_ok=True)
        path = self.work / _STAGING / self.free_name(Path(name).name, self.staged_files())
        path.touch()
        return path

    def free_name(self, name: str, beside: Iterable[Path] = ()) -> str:
        """The name, with a number if it is in use by anything but a run that is being replaced."""
        used = {path.name for path in self.folder.iterdir()}
        if self.work != self.folder:
            used -= set(_run_files(self.folder))
        others = (path.name for path in (*beside, *self.work.iterdir()))
        taken, wanted = {one.lower() for one in (*used, *_OWN, *others)}, Path(name)
        choices = (name if n == 1 else f"{wanted.stem}-{n}{wanted.suffix}" for n in count(1))
        return next(one for one in choices if one.lower() not in taken)

    def staged_files(self) -> list[Path]:
        return sorted(self.work.glob(f"{_STAGING}/*"))


@contextmanager
def claim(folder: Path, source: Path, *, force: bool) -> Iterator[Claim]:
    """Hold the folder for one run. A finished run in it stays until the new one has finished."""
    from filelock import FileLock, Timeout

    check_folder(folder, source, force=force)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / owner.LOCK).acquire(timeout=0.5)  # A watcher holds it briefly.
    except Timeout:
        raise UsageError(f"Another run is using {folder}.") from None
    except OSError as error:
        raise WorkbenchError(f"Cannot write to {folder}: {error.strerror}.") from None
    with lock:
        owner.record(folder, os.getpid())
        _move_replacement_in(folder)  # A kill may have cut that short.
        check_folder(folder, source, force=force)
        shutil.rmtree(folder / REPLACEMENT, ignore_errors=True)
        work = folder / REPLACEMENT if _is_finished(folder) else folder
        work.mkdir(exist_ok=True)
        _clear(work)
        try:
            yield Claim(folder, work)
        finally:
            shutil.rmtree(work / _STAGING, ignore_errors=True)
        _move_replacement_in(folder)


def _move_replacement_in(folder: Path) -> None:
    if not _is_finished(work := folder / REPLACEMENT):
        return
    if (folder / EVENTS).stat().st_size:  # Otherwise it is clear, and some files may be in.
        _clear(folder)
    for name in _run_files(work):
        if (work / name).exists():
            (work / name).replace(folder / name)
    shutil.rmtree(work)


def _is_finished(folder: Path) -> bool:
    events = EventReader(folder).new_events()
    return any(isinstance(event, Finished) and event.outcome == "done" for event in events)


def _run_files(folder: Path) -> list[str]:
    """The events come last, since they tell which of the other files are the run's."""
    events = EventReader(folder).new_events()
    return [*(Path(event.name).name for event in events if isinstance(event, FileSaved)), *_OWN]


def _clear(folder: Path) -> None:
    """Remove a run's files, and nothing else. Empty events go on marking the folder as a run's."""
    old = folder / f".{MODEL}.old"
    for leftover in (old, folder / _STAGING, *folder.glob(f".{MODEL}*.partial")):
        shutil.rmtree(leftover, ignore_errors=True)
    unfinished = (path for name in _OWN for path in folder.glob(f".{name}.*.partial"))
    for path in (*unfinished, *(folder / name for name in _run_files(folder) if name != EVENTS)):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path.rename(old))  # Moved first, so that no half-deleted model is left.
        else:
            path.unlink(missing_ok=True)
    (folder / EVENTS).write_bytes(b"")
