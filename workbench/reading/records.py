"""Text in a field of records: JSON Lines and Parquet, and what all such formats share."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Self, TextIO

import orjson

from workbench.errors import WorkbenchError, did_you_mean
from workbench.files import Json, open_text

LONGEST_RECORD = 20_000_000
USUAL_FIELDS = ("text", "messages")
_PARQUET_ROWS = 256


class Chat(str):
    """A document that is a conversation. As plain text, it is what was said in it."""

    messages: list[Json]
    place: str

    def __new__(cls, messages: list[Json], place: str = "A chat") -> Self:
        said = (message.get("content") for message in messages)
        chat = super().__new__(cls, "\n".join(text for text in said if isinstance(text, str)))
        chat.messages, chat.place = messages, place
        return chat


def find_field(names: Collection[str], wanted: str) -> str | None:
    """With nothing `wanted`, the usual one. Letter case and spaces around a name do not count."""
    for choice in [wanted] if wanted else USUAL_FIELDS:
        if choice in names:
            return choice
        for name in names:
            if name.strip().casefold() == choice.strip().casefold():
                return name
    return None


def no_field(place: str, names: Collection[str], wanted: str) -> WorkbenchError:
    listed = ", ".join(name[:40] for name in list(names)[:20])
    hint = did_you_mean(wanted, names) if wanted else " Name one after the file, as FILE#NAME."
    return WorkbenchError(
        f"{place}: no '{wanted or 'text'}' field. The fields are: {listed}.{hint}"
    )


def text_of(record: object, wanted: str, place: str) -> str:
    if not isinstance(record, dict):
        raise WorkbenchError(f'{place}: expected an object such as {{"text": "..."}}.')
    if (key := find_field(record, wanted)) is None:
        raise no_field(place, record, wanted)
    if record[key] is None and not wanted:  # A table of both kinds has both fields in each row.
        key = find_field(record, "messages") or key
    value = record[key]
    if isinstance(value, list):
        if not all(map(_is_message, value)):
            raise WorkbenchError(f"{place}: each of '{key}' needs a 'role' and a 'content'.")
        return Chat(value, place)
    if not isinstance(value, str | None):
        raise WorkbenchError(f"{place}: '{key}' is not a string.")
    if len(value or "") > LONGEST_RECORD:
        raise _too_long(place)
    return value or ""


def _is_message(message: object) -> bool:
    if not (isinstance(message, dict) and "role" in message):
        return False
    return isinstance(message.get("content"), str) or "tool_calls" in message


def _too_long(place: str) -> WorkbenchError:
    return WorkbenchError(f"{place}: this record is over {LONGEST_RECORD:,} characters. Split it.")


def bounded_lines(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, LONGEST_RECORD + 1), ""), 1):
        if len(line) > LONGEST_RECORD:
            raise _too_long(f"{path}:{number}")
        yield line


def json_lines(path: Path, wanted: str) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(bounded_lines(file, path), 1):
            if line.isspace():
                continue
            try:
                record = orjson.loads(line)
            except orjson.JSONDecodeError as error:
                raise WorkbenchError(
                    f"{path}:{number}: not JSON Lines, one object a line: {error.msg}."
                ) from None
            yield text_of(record, wanted, f"{path}:{number}")


def parquet(path: Path, wanted: str) -> Iterator[str]:
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, buffer_size=1 << 20) as file:
            names = file.schema_arrow.names
            found = (find_field(names, one) for one in ([wanted] if wanted else USUAL_FIELDS))
            if not (columns := list(filter(None, found))):
                raise no_field(str(path), names, wanted)
            batches = file.iter_batches(_PARQUET_ROWS, columns=columns)
            for number, record in enumerate((r for b in batches for r in b.to_pylist()), 1):
                yield text_of(record, wanted, f"{path}, row {number}")
    except (ArrowException, OSError) as error:
        raise WorkbenchError(f"{path}: this is not a whole Parquet file. {error}") from None
