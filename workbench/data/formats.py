"""Picks the reader for a file, by its suffix or else by its first lines."""

import re
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path

from workbench.common.errors import WorkbenchError
from workbench.data import plain, records, tables
from workbench.data.discovery import suffix_of
from workbench.data.json_records import is_text_record, read_json_records, starts_with_record

PlainReader = Callable[[Path], Iterator[str]]
_FieldReader = Callable[[Path, str], Iterator[str]]

_BY_SUFFIX: dict[str, _FieldReader] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_records),
    ".csv": tables.column,
    ".parquet": records.parquet,
}
_COLUMN_NAMES = re.compile(r'"?\w*"?([,;\t|]"?\w+"?)+')


def read_file(file: Path, field: str, read_plain: PlainReader) -> Iterator[str]:
    """Yields a file's texts. `read_plain` cuts up a file that has no records."""
    if reader := _field_reader(file, field):
        return reader(file, field)
    if field:
        raise WorkbenchError(no_fields(file, field))
    numbered = suffix_of(file) in ("", ".txt", ".tsv")
    if numbered and plain.are_numbered(plain.first_lines(file)):
        return plain.numbered_lines(file)
    return read_plain(file)


def has_fields(file: Path, field: str) -> bool:
    """Returns whether a file holds records or rows, and not plain text."""
    return _field_reader(file, field) is not None


def no_fields(file: Path, field: str) -> str:
    """Returns the error message for a `#field` on a plain text file."""
    return f"{file} is plain text, so it has no field '{field}'."


def _field_reader(file: Path, field: str) -> _FieldReader | None:
    """Returns the reader for a file of records or rows, or None for plain text."""
    suffix = suffix_of(file)
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    lines = plain.first_lines(file)
    if plain.is_source_code(file):
        return read_json_records if _are_json_lines(lines, field) else None
    # A title or a comment above the records then causes an error, and does not make them prose.
    mostly_records = sum(map(starts_with_record, lines)) >= max(2, len(lines) / 2)
    if mostly_records or starts_with_record("".join(lines)):
        return read_json_records
    if plain.are_numbered(lines) and not field:
        above = takewhile(lambda line: not plain.is_numbered(line), lines)
        return tables.column if any("\t" in line for line in above) else None
    header = next(iter(lines), "").strip()
    names = re.findall(r"\w+", header) if _COLUMN_NAMES.fullmatch(header) else []
    return tables.column if suffix == ".tsv" or records.find_field(names, field) else None


def _are_json_lines(lines: list[str], field: str) -> bool:
    """Returns whether a file named like source code, such as `items.jl`, is JSON Lines.

    The test is strict, since code may hold JSON too.
    """
    if len(lines) > 1 and all(map(starts_with_record, lines)):
        return True
    return bool(lines) and is_text_record(lines[0], field)
