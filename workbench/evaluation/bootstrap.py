"""The uncertainty of the difference between two paired scores, and of a ratio of such differences.

A plain percentile bootstrap is far too narrow for a few documents. So the interval is the
jackknife's standard error times the larger of two critical values: Student's, and that of a
symmetric bootstrap-t, which grows where a few documents carry the whole difference.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.common.files import Json
from workbench.report.report import NEGLIGIBLE_DELTA, verdict_of

RESAMPLES = 2000
_LEVEL = 0.95
_DRAWS_AT_ONCE = 1 << 20

Floats = NDArray[np.float64]
Pair = tuple[Floats, Floats]
"""Each item's value and weight, such as bits and bytes, for a stage and the base: `[items, 2]`."""


def ratio_of_sums(items: Floats) -> float:
    """The score of `[items, 2]`: the sum of the values over the sum of the weights."""
    return float(items[:, 0].sum() / (items[:, 1].sum() or 1))


def difference(stage: Floats, base: Floats) -> float:
    return ratio_of_sums(stage) - ratio_of_sums(base)


def compare(
    stage: Floats,
    base: Floats,
    seed: int,
    higher_is_better: bool = False,
    negligible: float = NEGLIGIBLE_DELTA,
) -> Json:
    """The `delta`, `interval` and `verdict` of any score. The defaults suit bits per byte."""
    delta = difference(stage, base)
    interval = paired_interval(stage, base, seed)
    verdict = verdict_of(delta, interval, higher_is_better, negligible)
    return {"delta": delta, "interval": interval, "verdict": verdict}


def paired_interval(stage: Floats, base: Floats, seed: int) -> tuple[float, float] | None:
    """The 95% interval of the difference. One document gives none."""
    if len(stage) < 2:
        return None
    delta = difference(stage, base)
    half_width = _half_width(stage, base, np.random.default_rng(seed))
    return delta - half_width, delta + half_width


def group_ratio(above: Sequence[Pair], below: Sequence[Pair], threshold: float, seed: int) -> Json:
    """The mean delta of the domains `above`, over that of those `below`."""
    generator = np.random.default_rng(seed)
    tops, bottoms = (
        np.mean([_plausible_deltas(*pair, generator) for pair in group], axis=0)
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


def _half_width(stage: Floats, base: Floats, generator: np.random.Generator) -> float:
    """Both sides have the same documents, so a document's difficulty cancels out."""
    count = len(stage)
    left_out = _without_each(stage) - _without_each(base)  # [documents]
    influence = (count - 1) * (left_out.mean() - left_out)
    error = influence.std(ddof=1) / count**0.5
    if not error:
        return 0.0
    statistics = []
    step = max(1, _DRAWS_AT_ONCE // count)
    for done in range(0, RESAMPLES, step):
        drawn = influence[generator.integers(count, size=(min(step, RESAMPLES - done), count))]
        errors = drawn.std(axis=1, ddof=1) / count**0.5  # [resamples]
        varied = errors > 1e-6 * error
        statistics.append(np.abs(drawn.mean(axis=1))[varied] / errors[varied])
    bootstrapped = np.quantile(np.concatenate(statistics), _LEVEL)
    return float(error * max(bootstrapped, _student_critical_value(count - 1)))


def _without_each(rows: Floats) -> Floats:
    """The score with each item left out in turn. `[items]`"""
    rest: Floats = rows.sum(axis=0) - rows
    return np.asarray(rest[:, 0] / np.where(rest[:, 1] > 0, rest[:, 1], 1))


def _student_critical_value(freedom: int) -> float:
    """With t = sqrt(freedom) tan(angle), the angle has the density cos(angle) ** (freedom - 1)."""
    edges = np.linspace(0, min(np.pi / 2, 10 / freedom**0.5), 2001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return float(freedom**0.5 * np.tan(np.interp(_LEVEL * mass[-1], mass, edges[1:])))


def _plausible_deltas(stage: Floats, base: Floats, generator: np.random.Generator) -> Floats:
    """Draws from the t distribution that has the difference's interval. `[RESAMPLES]`"""
    delta = difference(stage, base)
    freedom = len(stage) - 1
    if not freedom:
        return np.full(RESAMPLES, delta)
    scale = _half_width(stage, base, generator) / _student_critical_value(freedom)
    return delta + scale * generator.standard_t(freedom, RESAMPLES)


def _interval(values: Floats) -> tuple[float, float]:
    low, high = np.quantile(values, [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2])
    return float(low), float(high)
