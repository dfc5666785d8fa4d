"""Computes statistics of a vocabulary, and of how it tokenizes text. No weights are needed."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from workbench.common.files import Json
from workbench.tokenizer.counting import count_tokens
from workbench.tokenizer.vocabulary import Vocabulary

_LONGEST_LISTED = 16
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")


def script_label(scripts: frozenset[str]) -> str:
    """Returns the name of a token's only script, or "mixed", or "no script"."""
    return "mixed" if len(scripts) > 1 else next(iter(scripts), "no script")


def vocabulary_statistics(vocabulary: Vocabulary) -> Json:
    """Counts a vocabulary's tokens and merges, with histograms by script and by length."""
    by_script: Counter[str] = Counter()
    for scripts, count in Counter(vocabulary.scripts).items():
        by_script[script_label(scripts)] += count
    return {
        "vocab_size": len(vocabulary),
        "merges": len(vocabulary.merges),
        "specials": len(vocabulary.added),
        "unreachable": len(unreachable_tokens(vocabulary)),
        "missing_bytes": len(vocabulary.missing_bytes),
        "by_script": dict(by_script.most_common()),
        "by_length": by_length(vocabulary.token_bytes),
    }


def by_length(tokens: Iterable[bytes]) -> dict[str, int]:
    """Returns a histogram of the tokens' lengths in bytes. The longest share one bin."""
    lengths = np.fromiter(map(len, tokens), np.int64)
    counts = np.bincount(np.minimum(lengths, _LONGEST_LISTED)).tolist()
    return {
        f"{length}+" if length == _LONGEST_LISTED else str(length): count
        for length, count in enumerate(counts)
        if count
    }


def unreachable_tokens(vocabulary: Vocabulary) -> list[int]:
    """Returns the tokens that BPE never produces.

    With `ignore_merges`, a token that is a whole word is reachable without any merge.
    """
    unmerged = [
        id_
        for id_ in np.flatnonzero(vocabulary.parents[:, 0] < 0).tolist()
        if len(vocabulary.pieces[id_]) != 1
        and vocabulary.pieces[id_] not in vocabulary.added
        and id_ not in vocabulary.fallback_ids
    ]
    if not vocabulary.pipeline.bpe["ignore_merges"]:
        return unmerged
    encoded = vocabulary.encode_bytes([vocabulary.token_bytes[id_] for id_ in unmerged])
    return [id_ for id_, ids in zip(unmerged, encoded, strict=True) if ids != [id_]]


def text_statistics(vocabulary: Vocabulary, documents: Sequence[str]) -> Json:
    """Measures how the documents tokenize, such as the fertility (tokens per word)."""
    counts = count_tokens(vocabulary, documents)
    tokens = int(counts.sum())
    used = np.flatnonzero(counts).tolist()
    fallbacks = sum(int(counts[id_]) for id_ in used if _is_raw_bytes(vocabulary, id_))
    return {
        "documents": len(documents),
        "tokens": tokens,
        "fertility": tokens / sum(_WORD.subn("", document)[1] for document in documents),
        "bytes_per_token": sum(len(document.encode()) for document in documents) / max(tokens, 1),
        "byte_fallback_rate": fallbacks / max(tokens, 1),
        "vocabulary_used": len(used) / len(vocabulary),
    }


def _is_raw_bytes(vocabulary: Vocabulary, id_: int) -> bool:
    """Returns whether a token is a fallback byte, or holds part of a character."""
    data = vocabulary.token_bytes[id_]
    return id_ in vocabulary.fallback_ids or data.decode(errors="ignore").encode() != data
