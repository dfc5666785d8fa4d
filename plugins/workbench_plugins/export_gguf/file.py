"""Writes a GGUF file a few rows at a time, and reads its weights back for scoring."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from workbench import Context, Subject, Table, WorkbenchError
from workbench_plugins.export_gguf.formats import encode
from workbench_plugins.export_gguf.settings import Metadata
from workbench_plugins.export_gguf.tensor import Tensor

# Chosen by hand. Together they bound the memory that quantization takes.
_CHUNK_WEIGHTS = 1 << 20
_THREADS = min(os.cpu_count() or 1, 16)


@dataclass(frozen=True)
class Entry:
    """A tensor to write, with how it is to be quantized."""

    tensor: Tensor
    type: Type
    importance: Table | None
    """The weight of each column's squared error. `[columns]`"""
    thorough: bool
    """Whether to try more scales for each block."""

    @property
    def byte_shape(self) -> tuple[int, ...]:
        return gguf.quant_shape_to_byte_shape(self.tensor.shape, self.type)

    def chunks(self) -> Iterator[slice]:
        """Yields row ranges of about `_CHUNK_WEIGHTS` weights each."""
        rows = self.tensor.shape[0]
        step = max(1, _CHUNK_WEIGHTS // math.prod(self.tensor.shape[1:]))
        return (slice(start, start + step) for start in range(0, rows, step))

    def encode(self, subject: Subject, rows: slice) -> Table:
        """Reads and quantizes some rows, and returns their bytes."""
        values = self.tensor.read(subject, rows)
        if not np.isfinite(values).all():
            raise WorkbenchError(f"{self.tensor.source} holds values that are not finite.")
        try:
            return encode(values, self.type, self.importance, thorough=self.thorough)
        except FloatingPointError:
            raise WorkbenchError(
                f"{self.tensor.source} has values too large for {self.type.name}."
            ) from None


def write_gguf(
    path: Path,
    arch: str,
    metadata: Metadata,
    entries: list[Entry],
    subject: Subject,
    context: Context,
) -> dict[str, tuple[Type, int]]:
    """Writes the file, and returns the type and byte offset of each tensor in it."""
    _write_header(path, arch, metadata, entries)
    locations = {}
    done = 0
    total = sum(math.prod(entry.tensor.shape) for entry in entries)
    with path.open("ab") as out, ThreadPoolExecutor(_THREADS) as pool:
        jobs = (pool.submit(e.encode, subject, rows) for e in entries for rows in e.chunks())
        encoded = _in_order(jobs, ahead=4 * _THREADS)
        for entry in entries:
            out.write(bytes(-out.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
            locations[entry.tensor.name] = entry.type, out.tell()
            for _ in entry.chunks():
                out.write(next(encoded).data)
            before = done
            done += math.prod(entry.tensor.shape)
            if 100 * before // total != 100 * done // total:
                context.progress("quantizing, in %", 100 * done // total, 100)
        out.write(bytes(-out.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
    return locations


def _in_order(jobs: Iterator[Future[Table]], ahead: int) -> Iterator[Table]:
    """Yields the jobs' results in order.

    Unlike `Executor.map`, it submits only `ahead` jobs in advance, which bounds the memory.
    """
    started: deque[Future[Table]] = deque()
    for job in jobs:
        started.append(job)
        if len(started) > ahead:
            yield started.popleft().result()
    yield from (job.result() for job in started)


def _write_header(path: Path, arch: str, metadata: Metadata, entries: list[Entry]) -> None:
    """Writes the metadata and the list of tensors, which come before the tensors' data."""
    writer = gguf.GGUFWriter(path, arch)
    for key, value in metadata.items():
        # llama.cpp expects scalar integers to be unsigned, and those in arrays to be signed.
        kind = gguf.GGUFValueType.get_type(value)
        if type(value) is int:
            kind = gguf.GGUFValueType.UINT32
        item_kind = gguf.GGUFValueType.get_type(value[0]) if isinstance(value, list) else None
        writer.add_key_value(key.replace("{arch}", arch), value, kind, item_kind)
    for entry in entries:
        size = math.prod(entry.byte_shape)
        writer.add_tensor_info(
            entry.tensor.name, entry.byte_shape, np.dtype(np.uint8), size, entry.type
        )
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()


def with_file_weights(
    subject: Subject,
    path: Path,
    tensors: Iterable[Tensor],
    locations: Mapping[str, tuple[Type, int]],
) -> Subject:
    """Returns the model with each matrix lazily dequantized from the file, in float32.

    `locations` has each tensor's type and byte offset.
    """

    def read(tensor: Tensor) -> Table:
        kind, offset = locations[tensor.name]
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
        data = np.memmap(path, np.uint8, "r", offset, shape)
        return tensor.restore(gguf.dequantize(np.asarray(data), kind))

    matrices = {str(tensor.source): tensor for tensor in tensors if tensor.is_matrix}
    return subject.with_weights(
        {
            name: subject.tensors[name].replaced(partial(read, t), "F32")
            for name, t in matrices.items()
        }
    )


def read_locations(path: Path) -> dict[str, tuple[Type, int]]:
    """Reads each tensor's type and byte offset from the file's header."""
    return {t.name: (t.tensor_type, t.data_offset) for t in gguf.GGUFReader(path).tensors}
