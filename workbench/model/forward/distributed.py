"""Forward passes that are divided between the processes of a team.

Each process runs some of a batch's sequences, and all get all states and the whole gradient. So
a step computes what it would alone, whatever the number of processes.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from workbench.model.forward.decoder import FINAL, Decoder, Patch, Tokens
from workbench.runtime import distributed


class SharedDecoder(Decoder):
    """Every process must make the same calls. A hook on the model sees only its own share."""

    def states(
        self,
        prefix: Tokens,
        sequences: Sequence[Tokens],
        layers: Sequence[int] = (FINAL,),
        *,
        patch: Patch | None = None,
        inputs: tuple[Tensor, Tensor] | None = None,
    ) -> list[Tensor]:
        share = _Share(sequences)
        patch = patch and Patch(patch.layer, patch.at - share.start, _common(patch.states))
        inputs = inputs and (inputs[0], _common(inputs[1]))
        own = super().states(prefix, share.sequences, layers, patch=patch, inputs=inputs)
        return list(map(share.joined, own))

    def batch_states(
        self, sequences: Sequence[Tokens], inputs: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        share = _Share(sequences)
        inputs = inputs and (inputs[0], _common(inputs[1]))
        return share.joined(super().batch_states(share.sequences, inputs))

    def generate(self, prompts: Sequence[Tokens], streamer: Any = None, **settings: Any) -> Any:
        """Sampling draws from one stream of random numbers, so it is not divided."""
        return distributed.from_leader(partial(super().generate, prompts, streamer, **settings))


class _Share:
    def __init__(self, sequences: Sequence[Tokens]) -> None:
        count = distributed.world_size()
        lengths = list(map(len, sequences))
        first, last = (len(lengths) * (distributed.rank() % count + n) // count for n in (0, 1))
        self.start, self._stop, self._total = (sum(lengths[:n]) for n in (first, last, None))
        # A process without a share must still take part in the backward pass.
        self.sequences = sequences[first:last] or sequences[:1]

    def joined(self, own: Tensor) -> Tensor:
        """Gradients flow into this process's own states only."""
        if distributed.world_size() == 1:
            return own
        own = own[: self._stop - self.start]
        whole = own.new_zeros((self._total, *own.shape[1:]), dtype=torch.float32)
        whole[self.start : self._stop] = own.detach()
        whole = distributed.all_reduce(whole).to(own)
        return torch.cat([whole[: self.start], own, whole[self._stop :]])


def _common(values: Tensor) -> Tensor:
    """Values that all processes use. Their gradient is the sum of all shares'."""
    if distributed.world_size() > 1 and values.requires_grad and torch.is_grad_enabled():
        values = values.clone()
        values.register_hook(distributed.all_reduce)
    return values
