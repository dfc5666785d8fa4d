"""Loads what `calibrate` and `heal` train with, and scores their results on held-out text."""

import numpy as np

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
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.inputs import InputTrainer
from workbench_plugins.training.text import TrainingText


class TrainingSetup:
    """A loaded model, its teacher, and a corpus split into training and validation text."""

    def __init__(self, subject: Subject, corpus: Corpus, context: Context) -> None:
        self.subject = subject
        self.context = context
        vocabulary = subject.vocabulary
        documents = through_template(vocabulary, context.documents(corpus))
        held_out, texts = _split(draw_texts(documents, context.seed))
        size = hp.VALIDATION_MAX_BYTES
        if subject.context_length:
            size = min(size, subject.context_length - 2)
        self._held_out = [text.encode()[:size].decode(errors="ignore") for text in held_out]
        context.progress("tokenizing the corpus")
        self.new_ids = new_token_ids(subject)
        self.text = TrainingText(vocabulary, texts, self.new_ids)
        context.progress("loading the weights")
        self.decoder = SharedDecoder(subject)
        teacher = SharedDecoder(subject.source)
        self.trainer = Trainer(context, self.decoder.dtype)
        self.training = InputTrainer(self.decoder, teacher, self.text, self.trainer)

    def validation_loss(self, subject: Subject) -> float:
        """Returns a model's bits per byte on the held-out text."""
        predictions = predict(Decoder(subject), self._held_out)
        bits = sum(float(prediction.bits.sum()) for prediction in predictions)
        return bits / sum(len(text.encode()) for text in self._held_out)

    def select_best(self, candidates: dict[str, Subject]) -> Subject:
        """Returns whichever candidate has the lowest validation loss, or the unchanged model."""
        self.context.progress("scoring held-out text")
        candidates = {"unchanged": self.subject} | candidates
        losses = {name: self.validation_loss(subject) for name, subject in candidates.items()}
        best = min(losses, key=losses.__getitem__)
        self.context.record(held_out_before=losses["unchanged"], held_out_after=losses[best])
        if best == "unchanged":
            self.context.note("Nothing did better on held-out text, so the model is unchanged.")
        return candidates[best]


def new_token_ids(subject: Subject) -> Ids:
    """Returns the sorted ids of the tokens that the source model lacks.

    Special tokens are left out: training them on plain text would teach the model never to stop.
    """
    new = np.flatnonzero(subject.origins[: subject.rows] < 0)
    return np.setdiff1d(new, special_ids(subject))


def special_ids(subject: Subject) -> list[int]:
    """Returns the ids of the special tokens and of those that stop generation."""
    vocabulary = subject.vocabulary
    special = (vocabulary.ids[p] for p, flags in vocabulary.added.items() if flags["special"])
    return [*special, *subject.stop_ids]


def _split(texts: list[str]) -> tuple[list[str], list[str]]:
    """Splits shuffled texts into validation texts and training texts."""
    if hp.VALIDATION_SHARE * len(texts) < 1:
        size = hp.VALIDATION_SPLIT_CHARACTERS
        texts = [text[i : i + size] for text in texts for i in range(0, len(text), size)]
    if len(texts) < 2:
        raise WorkbenchError(
            "The corpus has too little text to hold some out and train on the rest."
        )
    count = max(1, min(hp.VALIDATION_MAX_TEXTS, int(hp.VALIDATION_SHARE * len(texts))))
    return texts[:count], texts[count:]
