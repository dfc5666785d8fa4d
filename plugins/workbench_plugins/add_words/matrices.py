"""The paper's refinement: one matrix for all new input rows, and one for all new output rows."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from workbench import Random
from workbench_plugins.training.inputs import Inputs

_OLD = 0.7
_NEW = 0.1
_AFTER_NEW = 0.2
_PASSAGES = 2
_PASSAGE_TOKENS = 96
# For a width of 1. A step of Adam moves a row by about the rate times the width.
_RATE = 0.1


def refine_matrices(
    training: Inputs, inputs: Tensor, outputs: Tensor, tokens: int
) -> tuple[Tensor, Tensor]:
    """A tied model has one row for both, and so one matrix."""
    decoder = training.decoder
    text = training.text
    subject = training.decoder.subject
    length = min(_PASSAGE_TOKENS, (subject.context_length or _PASSAGE_TOKENS) - 1)
    ids = torch.from_numpy(text.ids).to(decoder.device)
    width = inputs.shape[1]
    matrices = inputs.new_zeros((1 if subject.tied else 2, width, width), requires_grad=True)
    outputs = inputs if subject.tied else outputs

    def rows() -> tuple[Tensor, Tensor]:
        return inputs + inputs @ matrices[0], outputs + outputs @ matrices[-1]

    def loss(random: Random) -> Tensor:
        passages = text.passages(random, _PASSAGES, length)
        (own_inputs, own_outputs) = rows()
        sequences = [[subject.start_id, *text.tokens[p].tolist()[:-1]] for p in passages]
        (states,) = decoder.states([], sequences, inputs=(ids, own_inputs))
        head = decoder.head
        places = np.concatenate([np.arange(p.start, p.stop) for p in passages])
        bias = None if head.bias is None else head.bias[ids].float()
        products = (
            head(states).float().index_copy(1, ids, linear(states.float(), own_outputs, bias))
        )
        targets = torch.from_numpy(text.tokens[places]).to(decoder.device)
        losses = cross_entropy(decoder.finish(products), targets, reduction="none")
        new = text.rows[places] >= 0
        after = (text.rows[places - 1] >= 0) & ~new
        kinds = ((_OLD, ~new & ~after), (_NEW, new), (_AFTER_NEW, after))
        return torch.stack([share * losses[at].mean() for share, at in kinds if at.any()]).sum()

    steps = max(1, tokens // (_PASSAGES * length))
    training.trainer.fit("refining", [torch.optim.Adam([matrices], _RATE / width)], loss, steps)
    refined = rows()
    return refined[0].detach(), refined[1].detach()
