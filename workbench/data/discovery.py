"""Finds the files of a corpus in a folder or a glob, and skips documentation and binaries."""

import glob
import os
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from workbench.common.errors import WorkbenchError
from workbench.common.files import COMPRESSED, open_text

_DOCUMENTATION = re.compile(
    # Only capitals take an addition, as in README_pl.md: license_1.txt may be a part of the corpus.
    r"((README|LICEN[CS]E|COPYING)([-_][\w-]+(\.\d+)*|\.[a-z]{2}(?=\.))?"
    r"|(?i:readme|licen[cs]e|copying|notice)|SOURCES|CHANGELOG|CITATION|AUTHORS"
    r"|(MD5|SHA\d+)SUMS?)(?i:\.(md|txt|rst|html?|cff))?"
)
_DOWNLOAD_SCRIPT = re.compile(r"(download|fetch|prepare)([-_](data|dataset|corpus))?\.(sh|py)")
_MEDIA_AND_BINARIES = re.compile(
    r"\.(png|jpe?g|gif|webp|bmp|tiff?|ico|svg|heic|mp[34]|wav|flac|ogg|mov|avi|webm|ttf|otf|woff2?"
    r"|pyc|so|dll|exe|o|class|jar|db|safetensors|gguf|bin|pth?|onnx|model|np[yz]|pkl)"
)
_ALSO_LANGUAGE_CODES = (".so", ".pt")
# These may hold text, so leaving them out would lose a part of the corpus.
_UNSUPPORTED = re.compile(r"\.(arrow|zst|zip|tar|tgz|7z|pdf|xlsx?|docx?|odt|epub)")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LARGEST_LFS_POINTER = 1024


class Found(NamedTuple):
    """A file or folder that a scan came upon."""

    path: Path
    skipped: str | None = None
    """Why it is no part of the corpus, such as "documentation"."""


def suffix_of(file: Path) -> str:
    """Returns the suffix in lower case, without that of compression: `.jsonl` for `a.JSONL.gz`."""
    return (Path(file.stem) if file.suffix.lower() in COMPRESSED else file).suffix.lower()


def scan(location: str) -> Iterator[Found]:
    """Yields the files of a path or a glob. A file that is named outright is never skipped."""
    path = Path(location)
    if path.is_dir():
        yield from _walk(path, {path.resolve()})
    elif os.path.lexists(path):
        yield Found(path)
    else:
        yield from _expand(path)


def unreadable(file: Path) -> str | None:
    """Returns why a file of the corpus cannot be read, if that shows without parsing it."""
    if not file.exists():
        return f"{file} is a link to {file.readlink()}, which does not exist."
    suffix = suffix_of(file)
    if _UNSUPPORTED.fullmatch(suffix) or _is_binary(file):
        return f"{file} is a {suffix} file. Give text, JSON, CSV or Parquet."
    if not (file.is_file() and os.access(file, os.R_OK)):
        return f"{file} is not a file that can be read."
    if file.stat().st_size <= _LARGEST_LFS_POINTER and file.read_bytes().startswith(_LFS_POINTER):
        return f"{file} is a Git LFS pointer, not the data. Run `git lfs pull`."
    return None


def _expand(pattern: Path) -> Iterator[Found]:
    """Yields the files of a glob. One such as `README*` asks for documentation, and gets it."""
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
    """Yields a file, or a folder's files. `visited` holds resolved folders, to stop link cycles."""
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
    if _DOWNLOAD_SCRIPT.fullmatch(file.name) and not _is_among_code(file):
        return "a download script"
    return "not text" if _is_binary(file) else None


def _is_among_code(script: Path) -> bool:
    """Returns whether a script's folder holds other code in its language, as a code corpus does."""
    siblings = script.parent.glob(f"*{script.suffix}")
    return any(not _DOWNLOAD_SCRIPT.fullmatch(sibling.name) for sibling in siblings)


def _is_binary(file: Path) -> bool:
    """Returns whether a file is media or a binary, by its suffix.

    The content decides for `.so` and `.pt`, which also name Somali and Portuguese text.
    """
    suffix = suffix_of(file)
    if suffix not in _ALSO_LANGUAGE_CODES or not file.is_file():
        return bool(_MEDIA_AND_BINARIES.fullmatch(suffix))
    try:
        with open_text(file) as opened:
            start = opened.read(_LARGEST_LFS_POINTER)
    except WorkbenchError:
        return True
    return "\0" in start or start.encode().startswith(_LFS_POINTER)


def _is_run_folder(folder: Path) -> bool:
    """Returns whether a folder is the output of a run."""

    def has(*names: str) -> bool:
        return any(os.path.lexists(folder / name) for name in names)

    return has(".console") or (has("events.jsonl") and has(".lock", "recipe.yaml"))
