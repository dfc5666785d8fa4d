"""The parts of a vocabulary change that work on token ids alone: checks, closure and origins."""

from collections.abc import Iterable, Sequence

import numpy as np

from workbench.common.errors import WorkbenchError
from workbench.tokenizer.protocol import Ids
from workbench.tokenizer.vocabulary import Vocabulary


def check_change(old: Vocabulary, new: Vocabulary, sources: Sequence[Sequence[int]]) -> None:
    """Raises unless `new` is well-formed and `sources` lists old ids for each of its tokens."""
    if len(sources) != len(new):
        raise WorkbenchError(f"Got {len(sources):,} sources for {len(new):,} tokens.")
    if len(new.ids) != len(new):
        raise WorkbenchError("The new vocabulary holds a token twice.")
    _check_ids(old, (id_ for ids in sources for id_ in ids))
    for role, piece in new.roles.items():
        if piece not in new.ids:
            raise WorkbenchError(f"The new vocabulary lacks its {role}, {piece!r}.")


def with_dependencies(vocabulary: Vocabulary, ids: set[int]) -> list[int]:
    """Returns these ids and those of all tokens that they are merged from, sorted."""
    _check_ids(vocabulary, ids)
    kept = set(ids)
    frontier = ids
    while frontier:
        parents = vocabulary.dependencies[list(frontier)].ravel().tolist()
        frontier = set(parents) - kept - {-1}
        kept |= frontier
    return sorted(kept)


def carried_origins(
    origins: Ids, old: Vocabulary, new: Vocabulary, sources: Sequence[Sequence[int]]
) -> Ids:
    """Returns `Subject.origins` for the new vocabulary. `[new tokens]`

    A token keeps its origin only if it copies the row of one old token with the same bytes.
    """
    copied = np.array(
        [
            ids[0] if len(ids) == 1 and old.token_bytes[ids[0]] == data else -1
            for ids, data in zip(sources, new.token_bytes, strict=True)
        ]
    )
    return np.where(copied < 0, -1, origins[copied])


def _check_ids(vocabulary: Vocabulary, ids: Iterable[int]) -> None:
    size = len(vocabulary)
    for id_ in ids:
        if not 0 <= id_ < size:
            raise WorkbenchError(f"{id_} is not among the {size:,} current token ids.")
