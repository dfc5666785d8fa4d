"""Plain text, and the numbered sentences of the Leipzig corpora."""

import csv
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from workbench.common.errors import WorkbenchError
from workbench.common.files import open_text
from workbench.data.discovery import suffix_of

DOCUMENT_CHARACTERS = 2_000
BLOCK_CHARACTERS = 1 << 20
BLOCK_OVERLAP = 256
_NUMBERED = re.compile(r'(\d[\d.E+]*|"\d+")\t([^\t\n]*)\s*')
_LINES_THAT_TELL = 20
_SOURCE_CODE = re.compile(
    r"\.(pyi?|[cm]?[jt]sx?|[ch](pp|xx)?|cc|cu|cs|fs|vb|java|kt|scala|go|rs|swift|rb|php|pl|lua|r|jl"
    r"|hs|dart|sh|bat|cmd|ps1|sql|html?|xml|css|vue|ya?ml|toml|ini)"
)


def first_lines(path: Path) -> list[str]:
    """The lines that are not blank among the first few, which tell the format."""
    with open_text(path) as file:
        return [line for line in islice(_lines(file, path), _LINES_THAT_TELL) if line.strip()]


def are_numbered(lines: list[str]) -> bool:
    # A title or a few odd lines then get a message, and does not turn the numbers into text.
    return sum(map(is_numbered, lines)) >= max(2, len(lines) / 2)


def is_numbered(line: str) -> bool:
    return bool(_NUMBERED.fullmatch(line))


def numbered_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(_lines(file, path), 1):
            before, tab, sentence = line.removesuffix("\n").partition("\t")
            if line.strip() and not is_numbered(before + tab):
                raise WorkbenchError(
                    f"{path}:{number}: most lines have a number and a tab, but this has not."
                )
            # Where a spreadsheet has quoted the number, it has quoted the sentence too.
            quoted = before.startswith('"')
            yield "".join(*csv.reader([sentence], "excel-tab")) if quoted else sentence.rstrip("\t")


def paragraphs(path: Path) -> Iterator[str]:
    """Text without blank lines, such as a sentence a line, is cut at a line's end."""
    with _open(path) as file:
        paragraph = ""
        for line in _lines(file, path):
            if not line.isspace():
                paragraph += line
            if line.isspace() or len(paragraph) >= DOCUMENT_CHARACTERS:
                yield paragraph.rstrip("\r\n")
                paragraph = ""
        yield paragraph.rstrip("\r\n")


def blocks(path: Path) -> Iterator[str]:
    """Yields the file in large blocks of whole lines, with all of its white space.

    Blocks overlap, so that a token which spans a cut is still seen whole.
    """
    with _open(path) as file:
        overlap = ""
        while block := file.read(BLOCK_CHARACTERS) + file.readline(BLOCK_CHARACTERS // 8):
            yield overlap + _checked(block, path)
            overlap = block[len(block.rstrip()) :] if block.endswith("\n") else block
            overlap = overlap[-BLOCK_OVERLAP:]


def is_source_code(path: Path) -> bool:
    return bool(_SOURCE_CODE.fullmatch(suffix_of(path)))


def _open(path: Path) -> AbstractContextManager[TextIO]:
    """A model is given source code as it stands. In prose, CRLF is only how the file was saved."""
    return open_text(path, keep_line_ends=is_source_code(path))


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    """An endless line comes in parts."""
    return (_checked(line, path) for line in iter(partial(file.readline, BLOCK_CHARACTERS), ""))


def _checked(text: str, path: Path) -> str:
    if "\0" in text:
        raise WorkbenchError(f"{path}: this is binary or UTF-16, not UTF-8 text.")
    return text
