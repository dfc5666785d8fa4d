"""Token Distillation: an input row learns to give the states of its old pieces in real text."""

from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from workbench import Ids, Random
from workbench_plugins.training.inputs import Inputs, Rows, state_distance

SNIPPETS_A_TOKEN = 25
_BEFORE = 3
_AFTER = 4
_SNIPPETS = 16
# The teacher reads each snippet too, in a few more tokens.
_TOKENS_A_SNIPPET = 2 * (_BEFORE + 1 + _AFTER) + 2


def distill(
    training: Inputs, start: Tensor, pieces: list[list[int]], most_tokens: int
) -> tuple[Tensor, int]:
    """The rows, and the tokens that they took."""
    text = training.text
    prefix = [training.decoder.subject.start_id]
    seen = np.flatnonzero(text.counts)
    snippets = min(SNIPPETS_A_TOKEN * len(seen), most_tokens // _TOKENS_A_SNIPPET)

    def loss(random: Random, rows: Rows) -> tuple[Tensor, Ids]:
        odds = np.sqrt(text.counts[seen])
        drawn = random.choice(seen, _SNIPPETS, p=odds / odds.sum()).tolist()
        spans = [text.around(random.choice(text.places(row)), _BEFORE, _AFTER) for row in drawn]
        own = np.concatenate([text.rows[span] for span in spans])
        old = [
            [
                pieces[r] if r >= 0 else [t]
                for t, r in zip(text.tokens[s].tolist(), text.rows[s], strict=True)
            ]
            for s in spans
        ]
        with torch.no_grad():
            (targets,) = training.teacher.states(prefix, [[i for p in s for i in p] for s in old])
        ends = np.array(list(accumulate(len(part) for snippet in old for part in snippet))) - 1
        chosen = np.unique(own[own >= 0])
        sequences = [text.tokens[span].tolist() for span in spans]
        (states,) = training.decoder.states(prefix, sequences, inputs=rows(chosen))
        changed = np.concatenate([np.maximum.accumulate(text.rows[span] >= 0) for span in spans])
        return state_distance(states[changed], targets[ends[changed]].float()), chosen

    rows = training.fit("distilling", start, loss, snippets // _SNIPPETS, rate=0.25, shared_rate=0)
    return rows, snippets * _TOKENS_A_SNIPPET
