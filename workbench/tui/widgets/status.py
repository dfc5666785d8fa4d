"""Builds the heading above the panes and the status line below them."""

import time
from pathlib import Path

from rich.text import Text

from workbench.report.display.charts import progress_bar
from workbench.report.display.lines import progress_label
from workbench.report.display.text import plain, short_path
from workbench.tui.work import Work

_ENDINGS = {
    "cancelled": "Stopped. Press r to go on from what was finished.",
    "failed": "The run failed. Its log is under 5.",
    "died": "The run died. Its log is under 5.",
}


def heading(work: Work) -> Text:
    """Returns the top line: the model, the recipe's path and whether it is saved."""
    path = work.draft.document.path
    name = short_path(path) if path else "new recipe"
    if work.draft.unsaved:
        name += " (not saved)"
    return Text.assemble(plain(Path(work.draft.model).name, "bold"), "  ", plain(name))


def ending(work: Work) -> str | None:
    """Returns the message to print when the app closes: how to follow the run, or its outputs."""
    if work.run and work.running:
        return f"The run goes on. To follow it: workbench watch {short_path(work.run.folder)}"
    if work.run and work.report.outcome == "done":
        folder = work.run.folder
        files = ", ".join(name + "/" * (folder / name).is_dir() for name in work.report.outputs)
        return f"Saved in {short_path(folder)}: {files}"
    return None


class Status:
    """Builds the status line, and tracks the rate of progress for its time estimate."""

    def __init__(self) -> None:
        self._since: tuple[object, float, int] = (None, 0, 0)
        """The current task, when it was first seen, and its progress at that time."""

    def line(self, work: Work, hint: str) -> Text:
        """Returns the run's progress or outcome, or `hint` if there is neither."""
        report = work.report
        if work.running and (progress := report.progress):
            line = plain(progress_label(report, progress))
            if progress.total:
                line.append(f" {progress_bar(progress.done / progress.total, 12)}")
                line.append(f" {progress.done:,}/{progress.total:,}")
                line.append(
                    self._time_left((progress.stage, progress.label), progress.done, progress.total)
                )
            return line.append("  safe to disconnect", "dim")
        if work.run and report.outcome in _ENDINGS and work.is_current:
            return plain(_ENDINGS[report.outcome], "bold")
        if work.is_current and (saved := ending(work)):
            return plain(f"Done. {saved}", "bold green")
        return plain(hint)

    def _time_left(self, task: object, done: int, total: int) -> str:
        """Estimates the time left from the task's mean rate, once that has been seen for 3 s."""
        if self._since[0] != task or done < self._since[2]:
            self._since = (task, time.monotonic(), done)
        _, began, first = self._since
        if done == first or time.monotonic() - began < 3:
            return ""
        seconds = int((time.monotonic() - began) * (total - done) / (done - first))
        return f" {seconds // 60}:{seconds % 60:02} left"
