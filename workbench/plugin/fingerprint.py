"""Identifies a plugin's code and the files that its options name, for cache keys."""

import inspect
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from workbench.common.cache import unique_key
from workbench.common.files import Stamp, stamps
from workbench.common.source import Source
from workbench.data.corpus import Corpus
from workbench.data.discovery import scan
from workbench.model.configs import MODEL
from workbench.plugin.options import find_options
from workbench.plugin.registry import origin
from workbench.plugin.step import IMPORTED_NS
from workbench.tokenizer.load import tokenizer_files


def fingerprint(plugin: type, options: BaseModel, inputs: list[Stamp]) -> object:
    """Returns a cache key for a step or a metric: its code, its options and the data they name.

    `inputs` are the options' `input_stamps`. A class that no installed plugin lists gets a unique
    key each time, so its results are never reused.
    """
    distribution = origin(plugin)
    if not distribution:
        return unique_key()
    code = distribution, code_stamps(plugin.__module__.partition(".")[0])
    corpora = find_options(options, Corpus)
    commits = [source.pinned() for source in find_options(options, Source)]
    text = [(corpus.pinned(), sorted(corpus.overlap().leaked)) for corpus in corpora]
    return code, plugin.__qualname__, options.model_dump_json(), inputs, commits, text


def input_stamps(options: BaseModel) -> list[Stamp]:
    """Returns the stamp of every local file that the options name, at any depth."""
    named = find_options(options, (Corpus, Source, Path, str))
    return stamps(sorted({file for option in named for file in _files_of(option)}))


def _files_of(option: object) -> Iterator[Path]:
    """Yields the local files that one option value refers to."""
    if isinstance(option, Corpus):
        yield from option.files()
    elif isinstance(option, Source):
        if option.is_local:
            yield from _files_of(option.path)
            if option.path.is_file():  # A tokenizer's roles and class are in the files beside it.
                yield from (*tokenizer_files(option.path.parent), option.path.parent / MODEL)
    elif isinstance(option, Path) and option.is_dir():
        yield from filter(Path.is_file, (found.path for found in scan(str(option))))
    elif isinstance(option, Path | str) and os.path.isfile(option):  # noqa: PTH113  It takes any text.
        yield Path(option)


def code_stamps(package: str) -> object:
    """Returns the stamps of a package's source files.

    The version is not enough, since an editable install changes under one version.
    """
    module = sys.modules[package]
    files = [
        file for folder in getattr(module, "__path__", ()) for file in Path(folder).rglob("*.py")
    ]
    current = stamps(sorted(files or [Path(inspect.getabsfile(module))]))
    if all(changed < IMPORTED_NS for *_, changed in current):
        return current
    # After an edit, a notebook may hold the old code or the new, so nothing is reused.
    return unique_key()
