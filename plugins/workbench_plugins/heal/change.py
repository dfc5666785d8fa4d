"""A trainable change to one table's rows.

A rare token is met too seldom to learn by itself. So most of a new row's change is shared: with
the rows that have one of its old pieces in the same place, and through a linear map with all.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from workbench import Ids
from workbench_plugins.training.outputs import Outputs

# A step of a row's own change: as a share of a row's size, and as the noise that it adds to logits.
_INPUT_STEP = 0.14
_LOGIT_STEP = 0.08
_PIECE_RATE = 0.25
_MAP_RATE = 4.8
_OFFSET_RATE = 0.05
_MAP_BIAS = 5.0
# Adam would follow the faintest gradient at full speed, and push unseen tokens down without end.
_FLOOR = 1.2e-7
_OFFSET_FLOOR = 1e-5
_DAMPING = 2.0
_PLACES = 3


class Spelling:
    """The old pieces of new tokens, each in its place: first, inside or last."""

    def __init__(self, pieces: list[list[int]], old_rows: Tensor) -> None:
        lengths = np.array(list(map(len, pieces)))
        ends = np.cumsum(lengths)
        flat = np.concatenate(pieces).clip(max=len(old_rows) - 1)
        places = np.ones_like(flat)
        places[ends - lengths] = 0
        places[ends - 1] = 2
        weights = np.where(places == 1, 1 / np.maximum(np.repeat(lengths, lengths) - 2, 1), 1)
        slots, members = np.unique(places * len(old_rows) + flat, return_inverse=True)
        self._members, self._starts, self._weights = (
            torch.from_numpy(own).to(old_rows.device)
            for own in (members, ends - lengths, weights.astype(np.float32))
        )
        features = old_rows[slots % len(old_rows)].float()
        features -= features.mean(0)
        features /= features.square().mean().sqrt().clamp(min=1e-12)
        self.features = pad(features, (0, 1), value=_MAP_BIAS).to(old_rows.dtype)
        self._sizes = np.bincount(slots // len(old_rows), minlength=_PLACES).tolist()

    def spread(self, maps: Tensor, by_piece: Tensor) -> Tensor:
        """What each token gets from its pieces."""
        parts = zip(self.features.split(self._sizes), maps.to(self.features), strict=True)
        table = by_piece + torch.cat([features @ own for features, own in parts])
        return embedding_bag(
            self._members, table, self._starts, mode="sum", per_sample_weights=self._weights
        )


class Change:
    def __init__(
        self,
        start: Tensor,
        trust: Tensor,
        new: Ids,
        spelling: Spelling | None,
        states: Outputs | None,
        *,
        is_input: bool,
    ) -> None:
        """`new` are places in `start`. Output rows need the `states` that they will meet."""
        self._start = start
        self._trust = trust[:, None]
        self._new = torch.from_numpy(new).to(start.device)
        self._spelling = spelling
        self._states = states
        width = start.shape[1]
        self._step = _INPUT_STEP * float(start.square().mean().sqrt()) if is_input else torch.inf
        self._own = torch.zeros_like(start, requires_grad=True)
        self.groups: list[dict[str, Any]] = [{"params": [self._own], "lr": 1.0, "eps": _FLOOR}]
        if spelling:
            pieces, features = spelling.features.shape
            self._pieces = start.new_zeros((pieces, width), requires_grad=True)
            self._maps = start.new_zeros((_PLACES, features, width), requires_grad=True)
            self.groups += [
                {"params": [self._pieces], "lr": _PIECE_RATE, "eps": _FLOOR},
                {"params": [self._maps], "lr": _MAP_RATE / width, "eps": _FLOOR},
            ]
        if states:
            # Rows move most where final states vary least, and so disturb the logits least.
            variances, axes = torch.linalg.eigh(states.covariance.cpu())
            usual = float(variances.median().clamp(min=1e-3 * variances.mean()))
            gains = (usual / (variances.clamp(min=0) + _DAMPING * usual)).sqrt()
            self._step = min(self._step, _LOGIT_STEP / (usual * width) ** 0.5)
            whitening = (self._step * axes * gains @ axes.T).to(start)
            self._whitening = whitening.to(states.decoder.embedding.dtype)
            self._offsets = torch.zeros_like(trust, requires_grad=True)
            self.groups.append(
                {"params": [self._offsets], "lr": _OFFSET_RATE, "eps": _OFFSET_FLOOR}
            )

    def rows(self) -> Tensor:
        change = self._own * self._trust
        if self._spelling:
            change.index_add_(0, self._new, self._spelling.spread(self._maps, self._pieces))
        if not self._states:
            return self._start + self._step * change
        change = (change.to(self._whitening) @ self._whitening).float()
        # A change keeps a row's mean logit, which only its offset moves.
        offsets = self._offsets * self._trust[:, 0].sqrt() - change @ self._states.mean
        return torch.addr(self._start + change, offsets, self._states.lift)
