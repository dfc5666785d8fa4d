"""The geometry of the plots in `report.html`. Places are in percent of a plot's width or height."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isfinite

from workbench.report.display.figures import verdict
from workbench.report.report import Report


@dataclass(frozen=True)
class Bar:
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
        low, high = self.ends
        return round(2 + 96 * (value - low) / (high - low or 1), 2)


@dataclass(frozen=True)
class Curve:
    title: str
    points: str
    xs: tuple[float, float]
    ys: tuple[float, float]


def delta_plots(report: Report) -> Iterator[Bars]:
    """All domains share one scale."""
    domains: dict[str, list[Bar]] = {}
    for stage in report.stages:
        for name, own in stage.domains.items():
            if "delta" in own:
                delta = own["delta"]
                interval = own["interval"]
                word = verdict(delta, interval)
                bar = Bar(stage.label, f"{delta:+z.3f} {word}", word, delta, interval)
                domains.setdefault(name, []).append(bar)
    ends = _ends([bar for bars in domains.values() for bar in bars], 0)
    return (Bars(name, bars, 0, ends) for name, bars in domains.items())


def ratio_plots(report: Report) -> Iterator[Bars]:
    ratios: dict[tuple[str, float], list[Bar]] = {}
    for stage in report.stages:
        for name, own in stage.ratios.items():
            if (ratio := own["ratio"]) is not None:
                bar = Bar(stage.label, f"{ratio:.3f} {own['verdict']}", "", ratio, own["interval"])
                ratios.setdefault((name, own["threshold"]), []).append(bar)
    for (name, line), bars in ratios.items():
        yield Bars(f"{name}, against {line:g}", bars, line, _ends(bars, line))


def curve_plots(report: Report) -> Iterator[Curve]:
    for stage in report.stages:
        for name, points in stage.curves.items():
            if len(finite := [point for point in points if all(map(isfinite, point))]) > 1:
                xs, ys = ((min(own), max(own)) for own in zip(*finite, strict=True))
                placed = (f"{_percent(x, xs):.2f},{100 - _percent(y, ys):.2f}" for x, y in finite)
                yield Curve(f"{stage.label}: {name}", " ".join(placed), xs, ys)


def _percent(value: float, ends: tuple[float, float]) -> float:
    return 100 * (value - ends[0]) / (ends[1] - ends[0] or 1)


def _ends(bars: list[Bar], line: float) -> tuple[float, float]:
    values = [line, *(value for bar in bars for value in (bar.value, *(bar.interval or ())))]
    return min(values), max(values)
