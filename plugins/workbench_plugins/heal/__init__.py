"""The steps that mend new rows: their options. `calibration.py` and `healing.py` do the work."""

from typing import ClassVar

from pydantic import Field

import workbench
from workbench import Context, Corpus, Step, hookimpl


class _Mending(Step):
    @property
    def runs_model(self) -> bool:
        return True

    def check(self, source: "workbench.Subject", vocabulary: "workbench.Vocabulary") -> None:
        source.check_editable()


class Calibrate(_Mending):
    """Have each new token predicted as often as it occurs.

    It takes no gradient, and a tied model stays tied.
    """

    name: ClassVar[str] = "calibrate"

    corpus: Corpus = Field(description="Text like that which the model will read and write.")

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.heal.calibration import calibrate

        return calibrate(self, subject, context)


class Heal(_Mending):
    """Train the vocabulary's rows briefly, with the body frozen.

    It holds out some text, and keeps the state that does best on it.
    """

    name: ClassVar[str] = "heal"

    corpus: Corpus = Field(description="Text or chat messages to train on.")
    tokens: int | None = Field(
        default=None, gt=0, description="Tokens to train on: 120,000, or fewer for a small corpus."
    )
    rehearse: bool = Field(
        default=True, description="Mix in text that the source model writes, to keep its skills."
    )
    untie: bool = Field(
        default=False, description="Give a tied model its own head: better rows, a larger file."
    )

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.heal.healing import heal

        return heal(self, subject, context)


@hookimpl
def workbench_steps() -> list[type[Step]]:
    return [Calibrate, Heal]
