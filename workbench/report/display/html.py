"""Renders a report as `report.html`: one file, with no scripts or external resources."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from workbench.report.display import plots
from workbench.report.display.sections import LEGENDS, any_value, columns, remarks, sections
from workbench.report.display.text import visible
from workbench.report.report import Report


def report_html(report: Report) -> str:
    """Returns the full report as an HTML page."""
    loader = FileSystemLoader(Path(__file__).parent)
    templates = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = templates.get_template("report.html").render(
        report=report,
        remarks=remarks(report),
        sections=sections(report, full=True),
        legends=LEGENDS,
        plots={
            "bits per byte": list(plots.delta_plots(report)),
            "group ratios": list(plots.ratio_plots(report)),
        },
        curves=list(plots.curve_plots(report)),
        columns=columns,
        any_value=any_value,
    )
    return visible(page)
