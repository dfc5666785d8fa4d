"""Implements `refine: matrices`, the refinement of Kaplan et al. (2024, arXiv 2410.05864).

Next-token training fits one matrix for all new input rows, and one for all new output rows.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from workbench import Random
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.inputs import InputTrainer, RowPair
from workbench_plugins.training.losses import next_token_losses
from workbench_plugins.training.outputs import passage_length


def refine_matrices(
    training: InputTrainer, inputs: Tensor, outputs: Tensor, tokens: int
) -> RowPair:
    """Returns `rows + rows @ matrix` for the input and the output rows, each `[new, hidden]`.

    A tied model has one row for both, and so one matrix.
    """
    decoder = training.decoder
    text = training.text
    subject = decoder.subject
    length = passage_length(decoder, hp.MATRIX_PASSAGE_TOKENS)
    ids = torch.from_numpy(text.ids).to(decoder.device)
    width = inputs.shape[1]
    matrices = inputs.new_zeros((1 if subject.tied else 2, width, width), requires_grad=True)
    if subject.tied:
        outputs = inputs

    def current_rows() -> RowPair:
        return inputs + inputs @ matrices[0], outputs + outputs @ matrices[-1]

    def loss(random: Random) -> Tensor:
        passages = text.passages(random, hp.MATRIX_PASSAGE_BATCH, length)
        input_rows, output_rows = current_rows()
        sequences = [[subject.start_id, *text.tokens[p].tolist()[:-1]] for p in passages]
        (states,) = decoder.states([], sequences, inputs=(ids, input_rows))  # [tokens, hidden]
        head = decoder.head
        positions = np.concatenate([np.arange(p.start, p.stop) for p in passages])
        bias = None if head.bias is None else head.bias[ids].float()
        raw_logits = head(states).float()  # [tokens, vocab]
        raw_logits = raw_logits.index_copy(1, ids, linear(states.float(), output_rows, bias))
        labels = torch.from_numpy(text.tokens[positions]).to(decoder.device)
        log_probs = decoder.finish(raw_logits).log_softmax(1)
        losses = next_token_losses(log_probs, labels[:, None])[:, 0]
        new = text.rows[positions] >= 0
        after_new = (text.rows[positions - 1] >= 0) & ~new
        groups = (
            (hp.MATRIX_OLD_WEIGHT, ~new & ~after_new),
            (hp.MATRIX_NEW_WEIGHT, new),
            (hp.MATRIX_AFTER_NEW_WEIGHT, after_new),
        )
        terms = [weight * losses[mask].mean() for weight, mask in groups if mask.any()]
        return torch.stack(terms).sum()

    steps = max(1, tokens // (hp.MATRIX_PASSAGE_BATCH * length))
    optimizer = torch.optim.Adam([matrices], hp.MATRIX_LR / width)
    training.trainer.fit("refining", [optimizer], loss, steps)
    input_rows, output_rows = current_rows()
    return input_rows.detach(), output_rows.detach()
