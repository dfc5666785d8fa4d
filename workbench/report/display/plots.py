"""Lays out the plots of `report.html`. Coordinates are in percent of a plot's width or height."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isfinite

from workbench.report.display.sections import verdict
from workbench.report.report import Report


@dataclass(frozen=True)
class Bar:
    """One stage's value, with its confidence interval."""

    label: str
    text: str
    verdict: str
    value: float
    interval: Sequence[float] | None


@dataclass(frozen=True)
class Bars:
    """Values with their intervals, drawn from a reference line."""

    title: str
    bars: list[Bar]
    line: float
    ends: tuple[float, float]

    def x(self, value: float) -> float:
        """Returns a value's horizontal position, with a margin of 2% on each side."""
        low, high = self.ends
        return round(2 + 96 * (value - low) / (high - low or 1), 2)


@dataclass(frozen=True)
class Curve:
    """A line plot. `points` is in SVG's polyline format, and `xs` and `ys` are the axes' ranges."""

    title: str
    points: str
    xs: tuple[float, float]
    ys: tuple[float, float]


def delta_plots(report: Report) -> Iterator[Bars]:
    """Returns a plot of the deltas in bits per byte for each domain, all on one scale."""
    domains: dict[str, list[Bar]] = {}
    for stage in report.stages:
        for name, metrics in stage.domains.items():
            if "delta" in metrics:
                delta = metrics["delta"]
                interval = metrics["interval"]
                word = verdict(delta, interval)
                bar = Bar(stage.label, f"{delta:+z.3f} {word}", word, delta, interval)
                domains.setdefault(name, []).append(bar)
    ends = _axis_range([bar for bars in domains.values() for bar in bars], 0)
    return (Bars(name, bars, 0, ends) for name, bars in domains.items())


def ratio_plots(report: Report) -> Iterator[Bars]:
    """Yields a plot for each group ratio, with its threshold as the reference line."""
    ratios: dict[tuple[str, float], list[Bar]] = {}
    for stage in report.stages:
        for name, metrics in stage.ratios.items():
            if (ratio := metrics["ratio"]) is not None:
                bar = Bar(
                    stage.label, f"{ratio:.3f} {metrics['verdict']}", "", ratio, metrics["interval"]
                )
                ratios.setdefault((name, metrics["threshold"]), []).append(bar)
    for (name, line), bars in ratios.items():
        yield Bars(f"{name}, against {line:g}", bars, line, _axis_range(bars, line))


def curve_plots(report: Report) -> Iterator[Curve]:
    """Yields a plot for each curve that has at least two finite points."""
    for stage in report.stages:
        for name, points in stage.curves.items():
            finite = [point for point in points if all(map(isfinite, point))]
            if len(finite) < 2:
                continue
            xs, ys = ((min(axis), max(axis)) for axis in zip(*finite, strict=True))
            scaled = (f"{_percent(x, xs):.2f},{100 - _percent(y, ys):.2f}" for x, y in finite)
            yield Curve(f"{stage.label}: {name}", " ".join(scaled), xs, ys)


def _percent(value: float, ends: tuple[float, float]) -> float:
    return 100 * (value - ends[0]) / (ends[1] - ends[0] or 1)


def _axis_range(bars: list[Bar], line: float) -> tuple[float, float]:
    """Returns the range that holds the reference line, every value and every interval."""
    values = [line, *(value for bar in bars for value in (bar.value, *(bar.interval or ())))]
    return min(values), max(values)
