"""Runs the stages of `refine: staged` in order, and divides the token budget among them."""

import torch
from torch import Tensor

from workbench import WorkbenchError
from workbench_plugins.training import hyperparameters as hp
from workbench_plugins.training.inputs import InputTrainer, RowPair
from workbench_plugins.training.outputs import StateCache, read_states


def refine(
    input_trainer: InputTrainer, input_rows: Tensor, output_rows: Tensor, tokens: int
) -> RowPair:
    """Trains the new tokens' input and output rows, each `[new, hidden]`, on `tokens` tokens.

    The input rows learn to give the hidden states that their old subwords gave, then to predict
    their followers (the tokens that come right after them in the corpus), and then whole passages.
    The output rows are fitted on cached final hidden states, which needs no backward pass through
    the model. A tied row must do both jobs, so its output loss is kept while it learns as an input,
    and its logit bias is corrected last.
    """
    trainer = input_trainer.trainer
    # Each batch also pays for its shared prefix.
    limit = hp.REFINE_MAX_TOKENS_PER_ROW * (len(input_rows) + hp.PREFIX_TOKENS)
    match_tokens = min(int(hp.REFINE_MATCH_SHARE * tokens), limit)
    follower_tokens = min(int(hp.REFINE_FOLLOWER_SHARE * tokens), limit)
    state_tokens = min(int(hp.REFINE_STATES_SHARE * tokens), hp.MAX_CACHED_STATES)
    passage_tokens = tokens - match_tokens - follower_tokens - state_tokens

    if input_trainer.decoder.subject.tied:
        input_rows = input_trainer.match_states("matching states", input_rows, match_tokens // 2)
        cache = cache_states(input_trainer, "states", input_rows, state_tokens)
        output_rows = cache.fit_rows("fitting output rows", output_rows, trainer)
        input_trainer.tied_targets = (cache, output_rows)
        input_rows = blend_tied_rows(input_rows, output_rows, cache)
        input_rows = input_trainer.match_states("tying the rows", input_rows, match_tokens // 2)
        input_rows = input_trainer.predict_followers(input_rows, output_rows, follower_tokens)
        input_rows = input_trainer.train_on_passages(input_rows, output_rows, passage_tokens)
        tied = cache.calibrate(input_rows)
        return tied, tied

    input_rows = input_rows + input_trainer.teacher_hidden_states()
    input_rows = input_trainer.match_states("matching states", input_rows, match_tokens)
    # Most states are read last, when they are those that the finished model will have.
    early_tokens = int(hp.REFINE_EARLY_STATES_SHARE * state_tokens)
    late_tokens = int((1 - hp.REFINE_EARLY_STATES_SHARE) * state_tokens)
    first_cache = cache_states(input_trainer, "early states", input_rows, early_tokens)
    rough_outputs = first_cache.fit_rows("roughing out output rows", output_rows, trainer)
    input_rows = input_trainer.predict_followers(input_rows, rough_outputs, follower_tokens)
    input_rows = input_trainer.train_on_passages(input_rows, rough_outputs, passage_tokens)
    last_cache = cache_states(input_trainer, "states", input_rows, late_tokens)
    return input_rows, last_cache.concatenated(first_cache).fit_rows(
        "fitting output rows", output_rows, trainer
    )


def cache_states(
    input_trainer: InputTrainer, name: str, input_rows: Tensor, tokens: int
) -> StateCache:
    """Computes final hidden states with these input rows, or loads them from checkpoint `name`."""
    decoder = input_trainer.decoder
    text = input_trainer.text
    trainer = input_trainer.trainer

    def read() -> list[Tensor]:
        return read_states(decoder, text, input_rows, tokens, trainer.random(name), trainer.context)

    states, positions, old_logsumexp = trainer.once(name, read)
    if len(states) < 2:
        raise WorkbenchError("The corpus has too little running text to train on.")
    device = decoder.device
    return StateCache(decoder, text, states.to(device), positions, old_logsumexp.to(device))


def blend_tied_rows(input_rows: Tensor, output_rows: Tensor, cache: StateCache) -> Tensor:
    """Combines input and output rows into the single rows of a tied model, `[new, hidden]`.

    The result follows `input_rows` along directions in which the final states hardly vary, since
    those barely change a logit's variation, and `output_rows` along the others.
    """
    covariance = cache.covariance.cpu()
    ridge = hp.TIED_BLEND_VARIANCE * covariance.diagonal().median() * torch.eye(len(covariance))
    input_share = torch.linalg.solve(covariance + ridge, ridge).to(input_rows)  # [hidden, hidden]
    return torch.as_tensor(output_rows + (input_rows - output_rows) @ input_share)
