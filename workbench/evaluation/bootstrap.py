"""The uncertainty of a difference in bits per byte, and of a ratio of such differences."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.files import Json

RESAMPLES = 2000
_DRAWS_AT_ONCE = 1 << 20

Floats = NDArray[np.float64]
Pair = tuple[Floats, Floats]
"""A stage's and the base's row of bits and bytes for each document."""


def difference(stage: Floats, base: Floats) -> float:
    after, before = (rows[:, 0].sum() / max(rows[:, 1].sum(), 1) for rows in (stage, base))
    return float(after - before)


def paired_interval(stage: Floats, base: Floats, seed: int) -> tuple[float, float] | None:
    """The 95% interval of the difference. One document gives none."""
    if len(stage) < 2:
        return None
    return _interval(_resampled(stage, base, np.random.default_rng(seed)))


def group_ratio(above: Sequence[Pair], below: Sequence[Pair], threshold: float, seed: int) -> Json:
    """The mean delta of the domains `above`, over that of those `below`."""
    generator = np.random.default_rng(seed)
    tops, bottoms = (
        np.mean([_resampled(*pair, generator) for pair in group], axis=0)
        for group in (above, below)
    )
    top, bottom = (float(np.mean([difference(*p) for p in group])) for group in (above, below))
    figures: Json = {"of": top, "over": bottom, "threshold": threshold}
    low, high = _interval(bottoms)
    if low <= 0 <= high or not bottom:
        return figures | {"ratio": None, "interval": None, "verdict": "undefined"}
    if any(len(stage) < 2 for stage, _ in (*above, *below)):
        return figures | {"ratio": top / bottom, "interval": None, "verdict": "unclear"}
    low, high = _interval(tops[bottoms != 0] / bottoms[bottoms != 0])
    verdict = "above" if low > threshold else "below" if high < threshold else "unclear"
    return figures | {"ratio": top / bottom, "interval": (low, high), "verdict": verdict}


def _resampled(stage: Floats, base: Floats, generator: np.random.Generator) -> Floats:
    """Both sides get the same resampled documents, so a document's difficulty cancels out."""
    count, columns, deltas = len(stage), np.hstack([stage, base]).T, []
    step = max(1, _DRAWS_AT_ONCE // count)
    for done in range(0, RESAMPLES, step):
        drawn = generator.integers(count, size=(min(step, RESAMPLES - done), count))
        bits, size, base_bits, base_size = (column[drawn].sum(axis=1) for column in columns)
        deltas.append(bits / np.maximum(size, 1) - base_bits / np.maximum(base_size, 1))
    return np.concatenate(deltas)


def _interval(values: Floats) -> tuple[float, float]:
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)
