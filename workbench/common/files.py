"""Reads and writes the small text and JSON files of a model or a run."""

import bz2
import errno
import gzip
import json
import lzma
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from pydantic import ConfigDict, RootModel, ValidationInfo, field_validator

from workbench.common.errors import WorkbenchError
from workbench.common.paths import IS_PATH, absolute, base_folder, no_such_path

Json = dict[str, Any]
Stamp = tuple[str, int, int, int, int]
"""A file's path, inode, size, mtime and ctime."""
COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BINARY_SNIFF_CHARACTERS = 4096


def _open(path: Path, errors: str = "strict", newline: str | None = None) -> TextIO:
    opener = COMPRESSED.get(path.suffix.lower(), open)
    file: TextIO = opener(path, "rt", encoding="utf-8-sig", errors=errors, newline=newline)
    return file


@contextmanager
def open_text(path: Path, *, keep_line_ends: bool = False) -> Iterator[TextIO]:
    """Opens UTF-8 text, compressed or not, with or without a BOM and with any line ends."""
    try:
        with _open(path, newline="" if keep_line_ends else None) as file:
            yield file
    except UnicodeDecodeError:
        raise WorkbenchError(_not_utf8(path)) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise WorkbenchError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None


def _not_utf8(path: Path) -> str:
    """Returns the error message for a file that is not UTF-8, with the first bad line."""
    with _open(path, "replace") as file:
        if "\0" in file.read(_BINARY_SNIFF_CHARACTERS):
            return f"{path}: this is binary or UTF-16, not UTF-8 text."
    with _open(path, "replace") as file:
        line = next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)
    return f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8."


def read_text(path: Path) -> str:
    """Returns a file's text, as `open_text` reads it."""
    with open_text(path) as file:
        return file.read()


def stamps(files: Iterable[Path]) -> list[Stamp]:
    """Identifies the present state of files without reading them. A missing one has no stamp."""
    found = []
    for file in files:
        with suppress(OSError):
            stat = file.stat()
            # ctime catches a copy that keeps its old date.
            found.append((str(file), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return found


class TextFile(RootModel[str]):
    """An option that names one small text file."""

    model_config = ConfigDict(frozen=True, json_schema_extra=IS_PATH)

    @field_validator("root")
    @classmethod
    def _resolve(cls, name: str, info: ValidationInfo) -> str:
        path = absolute(name, base_folder(info))
        if not path.is_file():
            raise ValueError(f"{path} is a folder." if path.exists() else no_such_path(path))
        return str(path)

    def read(self) -> str:
        """Returns the file's text."""
        return read_text(Path(self.root))


def read_json(path: Path, *, optional: bool = False) -> Json:
    """Reads a JSON object. A missing `optional` file reads as an empty one."""
    if optional and not path.exists():
        return {}
    content = read_json_value(path)
    if not isinstance(content, dict):
        raise WorkbenchError(f"{path}: expected a JSON object.")
    return content


def read_json_value(path: Path) -> Any:
    """Reads a JSON value of any type. An error names the file and the line."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise WorkbenchError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise WorkbenchError(f"{path}: its JSON is nested too deeply.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, which then replaces `path` atomically."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def publish(source: Path, destination: Path) -> None:
    """Renames a file or a folder once its data is on disk, so a power cut cannot corrupt it."""
    for path in (*source.rglob("*"), source):
        flush(path)
    source.replace(destination)
    flush(destination.parent)


def flush(path: Path) -> None:
    """Waits until a file's data, or a folder's list of names, is on disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network drives lack fsync.
            raise
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    """Writes UTF-8 text atomically, with Unix line ends."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Json) -> None:
    """Writes indented JSON atomically."""
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
