"""Checks a run's results against the recipe's limits on scores and size."""

from collections.abc import Iterator

from workbench.common.errors import WorkbenchError
from workbench.report.report import Report, Stage
from workbench.run.plan import Plan


def check_limits(plan: Plan, report: Report) -> None:
    """Raises if a variant's last stage or an exported file exceeds one of the recipe's limits."""
    limits = plan.recipe.limits
    violations = []
    exports = {number for number, stage in enumerate(report.stages) if "file" in stage.stats}
    for number in sorted(exports.union(*plan.ends.values())):
        stage = report.stages[number]
        for domain, scores in stage.domains.items():
            limit = limits.delta.get(domain) if isinstance(limits.delta, dict) else limits.delta
            if limit is not None and (delta := scores.get("delta", 0)) > limit:
                violations.append(
                    f"{stage.label}: the delta on {domain} is {delta:+.4f}, above {limit:g}."
                )
        violations += _metric_violations(plan, stage, report.stages[0])
        if limits.file_mb and (size := stage.stats["size_bytes"] / 1e6) > limits.file_mb:
            violations.append(
                f"{stage.label}: the size is {size:,.2f} MB, above {limits.file_mb:g}."
            )
    if violations:
        listed = "".join(f"\n- {line}" for line in violations)
        raise WorkbenchError(f"The result breaks the recipe's limits, and was not saved.{listed}")


def _metric_violations(plan: Plan, stage: Stage, base: Stage) -> Iterator[str]:
    """Yields a message for each plugin metric that is worse than the base's by over its limit."""
    metrics = {entry.metric.name: entry.metric for entry in plan.recipe.eval.metrics}
    for name, limit in plan.recipe.limits.metrics.items():
        for domain, scores in stage.domains.items():
            before = base.domains[domain]["metrics"][name]
            for title, value in scores["metrics"][name].items():
                delta = value - before.get(title, value)
                regression = -delta if metrics[name].higher_is_better else delta
                if not regression <= limit + 1e-9:  # NaN breaks it, and rounding error does not.
                    yield (
                        f"{stage.label}: '{name}: {title}' on {domain} is worse by "
                        f"{abs(delta):.4f}, above {limit:g}."
                    )
