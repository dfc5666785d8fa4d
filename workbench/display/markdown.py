"""A report as `report.md`."""

import re

from workbench.display.figures import any_value, columns, messages, sections
from workbench.display.text import visible
from workbench.runs.report import Report

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#]")
_LEGEND = (
    "Lower is better. After each score stand its delta against the base, "
    "and half the width of that delta's 95% interval."
)


def escape(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", visible(text)).replace("\n", " ")


def report_markdown(report: Report) -> str:
    lines = [
        f"# {escape(report.model)}",
        "",
        f"Outcome: {report.outcome}. {escape(report.error or '')}".strip(),
    ]
    notes = [f"{stage.step}: {stage.note}" for stage in report.stages if stage.note] + messages(
        report
    )
    if notes:
        lines += ["", *(f"- {escape(note)}" for note in notes)]
    for section in sections(report, full=True):
        lines += ["", f"## {section.title.capitalize() or 'Size'}", ""]
        if section.title == "bits per byte":
            lines += [_LEGEND, ""]
        lines.append(_row(["", *(stage.step for stage in report.stages)]))
        lines.append("|---" * (len(report.stages) + 1) + "|")
        lines += [_row([label, *(cell.plain for cell in cells)]) for label, cells in section.rows]
    for stage in report.stages:
        for title, rows in stage.tables.items():
            names = columns(rows)
            lines += ["", f"## {escape(stage.step)}: {escape(title)}", "", _row(names)]
            lines.append("|---" * len(names) + "|")
            lines += [_row([any_value(row.get(name)) for name in names]) for row in rows]
    return "\n".join(lines) + "\n"


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(map(escape, cells))} |"
