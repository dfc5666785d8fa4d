"""Computes confidence intervals for paired score differences, and for ratios of such differences.

A plain percentile bootstrap is far too narrow for a few documents. So the interval is the
jackknife standard error times the larger of two critical values: that of Student's t, and that of a
symmetric bootstrap-t (Hall, 1988), which grows when a few documents cause the whole difference.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.common.files import Json
from workbench.report.report import NEGLIGIBLE_DELTA, verdict_of

# Chosen by hand. docs/scores.md gives the false-positive rate of the intervals in simulations.
RESAMPLES = 2000
_LEVEL = 0.95
_DRAWS_AT_ONCE = 1 << 20  # Bounds the memory that resampling takes.

Floats = NDArray[np.float64]
Pair = tuple[Floats, Floats]
"""Each item's value and weight, such as bits and bytes, for a stage and the base: `[items, 2]`."""


def ratio_of_sums(items: Floats) -> float:
    """Returns the sum of the values over the sum of the weights. `items` is `[items, 2]`."""
    return float(items[:, 0].sum() / (items[:, 1].sum() or 1))


def difference(stage: Floats, base: Floats) -> float:
    """Returns the stage's score minus the base's. Both arguments are `[items, 2]`."""
    return ratio_of_sums(stage) - ratio_of_sums(base)


def compare(
    stage: Floats,
    base: Floats,
    seed: int,
    higher_is_better: bool = False,
    negligible: float = NEGLIGIBLE_DELTA,
) -> Json:
    """Returns the `delta`, `interval` and `verdict` of a score. The defaults suit bits per byte."""
    delta = difference(stage, base)
    interval = paired_interval(stage, base, seed)
    verdict = verdict_of(delta, interval, higher_is_better, negligible)
    return {"delta": delta, "interval": interval, "verdict": verdict}


def paired_interval(stage: Floats, base: Floats, seed: int) -> tuple[float, float] | None:
    """Returns the 95% confidence interval of the difference, or None for a single item."""
    if len(stage) < 2:
        return None
    delta = difference(stage, base)
    half_width = _half_width(stage, base, np.random.default_rng(seed))
    return delta - half_width, delta + half_width


def group_ratio(above: Sequence[Pair], below: Sequence[Pair], threshold: float, seed: int) -> Json:
    """Computes the mean delta of the domains `above` divided by that of the domains `below`.

    The verdict says on which side of `threshold` the ratio's 95% interval lies.
    """
    generator = np.random.default_rng(seed)
    numerators = np.mean([_sample_deltas(*pair, generator) for pair in above], axis=0)
    denominators = np.mean([_sample_deltas(*pair, generator) for pair in below], axis=0)
    numerator = float(np.mean([difference(*pair) for pair in above]))
    denominator = float(np.mean([difference(*pair) for pair in below]))
    result: Json = {"of": numerator, "over": denominator, "threshold": threshold}
    low, high = _percentile_interval(denominators)
    if low <= 0 <= high or not denominator:
        return result | {"ratio": None, "interval": None, "verdict": "undefined"}
    ratio = numerator / denominator
    if any(len(stage) < 2 for stage, _ in (*above, *below)):
        return result | {"ratio": ratio, "interval": None, "verdict": "unclear"}
    nonzero = denominators != 0  # [RESAMPLES]
    low, high = _percentile_interval(numerators[nonzero] / denominators[nonzero])
    if low > threshold:
        verdict = "above"
    elif high < threshold:
        verdict = "below"
    else:
        verdict = "unclear"
    return result | {"ratio": ratio, "interval": (low, high), "verdict": verdict}


def _half_width(stage: Floats, base: Floats, generator: np.random.Generator) -> float:
    """Returns half the width of the difference's interval.

    Both sides have the same documents, so a document's difficulty cancels out.
    """
    count = len(stage)
    left_out = _leave_one_out(stage) - _leave_one_out(base)  # [documents]
    influence = (count - 1) * (left_out.mean() - left_out)
    error = influence.std(ddof=1) / count**0.5
    if not error:
        return 0.0
    statistics = []
    step = max(1, _DRAWS_AT_ONCE // count)
    for done in range(0, RESAMPLES, step):
        indices = generator.integers(count, size=(min(step, RESAMPLES - done), count))
        drawn = influence[indices]  # [resamples, documents]
        errors = drawn.std(axis=1, ddof=1) / count**0.5  # [resamples]
        # A resample of identical values has no t statistic.
        varied = errors > 1e-6 * error
        statistics.append(np.abs(drawn.mean(axis=1))[varied] / errors[varied])
    bootstrapped = np.quantile(np.concatenate(statistics), _LEVEL)
    return float(error * max(bootstrapped, _student_critical_value(count - 1)))


def _leave_one_out(rows: Floats) -> Floats:
    """Returns the score with each item left out in turn: `[items, 2]` to `[items]`."""
    rest: Floats = rows.sum(axis=0) - rows
    return np.asarray(rest[:, 0] / np.where(rest[:, 1] > 0, rest[:, 1], 1))


def _student_critical_value(degrees: int) -> float:
    """Returns the two-sided critical value of Student's t with `degrees` degrees of freedom.

    It integrates numerically: with t = sqrt(degrees) tan(angle), the angle's density is
    proportional to cos(angle) ** (degrees - 1).
    """
    edges = np.linspace(0, min(np.pi / 2, 10 / degrees**0.5), 2001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1))
    return float(degrees**0.5 * np.tan(np.interp(_LEVEL * mass[-1], mass, edges[1:])))


def _sample_deltas(stage: Floats, base: Floats, generator: np.random.Generator) -> Floats:
    """Draws `[RESAMPLES]` deltas from a t distribution scaled to the difference's interval."""
    delta = difference(stage, base)
    degrees = len(stage) - 1
    if not degrees:
        return np.full(RESAMPLES, delta)
    scale = _half_width(stage, base, generator) / _student_critical_value(degrees)
    return delta + scale * generator.standard_t(degrees, RESAMPLES)


def _percentile_interval(values: Floats) -> tuple[float, float]:
    low, high = np.quantile(values, [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2])
    return float(low), float(high)
