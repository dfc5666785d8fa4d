"""Fits the output rows of new tokens on cached final hidden states.

The model reads the text once. Calibration and fitting then need no further forward pass.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from workbench import Context, Decoder, Random, Trainer
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.text import TrainingText, scored_mask

_MASKED_LOGIT = -1e4


@torch.no_grad()
def read_states(
    decoder: Decoder,
    text: TrainingText,
    inputs: Tensor,
    tokens: int,
    random: Random,
    context: Context,
) -> list[Tensor]:
    """Runs the model on about `tokens` tokens, and returns the three tensors of a `StateCache`.

    `inputs` holds the new tokens' input rows, `[new, hidden]`. The states come back shuffled.
    """
    length = passage_length(decoder, hp.STATE_PASSAGE_TOKENS)
    ids = torch.from_numpy(text.ids).to(decoder.device)
    mask = torch.zeros(decoder.subject.rows, device=ids.device).index_fill(0, ids, _MASKED_LOGIT)
    parts = []
    done = 0
    tokens = max(min(tokens, hp.MAX_CACHED_STATES, 2 * text.size), 1)
    while done < tokens:
        context.progress("reading states, in tokens", done, tokens)
        passages = text.passages(random, min(hp.STATE_PASSAGE_BATCH, tokens // length + 1), length)
        sequences = [text.tokens[passage].tolist() for passage in passages]
        (states,) = decoder.states([decoder.subject.start_id], sequences, inputs=(ids, inputs))
        positions = torch.cat([torch.arange(p.start, p.stop) + 1 for p in passages])
        scored = torch.tensor(scored_mask(sequences))
        states = states[scored].float()
        block_sums = [
            (logits + mask[block]).logsumexp(1) for block, logits in decoder.logit_blocks(states)
        ]
        parts.append((states, positions[scored], torch.stack(block_sums).logsumexp(0)))
        done += sum(map(len, sequences))
    order = torch.from_numpy(random.permutation(sum(len(part[0]) for part in parts)))
    return [torch.cat(column)[order] for column in zip(*parts, strict=True)]


def passage_length(decoder: Decoder, wanted: int) -> int:
    """Returns `wanted`, capped by the context length, less one position for the start token."""
    return min(wanted, (decoder.subject.context_length or wanted) - 1)


@dataclass
class StateCache:
    """Final hidden states, and the methods that fit the new tokens' output rows on them.

    Every method takes output rows as `[new, hidden]`.

    Attributes:
        states: What the head reads, `[states, hidden]`.
        positions: The position in `text` that each state predicts, `[states]`.
        old_logsumexp: The log-sum-exp of the old tokens' logits, `[states]`. Their rows are frozen,
            so the softmax needs nothing else from them.
    """

    decoder: Decoder
    text: TrainingText
    states: Tensor
    positions: Tensor
    old_logsumexp: Tensor

    @cached_property
    def frequencies(self) -> Tensor:
        """Each new token's share of the corpus, `[new]`."""
        return torch.from_numpy(self.text.frequencies).to(self.states)

    @cached_property
    def weights(self) -> Tensor:
        """Importance weights that sum to 1, `[states]`.

        The passages were chosen for their new tokens. The weights restore the corpus's share.
        """
        new = torch.from_numpy(self.text.rows[self.positions.numpy()] >= 0).to(self.states.device)
        share = self.frequencies.sum()
        weights = torch.where(new, share / new.sum(), (1 - share) / (~new).sum())
        return weights / weights.sum()

    @cached_property
    def mean(self) -> Tensor:
        """The states' mean, `[hidden]`."""
        return self.states.mean(0)

    @cached_property
    def covariance(self) -> Tensor:
        """The states' covariance, `[hidden, hidden]`."""
        return self.states.T.cov(correction=0)

    @cached_property
    def bias_direction(self) -> Tensor:
        """The vector whose dot product with every state is about 1, `[hidden]`.

        Adding it to an output row acts as a logit bias, which most heads lack. It is the ridge
        regression of the constant 1 on the states.
        """
        moments = (self.covariance + self.mean.outer(self.mean)).cpu().double()
        ridge = hp.BIAS_DIRECTION_RIDGE * moments.diagonal().median() * torch.eye(len(moments))
        direction: Tensor = torch.linalg.solve(moments + ridge, self.mean.cpu().double())
        return direction.to(self.states)

    def concatenated(self, other: "StateCache") -> "StateCache":
        """Returns a cache with the states of both."""
        return StateCache(
            self.decoder,
            self.text,
            torch.cat([self.states, other.states]),
            torch.cat([self.positions, other.positions]),
            torch.cat([self.old_logsumexp, other.old_logsumexp]),
        )

    def mean_probabilities(self, rows: Tensor) -> Tensor:
        """Returns each new token's mean predicted probability, `[new]`."""
        means = torch.zeros_like(self.frequencies)
        for chunk in self._chunks:
            log_odds = self._log_odds(chunk, rows, slice(None))
            log_probs = log_odds - softplus(log_odds.logsumexp(1, keepdim=True))
            means += self.weights[chunk] @ log_probs.exp()
        return means

    def calibrate(self, rows: Tensor) -> Tensor:
        """Returns the rows with logit biases that match each mean probability to its frequency."""
        for _ in range(hp.CALIBRATION_ROUNDS):
            predicted = self.mean_probabilities(rows).clamp(min=1e-30)
            old_ratio = (1 - self.frequencies.sum()) / (1 - predicted.sum()).clamp(min=1e-4)
            offsets = (self.frequencies / predicted / old_ratio).log()
            rows = rows + offsets[:, None] * self.bias_direction
            if self.frequencies @ offsets.abs() < hp.CALIBRATION_TOLERANCE * self.frequencies.sum():
                break
        return rows

    def fit_rows(self, name: str, start: Tensor, trainer: Trainer) -> Tensor:
        """Calibrates the rows, and fits the frequent ones by logistic regression on soft labels."""
        start = self.calibrate(start)
        order = self.frequencies.argsort(descending=True, stable=True)
        trained = order[: hp.OUTPUT_MAX_ROWS]
        rare = order[hp.OUTPUT_MAX_ROWS :]
        # The rare rows stay fixed, so they join the old tokens in the softmax's denominator.
        rare_terms = [
            softplus(self._log_odds(chunk, start[rare], rare).logsumexp(1))
            for chunk in self._chunks
        ]
        labels = self._labels(trained)
        std = float(self.covariance.diagonal().mean().sqrt())
        delta = torch.zeros_like(start[trained], requires_grad=True)  # [trained, hidden]
        offsets = torch.zeros_like(delta[:, :1], requires_grad=True)  # [trained, 1]

        def current_rows() -> Tensor:
            # The effect of `delta` on the mean logit is cancelled, so only `offsets` moves that.
            moved = start[trained] + delta
            return moved + (offsets - delta @ self.mean[:, None]) * self.bias_direction

        def loss(random: Random) -> Tensor:
            index = int(random.integers(len(self._chunks)))
            chunk = self._chunks[index]
            log_odds = self._log_odds(chunk, current_rows(), trained) - rare_terms[index][:, None]
            log_normalizer = self.weights[chunk] @ softplus(log_odds.logsumexp(1))
            cross_entropy = log_normalizer - (labels[index] * log_odds).sum()
            return cross_entropy * len(self._chunks) + hp.OUTPUT_L2 * (delta * std).square().sum()

        groups = [
            {"params": [delta], "lr": hp.OUTPUT_LR / std},
            {"params": [offsets], "lr": hp.OUTPUT_OFFSET_LR},
        ]
        steps = min(hp.OUTPUT_MAX_STEPS, hp.OUTPUT_MAX_EPOCHS * len(self._chunks))
        trainer.fit(name, [torch.optim.Adam(groups)], loss, steps)
        return start.index_copy(0, trained, current_rows().detach())

    def _labels(self, row_indices: Tensor) -> list[Tensor]:
        """Returns each chunk's weighted labels, `[chunk, len(row_indices)]`.

        Over all chunks, a token's labels add up to its frequency.
        """
        chunk_positions = [self.positions[chunk].numpy() for chunk in self._chunks]
        wanted = row_indices.cpu().numpy()
        labels = []
        soft_labels = self.text.soft_labels(chunk_positions, wanted)
        for chunk, positions, soft in zip(self._chunks, chunk_positions, soft_labels, strict=True):
            hard = self.text.rows[positions][:, None] == wanted
            mixed = torch.from_numpy(soft + np.float32(hp.OUTPUT_HARD_SHARE) * (hard - soft))
            labels.append(mixed.to(self.states) * self.weights[chunk, None])
        totals = torch.stack([part.sum(0) for part in labels]).sum(0)
        scale = self.frequencies[row_indices] / totals
        return [part.mul_(scale) for part in labels]

    @cached_property
    def _chunks(self) -> list[slice]:
        """The states' minibatches, of nearly equal size."""
        count = max(1, round(len(self.states) / hp.OUTPUT_BATCH_STATES))
        edges = np.linspace(0, len(self.states), count + 1).astype(int).tolist()
        return list(map(slice, edges, edges[1:]))

    def _log_odds(self, chunk: slice, rows: Tensor, row_indices: Tensor | slice) -> Tensor:
        """Returns each row's log-odds against all old tokens together, `[chunk, len(rows)]`."""
        raw_logits = self.states[chunk] @ rows.T + self._bias[row_indices]
        return self.decoder.finish(raw_logits) - self.old_logsumexp[chunk, None]

    @cached_property
    def _bias(self) -> Tensor:
        """The head's bias for the new tokens, or zeros, `[new]`."""
        bias = self.decoder.head.bias
        return torch.zeros_like(self.frequencies) if bias is None else bias[self.text.ids].float()
