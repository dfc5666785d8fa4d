"""A recipe's limits, which fail a run whose result is too poor or too large."""

from collections.abc import Iterator

from workbench.common.errors import WorkbenchError
from workbench.report.report import Report, Stage
from workbench.run.plan import Plan


def check_limits(plan: Plan, report: Report) -> None:
    limits = plan.recipe.limits
    broken = []
    exports = {number for number, stage in enumerate(report.stages) if "file" in stage.stats}
    for number in sorted(exports.union(*plan.ends.values())):
        stage = report.stages[number]
        for domain, figures in stage.domains.items():
            most = limits.delta.get(domain) if isinstance(limits.delta, dict) else limits.delta
            if most is not None and (delta := figures.get("delta", 0)) > most:
                broken.append(
                    f"{stage.label}: the delta on {domain} is {delta:+.4f}, above {most:g}."
                )
        broken += _broken_metric_limits(plan, stage, report.stages[0])
        if limits.file_mb and (size := stage.stats["size_bytes"] / 1e6) > limits.file_mb:
            broken.append(f"{stage.label}: the size is {size:,.2f} MB, above {limits.file_mb:g}.")
    if broken:
        listed = "".join(f"\n- {line}" for line in broken)
        raise WorkbenchError(f"The result breaks the recipe's limits, and was not saved.{listed}")


def _broken_metric_limits(plan: Plan, stage: Stage, base: Stage) -> Iterator[str]:
    metrics = {entry.metric.name: entry.metric for entry in plan.recipe.eval.metrics}
    for name, most in plan.recipe.limits.metrics.items():
        for domain, scores in stage.domains.items():
            before = base.domains[domain]["metrics"][name]
            for title, value in scores["metrics"][name].items():
                delta = value - before.get(title, value)
                if (-delta if metrics[name].higher_is_better else delta) > most:
                    yield (
                        f"{stage.label}: '{name}: {title}' on {domain} is worse by "
                        f"{abs(delta):.4f}, above {most:g}."
                    )
