"""The figures of plugins' metrics."""

from collections.abc import Sequence

from workbench.errors import WorkbenchError, describe
from workbench.metric import Metric
from workbench.registry import credit
from workbench.subject import Subject


def measure_all(
    metrics: Sequence[type[Metric]], subject: Subject, documents: Sequence[str]
) -> dict[str, dict[str, float]]:
    """By metric, and then by title."""
    figures = {}
    for metric in metrics:
        try:
            measured = metric().measure(subject, tuple(documents))
            figures[metric.name] = {str(title): float(value) for title, value in measured.items()}
        except Exception as error:
            where = f"Metric {metric.name}{credit(metric)}"
            raise WorkbenchError(f"{where}: {describe(error)}") from error
    return figures
