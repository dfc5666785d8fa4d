"""Writes a run's events, log and reports into its folder."""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from workbench.common.errors import without_secrets
from workbench.report.display.html import report_html
from workbench.report.display.lines import PlainLines
from workbench.report.display.markdown import report_markdown
from workbench.report.events import Event, Finished
from workbench.report.report import Report, fold
from workbench.run import folder as files


class Recorder:
    """Builds a run's report from its events, and records both on disk."""

    def __init__(self, claim: files.Claim, listener: Callable[[Event], None]) -> None:
        self.report = Report()
        self._claim = claim
        self._listener = listener
        self._lines = PlainLines(self.log)

    def emit(self, event: Event) -> None:
        """Adds an event to the report, the event file and the log, then calls the listener."""
        line = event.model_dump_json()  # First, so an unserializable event stays out of the report.
        self.report = fold(self.report, event)
        if isinstance(event, Finished):  # A reader of this event expects the reports to exist.
            self._claim.write_text(files.REPORT, self.report.model_dump_json(indent=2) + "\n")
            self._claim.write_text(files.SUMMARY, report_markdown(self.report))
            self._claim.write_text(files.PAGE, report_html(self.report))
        self._append(files.EVENTS, line)
        self._lines.show(self.report, event)
        self._listener(event)

    def log(self, text: str) -> None:
        """Appends a timestamped line to the log, with secrets removed."""
        self._append(files.LOG, f"{datetime.now():%H:%M:%S} {without_secrets(text)}")

    def _append(self, name: str, line: str) -> None:
        """Appends a line, and removes a partial write, which would corrupt the next line too."""
        path = self._claim.work / name
        size = path.stat().st_size if path.exists() else 0
        try:
            with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(line + "\n")
        except OSError:
            with suppress(OSError):
                os.truncate(path, size)
            raise
