"""Implements orthogonal matching pursuit, which approximates each target by a few atoms.

Comparing a residual with every atom is nearly all of the cost. So one such pass makes a shortlist,
from which several atoms are then picked, one by one and by the exact greedy rule.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from workbench import device_and_dtype

# Chosen by hand. docs/performance.md compares the speed and the scores with those of mergekit.
_BATCH = 128
_PICKS_PER_PASS = 8
_SHORTLIST = 48
_GROUP = 32
_RIDGE = 1e-6


@torch.inference_mode()
def pursue(targets: Tensor, atoms: Tensor, k: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields, for each batch of targets, the indices of their `k` atoms and the atoms' weights.

    `targets` is `[targets, hidden]` and `atoms` is `[atoms, hidden]`. Both results are
    `[batch, k]`.
    """
    device, search_dtype = device_and_dtype("BF16")
    k = min(k, *atoms.shape)
    padding = -len(atoms) % _GROUP
    padded = torch.nn.functional.pad(atoms.to(device, search_dtype), (0, 0, 0, padding))
    for batch in targets.split(_BATCH):
        batch_targets = batch.to(device, torch.float32)[..., None]  # [batch, hidden, 1]
        residual = batch_targets
        chosen = torch.zeros((len(batch), 0), dtype=torch.long, device=device)
        # An orthonormal basis of the chosen atoms. [batch, chosen, hidden]
        basis = batch_targets.new_zeros((len(batch), 0, atoms.shape[1]))
        while (left := k - chosen.shape[1]) > 0:
            scores = (residual[..., 0].to(search_dtype) @ padded.T).abs_()  # [batch, padded atoms]
            scores.scatter_(1, chosen, -1)
            scores[:, len(atoms) :] = -1
            shortlist = _top_indices(scores, min(_SHORTLIST, len(atoms) - chosen.shape[1]))
            candidates = atoms[shortlist.cpu()].to(batch_targets)  # [batch, shortlist, hidden]
            candidates -= candidates @ basis.mT @ basis
            picks, directions = _pick(candidates, residual, min(left, _PICKS_PER_PASS))
            chosen = torch.cat([chosen, shortlist.gather(1, picks)], 1)
            basis = torch.cat([basis, directions], 1)
            residual = residual - directions.mT @ (directions @ residual)

        # Ridge regression on the chosen atoms gives their weights.
        chosen_atoms = atoms[chosen.cpu()].to(batch_targets)  # [batch, k, hidden]
        gram = (chosen_atoms @ chosen_atoms.mT).cpu().double()  # [batch, k, k]
        diagonal = gram.diagonal(dim1=1, dim2=2)
        diagonal += _RIDGE * diagonal.mean() + 1e-30
        correlations = (chosen_atoms @ batch_targets).cpu().double()  # [batch, k, 1]
        weights = torch.linalg.solve(gram, correlations)[..., 0].float()
        yield chosen.cpu(), weights


def _top_indices(scores: Tensor, count: int) -> Tensor:
    """Returns the `[batch, count]` indices of the highest scores, unsorted, faster than `topk`.

    The highest scores can only be in the groups with the highest maxima, so only those are
    searched.
    """
    groups = scores.unflatten(1, (_GROUP, -1))  # [batch, _GROUP, width]: each column is a group.
    width = groups.shape[2]
    top_groups = groups.amax(1).topk(min(count, width), sorted=False).indices
    indices = (top_groups[:, None] + width * torch.arange(_GROUP).to(top_groups)[:, None]).flatten(
        1
    )
    best = scores.gather(1, indices).topk(count, sorted=False).indices
    return torch.gather(indices, 1, best)


def _pick(atoms: Tensor, residual: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Greedily picks `count` of the `[batch, shortlist, hidden]` atoms.

    Returns their indices, `[batch, count]`, and an orthonormal basis of them,
    `[batch, count, hidden]`. Gram-Schmidt runs on the inner products, which are smaller than the
    atoms.
    """
    gram = atoms @ atoms.mT  # [batch, shortlist, shortlist]
    scores = (atoms @ residual)[..., 0]  # [batch, shortlist]
    batch_index = torch.arange(len(atoms), device=atoms.device)
    # Each orthogonalized atom, as a combination of the given ones. [batch, shortlist, shortlist]
    mixes = torch.eye(atoms.shape[1]).to(atoms).repeat(len(atoms), 1, 1)
    floor = _RIDGE * gram.diagonal(dim1=1, dim2=2).amax(1, keepdim=True) + 1e-30
    taken = torch.zeros_like(scores, dtype=torch.bool)
    picks = []
    directions = []
    for _ in range(count):
        pick = scores.abs().masked_fill(taken, -1).argmax(1)
        taken[batch_index, pick] = True
        squared_norm = gram[batch_index, pick, pick][:, None]
        scale = torch.where(squared_norm > floor, squared_norm.rsqrt(), 0)
        projections = gram[batch_index, pick] * scale
        direction = mixes[batch_index, pick] * scale
        scores = scores - projections * scores[batch_index, pick][:, None] * scale
        gram -= projections[:, :, None] * projections[:, None]
        mixes -= projections[:, :, None] * direction[:, None]
        picks.append(pick)
        directions.append(direction)
    return torch.stack(picks, 1), torch.stack(directions, 1) @ atoms
