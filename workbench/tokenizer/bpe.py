"""Byte-pair encoding (Sennrich et al., 2016) as a `TokenizerModel`, and its merge graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from workbench.common.files import Json
from workbench.tokenizer import spelling
from workbench.tokenizer.pipeline import Pipeline
from workbench.tokenizer.protocol import Ids


@dataclass(frozen=True)
class Bpe:
    """Byte-level or SentencePiece-style BPE. Its only state is `Vocabulary.merges`."""

    name: ClassVar[str] = "BPE"

    def subset(self, kept: Sequence[int]) -> Self:
        return self

    def appended(self, count: int) -> Self:
        return self

    def dependencies(self, pieces: Sequence[str], merges: Ids) -> Ids:
        """The two tokens that are merged last to make each token. `[tokens, 2]`"""
        return last_merges(pieces, merges)

    def priority(self, pieces: Sequence[str], merges: Ids) -> Ids:
        """Tokens in the order of their first merge, and then those without a merge."""
        ranks = np.full(len(pieces), len(merges))
        np.minimum.at(ranks, merges[:, 2], np.arange(len(merges)))
        return np.argsort(ranks, kind="stable")

    def piece_bytes(self, pieces: Sequence[str], pipeline: Pipeline) -> list[bytes]:
        if pipeline.byte_level:
            return list(map(spelling.byte_level_bytes, pieces))
        return list(map(spelling.sentencepiece_bytes, pieces))

    def to_json(self, pieces: Sequence[str], merges: Ids, pipeline: Pipeline) -> Json:
        left, right = np.array(pieces, dtype=object)[merges[:, :2].T].tolist()
        return {
            "type": self.name,
            **pipeline.bpe,
            "vocab": dict(zip(pieces, range(len(pieces)), strict=True)),
            "merges": list(zip(left, right, strict=True)),
        }


def last_merges(pieces: Sequence[str], merges: Ids) -> Ids:
    """Finds the two tokens that BPE really joins to make each token. `[tokens, 2]`, -1 for none.

    With merges `a b` and `ab c`, the token `abc` has the parents `ab` and `c`.

    A token can have several merges, or one that never fires, so the list of merges does not tell.
    We run BPE on every token's own spelling, on all tokens at once. A token that appears in any
    text is built there by the same path, since no merge crossed its edges.
    """
    parents = np.full((len(pieces), 2), -1)
    if not len(merges):
        return parents
    ranks_of = _RankTable(merges, len(pieces))
    never = len(merges)
    tokens = np.arange(len(pieces))
    lengths = np.fromiter(map(len, pieces), np.int64, len(pieces))
    symbols = _letter_ids(pieces, lengths)
    tokens = tokens[lengths > 0]
    lengths = lengths[lengths > 0]
    # ranks[i] is the rank of joining symbols i and i + 1, when both belong to one token.
    ranks = np.append(ranks_of(symbols[:-1], symbols[1:]), never)
    ranks[np.cumsum(lengths) - 1] = never
    while len(tokens):
        ends = np.cumsum(lengths)
        starts = ends - lengths
        # With the position in the low bits, the minimum is the best and then leftmost merge.
        best = np.minimum.reduceat(ranks << 32 | np.arange(len(ranks)), starts)
        rank = best >> 32
        at = best & 0xFFFFFFFF
        last = (rank < never) & (lengths == 2)
        parents[tokens[last]] = merges[rank[last], :2]

        going = (rank < never) & ~last
        stays = np.repeat(going, lengths)
        tokens = tokens[going]
        lengths = lengths[going] - 1
        at = at[going]
        symbols[at] = merges[rank[going], 2]
        stays[at + 1] = False
        ranks[at] = never
        before = at[at > starts[going]]
        after = at[at + 2 < ends[going]]
        ranks[before - 1] = ranks_of(symbols[before - 1], symbols[before])
        ranks[after] = ranks_of(symbols[after], symbols[after + 2])
        symbols = symbols[stays]
        ranks = ranks[stays]
    return parents


def _letter_ids(pieces: Sequence[str], lengths: Ids) -> Ids:
    """All spellings end to end, a token id a letter. A letter that is no token joins nothing."""
    letters = np.frombuffer("".join(pieces).encode("utf-32-le"), np.uint32)
    single = np.flatnonzero(lengths == 1)
    by_letter = np.full(int(letters.max()) + 1, len(pieces))
    by_letter[letters[np.cumsum(lengths)[single] - 1]] = single
    return by_letter[letters]


class _RankTable:
    """The ranks of many pairs at once. A pair without a merge ranks after all merges."""

    def __init__(self, merges: Ids, size: int) -> None:
        self.base = size + 1
        keys = merges[:, 0] * self.base + merges[:, 1]
        self.ranks = np.argsort(keys, kind="stable")
        self.keys = keys[self.ranks]

    def __call__(self, left: Ids, right: Ids) -> Ids:
        keys = left * self.base + right
        # Of a merge that is listed twice, the tokenizers library takes the later rank.
        places = np.searchsorted(self.keys, keys, side="right") - 1
        return np.where(self.keys[places] == keys, self.ranks[places], len(self.ranks))
