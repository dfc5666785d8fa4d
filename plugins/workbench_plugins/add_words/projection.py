"""Maps words' hidden states to rows, after Kaplan et al. (2024, arXiv 2410.05864).

Each layer has an orthogonal map, which is fitted on existing tokens alone.
"""

import numpy as np
import torch
from torch import Tensor

from workbench import Decoder, Random
from workbench_plugins.add_words.lexicon import WordIds, word_states
from workbench_plugins.training import hyperparameters as hp


def procrustes(states: Tensor, rows: Tensor) -> Tensor:
    """Solves the orthogonal Procrustes problem from RMS-normalized states to such rows.

    Both are `[tokens, hidden]`. The map is `[hidden, hidden]`, scaled by the rows' mean RMS.
    """
    left, _, right = torch.linalg.svd(
        (_normalize(states).T @ _normalize(rows)).cpu(), full_matrices=False
    )
    return torch.as_tensor(left @ right).to(rows) * _rms(rows).mean()


@torch.no_grad()
def projected_rows(
    decoder: Decoder, words: WordIds, layers: list[int], random: Random
) -> tuple[Tensor, Tensor]:
    """Returns input and output rows, each `[words, hidden]`. `layers` has a layer for each word."""
    subject = decoder.subject
    distinct_layers = sorted(set(layers))
    special = [subject.vocabulary.ids[piece] for piece in subject.vocabulary.added]
    ordinary = np.setdiff1d(np.arange(min(subject.rows, len(subject.vocabulary))), special)
    count = hp.PROCRUSTES_TOKENS_PER_DIMENSION * decoder.embedding.shape[1]
    known = random.permutation(ordinary)[:count]
    known_states = word_states(decoder, known[:, None].tolist(), distinct_layers)
    states = word_states(decoder, words, distinct_layers)  # [layers, words, hidden]
    at_word_layer = [distinct_layers.index(layer) for layer in layers], range(len(words))

    def project(table: Tensor) -> Tensor:
        maps = torch.stack([procrustes(layer, table[known].float()) for layer in known_states])
        return (_normalize(states) @ maps)[at_word_layer]

    inputs = project(decoder.embedding)
    return inputs, inputs if subject.tied else project(decoder.head.weight)


def _rms(rows: Tensor) -> Tensor:
    return rows.square().mean(-1, keepdim=True).sqrt()


def _normalize(rows: Tensor) -> Tensor:
    return rows / _rms(rows).clamp(min=1e-12)
