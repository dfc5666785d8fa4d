"""From a model's predictions to figures: a window's score, and the loss on each bit of its text."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.cache.predictions import Predictions
from workbench.vocab.vocabulary import Vocabulary


class Score(NamedTuple):
    bits: float
    bytes: int
    """Only those that the tokenizer kept."""
    dropped_bytes: int
    tokens: int
    correct: int
    new_tokens: int
    new_correct: int
    false_new: int


def summarize(
    vocabulary: Vocabulary, is_new: NDArray[np.bool_], window: str, predicted: Predictions
) -> Score:
    """`is_new` has an entry for each row of the model."""
    (ids,) = vocabulary.encode([window])
    # A tokenizer that drops text has less to predict, and must not look better for it.
    unknown = vocabulary.ids.get(vocabulary.pipeline.bpe["unk_token"])
    (back,) = vocabulary.decode([[id_ for id_ in ids if id_ != unknown]])
    size = len(window.encode())
    # What is left of a character that lost a byte decodes as U+FFFD.
    kept = min(size, len((back if "\ufffd" in window else back.replace("\ufffd", "")).encode()))
    hits, new = predicted.guesses == ids, is_new[ids]
    counts = (hits, new, hits & new, ~hits & is_new[predicted.guesses])
    return Score(
        float(predicted.bits.sum()), kept, size - kept, len(ids), *(int(c.sum()) for c in counts)
    )


def loss_on_text(
    window: str, before: tuple[Vocabulary, Predictions], after: tuple[Vocabulary, Predictions]
) -> list[tuple[str, float]]:
    """The text, cut wherever both stages start a token, with the bits that each part gained."""
    starts = [
        np.array(
            [start for start, _ in v.tokenizer.encode(window, add_special_tokens=False).offsets],
            np.int64,
        )
        for v, _ in (before, after)
    ]
    cuts = np.union1d([0], np.intersect1d(starts[0], starts[1]))
    old, new = (
        np.bincount(np.searchsorted(cuts, own, "right") - 1, predicted.bits, len(cuts))
        for own, (_, predicted) in zip(starts, (before, after), strict=True)
    )
    parts = (window[start:end] for start, end in pairwise([*cuts.tolist(), len(window)]))
    return list(zip(parts, (new - old).round(2).tolist(), strict=True))
