"""Orthogonal matching pursuit: each target as a mix of a few atoms.

Comparing a residual with every atom is nearly all of the cost. So one such pass draws up a
shortlist, from which several atoms are then picked, one by one and by the exact rule.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from workbench import device_and_dtype

_BATCH = 128
_PICKS_A_PASS = 8
_SHORTLIST = 48
_GROUP = 32
_RIDGE = 1e-6


@torch.inference_mode()
def pursue(targets: Tensor, atoms: Tensor, k: int) -> Iterator[tuple[Tensor, Tensor]]:
    """For each batch of targets, the places of their atoms and the weights of those."""
    device, quick = device_and_dtype("BF16")
    k = min(k, *atoms.shape)
    spare = -len(atoms) % _GROUP
    padded = torch.nn.functional.pad(atoms.to(device, quick), (0, 0, 0, spare))
    for batch in targets.split(_BATCH):
        wanted = batch.to(device, torch.float32)[..., None]
        residual = wanted
        chosen = torch.zeros((len(batch), 0), dtype=torch.long, device=device)
        basis = wanted.new_zeros((len(batch), 0, atoms.shape[1]))
        while (left := k - chosen.shape[1]) > 0:
            scores = (residual[..., 0].to(quick) @ padded.T).abs_().scatter_(1, chosen, -1)
            scores[:, len(atoms) :] = -1
            listed = _best(scores, min(_SHORTLIST, len(atoms) - chosen.shape[1]))
            rest = atoms[listed.cpu()].to(wanted)
            rest -= rest @ basis.mT @ basis
            picks, directions = _pick(rest, residual, min(left, _PICKS_A_PASS))
            chosen = torch.cat([chosen, listed.gather(1, picks)], 1)
            basis = torch.cat([basis, directions], 1)
            residual = residual - directions.mT @ (directions @ residual)
        own = atoms[chosen.cpu()].to(wanted)
        gram = (own @ own.mT).cpu().double()
        diagonal = gram.diagonal(dim1=1, dim2=2)
        diagonal += _RIDGE * diagonal.mean() + 1e-30
        yield chosen.cpu(), torch.linalg.solve(gram, (own @ wanted).cpu().double())[..., 0].float()


def _best(scores: Tensor, count: int) -> Tensor:
    """As `topk`, but faster: the best can only be in the groups whose own best are highest."""
    groups = scores.unflatten(1, (_GROUP, -1))
    width = groups.shape[2]
    leading = groups.amax(1).topk(min(count, width), sorted=False).indices
    places = (leading[:, None] + width * torch.arange(_GROUP).to(leading)[:, None]).flatten(1)
    return torch.gather(places, 1, scores.gather(1, places).topk(count, sorted=False).indices)


def _pick(atoms: Tensor, residual: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The picks, and an orthonormal basis of them. This is Gram-Schmidt on the inner products."""
    gram = atoms @ atoms.mT
    scores = (atoms @ residual)[..., 0]
    each = torch.arange(len(atoms), device=atoms.device)
    mixes = torch.eye(atoms.shape[1]).to(atoms).repeat(len(atoms), 1, 1)
    floor = _RIDGE * gram.diagonal(dim1=1, dim2=2).amax(1, keepdim=True) + 1e-30
    taken = torch.zeros_like(scores, dtype=torch.bool)
    picks = []
    directions = []
    for _ in range(count):
        pick = scores.abs().masked_fill(taken, -1).argmax(1)
        taken[each, pick] = True
        square = gram[each, pick, pick][:, None]
        scale = torch.where(square > floor, square.rsqrt(), 0)
        along = gram[each, pick] * scale
        direction = mixes[each, pick] * scale
        scores = scores - along * scores[each, pick][:, None] * scale
        gram -= along[:, :, None] * along[:, None]
        mixes -= along[:, :, None] * direction[:, None]
        picks.append(pick)
        directions.append(direction)
    return torch.stack(picks, 1), torch.stack(directions, 1) @ atoms
