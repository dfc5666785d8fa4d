"""`Target`: the new vocabulary of a transplant, matched against the model's old one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.common.errors import WorkbenchError
from workbench.model.rows import Fill, fill_with_mean
from workbench.model.subject import Subject
from workbench.model.tensors import Table
from workbench.plugin.step import Context
from workbench.tokenizer.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Target:
    """The new vocabulary of a transplant, in which each token is special, shared or new.

    The `with_` methods build the transplanted model, and set the special tokens' rows themselves.
    """

    vocabulary: Vocabulary
    given_size: int
    """How many tokens came with the tokenizer. Missing bytes and carried specials follow them."""
    specials: Mapping[int, list[int]]
    """For each special token, the old ids whose mean row it gets."""
    _subject: Subject
    _context: Context

    @cached_property
    def subwords(self) -> list[list[int]]:
        """For each token, the old ids that its bytes encode to. A list may be empty."""
        return self._subject.vocabulary.encode_bytes(self.vocabulary.token_bytes)

    @cached_property
    def shared(self) -> dict[int, int]:
        """The old id of each ordinary token whose bytes the model has a row for."""
        old_ids = self._subject.vocabulary.ids_by_bytes
        rows = self._subject.rows
        return {
            id_: old_ids[data]
            for id_, data in enumerate(self.vocabulary.token_bytes)
            if id_ not in self.specials and old_ids.get(data, rows) < rows
        }

    @cached_property
    def new_ids(self) -> list[int]:
        """The tokens that are neither special nor shared, in order."""
        known = self.shared.keys() | self.specials.keys()
        return [id_ for id_ in range(len(self.vocabulary)) if id_ not in known]

    def with_new_rows(
        self,
        rows_for: Callable[[str], Table],
        ids: Sequence[int] | None = None,
        how: str = "computed",
    ) -> Subject:
        """Returns the transplanted model. Shared tokens keep their rows.

        `rows_for` gets each name of `Subject.table_names`, and returns that table's rows for `ids`,
        by default `new_ids`: `[len(ids), ...]`. Any other token gets the mean of its subwords.
        """
        ids = self.new_ids if ids is None else ids
        sources = [
            [self.shared[id_]] if id_ in self.shared else self.specials.get(id_, subwords)
            for id_, subwords in enumerate(self.subwords)
        ]
        self._explain(sources, "the mean of all rows", dict.fromkeys(ids, how))
        result = self._subject.replace_vocabulary(self.vocabulary, sources)
        if not len(ids):
            return result
        rows = {name: np.asarray(rows_for(name)) for name in self._subject.table_names}
        for name, values in rows.items():
            if values.shape != (expected := (len(ids), *self._subject.shapes[name][1:])):
                raise WorkbenchError(f"The new rows of {name} are {values.shape}, not {expected}.")
        return result.with_rows(np.array(ids), rows)

    def with_means(
        self,
        sources: Sequence[list[int]],
        fill: Fill = fill_with_mean,
        how: str = "the mean of all rows",
    ) -> Subject:
        """Returns the transplanted model, in which each token has the mean row of its old ids.

        Tokens without any share the mean of all rows, or get theirs from `fill(old_table, count)`.
        """
        sources = [self.specials.get(id_, ids) for id_, ids in enumerate(sources)]
        self._explain(sources, how, {})
        return self._subject.replace_vocabulary(self.vocabulary, sources, fill=fill)

    def _explain(
        self, sources: Sequence[list[int]], fill: str, computed: Mapping[int, str]
    ) -> None:
        """Records where each token's row came from, for the vocabulary view."""
        by_count = (fill, "copied", "the mean of its old pieces")
        rows = (computed.get(i) or by_count[min(len(ids), 2)] for i, ids in enumerate(sources))
        reasons = [f"in the new tokenizer; its row is {row}" for row in rows]
        self._context.explain(self.vocabulary.pieces, reasons)
