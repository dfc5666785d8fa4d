"""The new tokens' rows: where they start, and how they are refined."""

import torch
from torch import Tensor

from workbench import Context, Ids, SharedDecoder, Subject, Trainer, WorkbenchError
from workbench_plugins.add_words import AddWords
from workbench_plugins.add_words.distill import distill
from workbench_plugins.add_words.matrices import refine_matrices
from workbench_plugins.add_words.merging import Merges
from workbench_plugins.add_words.projection import projected_rows
from workbench_plugins.training.inputs import Inputs, middle_layer
from workbench_plugins.training.refine import cached_outputs, refine
from workbench_plugins.training.text import TrainingText
from workbench_plugins.training.writing import write_about

_LEAST_TOKENS = 8_000
_TOKENS_A_ROW = 100
_MOST_TOKENS = 56_000
_SAMPLED_SHARE = 0.5
_DISTILLED_SHARE = 0.4
_CALIBRATION_SHARE = 0.15
# New tokens that take this much more probability than their due have not been refined.
_MOST_EXCESS = 0.2


def train_rows(
    step: AddWords,
    before: Subject,
    after: Subject,
    merges: Merges,
    texts: list[str],
    context: Context,
) -> Subject:
    """`after` has the new tokens, each with the mean of its old pieces' rows."""
    decoder = SharedDecoder(after)
    pieces = list(merges.pieces.values())
    trainer = Trainer(context, decoder.dtype)
    ids: Ids = torch.arange(len(before.vocabulary), len(after.vocabulary)).numpy()
    tokens = step.refine_tokens or min(_LEAST_TOKENS + _TOKENS_A_ROW * len(ids), _MOST_TOKENS)
    context.record(refine_tokens=tokens)
    if not texts:
        words = list(dict.fromkeys(merges.made_for[piece].text for piece in merges.pieces))
        sampled = int(_SAMPLED_SHARE * tokens)
        texts = trainer.once("text", lambda: write_about(before, words, sampled, context))
    context.progress("finding the new tokens in the text")
    text = TrainingText(after.vocabulary, texts, ids)
    training = Inputs(decoder, SharedDecoder(before), text, trainer)

    inputs, outputs = training.rows(ids)
    if step.init == "inner-lexicon":
        context.progress("fitting the maps from states to rows")
        usual = max(middle_layer(training.teacher), 0)
        layers = [merges.made_for[piece].layer or usual for piece in merges.pieces]
        inputs, outputs = projected_rows(training.teacher, pieces, layers, trainer.random("maps"))
    elif step.init == "distill":
        inputs, used = distill(training, inputs, pieces, int(_DISTILLED_SHARE * tokens))
        tokens -= used

    if step.refine == "staged":
        # To write a word, the old model writes its first piece.
        firsts = training.decoder.head.weight[[ids[0] for ids in pieces]].float()
        inputs, outputs = refine(training, inputs, firsts, tokens)
    else:
        inputs, outputs = _as_in_the_paper(step, training, inputs, outputs, tokens)
    return training.with_rows(ids, (inputs, outputs))


def _as_in_the_paper(
    step: AddWords, training: Inputs, inputs: Tensor, outputs: Tensor, tokens: int
) -> tuple[Tensor, Tensor]:
    checking = min(int(_CALIBRATION_SHARE * tokens), 20_000)
    inputs, outputs = refine_matrices(training, inputs, outputs, tokens - checking)
    fitted = cached_outputs(training, "states", inputs, checking)
    if step.calibrate:
        outputs = fitted.calibrated(outputs)
    excess = float(fitted.predicted_shares(outputs).sum() - fitted.frequencies.sum())
    if excess > _MOST_EXCESS:
        raise WorkbenchError(
            f"The new tokens take {excess:.0%} more probability than their due, which would ruin "
            "the model. Raise refine_tokens, or switch calibrate on."
        )
    return outputs if training.decoder.subject.tied else inputs, outputs
