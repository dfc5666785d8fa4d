"""Defines what `Vocabulary` needs from a tokenization algorithm. `bpe.py` is the built-in one."""

from collections.abc import Sequence
from typing import ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from workbench.common.files import Json
from workbench.tokenizer.pipeline import Pipeline

Ids = NDArray[np.int64]


class TokenizerModel(Protocol):
    """The `model` of a `tokenizer.json`.

    An implementation is a frozen dataclass whose fields, such as Unigram's score for each token,
    are JSON values. `merges` is `Vocabulary.merges`, which has no rows unless the model merges.
    """

    name: ClassVar[str]
    """Its `type` in `tokenizer.json`."""

    def subset(self, kept: Sequence[int]) -> Self:
        """Returns the model for only these tokens, renumbered in the order given."""

    def appended(self, count: int) -> Self:
        """Returns the model with `count` more tokens after the last."""

    def dependencies(self, pieces: Sequence[str], merges: Ids) -> Ids:
        """Returns the tokens needed to produce each token. `[tokens, n]`, -1 for none."""

    def priority(self, pieces: Sequence[str], merges: Ids) -> Ids:
        """Returns all ids, most useful first by the tokenizer's training. `[tokens]`"""

    def piece_bytes(self, pieces: Sequence[str], pipeline: Pipeline) -> list[bytes]:
        """Returns the bytes of text that each piece stands for."""

    def to_json(self, pieces: Sequence[str], merges: Ids, pipeline: Pipeline) -> Json:
        """Returns the `model` section of `tokenizer.json`."""
