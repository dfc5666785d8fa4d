"""Persists each draft and its last run between starts of the app."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path
from pydantic import BaseModel, ValidationError

from workbench.common.files import write_text
from workbench.tui.draft import RECIPE_SUFFIXES

_MAX_RECENT = 30


class Remembered(BaseModel):
    """The stored state of one draft."""

    target: str
    """What was opened: a recipe's absolute path, or a model."""
    directory: str
    path: str | None
    text: str
    saved_text: str
    run: str | None = None
    ran: str = ""
    """The recipe that `run` was started with, as validated YAML."""

    @property
    def unsaved(self) -> bool:
        return self.text != self.saved_text


def _folder() -> Path:
    return user_state_path("vocab-workbench") / "drafts"


def _file(target: str, directory: str) -> Path:
    """Returns a draft's state file. A recipe file has the same one from every directory."""
    is_file = target.lower().endswith(RECIPE_SUFFIXES) and Path(target).is_absolute()
    name = target if is_file else f"{directory}\0{target}"
    return _folder() / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:24]}.json"


def remember(work: Remembered) -> None:
    """Stores a draft's state, in a folder that only this user can read."""
    _folder().mkdir(parents=True, exist_ok=True, mode=0o700)
    write_text(_file(work.target, work.directory), work.model_dump_json())


def forget(target: str) -> None:
    """Deletes the stored state of a target."""
    _file(target, str(Path.cwd())).unlink(missing_ok=True)


def recall(target: str) -> Remembered | None:
    """Returns the stored state of a target, if any."""
    return _read(_file(target, str(Path.cwd())))


def recent_work() -> list[Remembered]:
    """Returns the recent drafts whose directories still exist, newest first."""
    files = sorted(_folder().glob("*.json"), key=lambda file: -file.stat().st_mtime_ns)
    return [
        work for work in map(_read, files[:_MAX_RECENT]) if work and Path(work.directory).is_dir()
    ]


def _read(file: Path) -> Remembered | None:
    with suppress(OSError, ValidationError):
        return Remembered.model_validate_json(file.read_bytes())
    return None
