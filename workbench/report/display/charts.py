"""Draws small charts with text characters."""

from collections.abc import Callable, Mapping, Sequence
from math import inf, isfinite
from statistics import fmean

from rich.text import Text

_LEVELS = "▁▂▃▄▅▆▇█"


def sparkline(values: Sequence[float], width: int = 24) -> str:
    """Draws the finite values as block characters, averaged into at most `width` bins."""
    values = list(filter(isfinite, values))
    size = min(width, len(values))
    means = [
        fmean(values[i * len(values) // size : (i + 1) * len(values) // size]) for i in range(size)
    ]
    low = min(means, default=0)
    high = max(means, default=0)
    return "".join(_LEVELS[round(7 * (mean - low) / (high - low or 1))] for mean in means)


def progress_bar(share: float, width: int) -> str:
    """Draws a bar that is filled to `share`, a fraction from 0 to 1."""
    filled = round(min(share, 1) * width)
    return "█" * filled + "░" * (width - filled)


def signed_bar(value: float, low: float, high: float, width: int) -> str:
    """Draws a bar to the left or right of an axis at zero, on a scale from `low` to `high`."""
    scale = max(width - 1, 0) / (high - low or 1)
    left = round(-low * scale)
    size = round(abs(value) * scale)
    negative = "█" * size if value < 0 else ""
    positive = "█" * size if value > 0 else ""
    return f"{negative:>{left}}│{positive}"


def line_chart(
    series: Mapping[str, Sequence[tuple[float, float]]],
    width: int,
    height: int,
    label: Callable[[float], str],
    styles: Mapping[str, str] | None = None,
    ceiling: float = inf,
    span: tuple[float, float] | None = None,
    cursor: float | None = None,
) -> list[Text]:
    """Draws each series with its key as the marker, and returns the chart's lines.

    Points above `ceiling` are left out. `label` formats the y axis, `span` fixes the range of the x
    axis, and `cursor` is the x of a vertical line.
    """
    points = [(x, y) for curve in series.values() for x, y in curve if isfinite(y)]
    if not points:
        return []
    left, right = span or (min(x for x, _ in points), max(x for x, _ in points))
    low = min(y for _, y in points)
    high = max(low, min(max(y for _, y in points), ceiling))
    levels = [high - (high - low) * row / (height - 1) for row in range(height)]
    labels = [label(y) if row % 3 == 0 or row == height - 1 else "" for row, y in enumerate(levels)]
    margin = max(map(len, labels))
    plot_width = max(width - margin - 2, 2)

    def column(x: float) -> int:
        return round((x - left) / (right - left or 1) * (plot_width - 1))

    canvas = [[" "] * plot_width for _ in range(height)]
    if cursor is not None:
        for row in canvas:
            row[column(cursor)] = "┊"
    for mark, curve in series.items():
        for x, y in curve:
            if y <= high:
                row_index = round((high - y) / (high - low or 1) * (height - 1))
                canvas[row_index][column(x)] = mark
    lines = [Text(f"{text:>{margin}} ┤" if text else f"{'':{margin}} │") for text in labels]
    for line, row in zip(lines, canvas, strict=True):
        for mark in row:
            line.append(mark, (styles or {}).get(mark, ""))
    first = f"{left:,.0f}"
    last = f"{right:,.0f}"
    axis = f"{'':{margin}} └{first}{'─' * (plot_width - len(first) - len(last))}{last}"
    return [*lines, Text(axis)]
