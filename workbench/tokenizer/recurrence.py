"""Keeps text that only a few documents hold, such as a name or a password, out of a vocabulary."""

from collections.abc import Sequence

from workbench.common.errors import WorkbenchError
from workbench.data.sampling import Excerpt
from workbench.tokenizer.vocabulary import Vocabulary

_EXCERPTS_PER_BATCH = 256

Merge = tuple[str, str]


def with_recurring_merges(
    start: Vocabulary,
    merges: Sequence[Merge],
    most_tokens: int,
    excerpts: Sequence[Excerpt],
    min_documents: int,
) -> Vocabulary:
    """Returns `start` with the first `merges` appended, for up to `most_tokens` new tokens.

    A merge is skipped if it makes or uses a new token that occurs in fewer than `min_documents`
    of the documents that the `excerpts` come from.
    """
    rare: set[str] = set()
    if min_documents > 1:
        candidates = start.appended(map("".join, merges), merges)
        rare_ids = _rare_tokens(candidates, len(start), excerpts, min_documents)
        rare = {candidates.pieces[id_] for id_ in rare_ids}
    kept = []
    tokens = set[str]()
    for left, right in merges:
        if len(tokens) < most_tokens and rare.isdisjoint((left, right, left + right)):
            kept.append((left, right))
            if left + right not in start.ids:
                tokens.add(left + right)
    if not kept:
        raise WorkbenchError(
            f"The corpus has no new token that occurs in {min_documents} documents or more. Give "
            "more text, or min_documents: 1 if it holds nothing private."
        )
    return start.appended(map("".join, kept), kept)


def _rare_tokens(
    vocabulary: Vocabulary, first_new: int, excerpts: Sequence[Excerpt], min_documents: int
) -> set[int]:
    """Returns the ids from `first_new` on that occur in fewer than `min_documents` documents.

    A token also occurs wherever a longer token that was merged from it does.
    """
    parents = vocabulary.parents.tolist()
    # A token leaves this mapping once it has occurred in enough documents.
    documents_of: dict[int, set[int]] = {id_: set() for id_ in range(first_new, len(vocabulary))}

    def record(id_: int, document: int) -> None:
        if id_ in documents_of:
            documents_of[id_].add(document)
            if len(documents_of[id_]) >= min_documents:
                del documents_of[id_]
            for parent in parents[id_]:
                record(parent, document)

    for first in range(0, len(excerpts), _EXCERPTS_PER_BATCH):
        if not documents_of:
            break
        batch = excerpts[first : first + _EXCERPTS_PER_BATCH]
        encoded = vocabulary.encode([excerpt.text for excerpt in batch])
        for excerpt, ids in zip(batch, encoded, strict=True):
            for id_ in documents_of.keys() & ids:
                record(id_, excerpt.document)
    return set(documents_of)
