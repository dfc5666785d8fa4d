"""Small charts made of text."""

from collections.abc import Callable, Mapping, Sequence
from math import inf, isfinite
from statistics import fmean

from rich.text import Text

_LEVELS = "▁▂▃▄▅▆▇█"


def sparkline(values: Sequence[float], width: int = 24) -> str:
    values = list(filter(isfinite, values))
    size = min(width, len(values))
    means = [
        fmean(values[i * len(values) // size : (i + 1) * len(values) // size]) for i in range(size)
    ]
    low = min(means, default=0)
    high = max(means, default=0)
    return "".join(_LEVELS[round(7 * (mean - low) / (high - low or 1))] for mean in means)


def progress_bar(share: float, width: int) -> str:
    filled = round(min(share, 1) * width)
    return "█" * filled + "░" * (width - filled)


def signed_bar(value: float, low: float, high: float, width: int) -> str:
    """A bar to the left or right of an axis at zero, on a scale from `low` to `high`."""
    scale = max(width - 1, 0) / (high - low or 1)
    left = round(-low * scale)
    size = round(abs(value) * scale)
    return f"{'█' * size * (value < 0):>{left}}│{'█' * size * (value > 0)}"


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
    """Each series is drawn with its key as the mark. Points above `ceiling` are left out."""
    points = [(x, y) for own in series.values() for x, y in own if isfinite(y)]
    if not points:
        return []
    left, right = span or (min(x for x, _ in points), max(x for x, _ in points))
    low = min(y for _, y in points)
    high = max(low, min(max(y for _, y in points), ceiling))
    levels = [high - (high - low) * row / (height - 1) for row in range(height)]
    labels = [label(y) if row % 3 == 0 or row == height - 1 else "" for row, y in enumerate(levels)]
    margin = max(map(len, labels))
    room = max(width - margin - 2, 2)

    def column(x: float) -> int:
        return round((x - left) / (right - left or 1) * (room - 1))

    canvas = [[" "] * room for _ in range(height)]
    for row in canvas if cursor is not None else ():
        row[column(cursor or 0)] = "┊"
    for mark, own in series.items():
        for x, y in (point for point in own if point[1] <= high):
            canvas[round((high - y) / (high - low or 1) * (height - 1))][column(x)] = mark
    lines = [Text(f"{text:>{margin}} ┤" if text else f"{'':{margin}} │") for text in labels]
    for line, row in zip(lines, canvas, strict=True):
        for mark in row:
            line.append(mark, (styles or {}).get(mark, ""))
    first = f"{left:,.0f}"
    last = f"{right:,.0f}"
    axis = f"{'':{margin}} └{first}{'─' * (room - len(first) - len(last))}{last}"
    return [*lines, Text(axis)]
