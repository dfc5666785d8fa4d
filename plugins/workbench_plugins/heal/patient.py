"""A model with its training text, and the held-out text that judges each change to its rows."""

import numpy as np
from torch import Tensor

from workbench import (
    Context,
    Corpus,
    Decoder,
    Ids,
    SharedDecoder,
    Subject,
    Trainer,
    WorkbenchError,
    draw_texts,
    predict,
    through_template,
)
from workbench_plugins.training.inputs import Inputs
from workbench_plugins.training.text import TrainingText

_HELD_TEXTS = 32
_HELD_SHARE = 0.1
_HELD_BYTES = 512
_SHORT_PIECE = 200

Rows = tuple[Tensor, Tensor]
"""Input and output rows. In a tied model they are the same."""


class Patient:
    def __init__(self, subject: Subject, corpus: Corpus, context: Context) -> None:
        self.subject = subject
        self.context = context
        vocabulary = subject.vocabulary
        documents = through_template(vocabulary, context.documents(corpus))
        held, texts = _hold_out(draw_texts(documents, context.seed))
        size = min(_HELD_BYTES, (subject.context_length or _HELD_BYTES + 2) - 2)
        self._held = [text.encode()[:size].decode(errors="ignore") for text in held]
        context.progress("tokenizing the corpus")
        self.new = new_tokens(subject)
        self.text = TrainingText(vocabulary, texts, self.new)
        context.progress("loading the weights")
        self.decoder = SharedDecoder(subject)
        teacher = SharedDecoder(subject.source)
        self.trainer = Trainer(context, self.decoder.dtype)
        self.training = Inputs(self.decoder, teacher, self.text, self.trainer)

    def judge(self, subject: Subject) -> float:
        """Bits per byte on the held-out text."""
        bits = sum(float(own.bits.sum()) for own in predict(Decoder(subject), self._held))
        return bits / sum(len(text.encode()) for text in self._held)

    def best(self, candidates: dict[str, Subject]) -> Subject:
        """The best of the model as it came and these, which are named for the report."""
        self.context.progress("scoring held-out text")
        candidates = {"unchanged": self.subject} | candidates
        scores = {name: self.judge(subject) for name, subject in candidates.items()}
        kept = min(scores, key=scores.__getitem__)
        self.context.record(held_out_before=scores["unchanged"], held_out_after=scores[kept])
        if kept == "unchanged":
            self.context.note("Nothing did better on held-out text, so the model is unchanged.")
        return candidates[kept]


def new_tokens(subject: Subject) -> Ids:
    """Special tokens are left alone: plain text would teach the model never to stop."""
    return np.setdiff1d(np.flatnonzero(subject.origins[: subject.rows] < 0), special_ids(subject))


def special_ids(subject: Subject) -> list[int]:
    vocabulary = subject.vocabulary
    special = (vocabulary.ids[p] for p, flags in vocabulary.added.items() if flags["special"])
    return [*special, *subject.stop_ids]


def _hold_out(texts: list[str]) -> tuple[list[str], list[str]]:
    """`texts` are in a random order."""
    if _HELD_SHARE * len(texts) < 1:
        texts = [t[at : at + _SHORT_PIECE] for t in texts for at in range(0, len(t), _SHORT_PIECE)]
    if len(texts) < 2:
        raise WorkbenchError(
            "The corpus has too little text to hold some out and train on the rest."
        )
    count = max(1, min(_HELD_TEXTS, int(_HELD_SHARE * len(texts))))
    return texts[:count], texts[count:]
