"""Initializes input rows by Token Distillation (Dobler et al., 2025, arXiv 2505.20133).

On snippets of real text, the model with a new token learns to give the hidden states that the
original model gives with that token's subwords.
"""

import numpy as np
import torch
from torch import Tensor

from workbench import Ids, Random
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.inputs import InputTrainer, RowLookup
from workbench_plugins.training.losses import state_distance

# The teacher reads each snippet too, in a few more tokens.
_TOKENS_PER_SNIPPET = 2 * (hp.DISTILL_TOKENS_BEFORE + 1 + hp.DISTILL_TOKENS_AFTER) + 2


def distill(
    training: InputTrainer, start: Tensor, subwords: list[list[int]], max_tokens: int
) -> tuple[Tensor, int]:
    """Returns the trained input rows, `[new, hidden]`, and the number of tokens spent."""
    text = training.text
    prefix = [training.decoder.subject.start_id]
    seen = np.flatnonzero(text.counts)
    snippets = min(hp.DISTILL_SNIPPETS_PER_TOKEN * len(seen), max_tokens // _TOKENS_PER_SNIPPET)

    def sample_span(random: Random, row: int) -> slice:
        position = random.choice(text.positions(row))
        return text.window(position, hp.DISTILL_TOKENS_BEFORE, hp.DISTILL_TOKENS_AFTER)

    def teacher_ids(span: slice) -> list[list[int]]:
        """Returns the teacher's ids for each token of a span."""
        pairs = zip(text.tokens[span].tolist(), text.rows[span], strict=True)
        return [subwords[row] if row >= 0 else [token] for token, row in pairs]

    def loss(random: Random, lookup: RowLookup) -> tuple[Tensor, Ids]:
        weights = np.sqrt(text.counts[seen])
        drawn = random.choice(seen, hp.DISTILL_BATCH, p=weights / weights.sum()).tolist()
        spans = [sample_span(random, row) for row in drawn]
        expanded = [teacher_ids(span) for span in spans]
        teacher_sequences = [[id_ for ids in snippet for id_ in ids] for snippet in expanded]
        with torch.no_grad():
            (targets,) = training.teacher.states(prefix, teacher_sequences)
        # Each student token is aligned with the last of its teacher tokens.
        aligned = np.cumsum([len(ids) for snippet in expanded for ids in snippet]) - 1
        rows = np.concatenate([text.rows[span] for span in spans])
        batch = np.unique(rows[rows >= 0])
        sequences = [text.tokens[span].tolist() for span in spans]
        (states,) = training.decoder.states(prefix, sequences, inputs=lookup(batch))
        # Only the positions from a snippet's first new token on can differ from the teacher's.
        affected = np.concatenate([np.maximum.accumulate(text.rows[span] >= 0) for span in spans])
        return state_distance(states[affected], targets[aligned[affected]].float()), batch

    steps = snippets // hp.DISTILL_BATCH
    trained = training.fit("distilling", start, loss, steps, lr=hp.DISTILL_LR, shared_lr=0)
    return trained, snippets * _TOKENS_PER_SNIPPET
