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
        """Returns the two tokens that are merged last to make each token. `[tokens, 2]`"""
        return last_merges(pieces, merges)

    def priority(self, pieces: Sequence[str], merges: Ids) -> Ids:
        """Returns the ids in order of their first merge, then those without one. `[tokens]`"""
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

    A token can have several merges, or one that never fires, so the merge list is not enough.
    This runs BPE on the spelling of every token, all at once. A token that appears in any
    text is built there by the same path, since no merge crossed its edges.
    """
    parents = np.full((len(pieces), 2), -1)
    if not len(merges):
        return parents
    ranks_of = _RankTable(merges, len(pieces))
    no_merge = len(merges)
    tokens = np.arange(len(pieces))
    lengths = np.fromiter(map(len, pieces), np.int64, len(pieces))
    symbols = _character_ids(pieces, lengths)
    tokens = tokens[lengths > 0]
    lengths = lengths[lengths > 0]
    # ranks[i] is the rank of joining symbols i and i + 1, when both belong to one token.
    ranks = np.append(ranks_of(symbols[:-1], symbols[1:]), no_merge)
    ranks[np.cumsum(lengths) - 1] = no_merge
    while len(tokens):
        ends = np.cumsum(lengths)
        starts = ends - lengths
        # With the position in the low bits, the minimum is the best and then leftmost merge.
        best = np.minimum.reduceat(ranks << 32 | np.arange(len(ranks)), starts)
        rank = best >> 32
        at = best & 0xFFFFFFFF
        last = (rank < no_merge) & (lengths == 2)
        parents[tokens[last]] = merges[rank[last], :2]

        # Apply each unfinished token's best merge, and re-rank the pairs on both sides of it.
        active = (rank < no_merge) & ~last
        keep = np.repeat(active, lengths)
        tokens = tokens[active]
        lengths = lengths[active] - 1
        at = at[active]
        symbols[at] = merges[rank[active], 2]
        keep[at + 1] = False
        ranks[at] = no_merge
        before = at[at > starts[active]]
        after = at[at + 2 < ends[active]]
        ranks[before - 1] = ranks_of(symbols[before - 1], symbols[before])
        ranks[after] = ranks_of(symbols[after], symbols[after + 2])
        symbols = symbols[keep]
        ranks = ranks[keep]
    return parents


def _character_ids(pieces: Sequence[str], lengths: Ids) -> Ids:
    """Returns the token id of each character of the concatenated pieces. `[characters]`

    A character that is not a token gets the id `len(pieces)`, which has no merges.
    """
    characters = np.frombuffer("".join(pieces).encode("utf-32-le"), np.uint32)
    single = np.flatnonzero(lengths == 1)
    by_character = np.full(int(characters.max()) + 1, len(pieces))
    by_character[characters[np.cumsum(lengths)[single] - 1]] = single
    return by_character[characters]


class _RankTable:
    """Looks up the ranks of many pairs at once. A pair without a merge ranks last."""

    def __init__(self, merges: Ids, size: int) -> None:
        self.base = size + 1
        keys = merges[:, 0] * self.base + merges[:, 1]
        self.ranks = np.argsort(keys, kind="stable")
        self.keys = keys[self.ranks]

    def __call__(self, left: Ids, right: Ids) -> Ids:
        keys = left * self.base + right
        # Of a merge that is listed twice, the tokenizers library takes the later rank.
        indices = np.searchsorted(self.keys, keys, side="right") - 1
        return np.where(self.keys[indices] == keys, self.ranks[indices], len(self.ranks))
