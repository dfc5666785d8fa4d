"""Parameterizes the update that `heal` learns for the rows of the embedding or the head.

A rare token occurs too seldom to learn by itself. So most of a new row's update is shared: with the
rows that have one of its subwords in the same role, and through linear maps with all new rows.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from workbench import Ids
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.outputs import StateCache

_ROLES = _FIRST, _INSIDE, _LAST = range(3)


class SubwordSharing:
    """Sums the updates of each new token's subwords.

    A "slot" is a distinct pair of a subword and its role in a token: first, inside or last.

    Attributes:
        features: Each slot's normalized original embedding and a constant, `[slots, hidden + 1]`.
    """

    def __init__(self, subwords: list[list[int]], old_embedding: Tensor) -> None:
        old_size = len(old_embedding)
        lengths = np.array(list(map(len, subwords)))  # [new]
        ends = np.cumsum(lengths)
        starts = ends - lengths
        flat = np.concatenate(subwords).clip(max=old_size - 1)
        roles = np.full_like(flat, _INSIDE)
        roles[starts] = _FIRST
        roles[ends - 1] = _LAST
        # A token's inside subwords are averaged, so its length does not scale its update.
        inside_counts = np.maximum(np.repeat(lengths, lengths) - 2, 1)
        weights = np.where(roles == _INSIDE, 1 / inside_counts, 1)
        slots, slot_indices = np.unique(roles * old_size + flat, return_inverse=True)
        device = old_embedding.device
        self._slot_indices = torch.from_numpy(slot_indices).to(device)
        self._starts = torch.from_numpy(starts).to(device)
        self._weights = torch.from_numpy(weights.astype(np.float32)).to(device)
        features = old_embedding[slots % old_size].float()
        features -= features.mean(0)
        features /= features.square().mean().sqrt().clamp(min=1e-12)
        features = pad(features, (0, 1), value=hp.HEAL_MAP_BIAS_FEATURE)
        self.features = features.to(old_embedding.dtype)
        self._slots_per_role = np.bincount(slots // old_size, minlength=len(_ROLES)).tolist()

    def token_updates(self, maps: Tensor, per_slot: Tensor) -> Tensor:
        """Returns the shared part of each new token's update, `[new, hidden]`.

        `maps` is `[roles, hidden + 1, hidden]`, and `per_slot` is `[slots, hidden]`.
        """
        by_role = zip(
            self.features.split(self._slots_per_role), maps.to(self.features), strict=True
        )
        table = per_slot + torch.cat([features @ role_map for features, role_map in by_role])
        return embedding_bag(
            self._slot_indices, table, self._starts, mode="sum", per_sample_weights=self._weights
        )


class RowUpdate:
    """The trainable parameters for some rows of one matrix, and the rows that they give.

    Args:
        start: The rows before training, `[trained, hidden]`.
        row_rates: The relative learning rate of each row's individual update, `[trained]`.
        new: The indices in `start` of the new tokens, `[new]`.
        sharing: None if there is no new token.
        cache: The final states that output rows are multiplied with. None for input-only rows.
        is_input: Whether the rows are embeddings. In a tied model they also have a `cache`.
    """

    def __init__(
        self,
        start: Tensor,
        row_rates: Tensor,
        new: Ids,
        sharing: SubwordSharing | None,
        cache: StateCache | None,
        *,
        is_input: bool,
    ) -> None:
        self._start = start
        self._row_rates = row_rates[:, None]
        self._new = torch.from_numpy(new).to(start.device)
        self._sharing = sharing
        self._cache = cache
        width = start.shape[1]
        self._step_size = torch.inf
        if is_input:
            self._step_size = hp.HEAL_INPUT_STEP * float(start.square().mean().sqrt())
        self._per_row = torch.zeros_like(start, requires_grad=True)
        self.parameter_groups: list[dict[str, Any]] = []
        self._add_group(self._per_row, 1.0, hp.HEAL_ADAM_EPS)
        if sharing:
            slots, features = sharing.features.shape
            self._per_slot = start.new_zeros((slots, width), requires_grad=True)
            self._maps = start.new_zeros((len(_ROLES), features, width), requires_grad=True)
            self._add_group(self._per_slot, hp.HEAL_SUBWORD_LR, hp.HEAL_ADAM_EPS)
            self._add_group(self._maps, hp.HEAL_MAP_LR / width, hp.HEAL_ADAM_EPS)
        if cache:
            # Rows move most where final states vary least, and so disturb the logits least.
            variances, axes = torch.linalg.eigh(cache.covariance.cpu())
            median = float(variances.median().clamp(min=1e-3 * variances.mean()))
            gains = (median / (variances.clamp(min=0) + hp.HEAL_WHITENING_DAMPING * median)).sqrt()
            self._step_size = min(self._step_size, hp.HEAL_LOGIT_STEP / (median * width) ** 0.5)
            whitening = (self._step_size * axes * gains @ axes.T).to(start)  # [hidden, hidden]
            self._whitening = whitening.to(cache.decoder.embedding.dtype)
            self._offsets = torch.zeros_like(row_rates, requires_grad=True)
            self._add_group(self._offsets, hp.HEAL_OFFSET_LR, hp.HEAL_OFFSET_ADAM_EPS)

    def rows(self) -> Tensor:
        """Returns the updated rows, `[trained, hidden]`."""
        delta = self._per_row * self._row_rates
        if self._sharing:
            delta.index_add_(0, self._new, self._sharing.token_updates(self._maps, self._per_slot))
        if not self._cache:
            return self._start + self._step_size * delta
        delta = (delta.to(self._whitening) @ self._whitening).float()
        # The effect of `delta` on the mean logit is cancelled, so only the offset moves that.
        offsets = self._offsets * self._row_rates[:, 0].sqrt() - delta @ self._cache.mean
        return torch.addr(self._start + delta, offsets, self._cache.bias_direction)

    def _add_group(self, parameter: Tensor, lr: float, eps: float) -> None:
        self.parameter_groups.append({"params": [parameter], "lr": lr, "eps": eps})
