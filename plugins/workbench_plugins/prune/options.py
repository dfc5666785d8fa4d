"""Declares and validates the options of `prune`."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

import workbench
from workbench import ONE_OR_MANY, Corpus, Step, did_you_mean

_LANGUAGES = {"chinese": "Han", "japanese": "Han, Hiragana and Katakana", "korean": "Hangul"}


def _script(name: str) -> str:
    """Returns the canonical name of a Unicode script, or raises with a suggestion."""
    names = {known.lower(): known for known in workbench.script_names()}
    key = name.strip().lower().replace(" ", "_")
    if key in _LANGUAGES:
        raise ValueError(f"'{name}' is a language. It is written in {_LANGUAGES[key]}.")
    if key not in names:
        hint = did_you_mean(name, names.values()) or " Examples: Latin, Cyrillic, Arabic, Han."
        raise ValueError(f"'{name}' is not a Unicode script.{hint}")
    return names[key]


class PruneOptions(Step):
    """The fields of `Prune`, in a base class so that `selection.py` need not import the step."""

    corpus: Corpus | None = Field(default=None, description="Text whose tokens are kept.")
    size: int | None = Field(
        default=None, gt=0, description="The number of tokens to keep, special tokens included."
    )
    min_count: int = Field(
        default=1, gt=0, description="A token seen fewer times counts as unseen."
    )
    scripts: Annotated[list[Annotated[str, AfterValidator(_script)]], ONE_OR_MANY] = Field(
        default=[], description="Unicode scripts whose tokens are kept, such as Latin."
    )
    keep: Annotated[list[str], ONE_OR_MANY] = Field(
        default=[], description="Words or tokens that must tokenize as before."
    )
    rule: Literal["closure", "merge-inputs"] = Field(
        default="closure",
        description="Also keep each kept token's merge path, or every merge's inputs.",
    )

    @model_validator(mode="after")
    def _says_what_to_keep(self) -> Self:
        if not (self.corpus or self.scripts or self.size):
            raise ValueError("Say what to keep: give corpus, scripts or size.")
        if self.min_count > 1 and not self.corpus:
            raise ValueError("min_count needs a corpus to count in.")
        return self
