"""Moves and deletes steps as blocks of lines, so that each comment stays with its step.

ruamel.yaml attaches a comment to the node before it, but people write a comment above its subject.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from workbench.common.errors import UsageError
from workbench.recipe.document import from_yaml


def with_steps_in_order(text: str, order: Sequence[int]) -> str | None:
    """Returns the recipe's text with only the steps at these indices, in this order.

    Returns None if moving lines cannot express that, as with a flow-style list or shared anchors.
    """
    data = from_yaml(text, "recipe")
    lines = text.splitlines(keepends=True)
    with suppress(AttributeError, LookupError, TypeError, UsageError):
        boundaries = _block_boundaries(data, lines)
        blocks = ["".join(lines[start:end]) for start, end in pairwise(boundaries)]
        edited = "".join(
            [*lines[: boundaries[0]], *(blocks[i] for i in order), *lines[boundaries[-1] :]]
        )
        expected = dict(data) | {"steps": [data["steps"][index] for index in order] or None}
        if dict(from_yaml(edited, "recipe")) == expected:
            return edited
    return None


def _block_boundaries(data: Any, lines: list[str]) -> list[int]:
    """Returns the first line of each step's block, then the line after the last block."""
    steps_line = data.lc.key("steps")[0]
    later = [line for line, _ in map(data.lc.key, data) if line > steps_line]
    starts = [data["steps"].lc.item(index)[0] for index in range(len(data["steps"]))]
    return [_above_comments(lines, line) for line in (*starts, min(later, default=len(lines)))]


def _above_comments(lines: list[str], line: int) -> int:
    """Returns the first of the comment and blank lines directly above `line`, or else `line`.

    A comment that is indented further than `line` belongs to the previous block.
    """
    indent = _indent(lines[line]) if line < len(lines) else 0
    while True:
        above = lines[line - 1]
        is_comment = above.lstrip().startswith("#") and _indent(above) <= indent
        if above.strip() and not is_comment:
            break
        line -= 1
    return line


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
