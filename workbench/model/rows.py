"""Arithmetic on a table with a row for each token. It works in blocks, to bound the memory."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np

from workbench.model.tensors import Table

Fill = Callable[[Table, int], Table]
"""Makes rows for tokens that have no source, from the old table and the number wanted."""

_BLOCK_VALUES = 1 << 18


def float_blocks(table: Table) -> Iterator[Table]:
    """The table in float32, a few rows at a time."""
    step = _block_rows(table)
    return (table[start : start + step].astype(np.float32) for start in range(0, len(table), step))


def mean_row(table: Table) -> Table:
    total = sum(block.sum(axis=0).astype(np.float64) for block in float_blocks(table))
    return np.asarray(total / len(table), np.float32)


def fill_with_mean(table: Table, count: int) -> Table:
    return np.broadcast_to(mean_row(table), (count, *table.shape[1:]))


def combine_rows(table: Table, sources: Sequence[Sequence[int]], fill: Fill) -> Table:
    """A table whose row `i` is the mean of the rows `sources[i]`. A lone source is copied."""
    lengths = np.fromiter(map(len, sources), np.int64, len(sources))
    flat = np.fromiter(chain.from_iterable(sources), np.int64)
    starts = np.cumsum(lengths) - lengths
    combined = np.empty((len(sources), *table.shape[1:]), table.dtype)
    for length in np.unique(lengths).tolist():
        targets = np.flatnonzero(lengths == length)
        if length == 0:
            combined[targets] = fill(table, len(targets)).astype(table.dtype)
            continue
        step = max(1, _block_rows(table) // length)
        for block in np.split(targets, range(step, len(targets), step)):
            rows = table[flat[starts[block, None] + np.arange(length)]]
            combined[block] = rows[:, 0] if length == 1 else rows.astype(np.float32).mean(axis=1)
    combined.flags.writeable = False
    return combined


def _block_rows(table: Table) -> int:
    return max(1, _BLOCK_VALUES * len(table) // table.size)
