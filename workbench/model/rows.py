"""Computes with tables that have a row for each token, in blocks to bound the memory."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np

from workbench.model.tensors import Table

Fill = Callable[[Table, int], Table]
"""Makes rows for tokens that have no source, from the old table and the number wanted."""

_BLOCK_VALUES = 1 << 18
"""The values in one block: 1 MiB in float32. Chosen by hand."""


def float_blocks(table: Table) -> Iterator[Table]:
    """Yields the table in float32, a few rows at a time. `[block, ...]`"""
    step = _block_rows(table)
    return (table[start : start + step].astype(np.float32) for start in range(0, len(table), step))


def mean_row(table: Table) -> Table:
    """Returns the mean of a `[rows, hidden]` table in float32. `[hidden]`"""
    total = sum(block.sum(axis=0).astype(np.float64) for block in float_blocks(table))
    return np.asarray(total / len(table), np.float32)


def fill_with_mean(table: Table, count: int) -> Table:
    """Returns `count` copies of the table's mean row. `[count, hidden]`"""
    return np.broadcast_to(mean_row(table), (count, *table.shape[1:]))


def combine_rows(table: Table, sources: Sequence[Sequence[int]], fill: Fill) -> Table:
    """Builds a table whose row `i` is the mean of the rows `sources[i]`. `[len(sources), ...]`

    A single source row is copied exactly. A row with no source comes from `fill`.
    """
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
            # [block, length, ...]
            rows = table[flat[starts[block, None] + np.arange(length)]]
            combined[block] = rows[:, 0] if length == 1 else rows.astype(np.float32).mean(axis=1)
    combined.flags.writeable = False
    return combined


def pad_rows(table: Table, rows: int) -> Table:
    """Extends a table to this many rows with copies of its mean row. `[rows, ...]`"""
    copied = [[id_] for id_ in range(len(table))]
    padding: list[list[int]] = [[]] * (rows - len(table))
    return combine_rows(table, copied + padding, fill_with_mean)


def _block_rows(table: Table) -> int:
    return max(1, _BLOCK_VALUES * len(table) // table.size)
