"""The stages of a refinement, and their shares of its tokens."""

import torch
from torch import Tensor

from workbench import WorkbenchError
from workbench_plugins.training.inputs import Inputs
from workbench_plugins.training.outputs import MOST_STATES, Outputs, read_states

_MATCHING, _STATES, _FOLLOWERS = 0.13, 0.58, 0.19
# Beyond these, only passages have more to teach.
_MOST_MATCHING, _MOST_FOLLOWERS = 200, 200
_INPUT_CLAIM = 0.5


def refine(training: Inputs, inputs: Tensor, outputs: Tensor, tokens: int) -> tuple[Tensor, Tensor]:
    """Better input and output rows. In a tied model, they are the same."""
    matching = min(int(_MATCHING * tokens), _MOST_MATCHING * (len(inputs) + 8))
    following = min(int(_FOLLOWERS * tokens), _MOST_FOLLOWERS * (len(inputs) + 8))
    reading = min(int(_STATES * tokens), MOST_STATES)
    tied = training.decoder.subject.tied

    inputs = training.match_states("matching states", inputs, matching // (1 + tied))
    fitted = cached_outputs(training, inputs, reading)
    outputs = fitted.fitted(outputs, training.trainer)
    if tied:
        training.tie = (fitted, outputs)
        both = _serving_both(inputs, outputs, fitted)
        inputs = training.match_states("tying the rows", both, matching // 2)
    inputs = training.predict_followers(inputs, outputs, following)
    rest = tokens - matching - following - reading
    inputs = training.read_passages(inputs, outputs, rest)
    if tied:
        inputs = outputs = fitted.calibrated(inputs)
    return inputs, outputs


def cached_outputs(training: Inputs, inputs: Tensor, tokens: int) -> Outputs:
    decoder, text, trainer = training.decoder, training.text, training.trainer
    states = trainer.once("states", lambda: read_states(decoder, text, inputs, tokens, trainer))
    if len(states[0]) < 2:
        raise WorkbenchError("The corpus has too little running text to train on.")
    return Outputs(decoder, text, *states)


def _serving_both(inputs: Tensor, outputs: Tensor, fitted: Outputs) -> Tensor:
    """Where final states hardly vary, a row is free to be the input row."""
    covariance = fitted.covariance.cpu()
    claim = _INPUT_CLAIM * covariance.diagonal().median() * torch.eye(len(covariance))
    share = torch.linalg.solve(covariance + claim, claim).to(inputs)
    return torch.as_tensor(outputs + (inputs - outputs) @ share)
