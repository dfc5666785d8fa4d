"""Names for results, which change whenever anything that went into them does."""

import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from uuid import uuid4

from pydantic import BaseModel

from workbench import compute
from workbench.cache.store import digest, stamps
from workbench.corpus import Corpus
from workbench.registry import DISTRIBUTION, origin
from workbench.source import Source
from workbench.step import IMPORTED_NS, Step

_LIBRARIES = (DISTRIBUTION, "torch", "transformers", "tokenizers", "numpy")


def model_key(source: Source) -> str:
    setup = [*map(version, _LIBRARIES), compute.chosen()]
    return digest(_code("workbench"), setup, source.name, stamps(_files_in(source)))


def step_key(before: str, step: Step, seed: int, held_out: Iterable[str]) -> str:
    """`before` is the key of the stage that the step starts from."""
    own = origin(type(step))
    if not (step.cacheable and own):  # Nor can its scores or any later step be reused.
        return uuid4().hex
    code = own, _code(type(step).__module__.partition(".")[0])
    inputs = stamps(_files_in(step)), [corpus.commits() for corpus in step.corpora()]
    seed *= step.seeded
    return digest(before, step.name, step.model_dump_json(), code, seed, inputs, sorted(held_out))


def _files_in(value: object) -> Iterator[Path]:
    """Every file that an option names."""
    if isinstance(value, Corpus):
        yield from value.files()
    elif isinstance(value, Source):
        yield from _files_in(value.path)
    elif isinstance(value, Path) and value.is_dir():
        yield from filter(Path.is_file, sorted(value.iterdir()))
    elif isinstance(value, Path | str):
        if os.path.isfile(value):  # noqa: PTH113  Unlike Path's, it takes any text.
            yield Path(value)
    elif isinstance(value, BaseModel | dict):
        yield from _files_in(list(dict(value).values()))
    elif isinstance(value, list | tuple | set):
        for member in value:
            yield from _files_in(member)


def _code(package: str) -> object:
    """A package's files, since an editable install changes under one version."""
    module = sys.modules[package]
    files = [
        file for folder in getattr(module, "__path__", ()) for file in Path(folder).rglob("*.py")
    ]
    now = stamps(sorted(files or [Path(inspect.getabsfile(module))]))
    # After an edit, a notebook may hold the old code or the new.
    return now if all(changed < IMPORTED_NS for *_, changed in now) else uuid4().hex
