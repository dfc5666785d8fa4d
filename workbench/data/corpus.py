"""Users' text: files, folders, globs and datasets, always streamed. `reading/` has the formats."""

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

_CHECKED_EARLY = 300


def _split(source: str, base: Path) -> tuple[str, str]:
    """The place and the field of `place#field`. A `#` may also be part of a path."""
    place, mark, field = source.rpartition("#")
    whole = not mark or "/" in field or absolute(source, base).exists()
    return (source, "") if whole else (place, field)


def _scan(place: str) -> Iterator[Found]:
    if not place.startswith(datasets.PREFIX):
        return scan(place)
    folder = datasets.local_folder(place)
    return scan(str(folder)) if folder else iter(())


def _files(found: Iterable[Found]) -> list[Path]:
    return sorted({path for path, skipped in found if not skipped})


def _skipped(found: Iterable[Found]) -> list[str]:
    return sorted({f"{path} ({skipped})" for path, skipped in found if skipped})


def _resolve(source: str, info: ValidationInfo) -> str:
    base = base_folder(info)
    place, field = _split(source, base)
    suffix = f"#{field}" * bool(field)
    if place.startswith(datasets.PREFIX):
        if "?" in field:
            raise ValueError("The field comes last, as in dataset:NAME?limit=5#FIELD.")
        return datasets.resolve(place, base) + suffix
    path = absolute(place, base)
    exists = os.path.lexists(path)
    resolved = str(path if exists else absolute(place, Path(glob.escape(str(base)))))
    # A form validates at each key, and a path that is half typed can be `/`.
    found = list(islice(scan(resolved), _CHECKED_EARLY))
    if not found:
        raise ValueError(f"'{place}' holds no files." if exists else no_such_path(path))
    if not _files(found) and len(found) < _CHECKED_EARLY:
        raise ValueError(f"'{place}' holds no text, only {examples(_skipped(found), str)}.")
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
        """A copy that leaves out the evaluation text which `find_overlap` finds in it."""
        copy = self.model_construct(self.root)
        copy._find_overlap = find_overlap
        return copy

    def overlap(self) -> Overlap:
        """The evaluation text that is left out."""
        return self._find_overlap(self.excluding(None)) if self._find_overlap else Overlap()

    def files(self) -> list[Path]:
        files = (file for place, _ in self._sources() for file in _files(_scan(place)))
        return list(dict.fromkeys(files))

    def skipped(self) -> list[str]:
        """What its folders and globs hold beside the text, each with the reason."""
        places = (place for place, _ in self._sources() if not place.startswith(datasets.PREFIX))
        return _skipped(chain.from_iterable(map(scan, places)))

    def pinned(self) -> Self:
        """The same corpus, with each dataset on the hub tied to its present commit."""
        return self.model_construct(
            [
                datasets.pinned(place) + f"#{field}" * bool(field)
                if place.startswith(datasets.PREFIX)
                else source
                for source, (place, field) in zip(self.root, self._sources(), strict=True)
            ]
        )

    def documents(self) -> Iterator[str]:
        """Each record, row or numbered sentence, and each paragraph of plain text."""
        return self._read(plain.paragraphs)

    def running_text(self) -> Iterator[str]:
        """The same text with all its white space, for counting tokens."""
        return self._read(plain.blocks)

    def sample(self, count: int) -> list[str]:
        """The first documents of each file, in shares as equal as the files' lengths allow."""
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
        overlap = self.overlap()
        texts = chain.from_iterable(read() for read in self._readers(read_plain))
        problem = "there is no text in it."
        if overlap.leaked:
            problem = (
                "all of it is evaluation text, which no step may learn from. Score other text."
            )
        return self._not_empty(overlap.remove_from(texts), problem)

    def _not_empty(self, texts: Iterable[str], problem: str) -> Iterator[str]:
        empty = True
        for text in filter(str.strip, texts):
            empty = False
            yield text
        if empty:
            raise WorkbenchError(f"{', '.join(self.root)}: {problem}")

    def _readers(self, read_plain: formats.PlainReader) -> list[Callable[[], Iterator[str]]]:
        """A function that reads each file or dataset. A file that is named twice gets one."""
        readers: dict[object, Callable[[], Iterator[str]]] = {}
        for place, field in self._sources():
            if place.startswith(datasets.PREFIX):
                readers[place, field] = partial(datasets.stream, place, field)
                continue
            for file in _files(scan(place)):
                if problem := unreadable(file):
                    raise WorkbenchError(problem)
                read = partial(formats.read_file, file, field, read_plain)
                readers.setdefault((file.resolve(), field), read)
        return list(readers.values())
