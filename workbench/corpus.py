"""Users' text: files, folders and globs of plain text or JSON Lines, always streamed."""

import glob
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Self

import orjson
from pydantic import AfterValidator, ConfigDict, Field, RootModel, ValidationInfo, model_validator

from workbench.errors import WorkbenchError
from workbench.files import Json, open_text
from workbench.paths import IS_PATH, absolute, base_folder, no_such_path

JSON_LINES = {".jsonl", ".ndjson", ".json"}
# Read as plain text, these would give noise or count their markup as language.
UNREADABLE = {".csv", ".tsv", ".parquet", ".arrow", ".gz", ".zst", ".bz2", ".xz", ".zip", ".pdf"}
DOCUMENT_CHARACTERS = 2_000
BLOCK_CHARACTERS = 1 << 20
BLOCK_OVERLAP = 256
_CHECKED_EARLY = 300


class Chat(str):
    """A document that is a conversation. As plain text, it is what was said in it."""

    messages: list[Json]
    place: str

    def __new__(cls, messages: list[Json], place: str = "A chat") -> Self:
        said = (message.get("content") for message in messages)
        chat = super().__new__(cls, "\n".join(text for text in said if isinstance(text, str)))
        chat.messages, chat.place = messages, place
        return chat


def _files(source: str) -> Iterator[Path]:
    matches = [source] if Path(source).exists() else glob.iglob(source, recursive=True)  # noqa: PTH207
    for match in map(Path, matches):
        # Unlike Path.rglob, glob passes over hidden files and folders.
        inside = glob.iglob("**", root_dir=match, recursive=True) if match.is_dir() else [""]  # noqa: PTH207
        yield from filter(Path.is_file, (match / name for name in inside))


def _unreadable(files: Iterable[Path]) -> str | None:
    file = next((file for file in files if file.suffix.lower() in UNREADABLE), None)
    return f"{file} is a {file.suffix} file. Give plain text or JSON Lines." if file else None


def _resolve(source: str, info: ValidationInfo) -> str:
    base = base_folder(info)
    path = absolute(source, base)
    resolved = str(path if path.exists() else absolute(source, Path(glob.escape(str(base)))))
    # A form validates at each key, and a path that is half typed can be `/`.
    files = sorted(islice(_files(resolved), _CHECKED_EARLY))
    if not files:
        raise ValueError(f"'{source}' holds no files." if path.exists() else no_such_path(path))
    if problem := _unreadable(files):
        raise ValueError(problem)
    return resolved


class Corpus(RootModel[list[Annotated[str, Field(min_length=1), AfterValidator(_resolve)]]]):
    """An option that names text: one file, folder or glob, or a list of them."""

    model_config = ConfigDict(frozen=True, json_schema_extra=IS_PATH)

    @model_validator(mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if value == []:
            raise ValueError("Name at least one file, folder or glob.")
        sources = value if isinstance(value, list | tuple) else [value]
        return [str(source) if isinstance(source, Path) else source for source in sources]

    def files(self) -> list[Path]:
        files = [file for source in self.root for file in sorted(_files(source))]
        if problem := _unreadable(files):
            raise WorkbenchError(problem)
        return list(dict.fromkeys(files))

    def documents(self) -> Iterator[str]:
        """Each JSON Lines record, and each paragraph of plain text."""
        return self._read(_paragraphs)

    def running_text(self) -> Iterator[str]:
        """The same text with all its white space, for counting tokens."""
        return self._read(_blocks)

    def _read(self, read_plain: Callable[[Path], Iterator[str]]) -> Iterator[str]:
        empty = True
        for path in self.files():
            for text in (_records if path.suffix.lower() in JSON_LINES else read_plain)(path):
                if "\0" in text and path.suffix.lower() not in JSON_LINES:
                    raise WorkbenchError(f"{path}: this is binary or UTF-16, not UTF-8 text.")
                if text.strip():
                    empty = False
                    yield text
        if empty:
            raise WorkbenchError(f"{', '.join(self.root)}: there is no text in it.")


def _records(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                record = orjson.loads(line)
            except orjson.JSONDecodeError as error:
                raise WorkbenchError(
                    f"{path}:{number}: not JSON Lines, one object a line: {error.msg}."
                ) from None
            yield _text_of(record, f"{path}:{number}")


def _text_of(record: object, place: str) -> str:
    if not isinstance(record, dict):
        raise WorkbenchError(f'{place}: expected an object such as {{"text": "..."}}.')
    key = "text" if "text" in record else next((k for k in record if k.lower() == "text"), None)
    if key is None and "messages" in record:
        messages = record["messages"]
        if not (isinstance(messages, list) and all(map(_is_message, messages))):
            raise WorkbenchError(f"{place}: each of 'messages' needs a 'role' and a 'content'.")
        return Chat(messages, place)
    if key is None:
        raise WorkbenchError(f"{place}: no 'text' field. The fields are: {', '.join(record)}.")
    if not isinstance(record[key], str | None):
        raise WorkbenchError(f"{place}: '{key}' is not a string.")
    return record[key] or ""


def _is_message(message: object) -> bool:
    if not (isinstance(message, dict) and "role" in message):
        return False
    return isinstance(message.get("content"), str) or "tool_calls" in message


def _paragraphs(path: Path) -> Iterator[str]:
    """Text without blank lines, such as a sentence a line, is cut at a line's end."""
    with open_text(path) as file:
        paragraph = ""
        for line in file:
            if not line.isspace():
                paragraph += line
            if line.isspace() or len(paragraph) >= DOCUMENT_CHARACTERS:
                yield paragraph.removesuffix("\n")
                paragraph = ""
        yield paragraph.removesuffix("\n")


def _blocks(path: Path) -> Iterator[str]:
    """Blocks overlap, so that a token which spans a cut is still seen whole."""
    with open_text(path) as file:
        overlap = ""
        while block := file.read(BLOCK_CHARACTERS):
            yield overlap + block
            overlap = block[-BLOCK_OVERLAP:]
