"""Initializes and refines the rows of the tokens that `add-words` adds."""

import torch
from torch import Tensor

from workbench import Context, Ids, SharedDecoder, Subject, Trainer, WorkbenchError
from workbench_plugins.add_words.distill import distill
from workbench_plugins.add_words.matrices import refine_matrices
from workbench_plugins.add_words.merging import Merges
from workbench_plugins.add_words.options import AddWordsOptions
from workbench_plugins.add_words.projection import projected_rows
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.generation import generate_texts
from workbench_plugins.training.inputs import InputTrainer, RowPair, middle_layer
from workbench_plugins.training.refine import cache_states, refine
from workbench_plugins.training.text import TrainingText


def train_rows(
    options: AddWordsOptions,
    before: Subject,
    after: Subject,
    merges: Merges,
    texts: list[str],
    context: Context,
) -> Subject:
    """Returns `after` with trained rows for its new tokens.

    `before` is the model without them. In `after`, each has the mean of its subwords' rows.
    If `texts` is empty, the model generates the training text.
    """
    decoder = SharedDecoder(after)
    subwords = list(merges.pieces.values())
    trainer = Trainer(context, decoder.dtype)
    ids: Ids = torch.arange(len(before.vocabulary), len(after.vocabulary)).numpy()
    default_tokens = hp.WORDS_BASE_TOKENS + hp.WORDS_TOKENS_PER_ROW * len(ids)
    tokens = options.refine_tokens or min(default_tokens, hp.WORDS_MAX_TOKENS)
    context.record(refine_tokens=tokens)
    if not texts:
        words = list(dict.fromkeys(merges.made_for[piece].text for piece in merges.pieces))
        size = int(hp.WORDS_GENERATED_SHARE * tokens)
        texts = trainer.once("text", lambda: generate_texts(before, words, size, context))
    context.progress("finding the new tokens in the text")
    text = TrainingText(after.vocabulary, texts, ids)
    training = InputTrainer(decoder, SharedDecoder(before), text, trainer)

    inputs, outputs = training.rows(ids)  # Each [new, hidden].
    if options.init == "inner-lexicon":
        context.progress("fitting the maps from states to rows")
        default_layer = max(middle_layer(training.teacher), 0)
        layers = [merges.made_for[piece].layer or default_layer for piece in merges.pieces]
        inputs, outputs = projected_rows(training.teacher, subwords, layers, trainer.random("maps"))
    elif options.init == "distill":
        inputs, spent = distill(training, inputs, subwords, int(hp.WORDS_DISTILL_SHARE * tokens))
        tokens -= spent

    if options.refine == "staged":
        # To write a word, the original model predicts its first subword, so that row is the start.
        outputs = training.decoder.head.weight[[old_ids[0] for old_ids in subwords]].float()
        inputs, outputs = refine(training, inputs, outputs, tokens)
    else:
        inputs, outputs = _refine_with_matrices(options, training, inputs, outputs, tokens)
    return training.with_rows(ids, (inputs, outputs))


def _refine_with_matrices(
    options: AddWordsOptions, training: InputTrainer, inputs: Tensor, outputs: Tensor, tokens: int
) -> RowPair:
    """Trains the matrices, calibrates if asked, and fails if new tokens are far too probable."""
    state_tokens = min(int(hp.WORDS_CALIBRATION_SHARE * tokens), hp.WORDS_MAX_CALIBRATION_TOKENS)
    inputs, outputs = refine_matrices(training, inputs, outputs, tokens - state_tokens)
    cache = cache_states(training, "states", inputs, state_tokens)
    if options.calibrate:
        outputs = cache.calibrate(outputs)
    excess = float(cache.mean_probabilities(outputs).sum() - cache.frequencies.sum())
    if excess > hp.WORDS_MAX_EXCESS_PROBABILITY:
        raise WorkbenchError(
            f"The new tokens take {excess:.0%} more probability than their share of the text, "
            "which would ruin the model. Raise refine_tokens, or switch calibrate on."
        )
    if training.decoder.subject.tied:
        return outputs, outputs
    return inputs, outputs
