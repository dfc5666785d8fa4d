"""The steps that give a model another tokenizer: their options.

`target.py` fits the tokenizer to the model, and `rows.py` says where each row comes from.
"""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, ValidationInfo

import workbench
from workbench import Context, Corpus, Source, Step, WorkbenchError, did_you_mean, hookimpl
from workbench_plugins.options import MIN_DOCUMENTS, MinDocuments


class Training(BaseModel):
    """A tokenizer that is still to be trained."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    train: Corpus
    size: int = Field(default=32_000, gt=0, le=1_000_000)
    min_documents: MinDocuments = MIN_DOCUMENTS


def _source_or_training(value: Any, info: ValidationInfo) -> Source | Training:
    kind = Training if isinstance(value, dict | Training) else Source
    return kind.model_validate(value, context=info.context)


class _Origin(Step):
    """Fields stand in the order of their classes, and a form should start with this one."""

    @property
    @abstractmethod
    def origin(self) -> Source | Training:
        """Where the target tokenizer comes from."""


class _Tokenizer(_Origin):
    tokenizer: Annotated[
        Source | Training,
        PlainValidator(_source_or_training, json_schema_input_type=Source | Training),
        PlainSerializer(lambda value, info: value.model_dump(mode=info.mode)),
    ] = Field(description="A hub name, a folder, a tokenizer file, or {train: TEXT, size: N}.")

    @property
    def origin(self) -> Source | Training:
        return self.tokenizer


class _Donor(_Origin):
    donor: Source = Field(description="The model whose tokenizer and embeddings are taken.")

    @property
    def origin(self) -> Source:
        return self.donor


class Transplant(_Origin):
    """What all of them have."""

    specials: Literal["carry", "target"] = Field(
        default="carry",
        description="Keep the model's special tokens and template, or take the target's.",
    )
    special_text: dict[str, str] = Field(
        default={}, description='Text that a special token stands for, as {"<|turn|>": "\\n"}.'
    )
    rows: int | None = Field(default=None, gt=0, description="Pad the tables to this many rows.")

    @abstractmethod
    def transplant(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        """The model with the target tokenizer."""

    @cached_property
    def given(self) -> "workbench.Vocabulary | None":
        origin = self.origin
        return workbench.load_vocabulary(origin.path) if isinstance(origin, Source) else None

    def read_target(
        self, source: "workbench.Vocabulary", context: Context
    ) -> "workbench.Vocabulary":
        if isinstance(self.origin, Training):
            from workbench_plugins.transplant.trained import train_target

            return train_target(self.origin, source, context)
        assert self.given
        return self.given

    def foresee(self, vocabulary: "workbench.Vocabulary") -> "workbench.Vocabulary":
        from workbench_plugins.transplant.target import fit_target

        return fit_target(self, self.given or vocabulary, vocabulary, note=lambda _: None)

    def check(self, source: "workbench.Subject", vocabulary: "workbench.Vocabulary") -> None:
        source.check_editable()
        target = self.given or vocabulary
        if "eos_token" not in target.roles and self.specials == "target":
            raise WorkbenchError(
                "The target names no EOS token, so generation would never stop. "
                "Give a folder with its tokenizer_config.json, or use specials: carry."
            )
        for piece, text in self.special_text.items():
            if piece not in target.added:
                hint = did_you_mean(piece, target.added)
                raise WorkbenchError(f"special_text: the target has no {piece!r}.{hint}")
            if not vocabulary.encode_inside([text])[0]:
                raise WorkbenchError(f"special_text: the text for {piece!r} gives no token.")
        if self.rows and self.given and self.rows < (size := len(self.foresee(vocabulary))):
            raise WorkbenchError(f"rows is {self.rows:,}, but there will be {size:,} tokens.")

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        result = self.transplant(subject, context)
        return result.padded(self.rows) if self.rows else result


class FvtInit(Transplant, _Tokenizer):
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

    def transplant(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.transplant.rows import fvt

        return fvt(self, subject, context)


class RandomInit(Transplant, _Tokenizer):
    """Swap in a tokenizer with random rows, as a control.

    The rows are normal, with the mean and deviation of each dimension of the old ones.
    """

    name: ClassVar[str] = "random-init"
    uses_device: ClassVar[bool] = False

    keep_shared: bool = Field(
        default=False, description="Tokens that both vocabularies have keep their rows."
    )

    def transplant(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.transplant.rows import random

        return random(self, subject, context)


class OmpInit(Transplant, _Donor):
    """Swap in a donor's tokenizer; new rows are mixes of shared ones.

    The mix is found in the donor's embeddings, by orthogonal matching pursuit.
    """

    name: ClassVar[str] = "omp-init"
    seeded: ClassVar[bool] = False

    k: int = Field(default=64, gt=0, le=1024, description="How many shared tokens a mix has.")

    def transplant(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.transplant.omp import omp

        return omp(self, subject, context)


@hookimpl
def workbench_steps() -> list[type[Step]]:
    return [FvtInit, RandomInit, OmpInit]
