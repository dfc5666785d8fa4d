"""Indexes a tokenized corpus, samples passages from it, and estimates its n-gram models."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench import Ids, Random, Vocabulary
from workbench_plugins.training import hyperparameters as hp

_GAP = -1  # Fills the positions between documents.
_ENCODE_BATCH = 256


class _ContextGroups(NamedTuple):
    """The corpus's positions, grouped by the n tokens before them."""

    context_ids: Ids  # [positions]
    members: Ids  # The positions that hold a token, sorted by context.
    starts: Ids  # [contexts], where each context's group starts in `members`.
    sizes: Ids  # [contexts]
    pseudo_counts: NDArray[np.float64]  # [contexts], the weight of the lower-order estimate.


class TrainingText:
    """A corpus as one array of token ids, with an index of where the new tokens occur.

    A "position" is an index into `tokens`, and a "row" is an index into `ids`.

    Attributes:
        ids: The ids of the new tokens, `[new]`.
        tokens: All documents, with gaps of -1 between them, `[positions]`.
        rows: The row of the new token at each position, or -1, `[positions]`.
        counts: How often each new token occurs, `[new]`.
        frequencies: Each new token's smoothed share of all tokens, `[new]`.
        size: The number of tokens, without gaps.
    """

    def __init__(self, vocabulary: Vocabulary, texts: list[str], ids: Ids) -> None:
        self.vocabulary = vocabulary
        self.ids = ids
        encoded = chain.from_iterable(
            vocabulary.encode(texts[start : start + _ENCODE_BATCH])
            for start in range(0, len(texts), _ENCODE_BATCH)
        )
        # A gap is as long as the longest n-gram context, so no context spans two documents.
        gap = [_GAP] * len(hp.BACKOFF_PSEUDO_COUNTS)
        self.tokens = np.concatenate([gap, *(np.array(document + gap) for document in encoded)])
        self._gaps = np.flatnonzero(self.tokens == _GAP)
        row_of = np.full(len(vocabulary) + 1, -1)  # A gap indexes the extra last entry.
        row_of[ids] = np.arange(len(ids))
        self.rows = row_of[self.tokens]

        new = np.flatnonzero(self.rows >= 0)
        self._positions_by_row = new[np.argsort(self.rows[new], kind="stable")]
        self.counts = np.bincount(self.rows[new], minlength=len(ids))
        self._row_starts = np.cumsum(self.counts) - self.counts
        # Generated text opens with its prompt word, which must not count towards a frequency.
        inside = new[self.tokens[new - hp.UNSCORED_TOKENS] != _GAP]
        natural = np.bincount(self.rows[inside], minlength=len(ids)).clip(min=hp.UNSEEN_COUNT)
        self.size = len(self.tokens) - len(self._gaps)
        self.frequencies = natural / (self.size + hp.UNSEEN_COUNT * len(vocabulary))

    def positions(self, row: int) -> Ids:
        """Returns every position of one new token."""
        start = self._row_starts[row]
        return self._positions_by_row[start : start + self.counts[row]]

    def window(self, position: int, before: int, after: int) -> slice:
        """Returns the span around `position`, clipped to its document."""
        gap = np.searchsorted(self._gaps, position)
        start = self._gaps[gap - 1] + 1
        end = self._gaps[gap]
        return slice(int(max(start, position - before)), int(min(end, position + after + 1)))

    def passages(self, random: Random, count: int, length: int) -> list[slice]:
        """Samples spans of up to `length` tokens, each with a new token at a random offset."""
        offsets = random.integers(length // 4, length - length // 10, count).tolist()
        return [
            self.window(position, offset, length - offset - 1)
            for position, offset in zip(self._sample_new(random, count), offsets, strict=True)
        ]

    def any_passage(self, random: Random, length: int) -> Ids:
        """Samples up to `length` consecutive positions from anywhere in the corpus."""
        position = int(random.choice(self._token_positions))
        document = self.window(position, len(self.tokens), len(self.tokens))
        start = max(document.start, min(position - length // 2, document.stop - length))
        return np.arange(start, min(start + length, document.stop))

    def sample_prefix(self, random: Random, length: int) -> list[int]:
        """Returns up to `length` tokens that precede a random occurrence of a new token."""
        (position,) = self._sample_new(random, 1)
        ids: list[int] = self.tokens[self.window(position, length, -1)].tolist()
        return ids

    def followers(self, row: int, random: Random, limit: int) -> Ids:
        """Returns the tokens that come right after a new token: all, or a sample of `limit`."""
        positions = self.positions(row)
        if len(positions) > limit:
            positions = random.choice(positions, limit)
        following: Ids = self.tokens[positions + 1]
        return np.extract(following != _GAP, following)

    def sample_ngram_labels(self, positions: Ids, count: int, random: Random) -> Ids:
        """Samples tokens for each position from an n-gram model, `[len(positions), count]`.

        The n-gram model has read far more text than the network has time to. A draw copies the
        token at another position with the same context, so a position never sees its true label
        that way. The orders are interpolated as in Witten and Bell (1991).
        """
        drawn = random.choice(self._token_positions, (len(positions), count))
        for context_ids, members, starts, sizes, pseudo_counts in self._context_groups:
            context = context_ids[positions, None]
            others = sizes[context] - 1
            # Draw from all members but the last, which replaces a draw of the position itself.
            offsets = random.integers(others.clip(min=1), size=drawn.shape)
            chosen = members[starts[context] + offsets]
            last = members[starts[context] + others]
            chosen = np.where(chosen == positions[:, None], last, chosen)
            accepted = random.random(drawn.shape) < others / (others + pseudo_counts[context])
            drawn = np.where(accepted, chosen, drawn)
        return self.tokens.take(drawn)

    @cached_property
    def ngram_probabilities(self) -> NDArray[np.float64]:
        """The probability that `sample_ngram_labels` draws the true token, `[positions]`."""
        positions = self._token_positions
        result: NDArray[np.float64] = np.bincount(self.tokens + 1)[self.tokens + 1] / self.size
        for context_ids, _, _, sizes, pseudo_counts in self._context_groups:
            context = context_ids[positions]
            ngrams = context * len(self.vocabulary) + self.tokens[positions]
            _, ngram_ids, counts = np.unique(ngrams, return_inverse=True, return_counts=True)
            lower_order = pseudo_counts[context] * result[positions]
            # Subtracting 1 leaves the position itself out.
            total = sizes[context] - 1 + pseudo_counts[context]
            result[positions] = (counts[ngram_ids] - 1 + lower_order) / total
        return result

    def soft_labels(self, chunks: list[Ids], rows: Ids) -> Iterator[NDArray[np.float32]]:
        """Yields the n-gram probabilities of `rows` at each chunk's positions, `[chunk, rows]`.

        These labels carry the whole corpus's statistics to the few positions that the model reads.
        """
        column_of = np.full(len(self.ids) + 1, -1)
        column_of[rows] = np.arange(len(rows))
        occurrences = np.flatnonzero(column_of[self.rows] >= 0)
        # For each order, a sparse table of counts with the keys `context * len(rows) + column`.
        tables = []
        for context_ids in self._context_ids:
            keys = context_ids[occurrences] * len(rows) + column_of[self.rows[occurrences]]
            keys, counts = np.unique(keys, return_counts=True)
            tables.append((context_ids, np.bincount(context_ids), keys, counts))
        for chunk in chunks:
            labels = np.tile(self.frequencies[rows].astype(np.float32), (len(chunk), 1))
            for pseudo_count, table in zip(hp.BACKOFF_PSEUDO_COUNTS, tables, strict=True):
                context_ids, totals, keys, counts = table
                context = context_ids[chunk]
                low, high = np.searchsorted(keys, np.stack([context, context + 1]) * len(rows))
                sizes = high - low
                # The ranges low:high of all positions, concatenated.
                entries = np.arange(sizes.sum()) + np.repeat(high - np.cumsum(sizes), sizes)
                owners = np.repeat(np.arange(len(context)), sizes)
                labels *= pseudo_count
                labels[owners, keys[entries] % len(rows)] += counts[entries]
                labels /= (totals[context] + pseudo_count)[:, None]
            yield labels

    def _sample_new(self, random: Random, count: int) -> list[int]:
        """Samples positions of new tokens, or of any token if the corpus has no new one."""
        pool = self._positions_by_row if len(self._positions_by_row) else self._token_positions
        return list(map(int, random.choice(pool, count)))

    @cached_property
    def _token_positions(self) -> Ids:
        return np.flatnonzero(self.tokens != _GAP)

    @cached_property
    def _context_groups(self) -> list[_ContextGroups]:
        """The groups for each context length, shortest first."""
        groups = []
        size = len(self.vocabulary)
        positions = self._token_positions
        for context_ids, (factor, power) in zip(self._context_ids, hp.WITTEN_BELL, strict=False):
            context = context_ids[positions]
            ngrams = np.sort(context * size + self.tokens[positions])
            distinct_next = np.bincount(ngrams[np.diff(ngrams, prepend=-1) != 0] // size)
            members = positions[np.argsort(context, kind="stable")]
            sizes = np.bincount(context)
            starts = np.cumsum(sizes) - sizes
            pseudo_counts = factor * distinct_next**power
            groups.append(_ContextGroups(context_ids, members, starts, sizes, pseudo_counts))
        return groups

    @cached_property
    def _context_ids(self) -> list[Ids]:
        """For each length n, an id for the n tokens before each position, `[positions]`."""
        contexts = [np.roll(self.tokens, 1) + 1]
        for distance in range(2, len(hp.BACKOFF_PSEUDO_COUNTS) + 1):
            longer = contexts[-1] * (len(self.vocabulary) + 1) + np.roll(self.tokens, distance) + 1
            contexts.append(np.unique(longer, return_inverse=True)[1])
        return contexts


def scored_mask(sequences: list[list[int]]) -> list[bool]:
    """Returns, for each token of the sequences, whether its state's prediction is trained on.

    The first states are outliers, and the last has no next token in its sequence.
    """
    return [
        hp.UNSCORED_TOKENS - 1 <= index < len(sequence) - 1
        for sequence in sequences
        for index in range(len(sequence))
    ]
