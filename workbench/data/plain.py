"""Reads plain text, source code, and the numbered sentences of the Leipzig corpora."""

import csv
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Self, TextIO

from workbench.common.errors import WorkbenchError
from workbench.common.files import open_text
from workbench.data.discovery import suffix_of

# These sizes were chosen by hand.
DOCUMENT_CHARACTERS = 2_000
BLOCK_CHARACTERS = 1 << 20
BLOCK_OVERLAP = 256
_SHORT_FILE_CHARACTERS = 32_000
_LINES_TO_DETECT_FORMAT = 20

_NUMBERED = re.compile(r'(\d[\d.E+]*|"\d+")\t([^\t\n]*)\s*')
_SOURCE_CODE = re.compile(
    r"\.(pyi?|[cm]?[jt]sx?|[ch](pp|xx)?|cc|cu|cs|fs|vb|java|kt|scala|go|rs|swift|rb|php|pl|lua|r|jl"
    r"|hs|dart|sh|bat|cmd|ps1|sql|html?|xml|css|vue|ya?ml|toml|ini)"
)
_ALSO_LANGUAGE_CODES = (".pl", ".cs")
_FIRST_LINE_OF_CODE = re.compile(
    r"\s*(#|//|/\*|%|:-|=\w|\[assembly|(use|using|package|namespace|public|internal|class) )"
)


class Paragraph(str):
    """A paragraph of a short file. For `min_documents`, the whole file is one document."""

    file_hash: int

    def __new__(cls, text: str, file_hash: int = 0) -> Self:
        paragraph = super().__new__(cls, text)
        paragraph.file_hash = file_hash
        return paragraph


def first_lines(path: Path) -> list[str]:
    """Returns the non-blank lines among the first few, from which the format is detected."""
    with open_text(path) as file:
        return [
            line for line in islice(_lines(file, path), _LINES_TO_DETECT_FORMAT) if line.strip()
        ]


def are_numbered(lines: list[str]) -> bool:
    """Returns whether most of the lines are a number, a tab and a sentence."""
    # A title or a few odd lines then cause an error, and do not turn the numbers into text.
    return sum(map(is_numbered, lines)) >= max(2, len(lines) / 2)


def is_numbered(line: str) -> bool:
    """Returns whether a line is a number, a tab and a sentence."""
    return bool(_NUMBERED.fullmatch(line))


def numbered_lines(path: Path) -> Iterator[str]:
    """Yields the sentence of each line, without its number."""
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
    """Yields a file's paragraphs. A long one, such as a sentence a line, is cut at line ends."""
    with _open(path) as file:
        paragraph = ""
        for line in _lines(file, path):
            if not line.isspace():
                paragraph += line
            if line.isspace() or len(paragraph) >= DOCUMENT_CHARACTERS:
                yield paragraph.rstrip("\r\n")
                paragraph = ""
        yield paragraph.rstrip("\r\n")


def paragraphs_by_file(path: Path) -> Iterator[str]:
    """Like `paragraphs`, but marks those of a short file, such as a letter, as one document."""
    remaining = paragraphs(path)
    start = []
    size = 0
    for paragraph in filter(None, remaining):
        start.append(paragraph)
        size += len(paragraph)
        if size > _SHORT_FILE_CHARACTERS:
            yield from chain(start, remaining)
            return
    file_hash = hash(tuple(start))
    for paragraph in start:
        yield Paragraph(paragraph, file_hash)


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
    """Returns whether a file is source code, by its suffix.

    The first lines decide between Perl and Polish (`.pl`), and between C# and Czech (`.cs`).
    """
    suffix = suffix_of(path)
    if suffix not in _ALSO_LANGUAGE_CODES:
        return bool(_SOURCE_CODE.fullmatch(suffix))
    lines = first_lines(path)
    statements = sum(line.rstrip().endswith((";", "{", "}")) for line in lines)
    return 4 * statements >= len(lines) or bool(_FIRST_LINE_OF_CODE.match(lines[0]))


def _open(path: Path) -> AbstractContextManager[TextIO]:
    """Opens a file, keeping CRLF only in source code, which a model is given as it stands."""
    return open_text(path, keep_line_ends=is_source_code(path))


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    """Yields a file's lines, and a very long line in parts."""
    return (_checked(line, path) for line in iter(partial(file.readline, BLOCK_CHARACTERS), ""))


def _checked(text: str, path: Path) -> str:
    """Returns the text, or raises an error if it shows that the file is binary."""
    if "\0" in text:
        raise WorkbenchError(f"{path}: this is binary or UTF-16, not UTF-8 text.")
    return text
