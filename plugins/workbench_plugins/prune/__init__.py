"""The `prune` step: its options. `selection.py` chooses the tokens."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

import workbench
from workbench import ONE_OR_MANY, Context, Corpus, Step, WorkbenchError, did_you_mean, hookimpl

_LANGUAGES = {"chinese": "Han", "japanese": "Han, Hiragana and Katakana", "korean": "Hangul"}


def _script(name: str) -> str:
    names = {known.lower(): known for known in workbench.script_names()}
    key = name.strip().lower().replace(" ", "_")
    if key in _LANGUAGES:
        raise ValueError(f"'{name}' is a language. It is written in {_LANGUAGES[key]}.")
    if key not in names:
        hint = did_you_mean(name, names.values()) or " Examples: Latin, Cyrillic, Arabic, Han."
        raise ValueError(f"'{name}' is not a Unicode script.{hint}")
    return names[key]


class Prune(Step):
    """Drop the tokens that your text does not need.

    Kept tokens keep their rows, and any text can still be written, in more tokens.
    """

    name: ClassVar[str] = "prune"
    uses_device: ClassVar[bool] = False
    seeded: ClassVar[bool] = False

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

    def check(self, source: "workbench.Subject", vocabulary: "workbench.Vocabulary") -> None:
        source.check_editable()
        least = len({*vocabulary.byte_ids.values(), *map(vocabulary.ids.get, vocabulary.added)})
        if self.size and self.size < least:
            raise WorkbenchError(
                f"size is {self.size:,}, but at least {least:,} tokens must stay: "
                "the bytes and the special tokens."
            )

    def rank_tokens(self, subject: "workbench.Subject", context: Context) -> tuple[list[int], int]:
        from workbench_plugins.prune.selection import Ranking

        ranking = Ranking(self, subject, context, fill=True)
        return list(ranking.reasons), ranking.least

    def run(self, subject: "workbench.Subject", context: Context) -> "workbench.Subject":
        from workbench_plugins.prune.selection import choose_tokens

        kept = choose_tokens(self, subject, context)
        return subject.replace_vocabulary(subject.vocabulary.subset(kept), [[i] for i in kept])


@hookimpl
def workbench_steps() -> list[type[Step]]:
    return [Prune]
