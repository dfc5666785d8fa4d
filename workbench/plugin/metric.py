"""The base class of score plugins, and the values that they return."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from workbench.model.subject import Subject


@dataclass(frozen=True)
class PerItem:
    """A value for each item, such as a document or a question, in the same order at every stage.

    The score is `sum(values) / sum(weights)`. Without weights, that is the mean.
    """

    values: Sequence[float]
    weights: Sequence[float] | None = None


@dataclass(frozen=True)
class MetricContext:
    """The domain, seed and progress callback that a run passes to a metric."""

    domain: str
    seed: int
    progress: Callable[[int, int], None]
    """Shows how many items are done, out of how many."""


class Metric(ABC):
    """A score of a model. A recipe switches it on by its name, under `eval.metrics`."""

    name: ClassVar[str]
    higher_is_better: ClassVar[bool] = True
    negligible: ClassVar[float] = 0.001
    """A smaller change than this never counts as better or worse."""
    cacheable: ClassVar[bool] = True
    """Set it to False if the result depends on more than the model, documents, seed and options."""

    class Options(BaseModel):
        """A metric declares its options as the fields of a subclass of this."""

        model_config = ConfigDict(extra="forbid", frozen=True)

    options: Any
    """An instance of `Options`. The run sets it, and `context`, before it calls `measure`."""
    context: MetricContext

    def __init_subclass__(cls) -> None:
        if not (isinstance(cls.Options, type) and issubclass(cls.Options, Metric.Options)):
            raise TypeError(f"{cls.__name__}.Options must be a subclass of Metric.Options")

    @abstractmethod
    def measure(
        self, subject: "Subject", documents: Sequence[str]
    ) -> Mapping[str, float | PerItem]:
        """Computes the scores, by title. It is called for each stage, on each domain's documents.

        A `PerItem` gets a paired confidence interval and a verdict. The result is cached only if
        all of its values are `PerItem`s.
        """
