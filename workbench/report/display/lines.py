"""Writes a run's progress as plain lines, for pipes and for `log.txt`."""

import math
import time
from collections.abc import Callable

from workbench.report import events
from workbench.report.display.text import visible
from workbench.report.report import Report

_SECONDS_BETWEEN_REPEATS = 5


def progress_label(report: Report, progress: events.Progress) -> str:
    """Returns the task's label, prefixed with that of its stage if it has one."""
    if progress.stage is None:
        return progress.label
    return f"{report.stages[progress.stage].label}: {progress.label}"


def _repeat_interval(progress: events.Progress) -> float:
    """Returns the minimum number of seconds between two lines about the same task.

    Downloads are updated more often: the run has no events yet, so the app reads these lines.
    """
    return 0.5 if progress.label.startswith("downloading") else _SECONDS_BETWEEN_REPEATS


class PlainLines:
    """Turns events into log lines, and limits how often each topic repeats."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._last_written: dict[object, float] = {}

    def show(self, report: Report, event: events.Event) -> None:
        """Writes the event's line, if it has one. `report` already includes `event`."""
        if line := self._line(report, event):
            self._write(visible(line))

    def _line(self, report: Report, event: events.Event) -> str | None:
        match event:
            case events.Progress() if self._due(
                (event.stage, event.label), _repeat_interval(event)
            ):
                count = f" {event.done:,}/{event.total:,}" if event.total else ""
                return progress_label(report, event) + count
            case events.DomainScores(figures={"scored": scored, "bits_per_byte": bits}):
                stage = report.stages[event.stage]
                total = stage.domains[event.domain]["documents"]
                delta = f" ({event.figures['delta']:+z.4f})" if "delta" in event.figures else ""
                score = f"{bits:.4f}{delta} bits per byte"
                line = f"{stage.label}: {event.domain} {score}, {scored}/{total} documents"
                if scored < total:
                    return line if self._due((event.stage, event.domain)) else None
                return line if self._due(line, again_after=math.inf) else None
            case events.Point() if self._due((event.stage, event.curve)):
                return f"{report.stages[event.stage].label}: {event.curve} {event.y:.4f}"
            case events.Note():
                return f"{report.stages[event.stage].label}: {event.text}"
            case events.StageDone():
                stage = report.stages[event.stage]
                how = "from the cache" if event.cached else f"in {event.seconds:.1f} s"
                return f"{stage.label}: {stage.stats['vocab_size']:,} tokens, {how}"
            case events.Finished():
                return event.outcome
        return None

    def _due(self, topic: object, again_after: float = _SECONDS_BETWEEN_REPEATS) -> bool:
        """Returns whether the topic may be written again now, and if so restarts its timer."""
        now = time.monotonic()
        due = topic not in self._last_written or now - self._last_written[topic] > again_after
        if due:
            self._last_written[topic] = now
        return due
