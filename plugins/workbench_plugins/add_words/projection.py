"""From hidden states to rows: an orthogonal map for each layer, fitted on existing tokens alone."""

import numpy as np
import torch
from torch import Tensor

from workbench import Decoder, Random
from workbench_plugins.add_words.lexicon import Pieces, word_states

_TOKENS_A_DIMENSION = 4


def procrustes(states: Tensor, rows: Tensor) -> Tensor:
    """The map that best takes normalized states to normalized rows, scaled back to a row's size."""
    left, _, right = torch.linalg.svd((_unit(states).T @ _unit(rows)).cpu(), full_matrices=False)
    return torch.as_tensor(left @ right).to(rows) * _rms(rows).mean()


@torch.no_grad()
def projected_rows(
    decoder: Decoder, words: Pieces, layers: list[int], random: Random
) -> tuple[Tensor, Tensor]:
    """Input and output rows for the words, each from its state at its own layer."""
    subject = decoder.subject
    used = sorted(set(layers))
    special = [subject.vocabulary.ids[piece] for piece in subject.vocabulary.added]
    ordinary = np.setdiff1d(np.arange(min(subject.rows, len(subject.vocabulary))), special)
    known = random.permutation(ordinary)[: _TOKENS_A_DIMENSION * decoder.embedding.shape[1]]
    known_states = word_states(decoder, known[:, None].tolist(), used)
    states = word_states(decoder, words, used)
    own = [used.index(layer) for layer in layers], range(len(words))

    def project(table: Tensor) -> Tensor:
        maps = torch.stack([procrustes(layer, table[known].float()) for layer in known_states])
        return (_unit(states) @ maps)[own]

    inputs = project(decoder.embedding)
    return inputs, inputs if subject.tied else project(decoder.head.weight)


def _rms(rows: Tensor) -> Tensor:
    return rows.square().mean(-1, keepdim=True).sqrt()


def _unit(rows: Tensor) -> Tensor:
    return rows / _rms(rows).clamp(min=1e-12)
