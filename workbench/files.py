"""Reading and writing the small text and JSON files around a model or a run."""

import bz2
import gzip
import json
import lzma
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from pydantic import ConfigDict, RootModel, ValidationInfo, field_validator

from workbench.errors import WorkbenchError
from workbench.paths import IS_PATH, absolute, base_folder, no_such_path

Json = dict[str, Any]
COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def _open(path: Path, errors: str = "strict") -> TextIO:
    opener = COMPRESSED.get(path.suffix.lower(), open)
    file: TextIO = opener(path, "rt", encoding="utf-8-sig", errors=errors)
    return file


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open UTF-8 text, compressed or not, with or without a BOM and with any line ends."""
    try:
        with _open(path) as file:
            yield file
    except UnicodeDecodeError:
        raise WorkbenchError(
            f"{path}:{_first_undecodable_line(path)}: this is not UTF-8 text. "
            "Save the file as UTF-8."
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise WorkbenchError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None


def _first_undecodable_line(path: Path) -> int:
    with _open(path, "replace") as file:
        return next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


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
        return read_text(Path(self.root))


def read_json(path: Path, *, optional: bool = False) -> Json:
    """Read a JSON object. A missing `optional` file reads as an empty one."""
    if optional and not path.exists():
        return {}
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise WorkbenchError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise WorkbenchError(f"{path}: its JSON is nested too deeply.") from None
    if not isinstance(content, dict):
        raise WorkbenchError(f"{path}: expected a JSON object.")
    return content


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which then replaces `path`. A crash leaves the old or the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Json) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
