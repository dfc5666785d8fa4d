"""A run's folder: claiming it without harm to anything in it, and reading its events."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from workbench.errors import UsageError
from workbench.runs.events import Event, Finished, parse_event

MODEL = "model"
RECIPE = "recipe.yaml"
REPORT = "report.json"
SUMMARY = "report.md"
EVENTS = "events.jsonl"
LOG = "log.txt"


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
    if place.is_relative_to(source) or source.is_relative_to(place / MODEL):
        raise UsageError(
            f"Saving to {folder} would write to the source model. Choose another --out."
        )
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Choose another --out.")
    try:
        events = EventReader(folder).new_events()
        ours = (folder / EVENTS).exists()
    except ValidationError:
        events, ours = [], False
    names = (MODEL, RECIPE, REPORT, SUMMARY, EVENTS, LOG)
    if not ours and (taken := [name for name in names if (folder / name).exists()]):
        raise UsageError(
            f"{folder} is no run folder, but has its own {taken[0]}. Choose another --out."
        )
    if not force and any(isinstance(e, Finished) and e.outcome == "done" for e in events):
        raise UsageError(f"{folder} holds a finished run. Give --force to replace it.")


@contextmanager
def claim(folder: Path, source: Path, *, force: bool) -> Iterator[None]:
    """Hold the folder for one run, cleared of an earlier run's files and of nothing else."""
    from filelock import FileLock, Timeout

    check_folder(folder, source, force=force)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UsageError(f"Another run is using {folder}.") from None
    with lock:
        (folder / EVENTS).write_bytes(b"")
        for name in (RECIPE, REPORT, SUMMARY, LOG):
            (folder / name).unlink(missing_ok=True)
        old = folder / f".{MODEL}.old"
        if (folder / MODEL).is_symlink():
            (folder / MODEL).unlink()
        shutil.rmtree(old, ignore_errors=True)
        if (folder / MODEL).exists():  # Moved first, so that no half-deleted model is left.
            shutil.rmtree((folder / MODEL).rename(old))
        yield
