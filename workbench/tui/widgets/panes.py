"""The base class of the tabs, and the state that they draw."""

from dataclasses import dataclass

from textual.containers import Vertical

from workbench.report.report import Report
from workbench.tui.work import Work


@dataclass(frozen=True)
class View:
    """What a tab draws: the open work, its report and the selected stage."""

    work: Work
    report: Report
    stage: int
    """The stage that the user is looking at."""
    stepwise: bool
    """Whether deltas are measured against the previous step instead of the base."""

    @property
    def name(self) -> str:
        return self.report.stages[self.stage].label if self.report.stages else "base"

    @property
    def against(self) -> int:
        """The number of the stage that deltas are measured against."""
        return self.report.stages[self.stage].parent if self.stepwise else 0


class Pane(Vertical):
    """The content of a tab. The app draws only the active one."""

    view: View | None = None

    def show(self, view: View) -> None:
        """Draws the view, and keeps it for redrawing after a resize."""
        self.view = view
        self.draw(view)

    def draw(self, view: View) -> None:
        """Updates the pane's widgets from the view."""
        raise NotImplementedError

    def on_resize(self) -> None:
        if self.view:
            self.call_after_refresh(self.draw, self.view)

    def focus_content(self) -> None:
        """Focuses the first visible widget that accepts focus."""
        next(widget for widget in self.query("*") if widget.can_focus and widget.display).focus()
