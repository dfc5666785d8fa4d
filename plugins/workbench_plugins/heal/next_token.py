"""Trains embedding and head rows by next-token prediction, through the frozen model.

In shapes, `trained` counts the new tokens and the old ones that are frequent in the corpus.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from workbench import Ids, Random, Subject
from workbench_plugins.heal.row_update import RowUpdate, SubwordSharing
from workbench_plugins.heal.setup import TrainingSetup, special_ids
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.inputs import RowPair
from workbench_plugins.training.losses import next_token_losses
from workbench_plugins.training.outputs import StateCache
from workbench_plugins.training.text import TrainingText


def train(
    setup: TrainingSetup,
    start: RowPair,
    cache: StateCache,
    rehearsal: TrainingText | None,
    tokens: int,
    lr_multiplier: float,
) -> Subject:
    """Trains on `tokens` tokens, and returns the model with the best validation loss.

    `start` holds the new tokens' rows, each `[new, hidden]`. `lr_multiplier` also scales the weight
    of the n-gram labels and the share of rehearsal.
    """
    subject = setup.subject
    decoder = setup.decoder
    text = setup.text
    ids, row_rates = _trained_tokens(setup)
    input_update, output_update = _row_updates(setup, ids, row_rates, start, cache)
    # The logits have the trained tokens first, so the frozen rows need no copy in each step.
    frozen = np.setdiff1d(np.arange(subject.rows), ids)
    order = np.concatenate([ids, frozen])
    column_of = np.argsort(order)
    head = decoder.head
    frozen_rows = head.weight[frozen]
    bias = None if head.bias is None else head.bias[order]
    batch_size = hp.HEAL_SHORT_PASSAGES if lr_multiplier == 1 else hp.HEAL_LONG_PASSAGES
    length = min(hp.HEAL_BATCH_TOKENS // batch_size, subject.context_length or hp.HEAL_BATCH_TOKENS)
    device_ids = torch.from_numpy(ids).to(decoder.device)

    def current_rows() -> RowPair:
        outputs = output_update.rows()
        inputs = outputs if input_update is output_update else input_update.rows()
        return inputs, outputs

    def loss(random: Random) -> Tensor:
        sources = [text] * batch_size
        if rehearsal and random.random() < hp.HEAL_REHEARSAL_SHARE * lr_multiplier * batch_size:
            sources[0] = rehearsal
        sequences, labels = _batch(text, sources, length, random)
        inputs, outputs = current_rows()  # Each [trained, hidden].
        # The first trained id is always included, so that the selection is never empty.
        in_batch = np.isin(ids, np.concatenate([ids[:1], *sequences]))
        used = torch.from_numpy(np.flatnonzero(in_batch))
        states = decoder.batch_states(  # [tokens, hidden]
            [[subject.start_id, *sequence[:-1]] for sequence in sequences],
            (device_ids[used], inputs[used]),
        )
        parts = [linear(states, outputs.to(states)), linear(states, frozen_rows)]
        raw_logits = torch.cat(parts, 1)  # [tokens, vocab]
        if bias is not None:
            raw_logits = raw_logits + bias
        columns = torch.from_numpy(column_of[labels]).to(decoder.device)
        scored = [
            index >= min(hp.UNSCORED_TOKENS, len(sequence) - 1)
            for sequence in sequences
            for index in range(len(sequence))
        ]
        log_probs = decoder.finish(raw_logits).log_softmax(1)
        losses = next_token_losses(log_probs, columns)[scored].float()  # [scored, 1 + samples]
        hard = losses[:, 0].mean()
        soft = losses[:, 1:].mean()
        return hard.lerp(soft, lr_multiplier * hp.HEAL_SOFT_SHARE)

    @torch.no_grad()
    def current_model() -> Subject:
        return setup.training.with_rows(ids, current_rows())

    updates = dict.fromkeys((input_update, output_update))  # A tied model has only one.
    groups = [group for update in updates for group in update.parameter_groups]
    groups = [group | {"lr": lr_multiplier * group["lr"]} for group in groups]
    optimizer = torch.optim.Adam(groups, betas=hp.HEAL_BETAS, fused=True)
    steps = max(1, tokens // (batch_size * length))
    setup.trainer.fit(
        "healing",
        [optimizer],
        loss,
        steps,
        warm_up=hp.HEAL_WARM_UP_STEPS,
        validate=lambda: setup.validation_loss(current_model()),
    )
    return current_model()


def _trained_tokens(setup: TrainingSetup) -> tuple[Ids, Tensor]:
    """Returns the sorted ids to train and a relative learning rate for each, both `[trained]`."""
    subject = setup.subject
    tokens = setup.text.tokens
    counts = np.bincount(tokens[tokens >= 0], minlength=len(subject.vocabulary))
    frequent = np.flatnonzero(counts[: subject.rows] >= min(hp.HEAL_MIN_OLD_COUNT, counts.max()))
    ids = np.union1d(setup.new_ids, np.setdiff1d(frequent, special_ids(subject)))
    counts = counts[ids]
    new_rates = (counts + 1) / (counts + 1 + hp.HEAL_NEW_PSEUDO_COUNT)
    old_rates = hp.HEAL_OLD_RATE * (counts / (counts + hp.HEAL_OLD_PSEUDO_COUNT))
    rates = np.where(np.isin(ids, setup.new_ids), new_rates, old_rates)
    return ids, torch.from_numpy(rates).to(setup.decoder.device, torch.float32)


def _row_updates(
    setup: TrainingSetup, ids: Ids, row_rates: Tensor, start: RowPair, cache: StateCache
) -> tuple[RowUpdate, RowUpdate]:
    """Returns the updates of the input rows and the output rows: one object in a tied model."""
    training = setup.training
    new = np.searchsorted(ids, setup.new_ids)
    inputs, outputs = training.rows(ids)
    inputs[new], outputs[new] = start
    tied = setup.subject.tied
    sharing = SubwordSharing(training.subwords, training.teacher.embedding) if len(new) else None
    output_update = RowUpdate(outputs, row_rates, new, sharing, cache, is_input=tied)
    if tied:
        return output_update, output_update
    return RowUpdate(inputs, row_rates, new, sharing, None, is_input=True), output_update


def _batch(
    text: TrainingText, sources: list[TrainingText], length: int, random: Random
) -> tuple[list[list[int]], Ids]:
    """Samples a passage from each source, and returns them with labels, `[tokens, 1 + samples]`.

    The first label is the true token. The others are n-gram samples for a passage of `text`, and
    copies of the true token for one of the rehearsal text.
    """
    sequences = []
    labels = []
    for source in sources:
        positions = source.any_passage(random, length)
        true_labels = source.tokens[positions, None]
        samples = true_labels.repeat(hp.HEAL_NGRAM_SAMPLES, 1)
        if source is text:
            samples = text.sample_ngram_labels(positions, hp.HEAL_NGRAM_SAMPLES, random)
        sequences.append(true_labels[:, 0].tolist())
        labels.append(np.hstack([true_labels, samples]))
    return sequences, np.vstack(labels)
