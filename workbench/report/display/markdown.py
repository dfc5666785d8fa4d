"""Renders a report as `report.md`."""

import re

from workbench.report.display.sections import LEGENDS, any_value, columns, remarks, sections
from workbench.report.display.text import visible
from workbench.report.report import Report

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#]")


def escape(text: object) -> str:
    """Escapes text for one line or table cell of Markdown."""
    return _MARKUP.sub(r"\\\g<0>", visible(text)).replace("\n", " ")


def report_markdown(report: Report) -> str:
    """Returns the full report as Markdown."""
    lines = [
        f"# {escape(report.model)}",
        "",
        f"Outcome: {report.outcome}. {escape(report.error or '')}".strip(),
    ]
    if notes := remarks(report):
        lines += ["", *(f"- {escape(note)}" for note in notes)]
    for section in sections(report, full=True):
        lines += ["", f"## {section.title.capitalize() or 'Size'}", ""]
        if section.title in LEGENDS:
            lines += [LEGENDS[section.title], ""]
        lines.append(_row(["", *(stage.label for stage in report.stages)]))
        lines.append("|---" * (len(report.stages) + 1) + "|")
        lines += [_row([label, *(cell.plain for cell in cells)]) for label, cells in section.rows]
    for stage in report.stages:
        for title, rows in stage.tables.items():
            names = columns(rows)
            lines += ["", f"## {escape(stage.label)}: {escape(title)}", "", _row(names)]
            lines.append("|---" * len(names) + "|")
            lines += [_row([any_value(row.get(name)) for name in names]) for row in rows]
    return "\n".join(lines) + "\n"


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(map(escape, cells))} |"
