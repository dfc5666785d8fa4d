"""Counts how often each token occurs in a stream of text.

Most words repeat. If no token spans the space between two words, each distinct word is tokenized
once and weighted by its count, which is several times faster.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import numpy as np

from workbench.tokenizer.protocol import Ids
from workbench.tokenizer.vocabulary import Vocabulary

_GAP = re.compile(r" (?<=\S )")
# These bound the memory, whatever the size of the corpus. They were chosen by hand.
_BATCH_CHARACTERS = 1 << 19
_HELD_CHARACTERS = 1 << 24
_WORDS_PER_TEXT = 200
_LONGEST_TEXT = 3 << 19
_LONGEST_WORD = 1 << 12
_OVERLAP = 256


def count_tokens(vocabulary: Vocabulary, texts: Iterable[str]) -> Ids:
    """Counts each token id, encoding each text as a separate document. `[tokens]`"""
    counts = np.zeros(len(vocabulary), np.int64)
    by_word = _words_are_independent(vocabulary)
    added = re.compile("|".join(map(re.escape, vocabulary.added)) or "(?!)")
    words: Counter[str] = Counter()
    documents: list[str] = []
    held = 0

    def flush() -> None:
        _add_counts(counts, vocabulary.encode, [(document, 1) for document in documents])
        _add_counts(counts, vocabulary.encode_inside, _words_by_count(words))
        documents.clear()
        words.clear()

    for text in chain.from_iterable(map(_bounded_parts, texts)):
        held += len(text)
        parts = _GAP.split(text) if by_word and not added.search(text) else []
        if len(parts) > 2 and (len(text) < _LONGEST_WORD or max(map(len, parts)) < _LONGEST_WORD):
            # The first and last word may tokenize differently, so they stay a document.
            text = f"{parts[0]} {parts[-1]}"
            words.update(parts[1:-1])
        documents.append(text)
        if held >= _HELD_CHARACTERS:
            flush()
            held = 0
    flush()
    return counts


def _bounded_parts(text: str) -> Iterable[str]:
    """Cuts a very long text into parts that overlap, so that a token at a cut is still seen whole.

    The tokenizers library takes some 300 bytes of memory for each character of one text.
    """
    if len(text) <= _LONGEST_TEXT:
        return [text]
    starts = range(0, len(text), _BATCH_CHARACTERS)
    return (text[start : start + _BATCH_CHARACTERS + _OVERLAP] for start in starts)


def _words_are_independent(vocabulary: Vocabulary) -> bool:
    """Returns whether a word gets the same tokens whatever its neighbours are."""
    pipeline = vocabulary.pipeline
    plain_normalizer = all(
        part["type"] in ("NFC", "Prepend") or part.get("pattern") == {"String": " "}
        for part in pipeline.normalizer
    )
    # With a prefix for each split, as some ByteLevel pipelines have, a word's start is special.
    prefixed = pipeline.byte_level and pipeline.without_prefix() != pipeline
    spans_words = _GAP.search(b"\n".join(vocabulary.token_bytes).decode(errors="replace"))
    return plain_normalizer and not prefixed and not spans_words


def _words_by_count(words: Counter[str]) -> list[tuple[str, int]]:
    """Joins words of equal count into `(text, count)` pairs, to save calls to the tokenizer."""
    groups = defaultdict(list)
    for word, count in words.items():
        groups[count].append(word)
    return [
        (" " + " ".join(group[start : start + _WORDS_PER_TEXT]), count)
        for count, group in groups.items()
        for start in range(0, len(group), _WORDS_PER_TEXT)
    ]


def _add_counts(
    counts: Ids,
    encode: Callable[[Sequence[str]], list[list[int]]],
    weighted: list[tuple[str, int]],
) -> None:
    """Encodes `(text, weight)` pairs in batches, and adds their tokens to `counts` in place."""
    start = 0
    size = 0
    for end, (text, _) in enumerate(weighted, 1):
        size += len(text)
        if size >= _BATCH_CHARACTERS or end == len(weighted):
            texts, weights = zip(*weighted[start:end], strict=True)
            encoded = encode(texts)
            ids = np.fromiter(chain.from_iterable(encoded), np.int64)
            np.add.at(counts, ids, np.repeat(weights, list(map(len, encoded))))
            start = end
            size = 0
