"""Defines `Corpus`, the option type that streams text from files, folders, globs and datasets."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    ValidationInfo,
    model_validator,
)

from workbench.common.errors import WorkbenchError, examples
from workbench.common.paths import IS_PATH, absolute, base_folder, no_such_path
from workbench.data import datasets, formats, plain
from workbench.data.discovery import Found, scan, unreadable
from workbench.data.overlap import Overlap

# Both were chosen by hand.
_CHECKED_EARLY = 300
"""How many files of a source are checked when the option is validated."""
_MANY_FILES = 30
"""In a corpus of this many files, a short file counts as one document for `min_documents`."""


def _split(source: str, base: Path) -> tuple[str, str]:
    """Splits `location#field` in two. A `#` may also be part of a path."""
    location, mark, field = source.rpartition("#")
    whole = not mark or "/" in field or absolute(source, base).exists()
    return (source, "") if whole else (location, field)


def _field_suffix(field: str) -> str:
    return f"#{field}" if field else ""


def _scan(location: str) -> Iterator[Found]:
    """Yields the local files of a path, a glob or a dataset."""
    if not location.startswith(datasets.PREFIX):
        return scan(location)
    folder = datasets.local_folder(location)
    return scan(str(folder)) if folder else iter(())


def _files(found: Iterable[Found]) -> list[Path]:
    return sorted({path for path, skipped in found if not skipped})


def _skipped(found: Iterable[Found]) -> list[str]:
    return sorted({f"{path} ({skipped})" for path, skipped in found if skipped})


def _resolve(source: str, info: ValidationInfo) -> str:
    """Returns a source with an absolute path, after checking that its first files can be read."""
    base = base_folder(info)
    location, field = _split(source, base)
    suffix = _field_suffix(field)
    if location.startswith(datasets.PREFIX):
        if "?" in field:
            raise ValueError("The field comes last, as in dataset:NAME?limit=5#FIELD.")
        return datasets.resolve(location, base) + suffix
    path = absolute(location, base)
    exists = os.path.lexists(path)
    resolved = str(path if exists else absolute(location, Path(glob.escape(str(base)))))
    # A form validates at each keystroke, and a path that is half typed can be `/`.
    found = list(islice(scan(resolved), _CHECKED_EARLY))
    if not found:
        raise ValueError(f"'{location}' holds no files." if exists else no_such_path(path))
    if not _files(found) and len(found) < _CHECKED_EARLY:
        raise ValueError(f"'{location}' holds no text, only {examples(_skipped(found), str)}.")
    for file in _files(found):
        if problem := unreadable(file):
            raise ValueError(problem)
        with suppress(WorkbenchError):  # Reading the file says what is wrong with it.
            if field and not formats.has_fields(file, field):
                raise ValueError(formats.no_fields(file, field))
    return resolved + suffix


class Corpus(RootModel[list[Annotated[str, Field(min_length=1), AfterValidator(_resolve)]]]):
    """An option that names text: one file, folder, glob or dataset, or a list of them."""

    model_config = ConfigDict(frozen=True, json_schema_extra=IS_PATH)
    _find_overlap: Callable[["Corpus"], Overlap] | None = PrivateAttr(default=None)

    @model_validator(mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if value == []:
            raise ValueError("Name at least one file, folder or glob.")
        sources = value if isinstance(value, list | tuple) else [value]
        return [str(source) if isinstance(source, Path) else source for source in sources]

    def excluding(self, find_overlap: Callable[["Corpus"], Overlap] | None) -> Self:
        """Returns a copy that leaves out the evaluation text which `find_overlap` finds in it."""
        copy = self.model_construct(self.root)
        copy._find_overlap = find_overlap
        return copy

    def overlap(self) -> Overlap:
        """Returns the evaluation text that is left out."""
        return self._find_overlap(self.excluding(None)) if self._find_overlap else Overlap()

    def files(self) -> list[Path]:
        """Returns the local files that are read, each once."""
        files = (file for location, _ in self._sources() for file in _files(_scan(location)))
        return list(dict.fromkeys(files))

    def skipped(self) -> list[str]:
        """Returns the files that its folders and globs hold beside the text, with the reasons."""
        locations = (
            location for location, _ in self._sources() if not location.startswith(datasets.PREFIX)
        )
        return _skipped(chain.from_iterable(map(scan, locations)))

    def pinned(self) -> Self:
        """Returns the same corpus, with each dataset on the hub pinned to its present commit."""
        sources = []
        for source, (location, field) in zip(self.root, self._sources(), strict=True):
            if location.startswith(datasets.PREFIX):
                sources.append(datasets.pinned(location) + _field_suffix(field))
            else:
                sources.append(source)
        return self.model_construct(sources)

    def documents(self) -> Iterator[str]:
        """Yields each record, row or numbered sentence, and each paragraph of plain text."""
        many_files = len(self.files()) >= _MANY_FILES
        return self._read(plain.paragraphs_by_file if many_files else plain.paragraphs)

    def running_text(self) -> Iterator[str]:
        """Yields the same text with all its white space, for counting tokens."""
        return self._read(plain.blocks)

    def sample(self, count: int) -> list[str]:
        """Returns `count` documents from the starts of the files, in shares as equal as can be."""
        readers = self._readers(plain.paragraphs)
        if len(readers) > count:  # Files from all over the folder come first.
            spread = [number * len(readers) // count for number in range(count)]
            readers = [readers[n] for n in dict.fromkeys([*spread, *range(len(readers))])]
        taken: list[list[str]] = [[] for _ in readers]
        unfinished = list(range(len(readers)))
        while unfinished and (missing := count - sum(map(len, taken))):
            share = max(1, missing // len(unfinished))
            visited = unfinished[:missing]
            unfinished = unfinished[missing:]
            for number in visited:
                # It is opened anew each time, since a folder can have more files than may be open.
                wanted = len(taken[number]) + share
                taken[number] = list(islice(filter(str.strip, readers[number]()), wanted))
                if len(taken[number]) == wanted:
                    unfinished.append(number)
        return list(self._not_empty(chain.from_iterable(taken), "there is no text in it."))

    def _sources(self) -> Iterator[tuple[str, str]]:
        return (_split(source, Path.cwd()) for source in self.root)

    def _read(self, read_plain: formats.PlainReader) -> Iterator[str]:
        """Yields the texts of all sources, without evaluation text."""
        overlap = self.overlap()
        texts = chain.from_iterable(read() for read in self._readers(read_plain))
        problem = "there is no text in it."
        if overlap.leaked:
            problem = (
                "all of it is evaluation text, which no step may learn from. Score other text."
            )
        return self._not_empty(overlap.remove_from(texts), problem)

    def _not_empty(self, texts: Iterable[str], problem: str) -> Iterator[str]:
        """Yields the texts that are not blank, and raises `problem` if there is none."""
        empty = True
        for text in filter(str.strip, texts):
            empty = False
            yield text
        if empty:
            raise WorkbenchError(f"{', '.join(self.root)}: {problem}")

    def _readers(self, read_plain: formats.PlainReader) -> list[Callable[[], Iterator[str]]]:
        """Returns a reader for each file or dataset. A file that is named twice gets only one."""
        readers: dict[object, Callable[[], Iterator[str]]] = {}
        for location, field in self._sources():
            if location.startswith(datasets.PREFIX):
                readers[location, field] = partial(datasets.stream, location, field)
                continue
            for file in _files(scan(location)):
                if problem := unreadable(file):
                    raise WorkbenchError(problem)
                read = partial(formats.read_file, file, field, read_plain)
                readers.setdefault((file.resolve(), field), read)
        return list(readers.values())
