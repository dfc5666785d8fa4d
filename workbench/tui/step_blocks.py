"""Moving and deleting steps as lines of text, so that each comment stays with its step.

ruamel.yaml ties a comment to what stands before it, but people write one above what it is about.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from workbench.common.errors import UsageError
from workbench.recipe.document import from_yaml


def with_steps_in_order(text: str, order: Sequence[int]) -> str | None:
    """None where lines cannot say it, as in a list between brackets or with shared anchors."""
    data = from_yaml(text, "recipe")
    lines = text.splitlines(keepends=True)
    with suppress(AttributeError, LookupError, TypeError, UsageError):
        edges = _edges(data, lines)
        blocks = ["".join(lines[start:end]) for start, end in pairwise(edges)]
        edited = "".join([*lines[: edges[0]], *(blocks[i] for i in order), *lines[edges[-1] :]])
        meant = dict(data) | {"steps": [data["steps"][index] for index in order] or None}
        if dict(from_yaml(edited, "recipe")) == meant:
            return edited
    return None


def _edges(data: Any, lines: list[str]) -> list[int]:
    own = data.lc.key("steps")[0]
    later = [line for line, _ in map(data.lc.key, data) if line > own]
    starts = [data["steps"].lc.item(index)[0] for index in range(len(data["steps"]))]
    return [_above_comments(lines, line) for line in (*starts, min(later, default=len(lines)))]


def _above_comments(lines: list[str], line: int) -> int:
    """A comment that is indented further than this line is the end of what came before."""
    indent = _indent(lines[line]) if line < len(lines) else 0
    while not (above := lines[line - 1]).strip() or (
        above.lstrip().startswith("#") and _indent(above) <= indent
    ):
        line -= 1
    return line


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
