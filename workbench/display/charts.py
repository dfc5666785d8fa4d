"""Small charts made of text."""

from collections.abc import Sequence
from math import isfinite
from statistics import fmean

_LEVELS = "▁▂▃▄▅▆▇█"


def sparkline(values: Sequence[float], width: int = 24) -> str:
    values = list(filter(isfinite, values))
    size = min(width, len(values))
    means = [
        fmean(values[i * len(values) // size : (i + 1) * len(values) // size]) for i in range(size)
    ]
    low, high = min(means, default=0), max(means, default=0)
    return "".join(_LEVELS[round(7 * (mean - low) / (high - low or 1))] for mean in means)
