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
    """Token ids in the order of their claim to stay, ancestors first, each with that claim."""

    def __init__(self, step: Prune, subject: Subject, context: Context, *, fill: bool) -> None:
        """With `fill`, tokens without a claim follow, for the room that a size leaves."""
        vocabulary = subject.vocabulary
        self.counts = np.zeros(len(vocabulary), np.int64)
        if step.corpus:
            self.counts = count_tokens(vocabulary, context.read(step.corpus))
        context.progress("choosing tokens")
        self.reasons: dict[int, str] = {}
        self._dependencies: list[list[int]] = vocabulary.dependencies.T.tolist()

        self._add(sorted(subject.needed_tokens()), "a byte or special token, or in the template")
        self._add(sorted(_asked_for(vocabulary, step.keep)), "named in keep")
        if step.rule == "merge-inputs":
            self._add(np.unique(vocabulary.merges[:, :2]).tolist(), "an input of a merge")
        self.least = len(self.reasons)

        by_rank = vocabulary.priority
        seen = by_rank[self.counts[by_rank] >= step.min_count]
        self._add(seen[np.argsort(-self.counts[seen], kind="stable")].tolist(), "in the corpus")
        if step.scripts or (fill and step.corpus):
            scripts = set(step.scripts) or _main_scripts(vocabulary, self.counts)
            fitting = (id_ for id_ in by_rank.tolist() if vocabulary.scripts[id_] <= scripts)
            self._add(fitting, "in scripts" if step.scripts else "unseen, in the corpus's script")
        if fill and not step.scripts:
            self._add(by_rank.tolist(), "ranked by its merge")

    def _add(self, ids: Iterable[int], reason: str) -> None:
        for id_ in ids:
            if id_ not in self.reasons:
                needed = [column[id_] for column in self._dependencies if column[id_] >= 0]
                self._add(needed, "builds a token that is kept")
                self.reasons[id_] = reason


def choose_tokens(step: Prune, subject: Subject, context: Context) -> list[int]:
    ranking = Ranking(step, subject, context, fill=bool(step.size))
    if step.size and step.size < ranking.least:
        raise WorkbenchError(
            f"size is {step.size:,}, but {ranking.least:,} tokens must stay: the bytes, the "
            "special tokens, those of the chat template and of keep"
            + (", and every merge input. Try rule: closure." if step.rule != "closure" else ".")
        )
    ranked = list(ranking.reasons)
    pieces = subject.vocabulary.pieces
    counts = ranking.counts
    kept = sorted(ranked[: step.size])
    if step.size and len(kept) < step.size:
        context.note(f"Only {len(kept):,} tokens qualify, fewer than the size of {step.size:,}.")
    if step.corpus:
        context.record(corpus_tokens=int(counts.sum()), seen_tokens=int((counts > 0).sum()))
    context.record(dropped_tokens=len(pieces) - len(kept))
    if step.corpus:
        context.record(corpus_coverage=float(counts[kept].sum() / max(counts.sum(), 1)))

    reasons = ranking.reasons | dict.fromkeys(ranked[len(kept) :], "ranked below the size")
    for id_ in np.flatnonzero(counts >= step.min_count).tolist():
        if reasons[id_].startswith("builds"):
            reasons[id_] = "in the corpus"
    why = [reasons.get(id_, "not needed by corpus, scripts or keep") for id_ in range(len(pieces))]
    context.explain(pieces, why, counts.tolist() if step.corpus else None)
    return kept


def _asked_for(vocabulary: Vocabulary, keep: list[str]) -> set[int]:
    """A word is kept as it stands at the start of a line and after a space."""
    encoded = vocabulary.encode_inside([*keep, *(f" {text}" for text in keep)])
    spelt = {vocabulary.ids[text] for text in keep if text in vocabulary.ids}
    return spelt.union(*encoded, *vocabulary.encode(keep))


def _main_scripts(vocabulary: Vocabulary, counts: Ids) -> set[str]:
    totals: Counter[str] = Counter()
    for id_ in np.flatnonzero(counts).tolist():
        for script in vocabulary.scripts[id_]:
            totals[script] += int(counts[id_])
    return {script for script, n in totals.items() if n >= _LEAST_SCRIPT_SHARE * totals.total()}
