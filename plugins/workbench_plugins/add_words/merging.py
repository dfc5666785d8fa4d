"""The merges that join each word's pieces into one token.

They rank after all others, so they only ever join the old tokens of a text. Each makes a token
that also fires inside other words. A word is joined from its rarest pair on, to keep that rare.
"""

from dataclasses import dataclass, field
from itertools import chain, islice, pairwise

import numpy as np

from workbench import Ids, Vocabulary
from workbench_plugins.add_words.candidates import Word


@dataclass
class Merges:
    """Tokens are named by their spelling."""

    old: Vocabulary
    sample: list[str]
    ranks: dict[tuple[str, str], int] = field(default_factory=dict)
    pieces: dict[str, list[int]] = field(default_factory=dict)
    """The old tokens that each new one stands for."""
    made_for: dict[str, Word] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._tokens = np.fromiter(chain.from_iterable(self.old.encode(self.sample)), np.int64)
        self._places = np.argsort(self._tokens, kind="stable")
        self._firsts = np.searchsorted(self._tokens[self._places], np.arange(len(self.old) + 1))
        self._counts: dict[tuple[int, ...], int] = {}

    def vocabulary(self) -> Vocabulary:
        return self.old.appended(self.pieces, list(self.ranks))

    def add(self, word: Word) -> None:
        """Plan the word's merges, or reject it and plan nothing."""
        planned = len(self.ranks), len(self.pieces)
        symbols = self._letters(word)
        while len(symbols := self._joined(symbols)) > 1:
            # A merge into an old token would change the ids of text that has no new one.
            pairs = [pair for pair in pairwise(symbols) if "".join(pair) not in self.old.ids]
            if not pairs:
                word.rejected = "spelt like a token that BPE does not reach"
                self.ranks = dict(islice(self.ranks.items(), planned[0]))
                self.pieces = dict(islice(self.pieces.items(), planned[1]))
                return
            left, right = min(pairs, key=self._occurrences)
            self.ranks[left, right] = len(self.ranks)
            self.pieces[left + right] = self._old_pieces(left) + self._old_pieces(right)
            self.made_for[left + right] = word
        self.made_for[symbols[0]] = word

    def _letters(self, word: Word) -> list[str]:
        """Byte pieces cannot be merged, so a character that falls back on them gets a token."""
        if self.old.pipeline.byte_level:
            return [self.old.pieces[id_] for id_ in word.pieces]
        symbols = []
        held = []
        for id_ in word.pieces:
            if id_ not in self.old.fallback_ids:
                symbols.append(self.old.pieces[id_])
                continue
            held.append(id_)
            if letter := b"".join(self.old.token_bytes[i] for i in held).decode(errors="ignore"):
                self.pieces.setdefault(letter, held)
                self.made_for.setdefault(letter, word)
                symbols.append(letter)
                held = []
        return symbols

    def _joined(self, symbols: list[str]) -> list[str]:
        while found := [
            (self.ranks[p], i) for i, p in enumerate(pairwise(symbols)) if p in self.ranks
        ]:
            place = min(found)[1]
            symbols[place : place + 2] = ["".join(symbols[place : place + 2])]
        return symbols

    def _old_pieces(self, symbol: str) -> list[int]:
        return self.pieces.get(symbol) or [self.old.ids[symbol]]

    def _occurrences(self, pair: tuple[str, str]) -> int:
        ids = (*self._old_pieces(pair[0]), *self._old_pieces(pair[1]))
        if ids not in self._counts:
            starts: Ids = self._places[self._firsts[ids[0]] : self._firsts[ids[0] + 1]]
            starts = starts[starts + len(ids) <= len(self._tokens)]
            for distance, id_ in enumerate(ids[1:], 1):
                starts = starts[self._tokens[starts + distance] == id_]
            self._counts[ids] = len(starts)
        return self._counts[ids]
