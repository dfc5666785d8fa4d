"""What a check reports."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning"]
    """An error breaks the model for some of its users. A warning is common in sound models."""
    kind: str
    fault: str
    mend: str


def examples(things: Collection[object]) -> str:
    shown = ", ".join(map(repr, islice(things, 3)))
    return f"{shown} and {len(things) - 3:,} more" if len(things) > 3 else shown
