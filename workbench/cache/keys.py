"""Names for results, which change whenever anything that went into them does."""

import inspect
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

from workbench import compute
from workbench.cache.store import digest
from workbench.checkpoint.checkpoint import Checkpoint
from workbench.checkpoint.configs import MODEL
from workbench.corpus import Corpus
from workbench.files import Stamp, stamps
from workbench.options import find_options
from workbench.reading.discovery import scan
from workbench.registry import library_versions, origin
from workbench.source import Source
from workbench.step import IMPORTED_NS, Step
from workbench.vocab.load import tokenizer_files


def model_key(checkpoint: Checkpoint) -> str:
    source = checkpoint.source.pinned().root, checkpoint.stamps
    return digest(_code("workbench"), library_versions(), source)


def step_key(before: str, step: Step, seed: int, inputs: list[Stamp]) -> str:
    """`before` is the key of the stage before, and `inputs` are the step's `input_stamps`."""
    plugin = origin(type(step))
    if not (step.cacheable and plugin):  # Nor can its scores or any later step be reused.
        return unique_key()
    code = plugin, _code(type(step).__module__.partition(".")[0])
    sources, corpora = find_options(step, Source), find_options(step, Corpus)
    commits = [source.pinned() for source in sources], [corpus.pinned() for corpus in corpora]
    leaked = [sorted(corpus.overlap().leaked) for corpus in corpora]
    device = device_key() if step.uses_device else None
    options = step.name, step.model_dump_json(), seed * step.seeded
    return digest(before, options, code, inputs, commits, leaked, device)


def unique_key() -> str:
    """A key under which nothing is ever found again."""
    return uuid4().hex


def device_key() -> str:
    """Names where and how forward passes run on this machine now. It imports torch."""
    from workbench.checkpoint.device import describe_runtime

    runtimes = list(map(describe_runtime, ("BF16", "F16", "F32")))
    return digest(runtimes, compute.chosen().max_memory)


def input_stamps(step: Step) -> list[Stamp]:
    """The state of every local file that the step's options name, at any depth."""
    options = find_options(step, (Corpus, Source, Path, str))
    return stamps(sorted({file for option in options for file in _files_of(option)}))


def _files_of(option: object) -> Iterator[Path]:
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


def _code(package: str) -> object:
    """A package's files, since an editable install changes under one version."""
    module = sys.modules[package]
    files = [
        file for folder in getattr(module, "__path__", ()) for file in Path(folder).rglob("*.py")
    ]
    now = stamps(sorted(files or [Path(inspect.getabsfile(module))]))
    # After an edit, a notebook may hold the old code or the new.
    return now if all(changed < IMPORTED_NS for *_, changed in now) else unique_key()
