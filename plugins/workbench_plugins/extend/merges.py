"""More BPE merges for a tokenizer that is already trained.

The tokenizers library trains only from characters. So each old token is written as one
character of its own, and the merges that it learns are read back.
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

_FIRST_CHARACTER = 0x10000
_MOST_PIECES = 16
_LEAST_COUNT = 2
_LEAST_LETTER_COUNT = 5
_BATCH = 128
_NO_LETTER = regex.compile(r"[^\p{L}\p{M}\ufffd]")


def extended(
    old: Vocabulary, corpus: Corpus, count: int, min_documents: int, context: Context
) -> Vocabulary:
    excerpts = draw_excerpts(context.documents(corpus), context.seed, CHARACTERS_FOR_MERGES)
    texts = [excerpt.text for excerpt in excerpts]
    start = old if old.pipeline.byte_level else old.appended(_missing_letters(old, texts, count))
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainer = trainers.BpeTrainer(
        vocab_size=len(start) + 2 * count,  # Some of its merges may be passed over.
        initial_alphabet=[chr(_FIRST_CHARACTER + id_) for id_ in range(len(start))],
        min_frequency=_LEAST_COUNT,
        max_token_length=_MOST_PIECES,
        show_progress=False,
    )
    tokenizer.train_from_iterator(_as_characters(start, texts, context), trainer)

    spelt = {chr(_FIRST_CHARACTER + id_): piece for id_, piece in enumerate(start.pieces)}
    merges: dict[str, tuple[str, str]] = {}
    for left, right in json.loads(tokenizer.to_str())["model"]["merges"]:
        if left in spelt and right in spelt:
            piece = spelt[left] + spelt[right]
            # A merge into an old token would change the ids of text that has no new one.
            if piece not in start.ids and piece not in merges:
                spelt[left + right], merges[piece] = piece, (spelt[left], spelt[right])
    return with_recurring_merges(start, list(merges.values()), count, excerpts, min_documents)


def _missing_letters(old: Vocabulary, texts: list[str], most: int) -> list[str]:
    """Byte pieces cannot be merged, so a common letter that falls back on them gets a token."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(
            old.tokenizer.normalizer.normalize_str(text) if old.pipeline.normalizer else text
        )
    common = (letter for letter, count in counts.most_common() if count >= _LEAST_LETTER_COUNT)
    return [c for c in common if c not in old.ids and not _NO_LETTER.match(c)][:most]


def _as_characters(vocabulary: Vocabulary, texts: list[str], context: Context) -> Iterator[str]:
    """Each text, with a space wherever no merge may join two tokens. Only words get longer."""
    data = vocabulary.token_bytes
    opens = np.array([token.startswith(b" ") for token in data])
    spellings = (token.removeprefix(b" ").decode(errors="replace") for token in data)
    alone = np.array([bool(_NO_LETTER.search(spelling)) for spelling in spellings])
    alone[[vocabulary.ids[piece] for piece in vocabulary.added]] = True
    if not vocabulary.pipeline.byte_level:
        alone[list(vocabulary.fallback_ids)] = True
    for first in range(0, len(texts), _BATCH):
        context.progress("counting pairs of tokens", first, len(texts))
        batch = texts[first : first + _BATCH]
        for encoding in vocabulary.tokenizer.encode_batch(batch, add_special_tokens=False):
            ids = np.array(encoding.ids, np.int64)
            splits = np.diff(np.array(encoding.word_ids)) != 0
            gaps = splits | opens[ids[1:]] | alone[ids[1:]] | alone[ids[:-1]]
            spaced = np.insert(ids + _FIRST_CHARACTER, np.flatnonzero(gaps) + 1, ord(" "))
            yield spaced.astype("<u4").tobytes().decode("utf-32-le")
