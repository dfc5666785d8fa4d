"""Defines the base classes of steps that swap in a tokenizer. A subclass initializes the rows."""

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo

from workbench.common.errors import WorkbenchError, did_you_mean
from workbench.common.source import Source
from workbench.plugin.step import Context, Step
from workbench.plugin.transplant.options import Training

# The rest needs numpy and tokenizers, which listing the steps should not wait for.
if TYPE_CHECKING:
    from workbench.model.subject import Subject
    from workbench.plugin.transplant.target import Target
    from workbench.tokenizer.vocabulary import Vocabulary


def _source_or_training(value: Any, info: ValidationInfo) -> Source | Training:
    """Parses the `tokenizer` option: a mapping is a `Training`, and anything else a `Source`."""
    kind = Training if isinstance(value, dict | Training) else Source
    return kind.model_validate(value, context=info.context)


class _Origin(Step):
    """The base of the classes that declare where the target tokenizer comes from.

    They are separate classes because pydantic orders fields by class, and a form should start with
    this field.
    """

    @property
    @abstractmethod
    def origin(self) -> Source | Training:
        """Where the target tokenizer comes from."""


class _Tokenizer(_Origin):
    """Declares the `tokenizer` option."""

    tokenizer: Annotated[
        Source | Training,
        PlainValidator(_source_or_training, json_schema_input_type=Source | Training),
        PlainSerializer(lambda value, info: value.model_dump(mode=info.mode)),
    ] = Field(description="A hub name, a folder, a tokenizer file, or {train: TEXT, size: N}.")

    @property
    def origin(self) -> Source | Training:
        return self.tokenizer


class _Donor(_Origin):
    """Declares the `donor` option."""

    donor: Source = Field(description="The model whose tokenizer and embeddings are taken.")

    @property
    def origin(self) -> Source:
        return self.donor


class _Swap(_Origin):
    """Loads or trains the target tokenizer, fits it to the model, and calls `initialize`."""

    specials: Literal["carry", "target"] = Field(
        default="carry",
        description="Keep the model's special tokens and template, or take the target's.",
    )
    special_text: dict[str, str] = Field(
        default={}, description='Text that a special token stands for, as {"<|turn|>": "\\n"}.'
    )
    rows: int | None = Field(default=None, gt=0, description="Pad the tables to this many rows.")

    @abstractmethod
    def initialize(self, subject: "Subject", target: "Target", context: Context) -> "Subject":
        """Returns the model with the target's vocabulary, built by a `Target.with_` method."""

    @cached_property
    def given(self) -> "Vocabulary | None":
        """The target tokenizer as it is stored, or None if it is still to be trained."""
        from workbench.tokenizer.load import load_vocabulary

        origin = self.origin
        return load_vocabulary(origin.path) if isinstance(origin, Source) else None

    def _read_target(self, source: "Vocabulary", context: Context) -> "Vocabulary":
        """Loads the target tokenizer, or trains it."""
        if isinstance(self.origin, Training):
            from workbench.plugin.transplant.train import train_target

            return train_target(self.origin, source, context)
        assert self.given
        return self.given

    def foresee(self, vocabulary: "Vocabulary") -> "Vocabulary":
        from workbench.plugin.transplant.fitting import fit_target

        return fit_target(self.given or vocabulary, vocabulary, self.specials, note=lambda _: None)

    def check(self, source: "Subject", vocabulary: "Vocabulary") -> None:
        """Raises if the target has no EOS, or if `special_text` or `rows` does not suit it."""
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
        if self.rows and self.given:
            size = len(self.foresee(vocabulary))
            if self.rows < size:
                raise WorkbenchError(f"rows is {self.rows:,}, but there will be {size:,} tokens.")

    def run(self, subject: "Subject", context: Context) -> "Subject":
        from workbench.plugin.transplant.fitting import fit_target
        from workbench.plugin.transplant.specials import special_sources
        from workbench.plugin.transplant.target import Target

        given = self._read_target(subject.vocabulary, context)
        fitted = fit_target(given, subject.vocabulary, self.specials, context.note)
        specials = special_sources(subject, given, fitted, self.specials, self.special_text)
        context.progress("initializing rows")
        target = Target(fitted, len(given), specials, subject, context)
        result = self.initialize(subject, target, context)
        return result.padded(self.rows) if self.rows else result


class Transplant(_Swap, _Tokenizer):
    """The base of a step that swaps in the tokenizer that its option `tokenizer` names."""


class DonorTransplant(_Swap, _Donor):
    """The base of a step that swaps in the tokenizer of `donor`, and may read its embeddings."""
