"""The record of what a run wrote into its folder. A later run deletes nothing else."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from workbench.common.errors import WorkbenchError
from workbench.common.files import read_json, write_json

FILE = ".written.json"
_LARGEST_HASHED = 1 << 25
"""A larger file is known by its size and date, since hashing weights takes as long as surgery."""
_COPY_SLACK_SECONDS = 2
_SAVED_MODEL_FILE = re.compile(
    r"(generation_|tokenizer_|.*processor_)?config\.json|token(izer|_map)\.json|README\.md"
    r"|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|chat_template\.(jinja|json)"
    r"|additional_chat_templates/.*\.jinja|tokenization_exact\.py|(LICENSE|NOTICE|USE_).*"
)

Fingerprints = dict[str, str]
"""Of a file, under ".", or of each file in a folder, by its path within."""


class Manifest:
    """Maps each name in a run folder to its fingerprints, or to None while it is appended to."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.entries: dict[str, Fingerprints | None] = {}
        self.exists = False
        with suppress(WorkbenchError):
            written = read_json(folder / FILE)
            self.entries = {Path(name).name: entry for name, entry in written.items()}
            self.exists = True

    def record(self, name: str, content: Path) -> None:
        """Notes that the file or folder at `content` is about to be published as `name`."""
        self.entries[name] = _fingerprints(content)
        self.save()

    def save(self) -> None:
        write_json(self._folder / FILE, self.entries)

    def adopt(self, names: Iterable[str], last_written: float) -> None:
        """Migrates a folder that has no manifest, from the names that its events give."""
        for name in names:
            files = _files(self._folder / name)
            dates = (file.lstat().st_mtime for file in files.values())
            untouched = max(dates, default=0) <= last_written + _COPY_SLACK_SECONDS
            if untouched and all(n == "." or _SAVED_MODEL_FILE.fullmatch(n) for n in files):
                self.entries[name] = _fingerprints(self._folder / name)

    def owns(self, name: str) -> bool:
        return name in self.entries and not self.foreign_files(name)

    def foreign_files(self, name: str) -> list[Path]:
        """The files at or under this name that are not as a run wrote them."""
        if (recorded := self.entries.get(name, {})) is None:
            return []
        present = _fingerprints(self._folder / name)
        return [self._folder / name / n for n in present if present[n] != recorded.get(n)]


def _files(path: Path) -> dict[str, Path]:
    inside = [] if path.is_symlink() else sorted(path.rglob("*"))
    files = (file for file in (path, *inside) if file.is_symlink() or file.is_file())
    return {file.relative_to(path).as_posix(): file for file in files}


def _fingerprints(path: Path) -> Fingerprints:
    return {name: _fingerprint(file) for name, file in _files(path).items()}


def _fingerprint(file: Path) -> str:
    stat = file.lstat()
    if file.is_symlink() or stat.st_size > _LARGEST_HASHED:
        return f"{stat.st_size} bytes at {int(stat.st_mtime)}"
    return hashlib.sha256(file.read_bytes()).hexdigest()
