"""Runs the stages of `refine: staged` in order, and divides the token budget among them."""

import torch
from torch import Tensor

from workbench import WorkbenchError
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.inputs import InputTrainer, RowPair
from workbench_plugins.training.outputs import StateCache, read_states


def refine(training: InputTrainer, inputs: Tensor, outputs: Tensor, tokens: int) -> RowPair:
    """Trains the new tokens' input and output rows, each `[new, hidden]`, on `tokens` tokens."""
    trainer = training.trainer
    limit = hp.REFINE_MAX_TOKENS_PER_ROW * (len(inputs) + hp.PREFIX_TOKENS)
    match_tokens = min(int(hp.REFINE_MATCH_SHARE * tokens), limit)
    follower_tokens = min(int(hp.REFINE_FOLLOWER_SHARE * tokens), limit)
    state_tokens = min(int(hp.REFINE_STATES_SHARE * tokens), hp.MAX_CACHED_STATES)
    passage_tokens = tokens - match_tokens - follower_tokens - state_tokens

    if training.decoder.subject.tied:
        inputs = training.match_states("matching states", inputs, match_tokens // 2)
        cache = cache_states(training, "states", inputs, state_tokens)
        outputs = cache.fit_rows("fitting output rows", outputs, trainer)
        training.tied_targets = (cache, outputs)
        inputs = blend_tied_rows(inputs, outputs, cache)
        inputs = training.match_states("tying the rows", inputs, match_tokens // 2)
        inputs = training.predict_followers(inputs, outputs, follower_tokens)
        inputs = training.train_on_passages(inputs, outputs, passage_tokens)
        tied = cache.calibrate(inputs)
        return tied, tied

    inputs = inputs + training.early_states()
    inputs = training.match_states("matching states", inputs, match_tokens)
    # Most states are read last, when they are those that the finished model will have.
    early_tokens = int(hp.REFINE_EARLY_STATES_SHARE * state_tokens)
    late_tokens = int((1 - hp.REFINE_EARLY_STATES_SHARE) * state_tokens)
    early = cache_states(training, "early states", inputs, early_tokens)
    rough_outputs = early.fit_rows("roughing out output rows", outputs, trainer)
    inputs = training.predict_followers(inputs, rough_outputs, follower_tokens)
    inputs = training.train_on_passages(inputs, rough_outputs, passage_tokens)
    late = cache_states(training, "states", inputs, late_tokens)
    return inputs, late.concatenated(early).fit_rows("fitting output rows", outputs, trainer)


def cache_states(training: InputTrainer, name: str, inputs: Tensor, tokens: int) -> StateCache:
    """Computes final hidden states with these input rows, or loads them from checkpoint `name`."""
    decoder = training.decoder
    text = training.text
    trainer = training.trainer

    def read() -> list[Tensor]:
        return read_states(decoder, text, inputs, tokens, trainer.random(name), trainer.context)

    states, positions, old_logsumexp = trainer.once(name, read)
    if len(states) < 2:
        raise WorkbenchError("The corpus has too little running text to train on.")
    device = decoder.device
    return StateCache(decoder, text, states.to(device), positions, old_logsumexp.to(device))


def blend_tied_rows(inputs: Tensor, outputs: Tensor, cache: StateCache) -> Tensor:
    """Combines input and output rows into the single rows of a tied model, `[new, hidden]`.

    The result follows `inputs` along directions in which the final states hardly vary, since those
    barely change a logit's variation, and `outputs` along the others.
    """
    covariance = cache.covariance.cpu()
    ridge = hp.TIED_BLEND_VARIANCE * covariance.diagonal().median() * torch.eye(len(covariance))
    input_share = torch.linalg.solve(covariance + ridge, ridge).to(inputs)  # [hidden, hidden]
    return torch.as_tensor(outputs + (inputs - outputs) @ input_share)
