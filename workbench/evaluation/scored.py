"""Aggregates one stage's predictions into metrics, and compares them with another stage's."""

from itertools import chain

import numpy as np
from numpy.typing import NDArray

from workbench.common.files import Json
from workbench.evaluation.bootstrap import Pair
from workbench.evaluation.predictions import PredictionCache
from workbench.evaluation.tally import Score, loss_on_text, summarize
from workbench.model.subject import Subject
from workbench.report.events import RegressedDocument

Document = list[str]
"""The windows of one document."""

# Display limits, chosen by hand.
_WORST_DOCUMENTS = 5
_SHOWN_PARTS = 1000


class StageScores:
    """One stage's predictions and scores on the evaluation windows."""

    def __init__(self, subject: Subject, key: str, base: Subject) -> None:
        """Loads the predictions cached under `key`. A token counts as new if `base` lacks it."""
        self.subject = subject
        self.predictions = PredictionCache(key)
        self._base = base.vocabulary
        self._scores: dict[str, Score] = {}
        self._is_new = np.zeros(subject.rows, np.bool_)
        if subject.vocabulary is not base.vocabulary:
            old = base.vocabulary.ids_by_bytes
            token_bytes = subject.vocabulary.token_bytes[: subject.rows]
            self._is_new[: len(token_bytes)] = [data not in old for data in token_bytes]

    def has(self, document: Document) -> bool:
        """Returns whether every window of the document has been predicted."""
        return all(window in self._scores or window in self.predictions for window in document)

    def save(self) -> None:
        """Caches the predictions so far. Raises instead if the checkpoint's files have changed."""
        self.subject.checkpoint.check_unchanged()
        self.predictions.save()

    def metrics(self, documents: list[Document]) -> Json:
        """Returns bits per byte, top-1 accuracy and the new-token metrics over the documents."""
        total = Score(*self._rows(documents).sum(axis=0).tolist())
        metrics: Json = {
            "scored": len(documents),
            "bits_per_byte": total.bits / max(total.bytes, 1),
            "top1": total.correct / max(total.tokens, 1),
            "dropped_bytes": int(total.dropped_bytes),
        }
        if self._is_new.any():
            metrics["false_new_rate"] = total.false_new / max(total.tokens, 1)
            metrics["new_tokens_seen"] = int(total.new_tokens)
        if total.new_tokens:
            metrics["new_top1"] = total.new_correct / total.new_tokens
        return metrics

    def paired(self, other: "StageScores", documents: list[Document]) -> Pair:
        """Returns the bits and bytes of this stage and of `other`, each `[documents, 2]`."""
        return self._rows(documents)[:, :2], other._rows(documents)[:, :2]

    def worst(self, other: "StageScores", documents: list[Document]) -> list[RegressedDocument]:
        """Returns the documents whose bits per byte rose most from `other` to this stage."""
        after = self._bits_per_byte(documents)
        before = other._bits_per_byte(documents)
        found = []
        for index in np.argsort(before - after, kind="stable")[:_WORST_DOCUMENTS].tolist():
            parts: list[tuple[str, float]] = []
            for window in documents[index]:
                if len(parts) < _SHOWN_PARTS:
                    sides = [(s.subject.vocabulary, s.predictions[window]) for s in (other, self)]
                    parts += loss_on_text(window, *sides)
            scores = {"before": before[index], "after": after[index]}
            found.append(RegressedDocument(number=index + 1, parts=parts[:_SHOWN_PARTS], **scores))
        return found

    def _bits_per_byte(self, documents: list[Document]) -> NDArray[np.float64]:
        """Returns each document's bits per byte. `[documents]`"""
        rows = self._rows(documents)
        return np.asarray(rows[:, 0] / np.maximum(rows[:, 1], 1))

    def _rows(self, documents: list[Document]) -> NDArray[np.float64]:
        """Returns the fields of `Score`, summed over each document. `[documents, fields]`"""
        vocabulary = self.subject.vocabulary
        for window in chain.from_iterable(documents):
            if window not in self._scores:
                self._scores[window] = summarize(
                    vocabulary, self._base, self._is_new, window, self.predictions[window]
                )
        return np.array(
            [np.sum([self._scores[w] for w in document], axis=0) for document in documents]
        )
