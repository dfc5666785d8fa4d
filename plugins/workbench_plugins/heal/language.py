"""Next-token training of the rows, through the frozen model."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from workbench import Ids, Random, Subject
from workbench_plugins.heal.change import Change, Spelling
from workbench_plugins.heal.patient import Patient, Rows, special_ids
from workbench_plugins.training.outputs import Outputs
from workbench_plugins.training.text import UNSCORED, TrainingText

_STEP_TOKENS = 512
_REHEARSED_SHARE = 0.15
_ALTERNATIVES = 32
_SOFT_SHARE = 0.5
# A row moves at half its rate when the corpus has its token this often. An old one is good already.
_NEW_DOUBT = 3
_OLD_DOUBT = 50
_OLD_RATE = 0.5
_LEAST_OLD_COUNT = 10
_BETAS = (0.8, 0.99)
_WARM_UP = 4


def train(
    patient: Patient,
    start: Rows,
    states: Outputs,
    rehearsal: TrainingText | None,
    tokens: int,
    pace: float,
) -> Subject:
    """`start` has the new tokens' rows. Those of the corpus's common old tokens are trained too."""
    subject = patient.subject
    decoder = patient.decoder
    text = patient.text
    ids, trust = _trained_tokens(patient)
    inputs, outputs = _changes(patient, ids, trust, start, states)
    frozen = np.setdiff1d(np.arange(subject.rows), ids)
    order = np.concatenate([ids, frozen])
    column_of = np.argsort(order)
    head = decoder.head
    frozen_rows = head.weight[frozen]
    bias = None if head.bias is None else head.bias[order]
    # A model that knows the language draws on a long context, which short passages untrain.
    count = 4 if pace == 1 else 2
    length = min(_STEP_TOKENS // count, subject.context_length or _STEP_TOKENS)
    on_device = torch.from_numpy(ids).to(decoder.device)

    def rows() -> Rows:
        own = outputs.rows()
        return own if inputs is outputs else inputs.rows(), own

    def loss(random: Random) -> Tensor:
        sources = [text] * count
        if rehearsal and random.random() < _REHEARSED_SHARE * pace * count:
            sources[0] = rehearsal
        sequences, labels = _batch(text, sources, length, random)
        own_inputs, own_outputs = rows()
        read = torch.from_numpy(np.flatnonzero(np.isin(ids, np.concatenate([ids[:1], *sequences]))))
        final = decoder.batch_states(
            [[subject.start_id, *own[:-1]] for own in sequences],
            (on_device[read], own_inputs[read]),
        )
        parts = [linear(final, own) for own in (own_outputs.to(final), frozen_rows)]
        products = torch.cat(parts, 1) if bias is None else torch.cat(parts, 1) + bias
        columns = torch.from_numpy(column_of[labels]).to(decoder.device)
        scored = [
            place >= min(UNSCORED, len(own) - 1) for own in sequences for place in range(len(own))
        ]
        losses = -decoder.finish(products).log_softmax(1).gather(1, columns)[scored].float()
        return losses[:, 0].mean().lerp(losses[:, 1:].mean(), pace * _SOFT_SHARE)

    @torch.no_grad()
    def trained() -> Subject:
        return patient.training.with_rows(ids, rows())

    groups = [group for change in dict.fromkeys((inputs, outputs)) for group in change.groups]
    groups = [group | {"lr": pace * group["lr"]} for group in groups]
    optimizer = torch.optim.Adam(groups, betas=_BETAS, fused=True)
    steps = max(1, tokens // (count * length))
    patient.trainer.fit(
        "healing",
        [optimizer],
        loss,
        steps,
        warm_up=_WARM_UP,
        judge=lambda: patient.judge(trained()),
    )
    return trained()


def _trained_tokens(patient: Patient) -> tuple[Ids, Tensor]:
    """Their ids, and how freely each may move."""
    subject = patient.subject
    tokens = patient.text.tokens
    counts = np.bincount(tokens[tokens >= 0], minlength=len(subject.vocabulary))
    common = np.flatnonzero(counts[: subject.rows] >= min(_LEAST_OLD_COUNT, counts.max()))
    ids = np.union1d(patient.new, np.setdiff1d(common, special_ids(subject)))
    counts = counts[ids]
    as_new = (counts + 1) / (counts + 1 + _NEW_DOUBT)
    as_old = counts / (counts + _OLD_DOUBT)
    trust = np.where(np.isin(ids, patient.new), as_new, _OLD_RATE * as_old)
    return ids, torch.from_numpy(trust).to(patient.decoder.device, torch.float32)


def _changes(
    patient: Patient, ids: Ids, trust: Tensor, start: Rows, states: Outputs
) -> tuple[Change, Change]:
    new = np.searchsorted(ids, patient.new)
    (inputs, outputs) = patient.training.rows(ids)
    inputs[new], outputs[new] = start
    training = patient.training
    tied = patient.subject.tied
    spelling = Spelling(training.pieces, training.teacher.embedding) if len(new) else None
    of_head = Change(outputs, trust, new, spelling, states, is_input=tied)
    return of_head if tied else Change(inputs, trust, new, spelling, None, is_input=True), of_head


def _batch(
    text: TrainingText, sources: list[TrainingText], length: int, random: Random
) -> tuple[list[list[int]], Ids]:
    """Passages, and for each of their tokens a row of labels: itself, and its alternatives."""
    sequences = []
    labels = []
    for source in sources:
        places = source.any_passage(random, length)
        own = source.tokens[places, None]
        others = own.repeat(_ALTERNATIVES, 1)
        if source is text:
            others = text.alternatives(places, _ALTERNATIVES, random)
        sequences.append(own[:, 0].tolist())
        labels.append(np.hstack([own, others]))
    return sequences, np.vstack(labels)
