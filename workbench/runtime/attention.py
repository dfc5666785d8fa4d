"""Computes attention with plain matrix products, which is faster for bfloat16 on a CPU.

torch's fused kernel does not use the bfloat16 instructions, and takes half of a forward pass.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

_NAME = "workbench"
_QUERY_BLOCK = 128
"""The queries in one block. Chosen by hand."""
_fused = AttentionInterface()["sdpa"]


def speed_up_attention(model: PreTrainedModel) -> None:
    """Switches the model to this attention if it runs SDPA in bfloat16 on a CPU."""
    slow = model.device.type == "cpu" and model.dtype == torch.bfloat16
    if slow and model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation(_NAME)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **kwargs: Any
) -> Any:
    """Computes causal attention in blocks of queries. `[batch, tokens, heads, head size]`

    `query` is `[batch, heads, tokens, head size]`. `key` and `value` are `[batch, kv heads, tokens,
    head size]`.
    """
    length = query.shape[2]
    mask = attention_mask
    unsupported = kwargs.get("position_bias") is not None or (
        mask is not None and mask.shape[1] > 1
    )
    causal = kwargs.get("is_causal")
    unsupported |= not (getattr(module, "is_causal", True) if causal is None else causal)
    # Decoding keeps the fused kernel, so that its measured speed is the one users will see.
    if length == 1 or length != key.shape[2] or unsupported:
        return _fused(module, query, key, value, mask, **kwargs)
    if mask is not None and mask.dtype == torch.bool:
        mask = query.new_zeros(mask.shape).masked_fill_(~mask, torch.finfo(query.dtype).min)
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    # [batch, kv heads, heads per kv head, tokens, head size]
    grouped = (query * scale).unflatten(1, (key.shape[1], -1))
    # Centering the keys leaves the softmax unchanged, and small scores lose less to rounding.
    key = key - key.detach().mean(2, keepdim=True)
    causal_mask = query.new_full((_QUERY_BLOCK, _QUERY_BLOCK), -torch.inf).triu_(1)
    parts = []
    for start in range(0, length, _QUERY_BLOCK):
        end = min(start + _QUERY_BLOCK, length)
        queries = grouped[..., start:end, :]
        # [batch, kv heads, heads per kv head, block, end]
        scores = (queries.flatten(2, 3) @ key[:, :, :end].mT).unflatten(2, queries.shape[2:4])
        if mask is None:
            scores[..., start:] += causal_mask[: end - start, : end - start]
        else:
            scores = scores + mask[:, :, None, start:end, :end]
        output = scores.softmax(-1).flatten(2, 3) @ value[:, :, :end].contiguous()
        parts.append(output.unflatten(2, queries.shape[2:4]).flatten(1, 2).transpose(1, 2))
    return torch.cat(parts, 1), None
