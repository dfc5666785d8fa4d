"""Attention as plain matrix products, for bfloat16 on a processor.

torch's fused kernel does not use the bfloat16 instructions, and takes half of a forward pass.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

_NAME = "workbench"
_QUERIES_AT_ONCE = 128
_fused = AttentionInterface()["sdpa"]


def speed_up_attention(model: PreTrainedModel) -> None:
    slow = model.device.type == "cpu" and model.dtype == torch.bfloat16
    if slow and model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation(_NAME)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **given: Any
) -> Any:
    length = query.shape[2]
    mask = attention_mask
    unusual = given.get("position_bias") is not None or (mask is not None and mask.shape[1] > 1)
    causal = given.get("is_causal")
    unusual |= not (getattr(module, "is_causal", True) if causal is None else causal)
    # Decoding stays with the stock kernel, so that its speed is the one that users will see.
    if length == 1 or length != key.shape[2] or unusual:
        return _fused(module, query, key, value, mask, **given)
    if mask is not None and mask.dtype == torch.bool:
        mask = query.new_zeros(mask.shape).masked_fill_(~mask, torch.finfo(query.dtype).min)
    scale = given.get("scaling") or query.shape[-1] ** -0.5
    grouped = (query * scale).unflatten(1, (key.shape[1], -1))
    # A shift of all keys changes no probability, and small scores lose less to rounding.
    key = key - key.detach().mean(2, keepdim=True)
    future = query.new_full((_QUERIES_AT_ONCE, _QUERIES_AT_ONCE), -torch.inf).triu_(1)
    parts = []
    for start in range(0, length, _QUERIES_AT_ONCE):
        end = min(start + _QUERIES_AT_ONCE, length)
        some = grouped[..., start:end, :]
        scores = (some.flatten(2, 3) @ key[:, :, :end].mT).unflatten(2, some.shape[2:4])
        if mask is None:
            scores[..., start:] += future[: end - start, : end - start]
        else:
            scores = scores + mask[:, :, None, start:end, :end]
        mixed = scores.softmax(-1).flatten(2, 3) @ value[:, :, :end].contiguous()
        parts.append(mixed.unflatten(2, some.shape[2:4]).flatten(1, 2).transpose(1, 2))
    return torch.cat(parts, 1), None
