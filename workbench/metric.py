"""What a plugin writes to add figures of its own to each domain's scores."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from workbench.subject import Subject


class Metric(ABC):
    """A recipe switches it on by its name, under `eval.metrics`."""

    name: ClassVar[str]

    @abstractmethod
    def measure(self, subject: "Subject", documents: Sequence[str]) -> Mapping[str, float]:
        """Figures by their titles. It is called for each stage, on each domain's documents."""
