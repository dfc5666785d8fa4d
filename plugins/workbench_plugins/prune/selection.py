"""Which tokens a prune keeps.

All candidates go into one list, best first, and each after the tokens on its merge path. So any
`size` is a prefix of that list, and every kept token can still be made.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from workbench import Context, Ids, Subject, Vocabulary, WorkbenchError, count_tokens
from workbench_plugins.prune import Prune

# Below this share of the corpus, a script is a stray quotation and earns no spare room.
_LEAST_SCRIPT_SHARE = 0.005


class Ranking:
    """Token ids in the order of their claim to stay, ancestors first."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.ids: dict[int, None] = {}
        self._left, self._right = vocabulary.parents.T.tolist()

    def add(self, ids: Iterable[int]) -> None:
        for id_ in ids:
            if id_ not in self.ids:
                if self._left[id_] >= 0:
                    self.add((self._left[id_], self._right[id_]))
                self.ids[id_] = None


def choose_tokens(step: Prune, subject: Subject, context: Context) -> list[int]:
    vocabulary = subject.vocabulary
    counts = np.zeros(len(vocabulary), np.int64)
    if step.corpus:
        counts = count_tokens(vocabulary, context.read(step.corpus))
        context.record(corpus_tokens=int(counts.sum()), seen_tokens=int((counts > 0).sum()))

    context.progress("choosing tokens")
    ranking = Ranking(vocabulary)
    ranking.add(sorted(subject.needed_tokens() | _asked_for(vocabulary, step.keep)))
    if step.rule == "merge-inputs":
        ranking.add(np.unique(vocabulary.merges[:, :2]).tolist())
    if step.size and step.size < len(ranking.ids):
        raise WorkbenchError(
            f"size is {step.size:,}, but {len(ranking.ids):,} tokens must stay: the bytes, the "
            "special tokens, those of the chat template and of keep"
            + (", and every merge input. Try rule: closure." if step.rule != "closure" else ".")
        )

    by_rank = _by_merge_rank(vocabulary)
    seen = by_rank[counts[by_rank] >= step.min_count]
    ranking.add(seen[np.argsort(-counts[seen], kind="stable")].tolist())
    if step.scripts or step.size:
        scripts = set(step.scripts) or _main_scripts(vocabulary, counts)
        if step.scripts or step.corpus:
            ranking.add(id_ for id_ in by_rank.tolist() if vocabulary.scripts[id_] <= scripts)
        if not step.scripts:
            ranking.add(by_rank.tolist())

    kept = sorted(list(ranking.ids)[: step.size])
    if step.size and len(kept) < step.size:
        context.note(f"Only {len(kept):,} tokens qualify, fewer than the size of {step.size:,}.")
    context.record(dropped_tokens=len(vocabulary) - len(kept))
    if step.corpus:
        context.record(corpus_coverage=float(counts[kept].sum() / max(counts.sum(), 1)))
    return kept


def _asked_for(vocabulary: Vocabulary, keep: list[str]) -> set[int]:
    """A word is kept as it stands at the start of a line and after a space."""
    encoded = vocabulary.encode_inside([*keep, *(f" {text}" for text in keep)])
    spelt = {vocabulary.ids[text] for text in keep if text in vocabulary.ids}
    return spelt.union(*encoded, *vocabulary.encode(keep))


def _by_merge_rank(vocabulary: Vocabulary) -> Ids:
    """All tokens, commonest first by the tokenizer's own training. Those without a merge last."""
    ranks = np.full(len(vocabulary), len(vocabulary.merges))
    np.minimum.at(ranks, vocabulary.merges[:, 2], np.arange(len(vocabulary.merges)))
    return np.argsort(ranks, kind="stable")


def _main_scripts(vocabulary: Vocabulary, counts: Ids) -> set[str]:
    totals: Counter[str] = Counter()
    for id_ in np.flatnonzero(counts).tolist():
        for script in vocabulary.scripts[id_]:
            totals[script] += int(counts[id_])
    return {script for script, n in totals.items() if n >= _LEAST_SCRIPT_SHARE * totals.total()}
