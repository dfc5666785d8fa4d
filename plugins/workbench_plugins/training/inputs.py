"""Input rows. The first two ways to train them need only one token of compute for each row.

Rates are in units of the rows' own root mean square.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from workbench import FINAL, Decoder, Ids, Random, Subject, Trainer
from workbench_plugins.training.outputs import Outputs
from workbench_plugins.training.text import UNSCORED, TrainingText

_LEAD_IN = 8
_MATCHED_ROWS = 128
_CONTINUED_ROWS = 64
_PASSAGES = 2
_PASSAGE_TOKENS = 64
_MOST_FOLLOWERS = 512
_FOLLOWERS_FOR_TRUST = 10
_SOFT_SHARE = 0.7
_MATCH_WEIGHT = 10.0
_ANCHOR_WEIGHT = 2.0
_BETAS = (0.7, 0.98)

Rows = Callable[[Ids], tuple[Tensor, Tensor]]
"""For sorted rows, their token ids and present values."""


def state_distance(states: Tensor, targets: Tensor) -> Tensor:
    """The logarithm tames the rare state that is a thousand times larger than the rest."""
    error = (states.float() - targets).square().sum(-1) / targets.square().sum(-1)
    return error.log1p().mean()


def middle_layer(decoder: Decoder) -> int:
    """About where a model has put a word together from its pieces."""
    return max(1, round(0.4 * decoder.depth)) if decoder.depth > 1 else FINAL


@dataclass
class Inputs:
    decoder: Decoder
    teacher: Decoder
    """The model that reads each new token as its old pieces."""
    text: TrainingText
    trainer: Trainer
    tie: tuple[Outputs, Tensor] | None = None
    """In a tied model, the output rows that the input rows must also act as."""

    def rows(self, ids: Ids) -> tuple[Tensor, Tensor]:
        """The present input and output rows of these tokens."""
        return self.decoder.embedding[ids].float(), self.decoder.head.weight[ids].float()

    def with_rows(self, ids: Ids, rows: tuple[Tensor, Tensor]) -> Subject:
        """The model with other input and output rows. In a tied model they are the same."""
        subject = self.decoder.subject
        tables = {subject.embedding_name: rows[0], subject.head_name: rows[1]}
        return subject.with_rows(ids, {n: t.detach().cpu().numpy() for n, t in tables.items()})

    @torch.no_grad()
    def early_states(self) -> Tensor:
        """The old pieces' early state, as an input row would have to be to put it there.

        An untied row can be that large. It then reaches later layers directly, and trains better.
        """
        teacher = self.teacher
        prefix = self._prefixes[0][1]
        pair = [[teacher.subject.rows // 2], [teacher.subject.rows // 3]]
        entered = teacher.last_states(prefix, pair, [0])[0]
        rows = teacher.embedding[torch.tensor(pair)]
        scale = float(entered.diff(dim=0).norm() / rows.float().diff(dim=0).norm())
        return teacher.last_states(prefix, self.pieces, [round(teacher.depth / 8)])[0] / scale

    def match_states(self, name: str, start: Tensor, tokens: int) -> Tensor:
        """Each row learns to give the middle state of its old pieces."""
        size = min(_MATCHED_ROWS, len(start))
        prefixes = [own for own, _ in self._prefixes]
        targets = self._targets

        def loss(random: Random, rows: Rows) -> tuple[Tensor, Ids]:
            which = int(random.integers(len(prefixes)))
            chosen = self._draw(random, size, 0.5)
            (states,) = self._alone(prefixes[which], chosen, rows, [middle_layer(self.decoder)])
            return _MATCH_WEIGHT * state_distance(states, targets[which, chosen]), chosen

        return self.fit(name, start, loss, tokens // (size + _LEAD_IN), rate=0.25, shared_rate=0)

    def predict_followers(self, start: Tensor, outputs: Tensor, tokens: int) -> Tensor:
        """Each row learns to predict all that follows its token anywhere in the corpus."""
        size = min(_CONTINUED_ROWS, len(start))
        log_probabilities = self._head(outputs)
        anchors = self._targets.mean(0)

        def loss(random: Random, rows: Rows) -> tuple[Tensor, Ids]:
            prefix = [self.decoder.subject.start_id, *self.text.lead_in(random, _LEAD_IN)]
            chosen = self._draw(random, size, 1)
            layers = [middle_layer(self.decoder), FINAL]
            middle, final = self._alone(prefix, chosen, rows, layers)
            surprise = self._surprise(log_probabilities(final), chosen, random)[0].mean()
            return surprise + _ANCHOR_WEIGHT * state_distance(middle, anchors[chosen]), chosen

        steps = tokens // (size + _LEAD_IN)
        return self.fit("predicting followers", start, loss, steps, rate=0.25, shared_rate=0.025)

    def read_passages(self, start: Tensor, outputs: Tensor, tokens: int) -> Tensor:
        """Next-token training, in which the tokens further on have their say too."""
        log_probabilities = self._head(outputs)
        text = self.text
        length = min(_PASSAGE_TOKENS, (self.decoder.subject.context_length or _PASSAGE_TOKENS) - 1)

        def loss(random: Random, rows: Rows) -> tuple[Tensor, Ids]:
            passages = text.passages(random, _PASSAGES, length)
            places = np.concatenate([np.arange(p.start, p.stop) for p in passages])
            chosen = np.unique(text.rows[places].clip(min=0))
            sequences = [text.tokens[passage].tolist() for passage in passages]
            prefix = [self.decoder.subject.start_id]
            (states,) = self.decoder.states(prefix, sequences, inputs=rows(chosen))
            useful = [UNSCORED - 1 <= i < len(s) - 1 for s in sequences for i in range(len(s))]
            places = places[useful]
            predicted = log_probabilities(states[useful])
            hard = -predicted[np.arange(len(places)), text.tokens[places + 1]]
            new = text.rows[places] >= 0
            soft, trust = self._surprise(predicted[new], text.rows[places][new], random)
            total = hard.sum() + _SOFT_SHARE * (soft - trust * hard[new]).sum()
            return total / max(new.sum(), 1), chosen

        steps = tokens // (_PASSAGES * length) if text.counts.any() else 0
        return self.fit("reading passages", start, loss, steps, rate=0.06, shared_rate=0.035)

    def fit(
        self,
        name: str,
        start: Tensor,
        loss: Callable[[Random, Rows], tuple[Tensor, Ids]],
        steps: int,
        rate: float,
        shared_rate: float,
    ) -> Tensor:
        """Each row has a change of its own, and all rows share another."""
        own = torch.zeros_like(start, requires_grad=True)
        shared = torch.zeros_like(start[0], requires_grad=True)
        ids = torch.from_numpy(self.text.ids).to(start.device)

        def rows(chosen: Ids) -> tuple[Tensor, Tensor]:
            at = torch.from_numpy(chosen).to(start.device)
            present = start[at] + embedding(at, own, sparse=True) + shared
            if self.tie:  # Its mean logit stays that of the output row.
                fitted, wanted = self.tie
                present = present - ((present - wanted[at]) @ fitted.mean)[:, None] * fitted.lift
            return ids[at], present

        def total(random: Random) -> Tensor:
            value, chosen = loss(random, rows)
            if self.tie:  # To second order, a logit's error costs half its variance.
                gap = rows(chosen)[1] - self.tie[1][chosen]
                value = value + 0.5 * ((gap @ self.tie[0].covariance) * gap).sum(1).mean()
            return value

        unit = float(start.square().mean(1).median().sqrt())
        optimizers = [
            torch.optim.SparseAdam([own], rate * unit, _BETAS),
            torch.optim.Adam([shared], shared_rate * unit, _BETAS),
        ]
        self.trainer.fit(name, optimizers, total, steps)
        return rows(np.arange(len(start)))[1].detach()

    def _draw(self, random: Random, count: int, power: float) -> Ids:
        odds = self.text.frequencies**power
        return np.sort(random.choice(len(odds), count, replace=False, p=odds / odds.sum()))

    def _alone(self, prefix: list[int], chosen: Ids, rows: Rows, layers: list[int]) -> list[Tensor]:
        """The states of each chosen token, by itself after the prefix."""
        prefix_rows = np.flatnonzero(np.isin(self.text.ids, prefix))
        inputs = rows(np.union1d(chosen, prefix_rows))
        alone = self.text.ids[chosen, None].tolist()
        return self.decoder.states(prefix, alone, layers, inputs=inputs)

    @cached_property
    def pieces(self) -> list[list[int]]:
        """Each row's token, as the teacher reads it."""
        data = [self.text.vocabulary.token_bytes[id_] for id_ in self.text.ids.tolist()]
        encoded = self.teacher.subject.vocabulary.encode_bytes(data)
        rows = self.teacher.subject.rows
        return [
            [id_ for id_ in ids if id_ < rows] or [self.teacher.subject.start_id] for ids in encoded
        ]

    @cached_property
    def _prefixes(self) -> list[tuple[list[int], list[int]]]:
        """A few bits of text, in the new tokens and in the teacher's."""
        random = self.trainer.random("prefixes")
        count = min(4, 2000 // len(self.pieces) + 1)
        new = [self.text.lead_in(random, _LEAD_IN) for _ in range(count)]
        data = [b"".join(self.text.vocabulary.token_bytes[id_] for id_ in ids) for ids in new]
        old = self.teacher.subject.vocabulary.encode_bytes(data)
        starts = self.decoder.subject.start_id, self.teacher.subject.start_id
        return [
            ([starts[0], *a], [starts[1], *b[-2 * _LEAD_IN :]])
            for a, b in zip(new, old, strict=True)
        ]

    @cached_property
    def _targets(self) -> Tensor:
        """The teacher's middle state for every row, after each prefix."""
        self.trainer.context.progress("reading the old pieces")
        layer = [middle_layer(self.teacher)]
        with torch.no_grad():
            return torch.cat(
                [self.teacher.last_states(p, self.pieces, layer) for _, p in self._prefixes]
            )

    def _head(self, outputs: Tensor) -> Callable[[Tensor], Tensor]:
        head = self.decoder.head
        ids = torch.from_numpy(self.text.ids).to(outputs.device)
        weight = head.weight.index_copy(0, ids, outputs.to(head.weight))
        bias = head.bias
        return lambda states: self.decoder.finish(linear(states, weight, bias).float()).log_softmax(
            1
        )

    def _surprise(self, predicted: Tensor, rows: Ids, random: Random) -> tuple[Tensor, Tensor]:
        """Each row's loss on its token's followers, which counts less where they are few."""
        followers = [self.text.followers(row, random, _MOST_FOLLOWERS) for row in rows.tolist()]
        counts = torch.tensor(list(map(len, followers)), dtype=torch.long, device=predicted.device)
        owner = torch.arange(len(rows), device=predicted.device).repeat_interleave(counts)
        losses = -predicted[owner, np.concatenate([rows[:0], *followers])]
        weight = 1 / (counts + _FOLLOWERS_FOR_TRUST)
        return predicted.new_zeros(len(rows)).index_add(0, owner, losses) * weight, counts * weight
