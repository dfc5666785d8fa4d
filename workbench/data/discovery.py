"""Finds the files of a corpus in a folder or a glob, and tells text from what lies beside it."""

import glob
import os
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from workbench.common.files import COMPRESSED

_DOCUMENTATION = re.compile(r"(?i)(readme|licen[cs]e|copying|notice)(\.(md|txt|rst))?")
_MEDIA_AND_BINARIES = re.compile(
    r"\.(png|jpe?g|gif|webp|bmp|tiff?|ico|svg|heic|mp[34]|wav|flac|ogg|mov|avi|webm|ttf|otf|woff2?"
    r"|pyc|so|dll|exe|o|class|jar|db|safetensors|gguf|bin|pth?|onnx|model|np[yz]|pkl)"
)
# These may hold text, so leaving them out would lose a part of the corpus.
_UNSUPPORTED = re.compile(r"\.(arrow|zst|zip|tar|tgz|7z|pdf|xlsx?|docx?|odt|epub)")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LARGEST_LFS_POINTER = 1024


class Found(NamedTuple):
    path: Path
    skipped: str | None = None
    """Why it is no part of the corpus, such as "documentation"."""


def suffix_of(file: Path) -> str:
    """The suffix in lower case, without that of a compression: `.jsonl` for `a.JSONL.gz`."""
    return (Path(file.stem) if file.suffix.lower() in COMPRESSED else file).suffix.lower()


def scan(place: str) -> Iterator[Found]:
    """Yields the files of a path or a glob. A file that is named outright is never skipped."""
    path = Path(place)
    if path.is_dir():
        yield from _walk(path, {path.resolve()})
    elif os.path.lexists(path):
        yield Found(path)
    else:
        yield from _expand(path)


def unreadable(file: Path) -> str | None:
    """Says why a file of the corpus cannot be read, if that shows without parsing it."""
    if not file.exists():
        return f"{file} is a link to {file.readlink()}, which does not exist."
    suffix = suffix_of(file)
    if _UNSUPPORTED.fullmatch(suffix) or _MEDIA_AND_BINARIES.fullmatch(suffix):
        return f"{file} is a {suffix} file. Give text, JSON, CSV or Parquet."
    if not (file.is_file() and os.access(file, os.R_OK)):
        return f"{file} is not a file that can be read."
    if file.stat().st_size <= _LARGEST_LFS_POINTER and file.read_bytes().startswith(_LFS_POINTER):
        return f"{file} is a Git LFS pointer, not the data. Run `git lfs pull`."
    return None


def _expand(pattern: Path) -> Iterator[Found]:
    fixed_parts = len(list(takewhile(lambda part: glob.escape(part) == part, pattern.parts)))
    wants_documentation = bool(_DOCUMENTATION.match(pattern.name))
    visited: set[Path] = set()
    for match in map(Path, glob.iglob(str(pattern), recursive=True)):  # noqa: PTH207
        expanded = [folder for folder in match.parents if len(folder.parts) > fixed_parts]
        if run := next(filter(_is_run_folder, expanded), None):
            yield Found(run, "a run folder")
        elif wants_documentation and not match.is_dir():
            yield Found(match)
        else:
            yield from _visit(match, visited)


def _walk(folder: Path, visited: set[Path]) -> Iterator[Found]:
    for path in folder.iterdir():
        if not path.name.startswith("."):
            yield from _visit(path, visited)


def _visit(path: Path, visited: set[Path]) -> Iterator[Found]:
    """`visited` holds resolved folders, so that a link in a circle ends."""
    if not path.is_dir():
        yield Found(path, _why_skipped(path))
    elif _is_run_folder(path):
        yield Found(path, "a run folder")
    elif path.resolve() not in visited and os.access(path, os.R_OK):
        visited.add(path.resolve())
        yield from _walk(path, visited)
    elif path.resolve() not in visited:
        yield Found(path, "no permission")


def _why_skipped(file: Path) -> str | None:
    if _DOCUMENTATION.fullmatch(file.name):
        return "documentation"
    return "not text" if _MEDIA_AND_BINARIES.fullmatch(suffix_of(file)) else None


def _is_run_folder(folder: Path) -> bool:
    def has(*names: str) -> bool:
        return any(os.path.lexists(folder / name) for name in names)

    return has(".console") or (has("events.jsonl") and has(".lock", "recipe.yaml"))
