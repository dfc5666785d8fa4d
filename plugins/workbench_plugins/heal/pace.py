"""How much a model has to learn from the corpus's n-grams.

On a language that it hardly knows, they teach much, and rows should move fast. On text that it
knows well, the same training would make it worse.
"""

import numpy as np
import torch

from workbench import from_leader
from workbench_plugins.heal.patient import Patient

_PASSAGES, _PASSAGE_TOKENS = 24, 128
_EM_ROUNDS = 20
_WEIGHT_FOR_FULL_PACE, _LEAST_PACE = 0.4, 0.2


@torch.no_grad()
def pace_for(patient: Patient) -> float:
    """Up to 1, by the n-gram model's weight in its best mixture with the network."""
    decoder, text, random = patient.decoder, patient.text, patient.trainer.random("pace")
    length = min(_PASSAGE_TOKENS, patient.subject.context_length or _PASSAGE_TOKENS)
    passages, chances = [text.any_passage(random, length) for _ in range(_PASSAGES)], []
    for tokens in (text.tokens[places] for places in passages):
        states = decoder.batch_states([[patient.subject.start_id, *tokens[:-1].tolist()]])
        chances.append(decoder.logits(states).softmax(1)[np.arange(len(tokens)), tokens])
    network, ngrams = torch.cat(chances).cpu().numpy(), text.chances[np.concatenate(passages)]
    network = from_leader(lambda: network)  # Devices round differently.
    weight = 0.5
    for _ in range(_EM_ROUNDS):
        weight = float(np.mean(weight * ngrams / (weight * ngrams + (1 - weight) * network)))
    return float(np.clip((weight / _WEIGHT_FOR_FULL_PACE) ** 2, _LEAST_PACE, 1))
