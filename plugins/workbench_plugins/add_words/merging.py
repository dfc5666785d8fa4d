"""Plans the BPE merges that join each word's subwords into one token.

They rank after all existing merges, so they only ever join the old tokens of a text. Each makes a
token that also occurs inside other words. To keep that rare, a word's rarest pair is merged first.
"""

from dataclasses import dataclass, field
from itertools import chain, islice, pairwise

import numpy as np

from workbench import Ids, Vocabulary
from workbench_plugins.add_words.candidates import Word


@dataclass
class Merges:
    """The merges and new tokens planned so far. Tokens are identified by their strings."""

    old: Vocabulary
    sample: list[str]
    """Texts in which pairs are counted."""
    ranks: dict[tuple[str, str], int] = field(default_factory=dict)
    pieces: dict[str, list[int]] = field(default_factory=dict)
    """The old tokens that each new one stands for."""
    made_for: dict[str, Word] = field(default_factory=dict)
    """The word that each new token was made for."""

    def __post_init__(self) -> None:
        self._tokens = np.fromiter(chain.from_iterable(self.old.encode(self.sample)), np.int64)
        self._positions = np.argsort(self._tokens, kind="stable")
        self._token_starts = np.searchsorted(
            self._tokens[self._positions], np.arange(len(self.old) + 1)
        )
        self._counts: dict[tuple[int, ...], int] = {}

    def vocabulary(self) -> Vocabulary:
        """Returns the old vocabulary with the planned tokens and merges appended."""
        return self.old.appended(self.pieces, list(self.ranks))

    def add(self, word: Word) -> None:
        """Plans the word's merges, or rejects it and plans nothing."""
        merges_before = len(self.ranks)
        tokens_before = len(self.pieces)
        symbols = self._initial_symbols(word)
        while len(symbols := self._apply_merges(symbols)) > 1:
            # A merge into an old token would change the ids of text that has no new one.
            pairs = [pair for pair in pairwise(symbols) if "".join(pair) not in self.old.ids]
            if not pairs:
                word.rejected = "spelt like a token that BPE does not reach"
                self.ranks = dict(islice(self.ranks.items(), merges_before))
                self.pieces = dict(islice(self.pieces.items(), tokens_before))
                return
            left, right = min(pairs, key=self._occurrences)
            self.ranks[left, right] = len(self.ranks)
            self.pieces[left + right] = self._old_pieces(left) + self._old_pieces(right)
            self.made_for[left + right] = word
        self.made_for[symbols[0]] = word

    def _initial_symbols(self, word: Word) -> list[str]:
        """Returns the word's tokens as strings to merge.

        Byte-fallback tokens cannot be merged, so a character that needs them gets a new token.
        """
        if self.old.pipeline.byte_level:
            return [self.old.pieces[id_] for id_ in word.pieces]
        symbols = []
        byte_ids = []
        for id_ in word.pieces:
            if id_ not in self.old.fallback_ids:
                symbols.append(self.old.pieces[id_])
                continue
            byte_ids.append(id_)
            data = b"".join(self.old.token_bytes[i] for i in byte_ids)
            if character := data.decode(errors="ignore"):
                self.pieces.setdefault(character, byte_ids)
                self.made_for.setdefault(character, word)
                symbols.append(character)
                byte_ids = []
        return symbols

    def _apply_merges(self, symbols: list[str]) -> list[str]:
        """Applies the merges planned so far, lowest rank first, as BPE would."""
        while True:
            pairs = enumerate(pairwise(symbols))
            found = [(self.ranks[pair], i) for i, pair in pairs if pair in self.ranks]
            if not found:
                return symbols
            _, index = min(found)
            symbols[index : index + 2] = ["".join(symbols[index : index + 2])]

    def _old_pieces(self, symbol: str) -> list[int]:
        return self.pieces.get(symbol) or [self.old.ids[symbol]]

    def _occurrences(self, pair: tuple[str, str]) -> int:
        """Counts the pair in the sample, as a sequence of old tokens."""
        ids = (*self._old_pieces(pair[0]), *self._old_pieces(pair[1]))
        if ids not in self._counts:
            starts: Ids = self._positions[
                self._token_starts[ids[0]] : self._token_starts[ids[0] + 1]
            ]
            starts = starts[starts + len(ids) <= len(self._tokens)]
            for distance, id_ in enumerate(ids[1:], 1):
                starts = starts[self._tokens[starts + distance] == id_]
            self._counts[ids] = len(starts)
        return self._counts[ids]
