"""The losses that several training methods share."""

from torch import Tensor


def next_token_losses(log_probs: Tensor, labels: Tensor) -> Tensor:
    """Returns the cross-entropy of each label, `[tokens, k]`.

    `log_probs` is `[tokens, vocab]`. `labels` is `[tokens, k]`: a position may have several.
    """
    return -log_probs.gather(1, labels)


def state_distance(states: Tensor, targets: Tensor) -> Tensor:
    """Returns the mean of log(1 + relative squared error) between two `[tokens, hidden]` tensors.

    The logarithm limits the effect of the rare state that is a thousand times larger than the rest.
    """
    error = (states.float() - targets).square().sum(-1) / targets.square().sum(-1)
    return error.log1p().mean()
