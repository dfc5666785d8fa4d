"""The text or the chat in a field of a record, whatever the format; and Parquet files."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Self, TextIO
from unicodedata import normalize

from workbench.common.errors import WorkbenchError, did_you_mean
from workbench.common.files import Json

LONGEST_RECORD = 20_000_000
USUAL_FIELDS = ("text", "messages", "conversations", "conversation")
_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_PARQUET_ROWS = 256


class Chat(str):
    """A document that is a conversation. As plain text, it is what was said in it."""

    messages: list[Json]
    place: str

    def __new__(cls, messages: list[Json], place: str = "A chat") -> Self:
        said = (message.get("content") for message in messages)
        chat = super().__new__(cls, "\n".join(text for text in said if isinstance(text, str)))
        chat.messages = messages
        chat.place = place
        return chat

    def dialogue(self) -> str:
        """What was said, without the system prompt unless that is all."""
        turns = Chat([m for m in self.messages if m.get("role") not in ("system", "developer")])
        return str(turns if turns.strip() else self)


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
        filled = [name for name, value in record.items() if value is not None]
        key = find_field(filled, "") or key
    value = record[key]
    text: str
    if isinstance(value, list):
        text = Chat([_message(message, f"{place}: '{key}'") for message in value], place)
    elif isinstance(value, str | None):
        text = value or ""
    else:
        raise WorkbenchError(f"{place}: '{key}' is not a string.")
    if len(text) > LONGEST_RECORD:
        raise too_long(place)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise WorkbenchError(f"{place}: '{key}' holds half of a surrogate pair.") from None
    return text


def _message(written: object, place: str) -> Json:
    """Restates an OpenAI or a ShareGPT message as a `role` and a string for `content`."""
    items = written.items() if isinstance(written, dict) else ()
    message = {
        _SHAREGPT_KEYS.get(key.lower(), key.lower()): value
        for key, value in items
        if value is not None
    }
    content = message.get("content", "" if "tool_calls" in message else None)
    if isinstance(content, list):
        content = "".join(map(_text_of_part, content))
    if not (isinstance(message.get("role"), str) and isinstance(content, str)):
        raise WorkbenchError(f"{place} has a message without a 'role' and a 'content'.")
    role = normalize("NFKC", message["role"]).lower().strip(" .")
    return message | {"role": _SHAREGPT_ROLES.get(role, role), "content": content}


def _text_of_part(part: object) -> str:
    """An image or a sound has none."""
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else ""


def too_long(place: str) -> WorkbenchError:
    return WorkbenchError(f"{place}: this record is over {LONGEST_RECORD:,} characters. Split it.")


def bounded_lines(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, LONGEST_RECORD + 1), ""), 1):
        if len(line) > LONGEST_RECORD:
            raise too_long(f"{path}:{number}")
        yield line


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
