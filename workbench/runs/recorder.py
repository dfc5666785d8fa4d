"""Writing a run's events, log and reports into its folder."""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from workbench.display.html import report_html
from workbench.display.lines import PlainLines
from workbench.display.markdown import report_markdown
from workbench.errors import without_secrets
from workbench.events import Event, Finished
from workbench.files import write_text
from workbench.report import Report, fold
from workbench.runs import folder as files


class Recorder:
    def __init__(self, folder: Path, listener: Callable[[Event], None]) -> None:
        self.report = Report()
        self._folder, self._listener = folder, listener
        self._lines = PlainLines(self.log)

    def emit(self, event: Event) -> None:
        line = event.model_dump_json()  # An event that cannot be written must not enter the report.
        self.report = fold(self.report, event)
        if isinstance(event, Finished):  # Whoever sees this event will look for the reports.
            write_text(self._folder / files.REPORT, self.report.model_dump_json(indent=2) + "\n")
            write_text(self._folder / files.SUMMARY, report_markdown(self.report))
            write_text(self._folder / files.PAGE, report_html(self.report))
        self._append(files.EVENTS, line)
        self._lines.show(self.report, event)
        self._listener(event)

    def log(self, text: str) -> None:
        self._append(files.LOG, f"{datetime.now():%H:%M:%S} {without_secrets(text)}")

    def _append(self, name: str, line: str) -> None:
        """On a full disk, half a line would spoil the next one too."""
        path = self._folder / name
        size = path.stat().st_size if path.exists() else 0
        try:
            with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(line + "\n")
        except OSError:
            with suppress(OSError):
                os.truncate(path, size)
            raise
