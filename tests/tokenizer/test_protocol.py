"""`Vocabulary` works with a tokenizer model other than BPE."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from tokenizers import Tokenizer, models

from workbench import Pipeline, Vocabulary


@dataclass(frozen=True)
class Unigram:
    name: ClassVar[str] = "Unigram"
    scores: list[float]

    def subset(self, kept):
        return replace(self, scores=[self.scores[id_] for id_ in kept])

    def appended(self, count):
        return replace(self, scores=self.scores + [max(self.scores)] * count)

    def dependencies(self, pieces, merges):
        return np.empty((len(pieces), 0), np.int64)

    def priority(self, pieces, merges):
        return np.argsort(-np.array(self.scores), kind="stable")

    def piece_bytes(self, pieces, pipeline):
        return [piece.encode() for piece in pieces]

    def to_json(self, pieces, merges, pipeline):
        return {
            "type": self.name,
            "unk_id": 0,
            "vocab": list(zip(pieces, self.scores, strict=True)),
        }


def test_a_unigram_model_is_subset_appended_and_encodes_as_the_library_does():
    scores = {"?": -9.0, "a": -3.0, "b": -3.5, "ab": -2.0, "aba": -1.0}
    pipeline = Pipeline.from_json({"model": {}})
    model = Unigram(list(scores.values()))
    vocabulary = Vocabulary(list(scores), np.empty((0, 3), np.int64), {}, pipeline, model=model)
    assert vocabulary.priority.tolist() == [4, 3, 1, 2, 0]

    changed = vocabulary.subset([0, 3, 1, 2]).appended(["bb"])
    expected = [("?", -9.0), ("ab", -2.0), ("a", -3.0), ("b", -3.5), ("bb", -2.0)]
    stock = Tokenizer(models.Unigram(expected, 0))
    assert changed.encode(["ababba", "bba"]) == [stock.encode(t).ids for t in ("ababba", "bba")]
    assert changed.ids_by_bytes[b"bb"] == 4
