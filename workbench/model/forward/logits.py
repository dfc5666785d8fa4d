"""Recovers how a model turns its head's output into logits: unchanged, scaled or soft-capped."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

Transform = Callable[[Tensor], Tensor]

# A tiny input reveals the scale, where tanh is linear. A huge one reveals the cap.
_TINY = 2.0**-20
_HUGE = 2.0**30
_fitted: WeakKeyDictionary[Any, Transform | None] = WeakKeyDictionary()


def logit_transform(model: Any) -> Transform:
    """Returns the function from the head's output to the logits, found by probing the model."""
    if model not in _fitted:
        _fitted[model] = _fit(model)
    return _fitted[model] or partial(_through_model, model)


@torch.no_grad()
def _fit(model: Any) -> Transform | None:
    """Fits a scale, with or without a tanh cap. Returns None if neither reproduces the model."""
    probe = torch.tensor([[_TINY, _HUGE, *range(-50, 51, 10)]], device=model.device)
    logits = _through_model(model, probe)
    if logits.shape != probe.shape:
        return None
    if torch.equal(logits, probe):
        return lambda products: products
    scale = float(logits[0, 0]) / _TINY
    cap = float(logits[0, 1])
    candidates: list[Transform] = [
        lambda x: x * scale,
        lambda x: cap * torch.tanh(x * (scale / cap)),
    ]
    return next((fit for fit in candidates if torch.allclose(fit(probe), logits, rtol=1e-5)), None)


def _through_model(model: Any, products: Tensor) -> Tensor:
    """Runs one token with the head's output replaced by `products`. `[tokens, vocab]`"""
    any_token = torch.zeros((1, 1), dtype=torch.long, device=model.device)
    with model.get_output_embeddings().register_forward_hook(lambda *_: products.clone()[None]):
        return torch.as_tensor(model(input_ids=any_token, use_cache=False).logits[0])
