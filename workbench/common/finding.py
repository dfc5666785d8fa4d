"""What a check reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning"]
    """An error breaks the model for some of its users. A warning is common in sound models."""
    kind: str
    fault: str
    mend: str
