"""Writing safetensors files as a stream, so that no body is held in memory.

A shard's tables come last, and its header has room to spare. So the body can be copied while the
steps still run.
"""

import json
import os
import shutil
import struct
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import BinaryIO, Self

import numpy as np

from workbench.checkpoint.tensors import INDEX_FILE, SINGLE_FILE, StoredTensor, Table, WeightFile
from workbench.files import Json, flush, write_json
from workbench.subject import Subject

_COPY_BYTES = 1 << 26
"""Large, since a thread that copies waits for the GIL after each write."""
_SPARE_HEADER_BYTES, _LONGER_OFFSETS = 4096, 24
"""For the tables' entries, and for each other tensor that a table may push back."""
_THREADS, _NICENESS = 2, 10


@dataclass(frozen=True)
class _Start:
    """The tensors of a shard that come before any table."""

    offset: int
    tensors: tuple[StoredTensor, ...]

    def write(self, path: Path, stop: Event) -> None:
        with path.open("wb") as out:
            out.seek(self.offset)
            _copy(self.tensors, out, stop)
        if not stop.is_set():
            flush(path)  # Now the wait for the disk overlaps with the steps.


class _Shard:
    def __init__(self, stored: dict[str, StoredTensor], tables: set[str]) -> None:
        # Widest elements first keeps each tensor aligned, whatever the number of rows before it.
        widths = {name: own.nbytes // max(own.size, 1) for name, own in stored.items()}
        self.stored = {
            n: stored[n] for n in sorted(stored, key=lambda n: (-widths[n], n in tables))
        }
        body = {name: own for name, own in self.stored.items() if name not in tables}
        first = takewhile(body.__contains__, self.stored)
        offset = len(_header(body, {})) + _SPARE_HEADER_BYTES + _LONGER_OFFSETS * len(body)
        self.start = _Start(offset - offset % 8, tuple(map(body.__getitem__, first)))

    def finish(self, path: Path, edited: dict[str, Table], stop: Event) -> None:
        header = _header(self.stored, edited).ljust(self.start.offset - 8)
        assert len(header) == self.start.offset - 8
        with path.open("r+b") as out:
            out.write(struct.pack("<Q", len(header)) + header)
            out.seek(sum(tensor.nbytes for tensor in self.start.tensors), 1)
            for name in list(self.stored)[len(self.start.tensors) :]:
                if name in edited:
                    out.write(np.ascontiguousarray(edited[name]).view(np.uint8).data)
                else:
                    _copy([self.stored[name]], out, stop)


class ShardWriter:
    """It begins to copy the source's body into `folder` at once. Leaving it removes the folder."""

    def __init__(self, base: Subject, folder: Path) -> None:
        folder.mkdir()
        self._folder, self._stop = folder, Event()
        self._pool = ThreadPoolExecutor(_THREADS, initializer=_give_way)
        paths = {shard.start: folder / str(n) for n, shard in enumerate(_shards(base))}
        self._early = {
            start: (path, self._pool.submit(start.write, path, self._stop))
            for start, path in paths.items()
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)
        shutil.rmtree(self._folder, ignore_errors=True)

    def write(self, subject: Subject, folder: Path) -> None:
        """The subject's tensors, in the source's shards."""
        shards = _shards(subject)
        edited = {subject.saved_name(name): t for name, t in subject.edited_tables.items()}
        names = [f"model-{n + 1:05}-of-{len(shards):05}.safetensors" for n in range(len(shards))]
        files = dict(zip(names if len(shards) > 1 else [SINGLE_FILE], shards, strict=True))
        early, self._early = self._early, {}
        wanted = {shard.start: folder / file for file, shard in files.items()}
        for start, (path, copying) in early.items():
            # After a failure it is written again, and that error is the one to tell.
            if not copying.exception() and start in wanted:
                path.rename(wanted[start])
            path.unlink(missing_ok=True)
        for file, shard in files.items():
            if not (folder / file).exists():
                shard.start.write(folder / file, self._stop)
            shard.finish(folder / file, edited, self._stop)
        if len(shards) > 1:
            places = {name: file for file, shard in files.items() for name in shard.stored}
            index = {"metadata": {"total_size": subject.size_bytes}, "weight_map": places}
            write_json(folder / INDEX_FILE, index)


def _give_way() -> None:
    """The steps come first. Only on Linux has a thread a priority of its own."""
    if sys.platform == "linux":
        os.nice(_NICENESS)


def _shards(subject: Subject) -> list[_Shard]:
    stored, by_file = subject.checkpoint.tensors, dict[WeightFile, dict[str, StoredTensor]]()
    for name in subject.shapes:
        # A new head takes its file and type from the embedding.
        like = stored.get(name, stored[subject.embedding_name])
        by_file.setdefault(like.file, {})[subject.saved_name(name)] = like
    tables = set(map(subject.saved_name, subject.table_names))
    return [_Shard(own, tables) for own in by_file.values()]


def _header(stored: dict[str, StoredTensor], edited: dict[str, Table]) -> bytes:
    header: Json = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in stored.items():
        content: Table | StoredTensor = edited.get(name, tensor)
        offsets = [end, end := end + content.nbytes]
        header[name] = {"dtype": tensor.dtype, "shape": content.shape, "data_offsets": offsets}
    return json.dumps(header, separators=(",", ":")).encode()


def _copy(tensors: Iterable[StoredTensor], out: BinaryIO, stop: Event) -> None:
    for file, start, end in _stretches(tensors):
        for place in range(start, end, _COPY_BYTES):
            if stop.is_set():
                return
            out.write(file.view(place, min(end - place, _COPY_BYTES)).data)


def _stretches(tensors: Iterable[StoredTensor]) -> list[tuple[WeightFile, int, int]]:
    """Tensors that lie end to end in their file are copied as one."""
    stretches: list[tuple[WeightFile, int, int]] = []
    for tensor in tensors:
        start = tensor.start
        if stretches and stretches[-1][0] is tensor.file and stretches[-1][2] == start:
            start = stretches.pop()[1]
        stretches.append((tensor.file, start, tensor.start + tensor.nbytes))
    return stretches
