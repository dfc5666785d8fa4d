"""Plain text, and the numbered sentences of the Leipzig corpora."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from workbench.errors import WorkbenchError
from workbench.files import open_text

DOCUMENT_CHARACTERS = 2_000
BLOCK_CHARACTERS = 1 << 20
BLOCK_OVERLAP = 256
_NUMBERED = re.compile(r"\d+\t[^\t\n]*\s*")
_LINES_THAT_TELL = 20


def has_numbered_lines(path: Path) -> bool:
    with open_text(path) as file:
        lines = [line for line in islice(_lines(file, path), _LINES_THAT_TELL) if line.strip()]
    # A title or one odd line then gets a message, and does not turn the numbers into text.
    return sum(bool(_NUMBERED.fullmatch(line)) for line in lines) > max(1, 0.7 * len(lines))


def numbered_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(_lines(file, path), 1):
            before, tab, sentence = line.removesuffix("\n").partition("\t")
            if line.strip() and not (tab and before.isdecimal()):
                raise WorkbenchError(
                    f"{path}:{number}: most lines have a number and a tab, but this has not."
                )
            yield sentence.rstrip("\t")


def paragraphs(path: Path) -> Iterator[str]:
    """Text without blank lines, such as a sentence a line, is cut at a line's end."""
    with open_text(path) as file:
        paragraph = ""
        for line in _lines(file, path):
            if not line.isspace():
                paragraph += line
            if line.isspace() or len(paragraph) >= DOCUMENT_CHARACTERS:
                yield paragraph.removesuffix("\n")
                paragraph = ""
        yield paragraph.removesuffix("\n")


def blocks(path: Path) -> Iterator[str]:
    """Blocks overlap, so that a token which spans a cut is still seen whole."""
    with open_text(path) as file:
        overlap = ""
        while block := file.read(BLOCK_CHARACTERS):
            yield overlap + _checked(block, path)
            overlap = block[-BLOCK_OVERLAP:]


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    """An endless line comes in parts."""
    return (_checked(line, path) for line in iter(partial(file.readline, BLOCK_CHARACTERS), ""))


def _checked(text: str, path: Path) -> str:
    if "\0" in text:
        raise WorkbenchError(f"{path}: this is binary or UTF-16, not UTF-8 text.")
    return text
