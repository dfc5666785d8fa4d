"""Turns a model's predictions into a window's score, and into the loss on each part of its text."""

from itertools import pairwise
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from workbench.evaluation.predictions import Predictions
from workbench.tokenizer.vocabulary import Vocabulary


class Score(NamedTuple):
    """The loss and token counts of one window. Every field can be summed over windows."""

    bits: float
    bytes: int
    dropped_bytes: int
    tokens: int
    correct: int
    new_tokens: int
    new_correct: int
    false_new: int
    """How often the top-1 prediction was a new token, and wrong."""


def summarize(
    vocabulary: Vocabulary,
    base: Vocabulary,
    is_new: NDArray[np.bool_],
    window: str,
    predicted: Predictions,
) -> Score:
    """Scores a window over the bytes that `base` keeps, so that all stages share a denominator.

    A tokenizer that drops more than the base has less to predict, and must not look better for it,
    so each extra dropped byte costs 8 bits. `is_new` is a `[rows]` mask of the new tokens.
    """
    (ids,) = vocabulary.encode([window])
    dropped = _dropped_bytes(vocabulary, window, ids)
    base_dropped = dropped
    if base is not vocabulary:
        base_dropped = _dropped_bytes(base, window, *base.encode([window]))
    correct = predicted.guesses == ids  # [tokens]
    new = is_new[ids]  # [tokens]
    return Score(
        bits=float(predicted.bits.sum()) + 8 * max(0, dropped - base_dropped),
        bytes=len(window.encode()) - base_dropped,
        dropped_bytes=dropped,
        tokens=len(ids),
        correct=int(correct.sum()),
        new_tokens=int(new.sum()),
        new_correct=int((correct & new).sum()),
        false_new=int((~correct & is_new[predicted.guesses]).sum()),
    )


def _dropped_bytes(vocabulary: Vocabulary, window: str, ids: list[int]) -> int:
    """Counts the bytes that encoding and decoding lose. NFC normalization is not a loss."""
    unknown = vocabulary.ids.get(vocabulary.pipeline.bpe["unk_token"])
    (decoded,) = vocabulary.decode([[id_ for id_ in ids if id_ != unknown]])
    if "\ufffd" not in window:  # What is left of a character that lost a byte decodes as U+FFFD.
        decoded = decoded.replace("\ufffd", "")
    before = len(normalize("NFC", window).encode())
    after = len(normalize("NFC", decoded).encode())
    return min(max(0, before - after), len(window.encode()))


def loss_on_text(
    window: str, before: tuple[Vocabulary, Predictions], after: tuple[Vocabulary, Predictions]
) -> list[tuple[str, float]]:
    """Splits the text at token boundaries that both stages share.

    Returns each part with its increase in loss, in bits.
    """
    old_starts = _token_starts(before[0], window)
    new_starts = _token_starts(after[0], window)
    cuts = np.union1d([0], np.intersect1d(old_starts, new_starts))  # [parts]
    old = np.bincount(np.searchsorted(cuts, old_starts, "right") - 1, before[1].bits, len(cuts))
    new = np.bincount(np.searchsorted(cuts, new_starts, "right") - 1, after[1].bits, len(cuts))
    parts = (window[start:end] for start, end in pairwise([*cuts.tolist(), len(window)]))
    return list(zip(parts, (new - old).round(2).tolist(), strict=True))


def _token_starts(vocabulary: Vocabulary, window: str) -> NDArray[np.int64]:
    """Returns the character offset at which each token starts. `[tokens]`"""
    offsets = vocabulary.tokenizer.encode(window, add_special_tokens=False).offsets
    return np.array([start for start, _ in offsets], np.int64)
