"""Output rows. The model reads the text once, and the rows are fitted on its cached states."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from workbench import Context, Decoder, Random, Trainer
from workbench_plugins.training.text import UNSCORED, TrainingText

MOST_STATES = 120_000
_PASSAGE_TOKENS = 80
_PASSAGES_AT_ONCE = 12
_CHUNK = 2048
_CALIBRATION_ROUNDS = 8
# Rarer tokens have too little evidence to move from their calibrated start.
_MOST_FITTED_ROWS = 1536
_STEPS = 200
_RATE = 3e-3
_OFFSET_RATE = 2e-2
_PULL_TO_START = 3e-5
_HARD_SHARE = 0.05


@torch.no_grad()
def read_states(
    decoder: Decoder,
    text: TrainingText,
    inputs: Tensor,
    tokens: int,
    random: Random,
    context: Context,
) -> list[Tensor]:
    """The states, the positions that they predict, and the log-sum of the old tokens' logits."""
    length = min(_PASSAGE_TOKENS, (decoder.subject.context_length or _PASSAGE_TOKENS) - 1)
    ids = torch.from_numpy(text.ids).to(decoder.device)
    hidden = torch.zeros(decoder.subject.rows, device=ids.device).index_fill(0, ids, -1e4)
    parts = []
    done = 0
    tokens = max(min(tokens, MOST_STATES, 2 * text.size), 1)
    while done < tokens:
        context.progress("reading states, in tokens", done, tokens)
        passages = text.passages(random, min(_PASSAGES_AT_ONCE, tokens // length + 1), length)
        sequences = [text.tokens[passage].tolist() for passage in passages]
        (states,) = decoder.states([decoder.subject.start_id], sequences, inputs=(ids, inputs))
        places = torch.cat([torch.arange(p.start, p.stop) + 1 for p in passages])
        useful = torch.tensor(
            [UNSCORED - 1 <= i < len(s) - 1 for s in sequences for i in range(len(s))]
        )
        states = states[useful].float()
        sums = [(logits + hidden[at]).logsumexp(1) for at, logits in decoder.logit_blocks(states)]
        parts.append((states, places[useful], torch.stack(sums).logsumexp(0)))
        done += sum(map(len, sequences))
    order = torch.from_numpy(random.permutation(sum(len(part[0]) for part in parts)))
    return [torch.cat(column)[order] for column in zip(*parts, strict=True)]


@dataclass
class Outputs:
    decoder: Decoder
    text: TrainingText
    states: Tensor
    places: Tensor
    old_mass: Tensor

    @cached_property
    def frequencies(self) -> Tensor:
        return torch.from_numpy(self.text.frequencies).to(self.states)

    @cached_property
    def weights(self) -> Tensor:
        """Passages were chosen for their new tokens. These weights restore the corpus's share."""
        new = torch.from_numpy(self.text.rows[self.places.numpy()] >= 0).to(self.states.device)
        share = self.frequencies.sum()
        weights = torch.where(new, share / new.sum(), (1 - share) / (~new).sum())
        return weights / weights.sum()

    @cached_property
    def mean(self) -> Tensor:
        return self.states.mean(0)

    @cached_property
    def covariance(self) -> Tensor:
        return self.states.T.cov(correction=0)

    @cached_property
    def lift(self) -> Tensor:
        """The direction that adds 1 to a row's logit in every state. It stands in for a bias."""
        moments = (self.covariance + self.mean.outer(self.mean)).cpu().double()
        ridge = 1e-3 * moments.diagonal().median() * torch.eye(len(moments))
        return torch.linalg.solve(moments + ridge, self.mean.cpu().double()).to(self.states)  # type: ignore[no-any-return]

    def joined(self, other: "Outputs") -> "Outputs":
        columns = ((one.states, one.places, one.old_mass) for one in (self, other))
        return Outputs(self.decoder, self.text, *map(torch.cat, zip(*columns, strict=True)))

    def predicted_shares(self, rows: Tensor) -> Tensor:
        """Each new token's mean probability."""
        shares = torch.zeros_like(self.frequencies)
        for chunk in self._chunks:
            odds = self._log_odds(chunk, rows, slice(None))
            shares += self.weights[chunk] @ (odds - softplus(odds.logsumexp(1, keepdim=True))).exp()
        return shares

    def calibrated(self, rows: Tensor) -> Tensor:
        """The rows, lifted or lowered until each token is predicted as often as it occurs."""
        for _ in range(_CALIBRATION_ROUNDS):
            shares = self.predicted_shares(rows).clamp(min=1e-30)
            rest = (1 - self.frequencies.sum()) / (1 - shares.sum()).clamp(min=1e-4)
            offsets = (self.frequencies / shares / rest).log()
            rows = rows + offsets[:, None] * self.lift
            if self.frequencies @ offsets.abs() < 0.1 * self.frequencies.sum():
                break
        return rows

    def fitted(self, name: str, start: Tensor, trainer: Trainer) -> Tensor:
        """Logistic regression on soft labels, from calibrated rows."""
        start = self.calibrated(start)
        order = self.frequencies.argsort(descending=True, stable=True)
        chosen = order[:_MOST_FITTED_ROWS]
        rare = order[_MOST_FITTED_ROWS:]
        rare_mass = [
            softplus(self._log_odds(c, start[rare], rare).logsumexp(1)) for c in self._chunks
        ]
        labels = self._labels(chosen)
        spread = float(self.covariance.diagonal().mean().sqrt())
        change = torch.zeros_like(start[chosen], requires_grad=True)
        offsets = torch.zeros_like(change[:, :1], requires_grad=True)

        def rows() -> Tensor:  # A change keeps the mean logit, which only the offset moves.
            return start[chosen] + change + (offsets - change @ self.mean[:, None]) * self.lift

        def loss(random: Random) -> Tensor:
            number = int(random.integers(len(self._chunks)))
            chunk = self._chunks[number]
            present = rows()
            odds = self._log_odds(chunk, present, chosen) - rare_mass[number][:, None]
            mass = self.weights[chunk] @ softplus(odds.logsumexp(1))
            fit = mass - (labels[number] * odds).sum()
            return fit * len(self._chunks) + _PULL_TO_START * (change * spread).square().sum()

        groups = [
            {"params": [change], "lr": _RATE / spread},
            {"params": [offsets], "lr": _OFFSET_RATE},
        ]
        steps = min(_STEPS, 20 * len(self._chunks))
        trainer.fit(name, [torch.optim.Adam(groups)], loss, steps)
        return start.index_copy(0, chosen, rows().detach())

    def _labels(self, rows: Tensor) -> list[Tensor]:
        """Each chunk's weighted labels. Over all chunks, a token's add up to its frequency."""
        places = [self.places[chunk].numpy() for chunk in self._chunks]
        wanted = rows.cpu().numpy()
        labels = []
        expected = self.text.expectations(places, wanted)
        for chunk, own, soft in zip(self._chunks, places, expected, strict=True):
            hard = self.text.rows[own][:, None] == wanted
            mixed = torch.from_numpy(soft + np.float32(_HARD_SHARE) * (hard - soft))
            labels.append(mixed.to(self.states) * self.weights[chunk, None])
        scale = self.frequencies[rows] / torch.stack([own.sum(0) for own in labels]).sum(0)
        return [own.mul_(scale) for own in labels]

    @cached_property
    def _chunks(self) -> list[slice]:
        count = max(1, round(len(self.states) / _CHUNK))
        edges = np.linspace(0, len(self.states), count + 1).astype(int).tolist()
        return list(map(slice, edges, edges[1:]))

    def _log_odds(self, chunk: slice, rows: Tensor, which: Tensor | slice) -> Tensor:
        """Of each of these rows against all old tokens."""
        products = self.states[chunk] @ rows.T + self._bias[which]
        return self.decoder.finish(products) - self.old_mass[chunk, None]

    @cached_property
    def _bias(self) -> Tensor:
        bias = self.decoder.head.bias
        return torch.zeros_like(self.frequencies) if bias is None else bias[self.text.ids].float()
