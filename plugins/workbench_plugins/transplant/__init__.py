"""The steps that give a model another tokenizer: their options.

`target.py` fits the tokenizer to the model, and `rows.py` says where each row comes from.
"""

from functools import cached_property
from typing import ClassVar, Literal

from pydantic import Field

import workbench
from workbench import Context, Source, Step, WorkbenchError, hookimpl


class Transplant(Step):
    tokenizer: Source = Field(
        description="A hub name, a folder, a tokenizer.json or a SentencePiece .model file."
    )
    specials: Literal["carry", "target"] = Field(
        default="carry",
        description="Keep the model's special tokens and template, or take the target's.",
    )

    @cached_property
    def target(self) -> "workbench.Vocabulary":
        return workbench.load_vocabulary(self.tokenizer.path)

    def foresee(self, vocabulary: "workbench.Vocabulary") -> "workbench.Vocabulary":
        from workbench_plugins.transplant.target import fit_target

        return fit_target(self, vocabulary, note=lambda _: None)

    def check(self, source: "workbench.Subject", vocabulary: "workbench.Vocabulary") -> None:
        if "eos_token" not in self.target.roles and self.specials == "target":
            raise WorkbenchError(
                f"{self.tokenizer.root} names no EOS token, so generation would never stop. "
                "Give a folder with its tokenizer_config.json, or use specials: carry."
            )


class FvtInit(Transplant):
    """Swap in a tokenizer; each new row is the mean of its old pieces.

    This is Fast Vocabulary Transfer. It needs no weights from the tokenizer's own model.
    """

    name: ClassVar[str] = "fvt-init"

    bytes: Literal["exact", "mean"] = Field(
        default="exact",
        description="A byte piece gets the model's row for that byte, or the mean row.",
    )

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.transplant.rows import fvt

        return fvt(self, subject, context)


class RandomInit(Transplant):
    """Swap in a tokenizer with random rows, as a control.

    The rows are normal, with the mean and deviation of each dimension of the old ones.
    """

    name: ClassVar[str] = "random-init"

    keep_shared: bool = Field(
        default=False, description="Tokens that both vocabularies have keep their rows."
    )

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.transplant.rows import random

        return random(self, subject, context)


@hookimpl
def workbench_steps() -> list[type[Step]]:
    return [FvtInit, RandomInit]
