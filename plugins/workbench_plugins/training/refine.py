"""The stages of a refinement, and their shares of its tokens."""

from functools import partial

import torch
from torch import Tensor

from workbench import WorkbenchError
from workbench_plugins.training.inputs import Inputs
from workbench_plugins.training.outputs import MOST_STATES, Outputs, read_states

_MATCHING = 0.125
_STATES = 0.58
_FOLLOWERS = 0.13
_MOST_VISITS_A_ROW = 200
"""Beyond this, only passages have more to teach."""
_EARLY_STATES = 0.2
_INPUT_CLAIM = 0.5


def refine(training: Inputs, inputs: Tensor, outputs: Tensor, tokens: int) -> tuple[Tensor, Tensor]:
    """Better input and output rows. In a tied model, they are the same."""
    most = _MOST_VISITS_A_ROW * (len(inputs) + 8)
    matching, following = (min(int(share * tokens), most) for share in (_MATCHING, _FOLLOWERS))
    reading = min(int(_STATES * tokens), MOST_STATES)
    rest = tokens - matching - following - reading

    if training.decoder.subject.tied:
        inputs = training.match_states("matching states", inputs, matching // 2)
        fitted = cached_outputs(training, "states", inputs, reading)
        outputs = fitted.fitted("fitting output rows", outputs, training.trainer)
        training.tie = (fitted, outputs)
        inputs = serving_both(inputs, outputs, fitted)
        inputs = training.match_states("tying the rows", inputs, matching // 2)
        inputs = training.predict_followers(inputs, outputs, following)
        both = fitted.calibrated(training.read_passages(inputs, outputs, rest))
        return both, both

    inputs = training.match_states("matching states", inputs + training.early_states(), matching)
    # Most states are read last, when they are those that the finished model will have.
    early = cached_outputs(training, "early states", inputs, int(_EARLY_STATES * reading))
    rough = early.fitted("roughing out output rows", outputs, training.trainer)
    inputs = training.predict_followers(inputs, rough, following)
    inputs = training.read_passages(inputs, rough, rest)
    late = cached_outputs(training, "states", inputs, int((1 - _EARLY_STATES) * reading))
    return inputs, late.joined(early).fitted("fitting output rows", outputs, training.trainer)


def cached_outputs(training: Inputs, name: str, inputs: Tensor, tokens: int) -> Outputs:
    decoder = training.decoder
    text = training.text
    trainer = training.trainer
    read = partial(
        read_states, decoder, text, inputs, tokens, trainer.random(name), trainer.context
    )
    states = trainer.once(name, read)
    if len(states[0]) < 2:
        raise WorkbenchError("The corpus has too little running text to train on.")
    final, places, old_mass = states
    return Outputs(decoder, text, final.to(decoder.device), places, old_mass.to(decoder.device))


def serving_both(inputs: Tensor, outputs: Tensor, fitted: Outputs) -> Tensor:
    """Where final states hardly vary, a row is free to be the input row."""
    covariance = fitted.covariance.cpu()
    claim = _INPUT_CLAIM * covariance.diagonal().median() * torch.eye(len(covariance))
    share = torch.linalg.solve(covariance + claim, claim).to(inputs)
    return torch.as_tensor(outputs + (inputs - outputs) @ share)
