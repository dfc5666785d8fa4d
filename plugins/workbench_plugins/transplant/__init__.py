"""Defines the built-in steps that give a model another tokenizer."""

from typing import ClassVar, Literal

from pydantic import Field

import workbench
from workbench import Context, DonorTransplant, Step, Transplant, hookimpl


class FvtInit(Transplant):
    """Swap in a tokenizer; a new row is the mean of its old pieces.

    This is Fast Vocabulary Transfer. It needs no weights from the tokenizer's own model.
    """

    name: ClassVar[str] = "fvt-init"
    uses_device: ClassVar[bool] = False
    seeded: ClassVar[bool] = False

    bytes: Literal["exact", "mean"] = Field(
        default="exact",
        description="A byte piece gets the model's row for that byte, or the mean row.",
    )

    def initialize(
        self, subject: "workbench.Subject", target: "workbench.Target", context: Context
    ) -> "workbench.Subject":
        from workbench_plugins.transplant.fvt import fvt

        return fvt(target, context, exact_bytes=self.bytes == "exact")


class RandomInit(Transplant):
    """Swap in a tokenizer with random rows, as a control.

    The rows are normal, with the mean and deviation of each dimension of the old ones.
    """

    name: ClassVar[str] = "random-init"
    uses_device: ClassVar[bool] = False

    keep_shared: bool = Field(
        default=False, description="Tokens that both vocabularies have keep their rows."
    )

    def initialize(
        self, subject: "workbench.Subject", target: "workbench.Target", context: Context
    ) -> "workbench.Subject":
        from workbench_plugins.transplant.random_rows import random_rows

        return random_rows(target, context, keep_shared=self.keep_shared)


class OmpInit(DonorTransplant):
    """Swap in a donor's tokenizer; new rows are mixes of shared ones.

    The mix is found in the donor's embeddings, by orthogonal matching pursuit.
    """

    name: ClassVar[str] = "omp-init"
    seeded: ClassVar[bool] = False

    k: int = Field(default=64, gt=0, le=1024, description="How many shared tokens a mix has.")

    def initialize(
        self, subject: "workbench.Subject", target: "workbench.Target", context: Context
    ) -> "workbench.Subject":
        from workbench_plugins.transplant.omp import omp

        return omp(subject, target, context, self.donor, self.k)


@hookimpl
def workbench_steps() -> list[type[Step]]:
    """Lists this plugin's steps."""
    return [FvtInit, RandomInit, OmpInit]
