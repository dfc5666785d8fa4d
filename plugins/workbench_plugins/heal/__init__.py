"""Defines the `calibrate` and `heal` steps. `calibration.py` and `healing.py` implement them."""

from typing import ClassVar

from pydantic import Field

import workbench
from workbench import Context, Corpus, Step, hookimpl
from workbench_plugins.heal.options import HealOptions


class _RowTrainingStep(Step):
    """A step that runs the model and edits its rows."""

    @property
    def runs_model(self) -> bool:
        return True

    def check(self, source: "workbench.Subject", vocabulary: "workbench.Vocabulary") -> None:
        source.check_editable()


class Calibrate(_RowTrainingStep):
    """Have each new token predicted as often as it occurs.

    It takes no gradient, and a tied model stays tied.
    """

    name: ClassVar[str] = "calibrate"

    corpus: Corpus = Field(description="Text like that which the model will read and write.")

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.heal.calibration import calibrate

        return calibrate(subject, self.corpus, context)


class Heal(HealOptions, _RowTrainingStep):
    """Train the vocabulary's rows briefly, with the body frozen.

    It holds out some text, and keeps the state that does best on it.
    """

    name: ClassVar[str] = "heal"

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.heal.healing import heal

        return heal(self, subject, context)


@hookimpl
def workbench_steps() -> list[type[Step]]:
    return [Calibrate, Heal]
