"""Defines the result of a check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One problem that a check found in a model."""

    level: Literal["error", "warning"]
    """An error breaks the model for some of its users. A warning is common in working models."""
    kind: str
    fault: str
    """What is wrong."""
    mend: str
    """How to fix it. `workbench check --json` has it under this name."""
