"""A recipe's limits, which fail a run whose result is too poor or too large."""

from workbench.errors import WorkbenchError
from workbench.report import Report
from workbench.runs.plan import Plan


def check_limits(plan: Plan, report: Report) -> None:
    limits, broken = plan.recipe.limits, []
    exports = {number for number, stage in enumerate(report.stages) if "file" in stage.stats}
    for number in sorted(exports.union(*plan.ends.values())):
        stage = report.stages[number]
        for domain, figures in stage.domains.items():
            most = limits.delta.get(domain) if isinstance(limits.delta, dict) else limits.delta
            if most is not None and (delta := figures.get("delta", 0)) > most:
                broken.append(
                    f"{stage.label}: the delta on {domain} is {delta:+.4f}, above {most:g}."
                )
        if limits.file_mb and (size := stage.stats["size_bytes"] / 1e6) > limits.file_mb:
            broken.append(f"{stage.label}: the size is {size:,.2f} MB, above {limits.file_mb:g}.")
    if broken:
        listed = "".join(f"\n- {line}" for line in broken)
        raise WorkbenchError(f"The result breaks the recipe's limits, and was not saved.{listed}")
