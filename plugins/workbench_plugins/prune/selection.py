"""Chooses the tokens that `prune` keeps.

All candidates go into one list, best first, and each after the tokens on its merge path. So any
`size` is a prefix of that list, and BPE can still produce every kept token.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from workbench import Context, Ids, Subject, Vocabulary, WorkbenchError, count_tokens
from workbench_plugins.prune.options import PruneOptions

# A script below this share of the corpus is likely a stray quotation, so its unseen tokens get no
# priority. Chosen by hand.
_MIN_SCRIPT_SHARE = 0.005


class Ranking:
    """Ranks the tokens by priority for keeping, each after the tokens that it is merged from.

    `reasons` maps each id to why it is kept, in rank order. The first `min_size` must stay.
    `counts` has each token's frequency in the corpus, as `[vocabulary]`.
    """

    def __init__(
        self, options: PruneOptions, subject: Subject, context: Context, *, fill: bool
    ) -> None:
        """Builds the ranking. With `fill`, unneeded tokens follow, to fill up a given size."""
        vocabulary = subject.vocabulary
        self.counts = np.zeros(len(vocabulary), np.int64)
        if options.corpus:
            self.counts = count_tokens(vocabulary, context.read(options.corpus))
        context.progress("choosing tokens")
        self.reasons: dict[int, str] = {}
        self._dependencies: list[list[int]] = vocabulary.dependencies.T.tolist()

        self._add(sorted(subject.needed_tokens()), "a byte or special token, or in the template")
        self._add(sorted(_tokens_to_keep(vocabulary, options.keep)), "named in keep")
        if options.rule == "merge-inputs":
            self._add(np.unique(vocabulary.merges[:, :2]).tolist(), "an input of a merge")
        self.min_size = len(self.reasons)

        by_rank = vocabulary.priority
        seen = by_rank[self.counts[by_rank] >= options.min_count]
        self._add(seen[np.argsort(-self.counts[seen], kind="stable")].tolist(), "in the corpus")
        if options.scripts or (fill and options.corpus):
            scripts = set(options.scripts) or _main_scripts(vocabulary, self.counts)
            in_scripts = (id_ for id_ in by_rank.tolist() if vocabulary.scripts[id_] <= scripts)
            self._add(
                in_scripts, "in scripts" if options.scripts else "unseen, in the corpus's script"
            )
        if fill and not options.scripts:
            self._add(by_rank.tolist(), "ranked by its merge")

    def _add(self, ids: Iterable[int], reason: str) -> None:
        """Appends the ids that are not ranked yet, each after its dependencies."""
        for id_ in ids:
            if id_ not in self.reasons:
                needed = [column[id_] for column in self._dependencies if column[id_] >= 0]
                self._add(needed, "builds a token that is kept")
                self.reasons[id_] = reason


def choose_tokens(options: PruneOptions, subject: Subject, context: Context) -> list[int]:
    """Returns the sorted ids to keep, and records the statistics and each token's reason."""
    ranking = Ranking(options, subject, context, fill=bool(options.size))
    if options.size and options.size < ranking.min_size:
        ending = "." if options.rule == "closure" else ", and every merge input. Try rule: closure."
        raise WorkbenchError(
            f"size is {options.size:,}, but {ranking.min_size:,} tokens must stay: the bytes, the "
            f"special tokens, those of the chat template and of keep{ending}"
        )
    ranked = list(ranking.reasons)
    pieces = subject.vocabulary.pieces
    counts = ranking.counts
    kept = sorted(ranked[: options.size])
    if options.size and len(kept) < options.size:
        context.note(f"Only {len(kept):,} tokens qualify, fewer than the size of {options.size:,}.")
    if options.corpus:
        context.record(corpus_tokens=int(counts.sum()), seen_tokens=int((counts > 0).sum()))
    context.record(dropped_tokens=len(pieces) - len(kept))
    if options.corpus:
        context.record(corpus_coverage=float(counts[kept].sum() / max(counts.sum(), 1)))

    reasons = ranking.reasons | dict.fromkeys(ranked[len(kept) :], "ranked below the size")
    for id_ in np.flatnonzero(counts >= options.min_count).tolist():
        if reasons[id_].startswith("builds"):
            reasons[id_] = "in the corpus"
    why = [reasons.get(id_, "not needed by corpus, scripts or keep") for id_ in range(len(pieces))]
    context.explain(pieces, why, counts.tolist() if options.corpus else None)
    return kept


def _tokens_to_keep(vocabulary: Vocabulary, keep: list[str]) -> set[int]:
    """Returns the ids that the `keep` words need, at the start of a line and after a space."""
    encoded = vocabulary.encode_inside([*keep, *(f" {text}" for text in keep)])
    literal = {vocabulary.ids[text] for text in keep if text in vocabulary.ids}
    return literal.union(*encoded, *vocabulary.encode(keep))


def _main_scripts(vocabulary: Vocabulary, counts: Ids) -> set[str]:
    """Returns the Unicode scripts that make up at least `_MIN_SCRIPT_SHARE` of the corpus."""
    totals: Counter[str] = Counter()
    for id_ in np.flatnonzero(counts).tolist():
        for script in vocabulary.scripts[id_]:
            totals[script] += int(counts[id_])
    return {script for script, n in totals.items() if n >= _MIN_SCRIPT_SHARE * totals.total()}
