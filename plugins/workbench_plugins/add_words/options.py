"""Declares and validates the options of `add-words`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from workbench import MIN_DOCUMENTS, Corpus, MinDocuments, Step, TextFile

SLOT = "{}"
_EXAMPLES = ("apple", "hippopotamus", "UNHCR", "unbelievably", "table", "thermocouple")
COPY_PROMPT = "".join(f" {word} -> {word}\n" for word in _EXAMPLES) + f" {SLOT} ->"
_LIKE_A_PATH = re.compile(r"[/\\]|\.\w+$")


def _list_or_file(value: Any, info: ValidationInfo) -> list[str] | TextFile | None:
    """Parses `words`. A bare value is a file, and so is a single item that looks like a path."""
    if value is None or isinstance(value, TextFile):
        return value
    given = value if isinstance(value, list | tuple) else [value]
    if len(given) == 1 and (given is not value or _LIKE_A_PATH.search(str(given[0]))):
        return TextFile.model_validate(str(given[0]), context=info.context)
    if not given:
        raise ValueError("Name at least one word.")
    return TypeAdapter(list[str]).validate_python(given)


class AddWordsOptions(Step):
    """The fields of `AddWords`, in a module that its implementation can import without a cycle."""

    corpus: Corpus | None = Field(default=None, description="Text to find words in and train on.")
    words: Annotated[
        list[str] | TextFile | None,
        PlainValidator(_list_or_file, json_schema_input_type=list[str] | None),
        PlainSerializer(lambda value: value.root if isinstance(value, TextFile) else value),
    ] = Field(
        default=None,
        description="The words, or a file with a word a line.",
        json_schema_extra={"format": "path"},
    )
    count: int | None = Field(
        default=None, gt=0, description="How many words to try. By default all of words, or 200."
    )
    min_documents: MinDocuments = MIN_DOCUMENTS
    init: Literal["inner-lexicon", "mean", "distill"] = Field(
        default="inner-lexicon", description="Where the new rows start."
    )
    gate: bool = Field(default=True, description="Add only the words that the model can repeat.")
    untie: bool = Field(
        default=False, description="Give a tied model its own head: better rows, a larger file."
    )
    refine_tokens: int | None = Field(
        default=None, ge=0, description="Tokens to train on. By default it follows the new rows."
    )
    refine: Literal["staged", "matrices"] = Field(
        default="staged", description="Train each row in stages, or two matrices as the paper does."
    )
    calibrate: bool = Field(
        default=True, description="After matrices, fit each token's odds to its frequency."
    )
    prompt: str = Field(
        default=COPY_PROMPT, description="The probe's prompt. The word's state goes in at each {}."
    )
    patch: Literal["layer", "input"] = Field(
        default="layer", description="Patch a state in at the layer it came from, or at the input."
    )
    contrast: float = Field(
        default=0.5, ge=0, description="How far to push a state away from its last piece's own."
    )
    every_layer: bool = Field(default=False, description="Probe all layers, not seven early ones.")

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if not (self.corpus or self.words):
            raise ValueError("Say which words to add: give corpus, words or both.")
        if SLOT not in self.prompt:
            raise ValueError(f"The prompt needs a {SLOT}, where the word's state goes.")
        if self.refine_tokens == 0 and self.init != "mean":
            raise ValueError(
                f"Unrefined {self.init} rows ruin a model. Raise refine_tokens, or use init: mean."
            )
        if not self.calibrate and self.refine == "staged":
            raise ValueError("Staged refinement always calibrates. Use refine: matrices.")
        return self
