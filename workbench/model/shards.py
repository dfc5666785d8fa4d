"""Streams weights to safetensors files, so that the model is never held in memory.

A shard's tables come last, and its header is padded. So the body's offsets are known early, and it
can be copied from the source while the steps still run.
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

from workbench.common.files import Json, flush, write_json
from workbench.model.tensors import (
    INDEX_FILE,
    SINGLE_FILE,
    LazyTensor,
    StoredTensor,
    Tensors,
    WeightFile,
)
from workbench.model.weights import Weights

# These values were chosen by hand.
_COPY_BYTES = 1 << 26
"""The size of one write. It is large, since a copying thread waits for the GIL after each."""
_SPARE_HEADER_BYTES = 4096
"""Header space reserved for the tables' entries."""
_SPARE_BYTES_PER_TENSOR = 24
"""Header space reserved for each other tensor, whose offsets may gain digits if a table grows."""
_THREADS = 2
_NICENESS = 10


@dataclass(frozen=True)
class _Prefix:
    """The unchanged tensors at the start of a shard, and the offset at which they begin."""

    offset: int
    tensors: tuple[LazyTensor, ...]

    def write(self, path: Path, stop: Event) -> None:
        with path.open("wb") as out:
            out.seek(self.offset)
            _write(self.tensors, out, stop)


class _Shard:
    """The layout of one output file: a padded header, the prefix, then the other tensors."""

    def __init__(self, tensors: Tensors, tables: list[str]) -> None:
        # Widest elements first keeps each tensor aligned, whatever the number of rows before it.
        widths = {name: tensor.nbytes // max(tensor.size, 1) for name, tensor in tensors.items()}
        order = sorted(tensors, key=lambda name: (-widths[name], name in tables))
        self.tensors = {name: tensors[name] for name in order}
        body = {name: tensor for name, tensor in self.tensors.items() if name not in tables}
        copied = takewhile(lambda name: isinstance(body.get(name), StoredTensor), order)
        offset = len(_header(body)) + _SPARE_HEADER_BYTES + _SPARE_BYTES_PER_TENSOR * len(body)
        self.prefix = _Prefix(offset - offset % 8, tuple(body[name] for name in copied))

    def finish(self, path: Path) -> None:
        """Adds the header and the remaining tensors to a file that has the prefix."""
        header = _header(self.tensors).ljust(self.prefix.offset - 8)
        assert len(header) == self.prefix.offset - 8
        with path.open("r+b") as out:
            out.write(struct.pack("<Q", len(header)) + header)
            out.seek(sum(tensor.nbytes for tensor in self.prefix.tensors), os.SEEK_CUR)
            _write(list(self.tensors.values())[len(self.prefix.tensors) :], out, Event())


class BodyCopy:
    """Copies the source's body into `folder` in the background, and removes the folder on exit."""

    def __init__(self, source: Weights, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self._stop = Event()
        self._pool = ThreadPoolExecutor(_THREADS, initializer=_lower_priority)
        self._copies = {
            shard.prefix: self._pool.submit(self._copy, shard.prefix, folder / str(number))
            for number, shard in enumerate(_shards(source))
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)
        shutil.rmtree(self._folder, ignore_errors=True)

    def hand_over(self, wanted: dict[_Prefix, Path]) -> None:
        """Moves each copy that is wanted to its path, and deletes the others."""
        while self._copies:
            prefix, copying = self._copies.popitem()
            if copying.exception():  # The shard is written again, which reports any error.
                continue
            if prefix in wanted:
                copying.result().rename(wanted[prefix])
            else:
                copying.result().unlink()

    def _copy(self, prefix: _Prefix, path: Path) -> Path:
        try:
            prefix.write(path, self._stop)
            if not self._stop.is_set():
                flush(path)  # Flushing now overlaps the disk wait with the steps.
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path


def write_shards(weights: Weights, folder: Path, body_copy: BodyCopy | None = None) -> None:
    """Writes the weights to `folder`, each tensor in the same shard as in the source."""
    shards = _shards(weights)
    names = [f"model-{n + 1:05}-of-{len(shards):05}.safetensors" for n in range(len(shards))]
    files = dict(zip(names if len(shards) > 1 else [SINGLE_FILE], shards, strict=True))
    if body_copy:
        body_copy.hand_over({shard.prefix: folder / file for file, shard in files.items()})
    for file, shard in files.items():
        if not (folder / file).exists():
            shard.prefix.write(folder / file, Event())
        shard.finish(folder / file)
    if len(shards) > 1:
        size = sum(tensor.nbytes for tensor in weights.tensors.values())
        weight_map = {name: file for file, shard in files.items() for name in shard.tensors}
        write_json(
            folder / INDEX_FILE, {"metadata": {"total_size": size}, "weight_map": weight_map}
        )


def _lower_priority() -> None:
    """Makes this thread yield to the steps. Only Linux has per-thread priorities."""
    if sys.platform == "linux":
        os.nice(_NICENESS)


def _shards(weights: Weights) -> list[_Shard]:
    by_file: dict[WeightFile, dict[str, LazyTensor]] = {}
    for name, tensor in weights.tensors.items():
        by_file.setdefault(tensor.file, {})[name] = tensor
    return [_Shard(tensors, weights.tables) for tensors in by_file.values()]


def _header(tensors: Tensors) -> bytes:
    header: Json = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors.items():
        offsets = [end, end + tensor.nbytes]
        end += tensor.nbytes
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
    return json.dumps(header, separators=(",", ":")).encode()


def _write(tensors: Iterable[LazyTensor], out: BinaryIO, stop: Event) -> None:
    for tensor in _coalesced(tensors):
        if not isinstance(tensor, StoredTensor):
            out.write(np.ascontiguousarray(tensor.read()).view(np.uint8).data)
            continue
        for start in range(tensor.start, tensor.end, _COPY_BYTES):
            if stop.is_set():
                return
            out.write(tensor.file.view(start, min(tensor.end - start, _COPY_BYTES)).data)


def _coalesced(tensors: Iterable[LazyTensor]) -> list[LazyTensor]:
    """Merges tensors that are adjacent in their file into one byte range, for a single copy."""
    joined: list[LazyTensor] = []
    for tensor in tensors:
        last = joined[-1] if joined else None
        if (
            isinstance(last, StoredTensor)
            and isinstance(tensor, StoredTensor)
            and (last.file, last.end) == (tensor.file, tensor.start)
        ):
            size = tensor.end - last.start
            joined[-1] = StoredTensor(last.file, "U8", (size,), last.start, tensor.end)
        else:
            joined.append(tensor)
    return joined
