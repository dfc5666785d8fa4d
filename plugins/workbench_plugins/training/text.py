"""The text that rows are trained on: where the new tokens stand in it, and what surrounds them."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from workbench import Ids, Random, Vocabulary

UNSCORED = 2
"""The first states after the start token are unlike all others, so nothing is learnt from them."""

_GAP = -1
# The weight of the shorter context's estimate, in occurrences, for contexts of 1 to 4 tokens.
_BACK_OFF = (100, 30, 15, 10)
# As Witten and Bell: the more kinds of token follow a context, the less it is trusted.
_DOUBT = ((2.0, 0.5), (3.0, 1.0), (3.0, 1.0))
_UNSEEN_COUNT = 0.3


class TrainingText:
    """A row is a new token's place in `ids`."""

    def __init__(self, vocabulary: Vocabulary, texts: list[str], ids: Ids) -> None:
        self.vocabulary = vocabulary
        self.ids = ids
        encoded = chain.from_iterable(
            vocabulary.encode(texts[start : start + 256]) for start in range(0, len(texts), 256)
        )
        gap = [_GAP] * len(_BACK_OFF)
        self.tokens = np.concatenate([gap, *(np.array(ids + gap) for ids in encoded)])
        self._gaps = np.flatnonzero(self.tokens == _GAP)
        row_of = np.full(len(vocabulary) + 1, -1)
        row_of[ids] = np.arange(len(ids))
        self.rows = row_of[self.tokens]
        """The row at each position, or -1."""

        new = np.flatnonzero(self.rows >= 0)
        self._places = new[np.argsort(self.rows[new], kind="stable")]
        self.counts = np.bincount(self.rows[new], minlength=len(ids))
        self._firsts = np.cumsum(self.counts) - self.counts
        # Text that the model wrote opens with a word that was put there, which does not count.
        inside = new[self.tokens[new - UNSCORED] != _GAP]
        natural = np.bincount(self.rows[inside], minlength=len(ids)).clip(min=_UNSEEN_COUNT)
        self.size = len(self.tokens) - len(self._gaps)
        self.frequencies = natural / (self.size + _UNSEEN_COUNT * len(vocabulary))

    def places(self, row: int) -> Ids:
        return self._places[self._firsts[row] : self._firsts[row] + self.counts[row]]

    def around(self, place: int, before: int, after: int) -> slice:
        """The stretch that holds `place`, within its document."""
        gap = np.searchsorted(self._gaps, place)
        start = self._gaps[gap - 1] + 1
        end = self._gaps[gap]
        return slice(int(max(start, place - before)), int(min(end, place + after + 1)))

    def anchors(self, random: Random, count: int) -> list[int]:
        """Places of new tokens. Where the text has none, any places."""
        pool = self._places if len(self._places) else self._filled
        return list(map(int, random.choice(pool, count)))

    def passages(self, random: Random, count: int, length: int) -> list[slice]:
        """Each holds a new token, at a random distance from its start."""
        befores = random.integers(length // 4, length - length // 10, count).tolist()
        return [
            self.around(place, before, length - before - 1)
            for place, before in zip(self.anchors(random, count), befores, strict=True)
        ]

    def any_passage(self, random: Random, length: int) -> Ids:
        """The places of a stretch from anywhere in the text."""
        place = int(random.choice(self._filled))
        whole = self.around(place, len(self.tokens), len(self.tokens))
        start = max(whole.start, min(place - length // 2, whole.stop - length))
        return np.arange(start, min(start + length, whole.stop))

    def alternatives(self, places: Ids, count: int, random: Random) -> Ids:
        """For each place, tokens that stand elsewhere in the text after the same few tokens.

        They are draws from an n-gram model, which has read far more than the network has time to.
        """
        drawn = random.choice(self._filled, (len(places), count))
        for contexts, members, firsts, sizes, doubts in self._neighbours:
            own = contexts[places, None]
            others = sizes[own] - 1
            chosen = members[firsts[own] + random.integers(others.clip(min=1), size=drawn.shape)]
            chosen = np.where(chosen == places[:, None], members[firsts[own] + others], chosen)
            trusted = random.random(drawn.shape) < others / (others + doubts[own])
            drawn = np.where(trusted, chosen, drawn)
        return self.tokens.take(drawn)

    @cached_property
    def chances(self) -> NDArray[np.float64]:
        """At each place, the probability that an alternative is the token that stands there."""
        chances: NDArray[np.float64] = np.bincount(self.tokens + 1)[self.tokens + 1] / self.size
        for contexts, _, _, sizes, doubts in self._neighbours:
            own = contexts[self._filled]
            pairs = own * len(self.vocabulary) + self.tokens[self._filled]
            _, kind, counts = np.unique(pairs, return_inverse=True, return_counts=True)
            shorter = doubts[own] * chances[self._filled]
            chances[self._filled] = (counts[kind] - 1 + shorter) / (sizes[own] - 1 + doubts[own])
        return chances

    def lead_in(self, random: Random, length: int) -> list[int]:
        """The tokens before some new token."""
        ids: list[int] = self.tokens[self.around(self.anchors(random, 1)[0], length, -1)].tolist()
        return ids

    def followers(self, row: int, random: Random, most: int) -> Ids:
        places = self.places(row)
        after: Ids = self.tokens[
            (places if len(places) <= most else random.choice(places, most)) + 1
        ]
        return np.extract(after != _GAP, after)

    def expectations(self, chunks: list[Ids], rows: Ids) -> Iterator[NDArray[np.float32]]:
        """For the positions of each chunk, the n-gram probability of each of `rows` standing there.

        These soft labels carry the whole corpus to the few positions that the model can read.
        """
        column_of = np.full(len(self.ids) + 1, -1)
        column_of[rows] = np.arange(len(rows))
        wanted = np.flatnonzero(column_of[self.rows] >= 0)
        tables = []
        for contexts in self._contexts:
            pairs, counts = np.unique(
                contexts[wanted] * len(rows) + column_of[self.rows[wanted]], return_counts=True
            )
            tables.append((contexts, np.bincount(contexts), pairs, counts))
        for chunk in chunks:
            labels = np.tile(self.frequencies[rows].astype(np.float32), (len(chunk), 1))
            for weight, (contexts, totals, pairs, counts) in zip(_BACK_OFF, tables, strict=True):
                own = contexts[chunk]
                low, high = np.searchsorted(pairs, np.stack([own, own + 1]) * len(rows))
                sizes = high - low
                found = np.arange(sizes.sum()) + np.repeat(high - np.cumsum(sizes), sizes)
                labels *= weight
                labels[np.repeat(np.arange(len(own)), sizes), pairs[found] % len(rows)] += counts[
                    found
                ]
                labels /= (totals[own] + weight)[:, None]
            yield labels

    @cached_property
    def _filled(self) -> Ids:
        return np.flatnonzero(self.tokens != _GAP)

    @cached_property
    def _neighbours(self) -> list[tuple[Ids, Ids, Ids, Ids, NDArray[np.float64]]]:
        """For each length of context, the places grouped by it, and how little a group counts."""
        levels = []
        size = len(self.vocabulary)
        for contexts, (factor, power) in zip(self._contexts, _DOUBT, strict=False):
            own = contexts[self._filled]
            pairs = np.sort(own * size + self.tokens[self._filled])
            kinds = np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] // size)
            members = self._filled[np.argsort(own, kind="stable")]
            sizes = np.bincount(own)
            levels.append(
                (contexts, members, np.cumsum(sizes) - sizes, sizes, factor * kinds**power)
            )
        return levels

    @cached_property
    def _contexts(self) -> list[Ids]:
        """For each length of context, a number for the tokens before each position."""
        contexts = [np.roll(self.tokens, 1) + 1]
        for distance in range(2, len(_BACK_OFF) + 1):
            longer = contexts[-1] * (len(self.vocabulary) + 1) + np.roll(self.tokens, distance) + 1
            contexts.append(np.unique(longer, return_inverse=True)[1])
        return contexts
