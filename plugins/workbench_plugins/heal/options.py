"""Declares the options of `heal`."""

from pydantic import Field

from workbench import Corpus, Step


class HealOptions(Step):
    """The fields of `Heal`, in a module that its implementation can import without a cycle."""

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
