"""The uncertainty of a difference in bits per byte."""

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
_DRAWS_AT_ONCE = 1 << 20


def paired_interval(
    stage: NDArray[np.float64], base: NDArray[np.float64], seed: int
) -> tuple[float, float] | None:
    """The 95% interval of the delta, from a row of bits and bytes for each document.

    Both sides get the same resampled documents, so a document's difficulty cancels out.
    """
    count = len(stage)
    if count < 2:
        return None
    generator = np.random.default_rng(seed)
    columns = np.hstack([stage, base]).T
    deltas = []
    step = max(1, _DRAWS_AT_ONCE // count)
    for done in range(0, RESAMPLES, step):
        drawn = generator.integers(count, size=(min(step, RESAMPLES - done), count))
        bits, size, base_bits, base_size = (column[drawn].sum(axis=1) for column in columns)
        deltas.append(bits / np.maximum(size, 1) - base_bits / np.maximum(base_size, 1))
    low, high = np.quantile(np.concatenate(deltas), [0.025, 0.975])
    return float(low), float(high)
