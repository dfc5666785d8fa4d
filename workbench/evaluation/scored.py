"""One stage's scores, by itself and against another stage."""

import numpy as np
from numpy.typing import NDArray

from workbench.common.files import Json
from workbench.evaluation.bootstrap import Pair
from workbench.evaluation.predictions import KnownPredictions
from workbench.evaluation.tally import Score, loss_on_text, summarize
from workbench.model.subject import Subject
from workbench.report.events import HitDocument

Document = list[str]
"""Its windows."""

_WORST_DOCUMENTS = 5
_SHOWN_PARTS = 1000


class Scored:
    def __init__(self, subject: Subject, key: str, first: Subject) -> None:
        """A token is new if the model `first` lacks it."""
        self.subject = subject
        self.known = KnownPredictions(key)
        self._base = first.vocabulary
        self._scores: dict[str, Score] = {}
        self._is_new = np.zeros(subject.rows, np.bool_)
        if subject.vocabulary is not first.vocabulary:
            old = first.vocabulary.ids_by_bytes
            own = subject.vocabulary.token_bytes[: subject.rows]
            self._is_new[: len(own)] = [data not in old for data in own]

    def has(self, document: Document) -> bool:
        return all(window in self._scores or window in self.known for window in document)

    def save(self) -> None:
        """Caches the predictions so far, unless they may be those of weights that have changed."""
        self.subject.checkpoint.check_unchanged()
        self.known.save()

    def figures(self, documents: list[Document]) -> Json:
        total = Score(*self._rows(documents).sum(axis=0).tolist())
        figures: Json = {
            "scored": len(documents),
            "bits_per_byte": total.bits / max(total.bytes, 1),
            "top1": total.correct / max(total.tokens, 1),
            "dropped_bytes": int(total.dropped_bytes),
        }
        if self._is_new.any():
            figures["false_new_rate"] = total.false_new / max(total.tokens, 1)
            figures["new_tokens_seen"] = int(total.new_tokens)
        if total.new_tokens:
            figures["new_top1"] = total.new_correct / total.new_tokens
        return figures

    def paired(self, other: "Scored", documents: list[Document]) -> Pair:
        return self._rows(documents)[:, :2], other._rows(documents)[:, :2]

    def worst(self, other: "Scored", documents: list[Document]) -> list[HitDocument]:
        """The documents whose bits per byte rose most."""
        rows = (stage._rows(documents) for stage in (self, other))
        after, before = (own[:, 0] / np.maximum(own[:, 1], 1) for own in rows)
        found = []
        for place in np.argsort(before - after, kind="stable")[:_WORST_DOCUMENTS].tolist():
            parts: list[tuple[str, float]] = []
            for window in documents[place]:
                if len(parts) < _SHOWN_PARTS:
                    sides = [(s.subject.vocabulary, s.known[window]) for s in (other, self)]
                    parts += loss_on_text(window, *sides)
            scores = {"before": before[place], "after": after[place]}
            found.append(HitDocument(number=place + 1, parts=parts[:_SHOWN_PARTS], **scores))
        return found

    def _rows(self, documents: list[Document]) -> NDArray[np.float64]:
        """A row with the fields of `Score` for each document."""
        vocabulary = self.subject.vocabulary
        for window in (w for document in documents for w in document if w not in self._scores):
            self._scores[window] = summarize(
                vocabulary, self._base, self._is_new, window, self.known[window]
            )
        return np.array(
            [np.sum([self._scores[w] for w in document], axis=0) for document in documents]
        )
