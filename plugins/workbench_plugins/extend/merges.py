"""Learns more BPE merges for a tokenizer that is already trained.

The tokenizers library trains only from characters. So each old token is written as one distinct
character, and the learned merges are translated back to tokens.
"""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np
import regex
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from workbench import (
    CHARACTERS_FOR_MERGES,
    Context,
    Corpus,
    Vocabulary,
    draw_excerpts,
    with_recurring_merges,
)

_FIRST_CHARACTER = 0x10000  # Above the surrogates and all white space.
# Chosen by hand.
_MAX_SUBWORDS = 16
_MIN_PAIR_COUNT = 2
_MIN_LETTER_COUNT = 5
_BATCH = 128
_NO_LETTER = regex.compile(r"[^\p{L}\p{M}\ufffd]")


def extended(
    old: Vocabulary, corpus: Corpus, count: int, min_documents: int, context: Context
) -> Vocabulary:
    """Returns the vocabulary with up to `count` merges appended, learned from the corpus."""
    excerpts = draw_excerpts(context.documents(corpus), context.seed, CHARACTERS_FOR_MERGES)
    texts = [excerpt.text for excerpt in excerpts]
    start = old if old.pipeline.byte_level else old.appended(_missing_letters(old, texts, count))
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainer = trainers.BpeTrainer(
        vocab_size=len(start) + 2 * count,  # Some of its merges may be skipped.
        initial_alphabet=[chr(_FIRST_CHARACTER + id_) for id_ in range(len(start))],
        min_frequency=_MIN_PAIR_COUNT,
        max_token_length=_MAX_SUBWORDS,
        show_progress=False,
    )
    tokenizer.train_from_iterator(_as_characters(start, texts, context), trainer)

    piece_of = {chr(_FIRST_CHARACTER + id_): piece for id_, piece in enumerate(start.pieces)}
    merges: dict[str, tuple[str, str]] = {}
    for left, right in json.loads(tokenizer.to_str())["model"]["merges"]:
        if left in piece_of and right in piece_of:
            piece = piece_of[left] + piece_of[right]
            # A merge into an old token would change the ids of text that has no new one.
            if piece not in start.ids and piece not in merges:
                piece_of[left + right] = piece
                merges[piece] = (piece_of[left], piece_of[right])
    return with_recurring_merges(start, list(merges.values()), count, excerpts, min_documents)


def _missing_letters(old: Vocabulary, texts: list[str], limit: int) -> list[str]:
    """Returns up to `limit` common letters that have no token, the most frequent first.

    They fall back on byte pieces, which cannot be merged, so each needs a token first.
    """
    counts: Counter[str] = Counter()
    for text in texts:
        if old.pipeline.normalizer:
            counts.update(old.tokenizer.normalizer.normalize_str(text))
        else:
            counts.update(text)
    common = (letter for letter, count in counts.most_common() if count >= _MIN_LETTER_COUNT)
    return [c for c in common if c not in old.ids and not _NO_LETTER.match(c)][:limit]


def _as_characters(vocabulary: Vocabulary, texts: list[str], context: Context) -> Iterator[str]:
    """Yields each text with one character per token, and a space wherever merging is forbidden.

    Only the tokens within a word may merge.
    """
    data = vocabulary.token_bytes
    starts_word = np.array([token.startswith(b" ") for token in data])
    spellings = (token.removeprefix(b" ").decode(errors="replace") for token in data)
    unmergeable = np.array([bool(_NO_LETTER.search(spelling)) for spelling in spellings])
    unmergeable[[vocabulary.ids[piece] for piece in vocabulary.added]] = True
    if not vocabulary.pipeline.byte_level:
        unmergeable[list(vocabulary.fallback_ids)] = True
    for first in range(0, len(texts), _BATCH):
        context.progress("counting pairs of tokens", first, len(texts))
        batch = texts[first : first + _BATCH]
        for encoding in vocabulary.tokenizer.encode_batch(batch, add_special_tokens=False):
            ids = np.array(encoding.ids, np.int64)
            splits = np.diff(np.array(encoding.word_ids)) != 0  # [tokens - 1]
            gaps = splits | starts_word[ids[1:]] | unmergeable[ids[1:]] | unmergeable[ids[:-1]]
            spaced = np.insert(ids + _FIRST_CHARACTER, np.flatnonzero(gaps) + 1, ord(" "))
            yield spaced.astype("<u4").tobytes().decode("utf-32-le")
