"""What the tabs have in common: the view that they show, and showing it only when seen."""

from dataclasses import dataclass

from textual.containers import Vertical

from workbench.report.report import Report
from workbench.tui.work import Work


@dataclass(frozen=True)
class View:
    work: Work
    report: Report
    stage: int
    """The stage that the user is looking at."""
    stepwise: bool
    """Whether changes count from the step before, and not from the base."""

    @property
    def name(self) -> str:
        return self.report.stages[self.stage].label if self.report.stages else "base"

    @property
    def against(self) -> int:
        return self.report.stages[self.stage].parent if self.stepwise else 0


class Pane(Vertical):
    view: View | None = None

    def show(self, view: View) -> None:
        self.view = view
        self.draw(view)

    def draw(self, view: View) -> None:
        raise NotImplementedError

    def on_resize(self) -> None:
        if self.view:
            self.call_after_refresh(self.draw, self.view)

    def focus_content(self) -> None:
        next(widget for widget in self.query("*") if widget.can_focus and widget.display).focus()
