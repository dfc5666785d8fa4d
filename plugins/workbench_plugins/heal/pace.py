"""How much a model has to learn from the corpus's n-grams.

On a language that it hardly knows, they teach much, and rows should move fast. On text that it
knows well, the same training would make it worse.
"""

import numpy as np
import torch

from workbench import from_leader
from workbench_plugins.heal.patient import Patient

_PASSAGES = 24
_PASSAGE_TOKENS = 128
_EM_ROUNDS = 20
_WEIGHT_FOR_FULL_PACE = 0.4
_LEAST_PACE = 0.2


@torch.no_grad()
def pace_for(patient: Patient) -> float:
    """Up to 1, by the n-gram model's weight in its best mixture with the network."""
    decoder = patient.decoder
    text = patient.text
    random = patient.trainer.random("pace")
    length = min(_PASSAGE_TOKENS, patient.subject.context_length or _PASSAGE_TOKENS)
    passages = [text.any_passage(random, length) for _ in range(_PASSAGES)]
    chances = []
    for tokens in (text.tokens[places] for places in passages):
        states = decoder.batch_states([[patient.subject.start_id, *tokens[:-1].tolist()]])
        chances.append(decoder.logits(states).softmax(1)[np.arange(len(tokens)), tokens])
    network = torch.cat(chances).cpu().numpy()
    ngrams = text.chances[np.concatenate(passages)]
    network = from_leader(lambda: network)  # Devices round differently.
    weight = 0.5
    for _ in range(_EM_ROUNDS):
        weight = float(np.mean(weight * ngrams / (weight * ngrams + (1 - weight) * network)))
    return float(np.clip((weight / _WEIGHT_FOR_FULL_PACE) ** 2, _LEAST_PACE, 1))
