"""Chooses `heal`'s learning-rate multiplier, which the report calls `pace`.

It measures how much the model has to learn from the corpus's n-grams. On a language that the model
hardly knows, they teach much, and rows should move fast. On text that it knows well, the same
training would make it worse.
"""

import numpy as np
import torch

from workbench import from_leader
from workbench_plugins.heal.setup import TrainingSetup
from workbench_plugins.training import hyperparameters as hp


@torch.no_grad()
def choose_lr_multiplier(setup: TrainingSetup) -> float:
    """Returns a multiplier of at most 1, from the n-gram model's weight in a mixture.

    The mixture is of the n-gram model and the network, and is fitted by expectation-maximization.
    """
    decoder = setup.decoder
    text = setup.text
    random = setup.trainer.random("pace")
    length = hp.MIXTURE_PASSAGE_TOKENS
    length = min(length, setup.subject.context_length or length)
    passages = [text.any_passage(random, length) for _ in range(hp.MIXTURE_PASSAGES)]
    probabilities = []
    for positions in passages:
        tokens = text.tokens[positions]
        states = decoder.batch_states([[setup.subject.start_id, *tokens[:-1].tolist()]])
        probabilities.append(decoder.logits(states).softmax(1)[np.arange(len(tokens)), tokens])
    # Each model's probability of the true token, [tokens].
    network = torch.cat(probabilities).cpu().numpy()
    ngram = text.ngram_probabilities[np.concatenate(passages)]
    network = from_leader(lambda: network)  # Devices round differently.
    weight = 0.5
    for _ in range(hp.MIXTURE_EM_ROUNDS):
        weight = float(np.mean(weight * ngram / (weight * ngram + (1 - weight) * network)))
    return float(np.clip((weight / hp.MIXTURE_WEIGHT_FOR_FULL_LR) ** 2, hp.MIN_LR_MULTIPLIER, 1))
