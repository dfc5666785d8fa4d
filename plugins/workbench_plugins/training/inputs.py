"""Trains the input rows of new tokens through the frozen model, with three objectives.

State matching and follower prediction run each token alone after a shared prefix, so a row costs
one token of compute per step. Next-token training reads whole passages.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from workbench import FINAL, Decoder, Ids, Random, Subject, Trainer
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.losses import next_token_losses, state_distance
from workbench_plugins.training.outputs import StateCache, passage_length
from workbench_plugins.training.text import TrainingText, scored_mask

RowPair = tuple[Tensor, Tensor]
"""Input rows and output rows, each `[rows, hidden]`. In a tied model they are equal."""

RowLookup = Callable[[Ids], tuple[Tensor, Tensor]]
"""Maps sorted row indices to their token ids, `[rows]`, and current values, `[rows, hidden]`."""


def middle_layer(decoder: Decoder) -> int:
    """Returns the layer by which a model has roughly merged a word's subwords into one state."""
    return max(1, round(hp.MIDDLE_DEPTH * decoder.depth)) if decoder.depth > 1 else FINAL


@dataclass
class InputTrainer:
    """Trains input rows. Each objective takes `start` rows, `[new, hidden]`, and returns new ones.

    An argument `tokens` is the budget of tokens to run, and `outputs` holds the new tokens' fixed
    output rows, `[new, hidden]`.

    Attributes:
        decoder: The model with the new tokens.
        teacher: The original model, which reads each new token as its subwords.
        tied_targets: In a tied model, cached states and the output rows fitted on them. The trained
            rows are penalized for giving other logits than those rows.
    """

    decoder: Decoder
    teacher: Decoder
    text: TrainingText
    trainer: Trainer
    tied_targets: tuple[StateCache, Tensor] | None = None

    def rows(self, ids: Ids) -> RowPair:
        """Returns the model's input and output rows for these token ids, in float32."""
        return self.decoder.embedding[ids].float(), self.decoder.head.weight[ids].float()

    def with_rows(self, ids: Ids, rows: RowPair) -> Subject:
        """Returns the model with the input and output rows of these token ids replaced."""
        subject = self.decoder.subject
        tables = {subject.embedding_name: rows[0], subject.head_name: rows[1]}
        arrays = {name: table.detach().cpu().numpy() for name, table in tables.items()}
        return subject.with_rows(ids, arrays)

    @torch.no_grad()
    def teacher_hidden_states(self) -> Tensor:
        """Returns the teacher's early state of each new token at embedding scale, `[new, hidden]`.

        An untied input row can be that large. It then reaches later layers directly through the
        residual stream, and trains better.
        """
        teacher = self.teacher
        prefix = self._prefixes[0][1]
        # Some models scale their embeddings. The difference of any two tokens shows the factor,
        # and cancels a position embedding.
        pair = [[teacher.subject.rows // 2], [teacher.subject.rows // 3]]
        embedded = teacher.last_states(prefix, pair, [0])[0]
        rows = teacher.embedding[torch.tensor(pair)]
        scale = float(embedded.diff(dim=0).norm() / rows.float().diff(dim=0).norm())
        layer = round(teacher.depth * hp.EARLY_DEPTH)
        return teacher.last_states(prefix, self.subwords, [layer])[0] / scale

    def match_states(self, name: str, start: Tensor, tokens: int) -> Tensor:
        """Trains each row to give the teacher's middle-layer state at the token's last subword."""
        size = min(hp.MATCH_BATCH_ROWS, len(start))
        prefixes = [student_prefix for student_prefix, _ in self._prefixes]
        targets = self._teacher_states

        def loss(random: Random, lookup: RowLookup) -> tuple[Tensor, Ids]:
            index = int(random.integers(len(prefixes)))
            batch = self._sample_rows(random, size, hp.MATCH_FREQUENCY_POWER)
            layers = [middle_layer(self.decoder)]
            (states,) = self._states_after(prefixes[index], batch, lookup, layers)
            return hp.MATCH_LOSS_WEIGHT * state_distance(states, targets[index, batch]), batch

        steps = tokens // (size + hp.PREFIX_TOKENS)
        return self.fit(name, start, loss, steps, lr=hp.MATCH_LR, shared_lr=0)

    def predict_followers(self, start: Tensor, outputs: Tensor, tokens: int) -> Tensor:
        """Trains each row to predict every token that directly follows it in the corpus."""
        size = min(hp.FOLLOWER_BATCH_ROWS, len(start))
        head = self._log_softmax_head(outputs)
        targets = self._teacher_states.mean(0)

        def loss(random: Random, lookup: RowLookup) -> tuple[Tensor, Ids]:
            prefix = self.text.sample_prefix(random, hp.PREFIX_TOKENS)
            prefix = [self.decoder.subject.start_id, *prefix]
            batch = self._sample_rows(random, size, 1)
            layers = [middle_layer(self.decoder), FINAL]
            middle, final = self._states_after(prefix, batch, lookup, layers)
            losses, _ = self._follower_losses(head(final), batch, random)
            cross_entropy = losses.mean()
            distance = state_distance(middle, targets[batch])
            return cross_entropy + hp.FOLLOWER_MATCH_WEIGHT * distance, batch

        steps = tokens // (size + hp.PREFIX_TOKENS)
        name = "predicting followers"
        return self.fit(name, start, loss, steps, hp.FOLLOWER_LR, hp.FOLLOWER_SHARED_LR)

    def train_on_passages(self, start: Tensor, outputs: Tensor, tokens: int) -> Tensor:
        """Trains the rows by next-token prediction, so that later tokens give gradients too."""
        head = self._log_softmax_head(outputs)
        text = self.text
        length = passage_length(self.decoder, hp.PASSAGE_TOKENS)

        def loss(random: Random, lookup: RowLookup) -> tuple[Tensor, Ids]:
            passages = text.passages(random, hp.PASSAGE_BATCH, length)
            positions = np.concatenate([np.arange(p.start, p.stop) for p in passages])
            batch = np.unique(text.rows[positions].clip(min=0))
            sequences = [text.tokens[passage].tolist() for passage in passages]
            prefix = [self.decoder.subject.start_id]
            (states,) = self.decoder.states(prefix, sequences, inputs=lookup(batch))
            scored = scored_mask(sequences)
            positions = positions[scored]
            log_probs = head(states[scored])  # [scored, vocab]
            labels = torch.from_numpy(text.tokens[positions + 1]).to(log_probs.device)
            hard = next_token_losses(log_probs, labels[:, None])[:, 0]
            # After a new token, part of the one true label is replaced by all its followers.
            new = text.rows[positions] >= 0
            soft, weights = self._follower_losses(log_probs[new], text.rows[positions][new], random)
            total = hard.sum() + hp.PASSAGE_SOFT_SHARE * (soft - weights * hard[new]).sum()
            return total / max(new.sum(), 1), batch

        steps = tokens // (hp.PASSAGE_BATCH * length) if text.counts.any() else 0
        return self.fit("reading passages", start, loss, steps, hp.PASSAGE_LR, hp.PASSAGE_SHARED_LR)

    def fit(
        self,
        name: str,
        start: Tensor,
        loss: Callable[[Random, RowLookup], tuple[Tensor, Ids]],
        steps: int,
        lr: float,
        shared_lr: float,
    ) -> Tensor:
        """Minimizes `loss` over an update for each row and an offset that all rows share.

        `loss` returns a batch's loss and the row indices that it used. Both learning rates are
        relative to the median RMS of `start`.
        """
        per_row = torch.zeros_like(start, requires_grad=True)  # [new, hidden]
        shared = torch.zeros_like(start[0], requires_grad=True)  # [hidden]
        ids = torch.from_numpy(self.text.ids).to(start.device)

        def lookup(batch: Ids) -> tuple[Tensor, Tensor]:
            indices = torch.from_numpy(batch).to(start.device)
            rows = start[indices] + embedding(indices, per_row, sparse=True) + shared
            if self.tied_targets:  # Keep each mean logit equal to that of the fitted output row.
                cache, outputs = self.tied_targets
                logit_shift = (rows - outputs[indices]) @ cache.mean
                rows = rows - logit_shift[:, None] * cache.bias_direction
            return ids[indices], rows

        def total_loss(random: Random) -> Tensor:
            value, batch = loss(random, lookup)
            if self.tied_targets:  # To second order, a logit's error costs half its variance.
                cache, outputs = self.tied_targets
                error = lookup(batch)[1] - outputs[batch]
                value = value + 0.5 * ((error @ cache.covariance) * error).sum(1).mean()
            return value

        rms = float(start.square().mean(1).median().sqrt())
        optimizers = [
            torch.optim.SparseAdam([per_row], lr * rms, hp.INPUT_BETAS),
            torch.optim.Adam([shared], shared_lr * rms, hp.INPUT_BETAS),
        ]
        self.trainer.fit(name, optimizers, total_loss, steps)
        return lookup(np.arange(len(start)))[1].detach()

    @cached_property
    def subwords(self) -> list[list[int]]:
        """The teacher's token ids for each new token."""
        teacher = self.teacher.subject
        data = [self.text.vocabulary.token_bytes[id_] for id_ in self.text.ids.tolist()]
        encoded = teacher.vocabulary.encode_bytes(data)
        rows = teacher.rows
        return [[id_ for id_ in ids if id_ < rows] or [teacher.start_id] for ids in encoded]

    def _sample_rows(self, random: Random, count: int, power: float) -> Ids:
        """Samples sorted, distinct row indices, in proportion to a power of their frequency."""
        weights = self.text.frequencies**power
        return np.sort(random.choice(len(weights), count, replace=False, p=weights / weights.sum()))

    def _states_after(
        self, prefix: list[int], batch: Ids, lookup: RowLookup, layers: list[int]
    ) -> list[Tensor]:
        """Runs each token of `batch` alone after `prefix`. Returns `[batch, hidden]` per layer."""
        prefix_rows = np.flatnonzero(np.isin(self.text.ids, prefix))
        inputs = lookup(np.union1d(batch, prefix_rows))
        sequences = self.text.ids[batch, None].tolist()
        return self.decoder.states(prefix, sequences, layers, inputs=inputs)

    @cached_property
    def _prefixes(self) -> list[tuple[list[int], list[int]]]:
        """A few short texts from the corpus, each as the student's ids and as the teacher's."""
        random = self.trainer.random("prefixes")
        count = min(hp.MAX_PREFIXES, hp.MAX_TEACHER_STATES // len(self.subwords) + 1)
        new = [self.text.sample_prefix(random, hp.PREFIX_TOKENS) for _ in range(count)]
        data = [b"".join(self.text.vocabulary.token_bytes[id_] for id_ in ids) for ids in new]
        old = self.teacher.subject.vocabulary.encode_bytes(data)
        student_start = self.decoder.subject.start_id
        teacher_start = self.teacher.subject.start_id
        return [
            ([student_start, *new_ids], [teacher_start, *old_ids[-2 * hp.PREFIX_TOKENS :]])
            for new_ids, old_ids in zip(new, old, strict=True)
        ]

    @cached_property
    def _teacher_states(self) -> Tensor:
        """The teacher's middle-layer state at each last subword, `[prefixes, new, hidden]`."""
        self.trainer.context.progress("reading the old pieces")
        layers = [middle_layer(self.teacher)]
        with torch.no_grad():
            states = [
                self.teacher.last_states(prefix, self.subwords, layers)
                for _, prefix in self._prefixes
            ]
            return torch.cat(states)

    def _log_softmax_head(self, outputs: Tensor) -> Callable[[Tensor], Tensor]:
        """Returns the head with these rows: `[tokens, hidden]` to `[tokens, vocab]` log-probs."""
        head = self.decoder.head
        ids = torch.from_numpy(self.text.ids).to(outputs.device)
        weight = head.weight.index_copy(0, ids, outputs.to(head.weight))
        bias = head.bias

        def log_probs(states: Tensor) -> Tensor:
            return self.decoder.finish(linear(states, weight, bias).float()).log_softmax(1)

        return log_probs

    def _follower_losses(
        self, log_probs: Tensor, batch: Ids, random: Random
    ) -> tuple[Tensor, Tensor]:
        """Returns each row's weighted mean cross-entropy on its followers, and that weight.

        `log_probs` is `[batch, vocab]`, and both results are `[batch]`. The weight is below 1, and
        small for a row with few followers.
        """
        device = log_probs.device
        followers = [self.text.followers(row, random, hp.MAX_FOLLOWERS) for row in batch.tolist()]
        counts = torch.tensor(list(map(len, followers)), dtype=torch.long, device=device)
        owners = torch.arange(len(batch), device=device).repeat_interleave(counts)
        labels = np.concatenate([batch[:0], *followers])  # The empty array allows an empty batch.
        losses = -log_probs[owners, labels]
        scale = 1 / (counts + hp.FOLLOWER_PSEUDO_COUNT)
        totals = log_probs.new_zeros(len(batch)).index_add(0, owners, losses)
        return totals * scale, counts * scale
