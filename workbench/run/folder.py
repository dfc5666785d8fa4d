"""A run's folder: claiming it without harm to anything in it, and reading its events."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from workbench.common.errors import UsageError, WorkbenchError, examples
from workbench.common.files import flush, publish, write_text
from workbench.report.events import Event, FileSaved, Finished, parse_event
from workbench.run import manifest, owner
from workbench.run.manifest import Manifest

MODEL = "model"
RECIPE = "recipe.yaml"
REPORT = "report.json"
SUMMARY = "report.md"
PAGE = "report.html"
EVENTS = "events.jsonl"
LOG = "log.txt"
CONSOLE = ".console"
"""What a run that the app started writes to stderr."""
_RECORDS = (RECIPE, REPORT, SUMMARY, PAGE, LOG, EVENTS)
_RESERVED = (MODEL, *_RECORDS)
_STAGING = ".files.partial"
BODY = f".{MODEL}.body.partial"
REPLACEMENT = ".replacement"


def new_folder(recipe: Path | None, *, create: bool = True) -> Path:
    """An unused folder under `./runs/`. Creating it settles a race between two runs."""
    stem = f"{datetime.now():%Y-%m-%d-%H%M%S}" + (f"-{recipe.stem}" if recipe else "")
    for number in count(1):
        path = Path("runs", stem if number == 1 else f"{stem}-{number}")
        try:
            if create:
                path.mkdir(parents=True)
            if create or not path.exists():
                break
        except FileExistsError:
            continue
        except OSError as error:
            raise WorkbenchError(f"Cannot write to {path}: {error.strerror}.") from None
    return path


class EventReader:
    """Follows a run's events while they are being written."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / EVENTS
        self._offset = 0

    def new_events(self) -> list[Event]:
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._offset)
            lines = list(file)
        events = []
        for line in lines:
            try:
                events += [parse_event(line)] if line.strip() else []
            except ValidationError:
                if line.endswith(b"\n"):
                    raise
                break  # It is still being written.
            self._offset += len(line)
        return events


def check_folder(folder: Path, source: Path, *, force: bool) -> None:
    """Refuses a folder where a run would overwrite the source, a finished run or others' files."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Choose another --out.")
    resolved = folder.resolve()
    source = source.resolve()
    written = _manifest(folder)
    replaced = (resolved / name for name in (MODEL, *written.entries))
    if resolved.is_relative_to(source) or any(map(source.is_relative_to, replaced)):
        raise UsageError(
            f"Saving to {folder} would write to the source model. Choose another --out."
        )
    _refuse_foreign_files(folder, written)
    if not force and _holds_results(folder):
        raise UsageError(f"{folder} holds a finished run. Give --force to replace it.")


@dataclass(frozen=True)
class Claim:
    """A locked run folder, and the way that a run adds files to it."""

    folder: Path
    work: Path
    """Where the run writes: the folder, or a hidden one in it while a finished run is replaced."""

    def stage_file(self, name: str) -> Path:
        """Where a step writes a file until the run has succeeded."""
        (self.work / _STAGING).mkdir(exist_ok=True)
        path = self.work / _STAGING / self.free_name(Path(name).name, self.staged_files())
        path.touch()
        return path

    def stage_model(self, variant: str) -> Path:
        """Where a model is written and verified until the run has succeeded."""
        return self.work / f".{MODEL}-{variant}.partial"

    def free_name(self, name: str, beside: Iterable[Path] = ()) -> str:
        """The name, with a number if it is in use by anything but a run that is being replaced."""
        used = {path.name for path in self.folder.iterdir()}
        if self.work != self.folder:
            used -= set(_owned(self.folder))
        others = (path.name for path in (*beside, *self.work.iterdir()))
        taken = {other.lower() for other in (*used, *_RESERVED, *others)}
        wanted = Path(name)
        choices = (name if n == 1 else f"{wanted.stem}-{n}{wanted.suffix}" for n in count(1))
        return next(choice for choice in choices if choice.lower() not in taken)

    def staged_files(self) -> list[Path]:
        return sorted(self.work.glob(f"{_STAGING}/*"))

    def publish(self, staged: Path, name: str) -> None:
        """Moves a finished file or model to its name, and records it as the run's."""
        if os.path.lexists(self.work / name):
            raise WorkbenchError(f"{self.work / name} appeared during the run. Move it away.")
        Manifest(self.work).record(name, staged)
        publish(staged, self.work / name)

    def write_text(self, name: str, text: str) -> None:
        write_text(staged := self.work / f".{name}.partial", text)
        self.publish(staged, name)


@contextmanager
def claim(folder: Path, source: Path, *, force: bool) -> Iterator[Claim]:
    """Hold the folder for one run. A finished run in it stays until the new one has finished."""
    from filelock import FileLock, Timeout

    check_folder(folder, source, force=True)  # Whether it is finished is known under the lock.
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
        work = folder / REPLACEMENT if _holds_results(folder) else folder
        work.mkdir(exist_ok=True)
        _clear(work)
        try:
            yield Claim(folder, work)
        finally:
            _remove_leftovers(work)
            with suppress(OSError):  # On a full disk, the log stays marked as open.
                flush(work / EVENTS)
                Manifest(work).record(LOG, work / LOG)
        _move_replacement_in(folder)


def _move_replacement_in(folder: Path) -> None:
    """Replaces the folder's run with the finished one that waits in its hidden subfolder."""
    if not _is_finished(work := folder / REPLACEMENT):
        return
    new = _manifest(work)
    if (old := _manifest(folder)).entries != new.entries:  # Otherwise some files may be in already.
        _refuse_foreign_files(folder, old, f" The new run waits in {work}.")
        _clear(folder)
        old.entries = new.entries
        old.save()
    for name in sorted(new.entries, key=lambda name: name == EVENTS):  # They mark it as finished.
        if (work / name).exists() and not (folder / name).is_dir():
            publish(work / name, folder / name)
    shutil.rmtree(work)


def _refuse_foreign_files(folder: Path, written: Manifest, remark: str = "") -> None:
    """Raises if a name that a run replaces holds anything that no run wrote."""
    names = [*_RESERVED, *(name for name in written.entries if name.startswith(f"{MODEL}-"))]
    if RECIPE in written.entries:  # Users edit it to replay a run. `_clear` keeps their version.
        names.remove(RECIPE)
    if not (foreign := [file for name in names for file in written.foreign_files(name)]):
        return
    if not written.entries:
        name = foreign[0].relative_to(folder).parts[0]
        raise UsageError(
            f"{folder} is no run folder, but has its own {name}. Choose another --out."
        )
    raise UsageError(
        f"A run in {folder} would delete what no run wrote, or what has changed since: "
        f"{examples(foreign, str)}. Move that away, or choose another --out.{remark}"
    )


def _events(folder: Path) -> list[Event]:
    with suppress(ValidationError):
        return EventReader(folder).new_events()
    return []


def _is_finished(folder: Path) -> bool:
    return any(isinstance(e, Finished) and e.outcome == "done" for e in _events(folder))


def _holds_results(folder: Path) -> bool:
    """Whether a run finished here, or left a model or a file. Those are only published whole."""
    return _is_finished(folder) or any(name not in _RECORDS for name in _owned(folder))


def _manifest(folder: Path) -> Manifest:
    """Reads the folder's manifest, or derives one from its events if it has none."""
    written = Manifest(folder)
    if not written.exists and (events := _events(folder)):
        names = [Path(event.name).name for event in events if isinstance(event, FileSaved)]
        names += [RECIPE, LOG]
        if isinstance(events[-1], Finished):
            names += [REPORT, SUMMARY, PAGE] + [MODEL] * (events[-1].outcome == "done")
        written.adopt(names, (folder / EVENTS).stat().st_mtime)
        written.entries[EVENTS] = None
    return written


def _owned(folder: Path) -> list[str]:
    """The names that are present, and as a run wrote them."""
    written = _manifest(folder)
    return [name for name in written.entries if (folder / name).exists() and written.owns(name)]


def _clear(folder: Path) -> None:
    """Removes a run's files, and nothing else."""
    _remove_leftovers(folder)
    written = _manifest(folder)
    if RECIPE in written.entries and written.foreign_files(RECIPE):
        _set_aside(folder / RECIPE)
    for path in (folder / name for name in _owned(folder) if name != EVENTS):
        if not written.exists and path.name not in _RECORDS:
            # Without a manifest only dates vouch for these weights, and a copy resets dates.
            _set_aside(path)
        elif path.is_dir():  # Moved first, so that no half-deleted model is left.
            shutil.rmtree(path.rename(folder / f".{MODEL}.old.partial"))
        else:
            path.unlink()
    emptied = Manifest(folder)
    emptied.entries = {EVENTS: None, LOG: None}
    emptied.save()
    (folder / EVENTS).write_bytes(b"")


def _set_aside(path: Path) -> None:
    """Renames `model` to `previous-model`, or to `previous-2-model` if that is taken."""
    prefixes = ("previous" if number == 1 else f"previous-{number}" for number in count(1))
    choices = (path.with_name(f"{prefix}-{path.name}") for prefix in prefixes)
    path.rename(next(choice for choice in choices if not os.path.lexists(choice)))


def _remove_leftovers(folder: Path) -> None:
    """Removes the partial files of a run that was cut short."""
    for leftover in (folder / _STAGING, *folder.glob(f".{MODEL}*.partial")):
        shutil.rmtree(leftover, ignore_errors=True)
    for name in (*_RECORDS, manifest.FILE):
        for leftover in folder.glob(f".*{name}*.partial"):
            leftover.unlink()
