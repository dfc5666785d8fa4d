"""`random-init`: rows drawn from a normal distribution fitted to each dimension of the old ones."""

import numpy as np

from workbench import Context, Subject, Table, Target, float_blocks, mean_row

_ROWS_AT_ONCE = 1024  # Bounds the float32 temporaries. Chosen by hand.


def random_rows(target: Target, context: Context, *, keep_shared: bool) -> Subject:
    """Draws a row for each ordinary token, or with `keep_shared` only for each new one."""
    shared = target.shared if keep_shared else {}
    sources = [
        target.specials.get(id_, [shared[id_]] if id_ in shared else [])
        for id_ in range(len(target.vocabulary))
    ]
    context.record(random_rows=sources.count([]))
    generator = np.random.default_rng([context.seed, context.stage])

    def draw(table: Table, count: int) -> Table:
        """Samples `[count, hidden]` rows, with the per-dimension mean and deviation of `table`."""
        mean = mean_row(table)  # [hidden]
        squares = sum(np.square(block - mean).sum(axis=0) for block in float_blocks(table))
        deviation = np.sqrt(squares / len(table))  # [hidden]
        rows = np.empty((count, *table.shape[1:]), table.dtype)
        for block in np.array_split(rows, count // _ROWS_AT_ONCE + 1):
            block[:] = generator.standard_normal(block.shape, np.float32) * deviation + mean
        return rows

    return target.with_means(sources, fill=draw, how="random")
