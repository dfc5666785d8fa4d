"""`workbench check`: validates any edited checkpoint."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from workbench.cli.options import AsJson, parse_argument
from workbench.common.source import Source
from workbench.report.display.text import visible


def check(
    model: Annotated[str, typer.Argument(help="A hub name or a folder.")], as_json: AsJson = False
) -> None:
    """Find faults in any edited checkpoint, and say how to fix them."""
    from workbench.report.display.monitor import Monitor
    from workbench.validation.check import check_model

    with Monitor():  # It shows downloads.
        findings = check_model(parse_argument(Source, model, "MODEL"))
    errors = sum(finding.level == "error" for finding in findings)
    if as_json:
        print(json.dumps({"errors": errors, "findings": list(map(asdict, findings))}, indent=2))
    else:
        for finding in findings:
            print(visible(f"{finding.level} ({finding.kind}): {finding.fault}\n  {finding.mend}"))
        print(f"Errors: {errors}. Warnings: {len(findings) - errors}.")
    raise typer.Exit(1 if errors else 0)
