"""From a model's predictions to figures: a window's score, and the loss on each bit of its text."""

from itertools import pairwise
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from workbench.evaluation.predictions import Predictions
from workbench.tokenizer.vocabulary import Vocabulary


class Score(NamedTuple):
    bits: float
    bytes: int
    dropped_bytes: int
    tokens: int
    correct: int
    new_tokens: int
    new_correct: int
    false_new: int


def summarize(
    vocabulary: Vocabulary,
    base: Vocabulary,
    is_new: NDArray[np.bool_],
    window: str,
    predicted: Predictions,
) -> Score:
    """Scores a window over the bytes that the `base` keeps, so that all stages divide alike.

    A tokenizer that drops more than the base has less to predict, and must not look better for it.
    It pays for each such byte as for one that is written out. `is_new` is `[rows]`.
    """
    (ids,) = vocabulary.encode([window])
    dropped = _dropped_bytes(vocabulary, window, ids)
    base_dropped = (
        dropped if base is vocabulary else _dropped_bytes(base, window, *base.encode([window]))
    )
    bits = float(predicted.bits.sum()) + 8 * max(0, dropped - base_dropped)
    hits = predicted.guesses == ids
    new = is_new[ids]
    counts = (int(c.sum()) for c in (hits, new, hits & new, ~hits & is_new[predicted.guesses]))
    return Score(bits, len(window.encode()) - base_dropped, dropped, len(ids), *counts)


def _dropped_bytes(vocabulary: Vocabulary, window: str, ids: list[int]) -> int:
    """Composing accents, as an NFC normalizer does, drops nothing."""
    unknown = vocabulary.ids.get(vocabulary.pipeline.bpe["unk_token"])
    (back,) = vocabulary.decode([[id_ for id_ in ids if id_ != unknown]])
    if "\ufffd" not in window:  # What is left of a character that lost a byte decodes as U+FFFD.
        back = back.replace("\ufffd", "")
    before, after = (len(normalize("NFC", text).encode()) for text in (window, back))
    return min(max(0, before - after), len(window.encode()))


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
