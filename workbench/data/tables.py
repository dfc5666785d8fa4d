"""Reads a column of a CSV or TSV file, as spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from workbench.common.errors import WorkbenchError
from workbench.common.files import open_text
from workbench.data.records import LONGEST_RECORD, bounded_lines, find_field, no_field

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_LINES_ABOVE_HEADER = 20
_COLUMN_NAME = re.compile(r"[^\W\d][\w .-]*")


def column(path: Path, wanted: str) -> Iterator[str]:
    """Yields each row's cell in the `wanted` column, or in `text` if that is empty."""
    csv.field_size_limit(LONGEST_RECORD)
    with open_text(path) as file:
        lines = bounded_lines(file, path)
        first = list(islice(lines, _LINES_ABOVE_HEADER))
        above, separator, header, index = _find_header(first, path, wanted)
        # Where the header has a space after each separator, so have the rows.
        spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
        rest = chain(first[above + 1 :], lines)
        rows = csv.reader(rest, delimiter=separator, strict=True, skipinitialspace=spaced)
        while True:
            where = f"{path}:{above + rows.line_num + 2}"
            try:
                row = next(rows, None)
            except csv.Error as error:
                raise WorkbenchError(
                    f"{where}: its quotes do not pair up ({error}). "
                    "A field that starts with a quote must end with one, and double those within."
                ) from None
            if row is None:
                return
            if separator == "\t" and any(_swallowed_rows(cell, len(header)) for cell in row):
                raise WorkbenchError(
                    f"{where}: a quotation mark here takes in the next rows. "
                    "Put such a field in quotes, and double those within."
                )
            if any(row[len(header) :]):
                raise WorkbenchError(
                    f"{where}: {len(row)} fields, but the header has {len(header)}. "
                    f"Put text that holds {separator!r} in double quotes."
                )
            if len(row) <= index and any(map(str.strip, row)):
                raise WorkbenchError(f"{where}: this row ends before the column '{header[index]}'.")
            yield row[index] if len(row) > index and row != header else ""


def _swallowed_rows(cell: str, width: int) -> bool:
    """Returns whether a quoted cell has taken in the rows after it.

    Many TSV files quote nothing, so a quotation mark in them is only text.
    """
    later = cell.split("\n")[1:]
    return bool(later) and all(line.count("\t") == width - 1 for line in later)


def _find_header(lines: list[str], path: Path, wanted: str) -> tuple[int, str, list[str], int]:
    """Finds the first line that names the column.

    Returns the line's index, its separator, its cells, and the index of the column.
    """
    # The likeliest header so far, as its index and its names, for the error message.
    widest: tuple[int, list[str]] = (0, [])
    for number, line in enumerate(lines):
        splits = [(s, next(csv.reader([line], delimiter=s), [])) for s in _SEPARATORS]
        for separator, cells in sorted(splits, key=lambda split: -len(split[1])):
            names = [cell.strip().strip('"') for cell in cells]
            if (name := find_field(names, wanted or "text")) is not None:
                if names.count(name) > 1:
                    raise WorkbenchError(f"{path}:{number + 1}: two columns are named '{name}'.")
                above = (next(csv.reader([row], delimiter=separator), []) for row in lines[:number])
                # Under the real header, this line is data that happens to hold the column's name.
                if len(cells) > 1 and any(_is_header(row, len(cells)) for row in above):
                    raise no_field(f"{path}:{widest[0] + 1}", widest[1], wanted)
                delimiter = separator if len(cells) > 1 else _NO_SEPARATOR
                return number, delimiter, cells, names.index(name)
            if len(widest[1]) < 2 and len(names) > len(widest[1]):
                widest = (number, names)
    raise no_field(f"{path}:{widest[0] + 1}", widest[1], wanted)


def _is_header(row: list[str], width: int) -> bool:
    """Returns whether a row looks like the header of a table of `width` columns, not a title."""
    filled = [cell.strip() for cell in row if cell]
    if len(filled) == width > 2:
        return True
    # A title with one comma has two cells as well, and an index column has no name.
    return len(row) == width and len(filled) > 1 and all(map(_COLUMN_NAME.fullmatch, filled))
