"""Users' text: files, folders, globs and datasets, always streamed. `reading/` has the formats."""

import glob
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, RootModel, ValidationInfo, model_validator

from workbench.errors import WorkbenchError
from workbench.files import COMPRESSED
from workbench.paths import IS_PATH, absolute, base_folder, no_such_path
from workbench.reading import datasets, plain, records, tables

_WITH_FIELDS: dict[str, Callable[[Path, str], Iterator[str]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), records.json_lines),
    **dict.fromkeys((".csv", ".tsv"), tables.column),
    ".parquet": records.parquet,
}
# Read as plain text, these would give noise.
_UNREADABLE = {".arrow", ".zst", ".zip", ".tar", ".tgz", ".7z", ".pdf", ".xls", ".xlsx", ".docx"}
_CHECKED_EARLY = 300


def _format(file: Path) -> str:
    return (Path(file.stem) if file.suffix.lower() in COMPRESSED else file).suffix.lower()


def _split(source: str, base: Path) -> tuple[str, str]:
    """The place and the field of `place#field`. A `#` may also be part of a path."""
    place, mark, field = source.rpartition("#")
    whole = not mark or "/" in field or absolute(source, base).exists()
    return (source, "") if whole else (place, field)


def _files(place: str) -> Iterator[Path]:
    if place.startswith(datasets.PREFIX):
        matches: Iterable[str | Path] = filter(None, [datasets.local_folder(place)])
    else:
        matches = [place] if Path(place).exists() else glob.iglob(place, recursive=True)  # noqa: PTH207
    for match in map(Path, matches):
        # Unlike Path.rglob, glob passes over hidden files and folders.
        inside = glob.iglob("**", root_dir=match, recursive=True) if match.is_dir() else [""]  # noqa: PTH207
        yield from filter(Path.is_file, (match / name for name in inside))


def _unreadable(files: Iterable[Path], field: str) -> str | None:
    for file in files:
        if (kind := _format(file)) in _UNREADABLE:
            return f"{file} is a {kind} file. Give text, JSON Lines, CSV or Parquet."
        if field and kind not in _WITH_FIELDS:
            return f"{file} is plain text, so it has no field '{field}'."
    return None


def _resolve(source: str, info: ValidationInfo) -> str:
    base = base_folder(info)
    place, field = _split(source, base)
    suffix = f"#{field}" * bool(field)
    if place.startswith(datasets.PREFIX):
        if "?" in field:
            raise ValueError("The field comes last, as in dataset:NAME?limit=5#FIELD.")
        return datasets.resolve(place, base) + suffix
    path = absolute(place, base)
    resolved = str(path if path.exists() else absolute(place, Path(glob.escape(str(base)))))
    # A form validates at each key, and a path that is half typed can be `/`.
    files = sorted(islice(_files(resolved), _CHECKED_EARLY))
    if not files:
        raise ValueError(f"'{place}' holds no files." if path.exists() else no_such_path(path))
    if problem := _unreadable(files, field):
        raise ValueError(problem)
    return resolved + suffix


class Corpus(RootModel[list[Annotated[str, Field(min_length=1), AfterValidator(_resolve)]]]):
    """An option that names text: one file, folder, glob or dataset, or a list of them."""

    model_config = ConfigDict(frozen=True, json_schema_extra=IS_PATH)

    @model_validator(mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if value == []:
            raise ValueError("Name at least one file, folder or glob.")
        sources = value if isinstance(value, list | tuple) else [value]
        return [str(source) if isinstance(source, Path) else source for source in sources]

    def files(self) -> list[Path]:
        places = (_split(source, Path.cwd())[0] for source in self.root)
        return list(dict.fromkeys(file for place in places for file in sorted(_files(place))))

    def commits(self) -> list[str]:
        """What each dataset on the hub stands for now."""
        places = (_split(source, Path.cwd())[0] for source in self.root)
        return [datasets.commit(place) for place in places if place.startswith(datasets.PREFIX)]

    def documents(self) -> Iterator[str]:
        """Each record, row or numbered sentence, and each paragraph of plain text."""
        return self._read(plain.paragraphs)

    def running_text(self) -> Iterator[str]:
        """The same text with all its white space, for counting tokens."""
        return self._read(plain.blocks)

    def _read(self, read_plain: Callable[[Path], Iterator[str]]) -> Iterator[str]:
        empty = True
        for text in (text for texts in self._readers(read_plain) for text in texts):
            if text.strip():
                empty = False
                yield text
        if empty:
            raise WorkbenchError(f"{', '.join(self.root)}: there is no text in it.")

    def _readers(self, read_plain: Callable[[Path], Iterator[str]]) -> Iterator[Iterator[str]]:
        seen: set[tuple[Path, str]] = set()
        for place, field in (_split(source, Path.cwd()) for source in self.root):
            if place.startswith(datasets.PREFIX):
                yield datasets.stream(place, field)
                continue
            files = [file for file in sorted(set(_files(place))) if (file, field) not in seen]
            seen.update((file, field) for file in files)
            if problem := _unreadable(files, field):
                raise WorkbenchError(problem)
            for file in files:
                kind = _format(file)
                if kind in ("", ".txt", ".tsv") and not field and plain.has_numbered_lines(file):
                    yield plain.numbered_lines(file)
                else:
                    yield (
                        _WITH_FIELDS[kind](file, field)
                        if kind in _WITH_FIELDS
                        else read_plain(file)
                    )
