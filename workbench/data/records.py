"""Extracts the text or the chat from a record of any format, and reads Parquet files."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Self, TextIO
from unicodedata import normalize

from workbench.common.errors import WorkbenchError, did_you_mean
from workbench.common.files import Json

LONGEST_RECORD = 20_000_000
"""In characters. It bounds the memory that one record takes, and was chosen by hand."""
USUAL_FIELDS = ("text", "messages", "conversations", "conversation")
_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_TEXT_PART_TYPES = (None, "text", "input_text", "output_text", "tool_result")
_PARQUET_ROWS = 256


class Chat(str):
    """A document that is a conversation. As a string, it is its messages' contents, a line each."""

    messages: list[Json]
    place: str
    """Where it was read, such as `chats.jsonl:3`, for error messages."""

    def __new__(cls, messages: list[Json], place: str = "A chat") -> Self:
        contents = (message.get("content") for message in messages)
        chat = super().__new__(cls, "\n".join(text for text in contents if isinstance(text, str)))
        chat.messages = messages
        chat.place = place
        return chat

    def dialogue(self) -> str:
        """Returns the messages' contents, without the system prompt unless that is all."""
        turns = Chat([m for m in self.messages if m.get("role") not in ("system", "developer")])
        return str(turns if turns.strip() else self)


def find_field(names: Collection[str], wanted: str) -> str | None:
    """Returns the name that matches `wanted`, or one of `USUAL_FIELDS` if that is empty.

    Letter case and spaces around a name do not count.
    """
    for choice in [wanted] if wanted else USUAL_FIELDS:
        if choice in names:
            return choice
        for name in names:
            if name.strip().casefold() == choice.strip().casefold():
                return name
    return None


def no_field(location: str, names: Collection[str], wanted: str) -> WorkbenchError:
    """Returns the error for a missing field, which lists the fields that there are."""
    listed = ", ".join(name[:40] for name in list(names)[:20])
    hint = did_you_mean(wanted, names) if wanted else " Name one after the file, as FILE#NAME."
    return WorkbenchError(
        f"{location}: no '{wanted or 'text'}' field. The fields are: {listed}.{hint}"
    )


def text_of(record: object, wanted: str, location: str) -> str:
    """Returns the string or the `Chat` in a record's `wanted` field, or in a default field."""
    if not isinstance(record, dict):
        raise WorkbenchError(f'{location}: expected an object such as {{"text": "..."}}.')
    if (key := find_field(record, wanted)) is None:
        raise no_field(location, record, wanted)
    if record[key] is None and not wanted:  # A table of both kinds has both fields in each row.
        filled = [name for name, value in record.items() if value is not None]
        key = find_field(filled, "") or key
    value = record[key]
    text: str
    if isinstance(value, list):
        text = Chat([_message(message, f"{location}: '{key}'") for message in value], location)
    elif isinstance(value, str | None):
        text = value or ""
    else:
        raise WorkbenchError(f"{location}: '{key}' is not a string.")
    if len(text) > LONGEST_RECORD:
        raise too_long(location)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise WorkbenchError(f"{location}: '{key}' holds half of a surrogate pair.") from None
    return text


def _message(written: object, location: str) -> Json:
    """Converts an OpenAI or a ShareGPT message to a `role` and a string for `content`."""
    items = written.items() if isinstance(written, dict) else ()
    message = {
        _SHAREGPT_KEYS.get(key.lower(), key.lower()): value
        for key, value in items
        if value is not None
    }
    content = message.get("content", "" if "tool_calls" in message else None)
    if isinstance(content, list):
        content = _text_of_parts(content, location)
    if not (isinstance(message.get("role"), str) and isinstance(content, str)):
        raise WorkbenchError(f"{location} has a message without a 'role' and a 'content'.")
    role = normalize("NFKC", message["role"]).lower().strip(" .")
    return message | {"role": _SHAREGPT_ROLES.get(role, role), "content": content}


def _text_of_parts(parts: list[object], location: str) -> str:
    """Joins the text of a message's content parts. An image or a sound has none."""
    texts = []
    pending = parts[::-1]
    while pending:
        part = pending.pop()
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, list):  # A tool's result may have parts too.
            pending.extend(reversed(part))
        elif isinstance(part, dict):
            if isinstance(part.get("text"), str):
                texts.append(part["text"])
            elif part.get("type") == "text" and not isinstance(part.get("content"), str | list):
                raise WorkbenchError(f"{location} has a text part without a string for 'text'.")
            elif part.get("type") in _TEXT_PART_TYPES:
                pending.append(part.get("content"))
    return "".join(texts)


def too_long(location: str) -> WorkbenchError:
    """Returns the error for a record of more than `LONGEST_RECORD` characters."""
    return WorkbenchError(
        f"{location}: this record is over {LONGEST_RECORD:,} characters. Split it."
    )


def bounded_lines(file: TextIO, path: Path) -> Iterator[str]:
    """Yields a file's lines, and refuses one that is too long before it fills the memory."""
    for number, line in enumerate(iter(partial(file.readline, LONGEST_RECORD + 1), ""), 1):
        if len(line) > LONGEST_RECORD:
            raise too_long(f"{path}:{number}")
        yield line


def parquet(path: Path, wanted: str) -> Iterator[str]:
    """Yields the text or the chat of each row of a Parquet file."""
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, buffer_size=1 << 20) as file:
            names = file.schema_arrow.names
            choices = [wanted] if wanted else USUAL_FIELDS
            columns = list(filter(None, (find_field(names, choice) for choice in choices)))
            if not columns:
                raise no_field(str(path), names, wanted)
            batches = file.iter_batches(_PARQUET_ROWS, columns=columns)
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, record in enumerate(rows, 1):
                yield text_of(record, wanted, f"{path}, row {number}")
    except (ArrowException, OSError) as error:
        raise WorkbenchError(f"{path}: this is not a whole Parquet file. {error}") from None
