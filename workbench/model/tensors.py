"""Defines lazy tensors, and reads them from safetensors files by memory mapping."""

import json
import math
import mmap
import os
import re
import struct
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from workbench.common.errors import WorkbenchError
from workbench.common.files import read_json
from workbench.common.source import Source
from workbench.model.pickled import as_safetensors

Table = NDArray[Any]
SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
_PICKLED_FILE = "pytorch_model.bin"
FLOATS: dict[str, Any] = {"BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32}


class WeightFile:
    """A file that is held open, so that its weights can be read after it is deleted or replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self._descriptor)

    def view(self, start: int, size: int) -> NDArray[np.uint8]:
        """Maps these bytes read-only. They take memory only while the array is held."""
        if not size:
            return np.empty(0, np.uint8)
        before = start % mmap.ALLOCATIONGRANULARITY
        try:
            mapped = mmap.mmap(
                self._descriptor, before + size, access=mmap.ACCESS_READ, offset=start - before
            )
        except ValueError:
            raise WorkbenchError(f"{self.path} was cut short during the run.") from None
        return np.frombuffer(mapped, np.uint8, size, before)


class LazyTensor(ABC):
    """A tensor whose shape and dtype are known, and whose values are fetched on demand."""

    dtype: str
    """As safetensors names it, such as `BF16`."""
    shape: tuple[int, ...]
    file: WeightFile
    """The source's shard that it is saved in."""

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the values in bytes."""
        return self.size * int(np.dtype(FLOATS[self.dtype]).itemsize)

    @abstractmethod
    def read(self) -> Table:
        """Returns the values, read-only."""

    def replaced(self, values: Table | Callable[[], Table], dtype: str = "") -> "LazyTensor":
        """Returns a tensor with other values, by default in this one's dtype.

        An array may have any shape. A function must return this shape, and is called on each read.
        """
        dtype = dtype or self.dtype
        if callable(values):
            return ComputedTensor(self.file, dtype, self.shape, values)
        return ArrayTensor(self.file, dtype, values.shape, _read_only(values, dtype))


@dataclass(frozen=True)
class StoredTensor(LazyTensor):
    """A tensor in one of the source's files."""

    file: WeightFile
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int

    @property
    def nbytes(self) -> int:
        return self.end - self.start

    def read(self) -> Table:
        """Returns a memory-mapped view, so only the rows that are used get loaded."""
        if self.dtype not in FLOATS:
            raise WorkbenchError(
                f"{self.file.path} holds a tensor of the unsupported type {self.dtype}."
            )
        data = self.file.view(self.start, self.nbytes)
        return np.frombuffer(data, FLOATS[self.dtype]).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class ArrayTensor(LazyTensor):
    """A tensor in memory."""

    file: WeightFile
    dtype: str
    shape: tuple[int, ...]
    values: Table

    def read(self) -> Table:
        return self.values


@dataclass(frozen=True, eq=False)
class ComputedTensor(LazyTensor):
    """A tensor that a function computes, so that it takes memory only while it is used."""

    file: WeightFile
    dtype: str
    shape: tuple[int, ...]
    compute: Callable[[], Table]

    def read(self) -> Table:
        values = _read_only(self.compute(), self.dtype)
        if values.shape != self.shape:
            raise WorkbenchError(f"A function gave {values.shape} for a tensor of {self.shape}.")
        return values


Tensors = Mapping[str, LazyTensor]


def _read_only(values: Table, dtype: str) -> Table:
    """Returns a read-only array of `dtype`, copied if the caller could still change it."""
    array = np.asarray(values)
    array = array.astype(FLOATS[dtype], copy=array.flags.writeable)
    array.flags.writeable = False
    return array


def short_name(name: str) -> str:
    """Strips the prefixes, such as `model.`, in which checkpoints and model classes differ."""
    return re.sub(r"^((model|language_model|transformer)\.)+", "", name)


def find_tensors(source: Source, wanted: str = "") -> dict[str, StoredTensor]:
    """Returns the tensors of each shard that holds a name matching the pattern `wanted`.

    For a hub model, it downloads those shards.
    """
    for single in (SINGLE_FILE, _PICKLED_FILE):  # In the order in which transformers looks.
        index = source.path / f"{single}.index.json"
        sharded = index.exists() and not (source.path / single).exists()
        files = _shards(index, wanted) if sharded else [single]
        source.fetch(files)
        if sharded or (source.path / single).exists():
            paths = [source.path / file for file in files]
            missing = next((path for path in paths if not path.is_file()), None)
            if missing:
                raise WorkbenchError(f"{missing} is missing, though {index.name} lists it.")
            readable = paths if single == SINGLE_FILE else map(as_safetensors, paths)
            return {name: t for path in readable for name, t in _read_header(path).items()}
    message = f"{source.root} has neither {SINGLE_FILE} nor {_PICKLED_FILE}."
    if gguf := next(source.path.glob("*.gguf"), None):
        message += f" A GGUF file, such as {gguf.name}, cannot be the source."
    raise WorkbenchError(message)


def _shards(index: Path, wanted: str) -> list[str]:
    """Returns the files in a shard index that hold a name matching `wanted`."""
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict):
        raise WorkbenchError(f"{index} has no weight_map.")
    for file in shards.values():
        if not isinstance(file, str) or Path(file).name != file or file == "..":
            raise WorkbenchError(f"{index} points outside its folder, to {file}.")
    return sorted({file for name, file in shards.items() if re.search(wanted, name)})


def _read_header(path: Path) -> dict[str, StoredTensor]:
    try:
        safe_open(path, framework="numpy")  # It validates the header, but does not give offsets.
    except SafetensorError as error:
        raise WorkbenchError(f"{path} is damaged or incomplete: {error}") from None
    file = WeightFile(path)
    (length,) = struct.unpack("<Q", file.view(0, 8).tobytes())
    header = json.loads(file.view(8, length).tobytes())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        start, end = entry["data_offsets"]
        shape = tuple(entry["shape"])
        tensors[name] = StoredTensor(
            file, entry["dtype"], shape, 8 + length + start, 8 + length + end
        )
    return tensors
