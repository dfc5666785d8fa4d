"""Streams records from JSON Lines, or from one JSON array."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from workbench.common.errors import WorkbenchError
from workbench.common.files import open_text
from workbench.data.records import LONGEST_RECORD, bounded_lines, find_field, text_of, too_long

_CHUNK_CHARACTERS = 1 << 16
_STARTS_WITH_RECORD = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_SPREAD_OVER_LINES = re.compile(r"\s*(\[|\{\s*\n)")
_BETWEEN_RECORDS = re.compile(r"[\s,]*")
# Unlike orjson, it takes the NaN that pandas and Python's own `json` write for a missing value.
_LENIENT = json.JSONDecoder(parse_constant=lambda _: None)


def starts_with_record(start: str) -> bool:
    """Returns whether text starts like a JSON object, or like an array of them."""
    return bool(_STARTS_WITH_RECORD.match(start))


def is_text_record(line: str, field: str) -> bool:
    """Returns whether a line is a whole JSON object with the field, or with a default one."""
    if not starts_with_record(line):
        return False
    try:
        record = _LENIENT.decode(line.strip())
    except (ValueError, RecursionError):
        return False
    return isinstance(record, dict) and find_field(record, field) is not None


def read_json_records(path: Path, field: str) -> Iterator[str]:
    """Yields each record's text. An array may hold plain strings too."""
    with open_text(path) as file:
        spread = _SPREAD_OVER_LINES.match(file.read(_CHUNK_CHARACTERS))
    for line, record in _values(path) if spread else _lines(path):
        is_text = spread and isinstance(record, str) and not field
        yield text_of({"text": record} if is_text else record, field, f"{path}:{line}")


def _lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Yields the line number and the value of each line of JSON Lines."""
    with open_text(path) as file:
        for number, line in enumerate(bounded_lines(file, path), 1):
            if not line.isspace():
                yield number, _parse_line(line, f"{path}:{number}")


def _parse_line(line: str, location: str) -> Any:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError as error:
        try:
            return _LENIENT.decode(line)
        except (ValueError, RecursionError):
            raise WorkbenchError(
                f"{location}: not JSON Lines, one object a line: {error.msg}."
            ) from None


def _values(path: Path) -> Iterator[tuple[int, Any]]:
    """Yields the line number and the value of each array member, or of consecutive objects."""
    with open_text(path) as file:
        read = partial(file.read, _CHUNK_CHARACTERS)
        buffer = read()
        position = 0
        line = 1
        in_array = False
        while True:
            gap = _BETWEEN_RECORDS.match(buffer, position)
            assert gap
            line += gap[0].count("\n")
            position = gap.end()
            if position == len(buffer):
                position = 0
                if not (buffer := read()):
                    break
            elif buffer[position] == ("]" if in_array else "["):
                in_array = not in_array
                position += 1
            else:
                try:
                    value, end = _LENIENT.raw_decode(buffer, position)
                except json.JSONDecodeError as error:
                    # The value may only be cut short. Doubling keeps the retries linear.
                    size = len(buffer) - position
                    more = file.read(max(size, _CHUNK_CHARACTERS))
                    if not more or size > LONGEST_RECORD:
                        raise _malformed(error, position, path, line) from None
                    buffer = buffer[position:] + more
                    position = 0
                except RecursionError:
                    raise WorkbenchError(f"{path}:{line}: its JSON is nested too deeply.") from None
                else:
                    yield line, value
                    line += buffer.count("\n", position, end)
                    position = end
    if in_array:
        raise WorkbenchError(f"{path}:{line}: the file ends before its array does.")


def _malformed(error: json.JSONDecodeError, start: int, path: Path, line: int) -> WorkbenchError:
    """Returns the error for a value that could not be parsed from offset `start` of the buffer."""
    reached = len(error.doc) if error.msg.startswith("Unterminated") else error.pos
    if reached - start >= LONGEST_RECORD:
        return too_long(f"{path}:{line}")
    line += error.doc.count("\n", start, error.pos)
    return WorkbenchError(f"{path}:{line}: not valid JSON: {error.msg}.")
